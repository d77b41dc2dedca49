"""The control loop's state machine. An event that has no entry in `TRANSITIONS` is rejected."""

from enum import Enum, auto


class State(Enum):
    """The state as clients see it, which groups several modes. The values are telemetry's `state_id`."""

    IDLE = 0
    MOVING = 1
    JOGGING = 2
    DESCENDING = 3
    FOLLOWING = 4
    RETRACTING = 5
    FAULT = 6

    @property
    def label(self) -> str:
        return self.name.lower()


class Mode(Enum):
    """The machine's full state. In a starting mode the gate stays closed until the arm is at rest."""

    IDLE = auto()
    STARTING_MOVE = auto()
    MOVING = auto()
    STARTING_JOG = auto()
    JOGGING = auto()
    STARTING_TAP = auto()
    TAPPING = auto()
    STARTING_TOUCH_OFF = auto()
    TOUCHING_OFF = auto()
    STARTING_FOLLOW = auto()
    DESCENDING = auto()
    FOLLOWING = auto()
    STARTING_RETRACT = auto()
    RETRACTING = auto()
    STARTING_ABORT = auto()
    # Backing out of a contact, with a fault that latches at the end.
    ABORTING = auto()
    FAULT = auto()


class Event(Enum):
    MOVE = auto()
    VELOCITY = auto()
    TAP = auto()
    TOUCH_OFF = auto()
    FOLLOW = auto()
    RETRACT = auto()
    ARM_AT_REST = auto()
    DONE = auto()
    # A fault whose reaction is to back out.
    ABORT = auto()
    # A fault whose reaction is to halt, and then back out.
    OVERLOAD = auto()
    STOP = auto()
    FAULT = auto()
    RESET = auto()


STATE_BY_MODE: dict[Mode, State] = {
    Mode.IDLE: State.IDLE,
    Mode.STARTING_MOVE: State.MOVING,
    Mode.MOVING: State.MOVING,
    Mode.STARTING_JOG: State.JOGGING,
    Mode.JOGGING: State.JOGGING,
    Mode.STARTING_TAP: State.MOVING,
    Mode.TAPPING: State.MOVING,
    Mode.STARTING_TOUCH_OFF: State.MOVING,
    Mode.TOUCHING_OFF: State.MOVING,
    Mode.STARTING_FOLLOW: State.DESCENDING,
    Mode.DESCENDING: State.DESCENDING,
    Mode.FOLLOWING: State.FOLLOWING,
    Mode.STARTING_RETRACT: State.RETRACTING,
    Mode.RETRACTING: State.RETRACTING,
    Mode.STARTING_ABORT: State.RETRACTING,
    Mode.ABORTING: State.RETRACTING,
    Mode.FAULT: State.FAULT,
}
_MODE_AFTER_START = {
    Mode.STARTING_MOVE: Mode.MOVING,
    Mode.STARTING_JOG: Mode.JOGGING,
    Mode.STARTING_TAP: Mode.TAPPING,
    Mode.STARTING_TOUCH_OFF: Mode.TOUCHING_OFF,
    Mode.STARTING_FOLLOW: Mode.DESCENDING,
    Mode.STARTING_RETRACT: Mode.RETRACTING,
    Mode.STARTING_ABORT: Mode.ABORTING,
}

MOTION_STATES = frozenset(State) - {State.IDLE, State.FAULT}
EDGE_FOLLOWING_STATES = frozenset({State.DESCENDING, State.FOLLOWING})
MOTION_MODES = frozenset(Mode) - {Mode.IDLE, Mode.FAULT}
STARTING_MODES = frozenset(_MODE_AFTER_START)
ABORT_MODES = frozenset({Mode.STARTING_ABORT, Mode.ABORTING})
_TASK_MODES = MOTION_MODES - ABORT_MODES

TRANSITIONS: dict[tuple[Mode, Event], Mode] = {
    (Mode.IDLE, Event.MOVE): Mode.STARTING_MOVE,
    (Mode.IDLE, Event.VELOCITY): Mode.STARTING_JOG,
    (Mode.IDLE, Event.TAP): Mode.STARTING_TAP,
    (Mode.IDLE, Event.TOUCH_OFF): Mode.STARTING_TOUCH_OFF,
    (Mode.IDLE, Event.FOLLOW): Mode.STARTING_FOLLOW,
    (Mode.IDLE, Event.RETRACT): Mode.STARTING_RETRACT,
    **{(starting, Event.ARM_AT_REST): running for starting, running in _MODE_AFTER_START.items()},
    (Mode.STARTING_JOG, Event.VELOCITY): Mode.STARTING_JOG,
    (Mode.JOGGING, Event.VELOCITY): Mode.JOGGING,
    (Mode.MOVING, Event.DONE): Mode.IDLE,
    (Mode.JOGGING, Event.DONE): Mode.IDLE,
    (Mode.TAPPING, Event.DONE): Mode.IDLE,
    (Mode.TOUCHING_OFF, Event.DONE): Mode.IDLE,
    (Mode.DESCENDING, Event.DONE): Mode.FOLLOWING,
    (Mode.FOLLOWING, Event.DONE): Mode.RETRACTING,
    (Mode.RETRACTING, Event.DONE): Mode.IDLE,
    (Mode.ABORTING, Event.DONE): Mode.FAULT,
    **{(mode, Event.RETRACT): Mode.STARTING_RETRACT for mode in _TASK_MODES & STARTING_MODES},
    **{(mode, Event.RETRACT): Mode.RETRACTING for mode in _TASK_MODES - STARTING_MODES},
    **{(mode, Event.ABORT): Mode.ABORTING for mode in _TASK_MODES - STARTING_MODES},
    **{(mode, Event.OVERLOAD): Mode.STARTING_ABORT for mode in _TASK_MODES},
    **{(mode, Event.STOP): Mode.IDLE for mode in _TASK_MODES},
    **{(mode, Event.STOP): Mode.FAULT for mode in ABORT_MODES},
    **{(mode, Event.FAULT): Mode.FAULT for mode in Mode},
    (Mode.IDLE, Event.STOP): Mode.IDLE,
    (Mode.IDLE, Event.RESET): Mode.IDLE,
    # A fault is latched: only a reset leaves it.
    (Mode.FAULT, Event.STOP): Mode.FAULT,
    (Mode.FAULT, Event.RESET): Mode.IDLE,
}
