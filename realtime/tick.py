"""The inputs and the result of one `ControlLoop.step`."""

from typing import NamedTuple

from thigmo.realtime.config.following import Following
from thigmo.realtime.estimation.edge_estimator import EdgeEstimate
from thigmo.realtime.safety.force_monitor import ForceMeasurement
from thigmo.realtime.sensing.pipeline import SensorSnapshot
from thigmo.realtime.state_machine import State
from thigmo.realtime.tasks.task import TaskStatus
from thigmo.realtime.types import ArmReading, Fault, ForceReading, Frame, Outcome, Pose, Velocity, Wrench


class TickInputs(NamedTuple):
    """The latest value from each device, whether or not it is new."""

    frame: Frame | None
    # Its pose is the wrist's.
    arm: ArmReading | None
    # The time of the supervisor's latest heartbeat.
    heartbeat_s: float
    # The duration of the loop's missed slots, less that of the slots that it ran.
    overrun_s: float = 0.0
    force: ForceReading | None = None


class TickResult(NamedTuple):
    """The command for the arm, and everything that telemetry publishes.

    The caller first halts the arm if `halt` is set, and then moves it toward `wrist_setpoint` if there is one. Every
    other pose is the tip's. The arrays in `sensors` are reused, and valid until the next step.
    """

    now_s: float
    halt: bool
    wrist_setpoint: Pose | None
    state: State
    fault: Fault | None
    # The fault that latches when the current back-out ends.
    pending_fault: Fault | None
    outcome: Outcome | None
    arm: ArmReading | None
    setpoint: Pose | None
    # The velocity before and after the gate. With no arm there is no gate, and `applied` is None.
    requested: Velocity
    applied: Velocity | None
    edge: EdgeEstimate | None
    task: TaskStatus
    sensors: SensorSnapshot
    force: ForceMeasurement | None


class LoopState(NamedTuple):
    """What earlier commands have set, and a replay that starts later must restore."""

    following: Following
    depth_offset_mm: float | None
    force_offset: Wrench | None
