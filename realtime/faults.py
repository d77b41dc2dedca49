"""Fault codes, and the control loop's reaction to each."""

from enum import Enum, StrEnum, auto


class FaultCode(StrEnum):
    """The values are the protocol's. docs/safety.md gives the cause of each."""

    WORKSPACE = "workspace"
    TOO_DEEP = "too_deep"
    TOO_HARD = "too_hard"
    FORCE_SENSOR = "force_sensor"
    STALE_FRAME = "stale_frame"
    STALE_FEEDBACK = "stale_feedback"
    STALE_FORCE = "stale_force"
    NO_HEARTBEAT = "no_heartbeat"
    BAD_FRAME = "bad_frame"
    NOT_FINITE = "not_finite"
    ARM_LAGGING = "arm_lagging"
    OVERRUN = "overrun"
    CONTACT_LOST = "contact_lost"
    WRONG_BUNDLE = "wrong_bundle"
    SENSOR_CHANGED = "sensor_changed"
    NO_EDGE = "no_edge"
    TOUCH_OFF = "touch_off"
    EDGE_LOST = "edge_lost"
    YAW_LIMIT = "yaw_limit"
    TASK_FAILED = "task_failed"
    ARM = "arm"
    LOOP_LOST = "loop_lost"
    DAEMON_LOST = "daemon_lost"


class Reaction(Enum):
    # Halt the arm where it is, and latch the fault.
    HALT = auto()
    # The hardware is healthy: back out of the contact without a halt, then latch the fault.
    BACK_OUT = auto()
    # The tip is overloaded: halt the arm, back out of the contact, then latch the fault.
    HALT_AND_BACK_OUT = auto()


REACTIONS: dict[FaultCode, Reaction] = {
    **dict.fromkeys(FaultCode, Reaction.HALT),
    FaultCode.TOO_DEEP: Reaction.HALT_AND_BACK_OUT,
    FaultCode.TOO_HARD: Reaction.HALT_AND_BACK_OUT,
    FaultCode.NO_EDGE: Reaction.BACK_OUT,
    FaultCode.EDGE_LOST: Reaction.BACK_OUT,
    FaultCode.YAW_LIMIT: Reaction.BACK_OUT,
    # As predicted by a task. A setpoint that the gate rejects always halts the arm.
    FaultCode.WORKSPACE: Reaction.BACK_OUT,
}
