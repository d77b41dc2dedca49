"""The interface between the control loop and a task."""

from abc import abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import ClassVar, NamedTuple, Protocol, Self

from thigmo.realtime.context import ControlContext, StartContext
from thigmo.realtime.controllers.pid import PidTerms
from thigmo.realtime.errors import CommandRejectedError, ThigmoError
from thigmo.realtime.estimation.edge_estimator import EdgeEstimate
from thigmo.realtime.sensing.pipeline import Observation
from thigmo.realtime.state_machine import Event
from thigmo.realtime.tasks.primitives import MotionRequest
from thigmo.realtime.types import Outcome, Phase, Pose

_ZERO_PID_TERMS = MappingProxyType(dict.fromkeys(("offset", "angle", "indentation"), PidTerms()))


class TaskStatus(NamedTuple):
    """A task's progress, for telemetry. It is still published after the task has ended, with no phase."""

    phase: Phase | None = None
    pid_terms: Mapping[str, PidTerms] = _ZERO_PID_TERMS
    travelled_mm: float = 0.0
    contour_point_count: int = 0
    # The latest point of the measured contour.
    contour_point: EdgeEstimate | None = None
    # How the sliding ended. It is set before the final lift starts.
    lap_outcome: Outcome | None = None


class Task(Protocol):
    """One run of a motion. The loop calls `validate` and `prepare`, and then `update` on each tick until it ends.

    A subclass must implement `update`. No method may block, since each runs inside the control loop.
    """

    # The event that starts it, which selects its path through the state machine.
    start_event: ClassVar[Event] = Event.MOVE
    # Whether the pins must be tracked in each frame even with no PCA model.
    tracks_pins: ClassVar[bool] = False

    @classmethod
    def from_options(cls, options: Mapping[str, object]) -> Self:
        """Construct it from the `task` command's `options`, as keyword arguments, or raise `ThigmoError`."""
        try:
            return cls(**options)
        except (TypeError, ValueError) as error:
            raise ThigmoError(f"cannot construct {cls.__name__} from options={dict(options)}: {error}") from error

    def validate(self, context: StartContext) -> None:
        """Raise `CommandRejectedError` if the request itself is invalid. It runs before the loop's own checks."""
        require_workspace(context)

    def prepare(self, context: StartContext) -> None:
        """Raise `CommandRejectedError` if the sensor or the settings are not ready. Otherwise the task starts."""
        return

    def on_frame(self, observation: Observation, pose: Pose) -> None:
        """Receive the `observation` of each usable frame, with the tip's `pose` at its capture."""
        return

    @abstractmethod
    def update(self, context: ControlContext) -> MotionRequest:
        """Return this tick's `Velocity`, or `Done` at the end, or a `Fault`."""

    def get_status(self) -> TaskStatus | None:
        """Return the progress to publish, or None to leave the previous task's in place."""
        return None


def require_workspace(context: StartContext) -> None:
    """Raise `CommandRejectedError` unless the limits include a workspace."""
    if not context.limits.has_workspace:
        raise CommandRejectedError(
            "not_ready", "with no workspace, only velocity and retract work; run thigmo calibrate"
        )


def require_depth_mm(depth_mm: float | None) -> float:
    """Return `depth_mm`, the depth to indent to, or raise `CommandRejectedError` if it is not set."""
    if depth_mm is None:
        raise CommandRejectedError("not_ready", "there is no default depth to press to; set following.indentation_mm")
    return depth_mm
