"""The tasks that need no perception back end: move, jog and retract."""

from collections.abc import Mapping

from thigmo.realtime.context import ControlContext, StartContext
from thigmo.realtime.errors import CommandRejectedError
from thigmo.realtime.state_machine import Event
from thigmo.realtime.tasks.primitives import Done, LinearMove, MotionRequest, create_lift
from thigmo.realtime.tasks.task import Task, require_workspace
from thigmo.realtime.types import ZERO_VELOCITY, Outcome, Velocity

JOG_LIFETIME_S = 0.1


class MoveTask(Task):
    """Move in a straight line at up to `speed_mm_s`. `axes` maps fields of `Pose` to goals; the others are held."""

    def __init__(self, axes: Mapping[str, float], speed_mm_s: float) -> None:
        self._axes = axes
        self._move = LinearMove(lambda context: context.setpoint._replace(**axes), speed_mm_s)

    def validate(self, context: StartContext) -> None:
        require_workspace(context)
        start = context.arm.pose
        if violation := context.limits.workspace.find_violation(start._replace(**self._axes), start):
            raise CommandRejectedError("out_of_range", violation)

    def update(self, context: ControlContext) -> MotionRequest:
        return self._move.update(context)


class JogTask(Task):
    """Move at `velocity` for `JOG_LIFETIME_S`. Only the client `owner` may renew it, by starting another."""

    start_event = Event.VELOCITY

    def __init__(self, velocity: Velocity, owner: bytes) -> None:
        self._velocity = velocity
        self._owner = owner
        self._started_s = 0.0

    def validate(self, context: StartContext) -> None:
        running = context.running_task
        if isinstance(running, JogTask) and running._owner != self._owner:
            raise CommandRejectedError("busy", "another client is sending velocities")

    def prepare(self, context: StartContext) -> None:
        self._started_s = context.now_s

    def update(self, context: ControlContext) -> MotionRequest:
        if context.now_s - self._started_s < JOG_LIFETIME_S:
            return self._velocity
        is_at_rest = context.applied == ZERO_VELOCITY and not context.arm.moving
        return Done(Outcome.VELOCITY_EXPIRED) if is_at_rest else ZERO_VELOCITY


class RetractTask(Task):
    """Move `distance_mm` away from the surface, along the approach axis. It replaces any running task."""

    start_event = Event.RETRACT

    def __init__(self, distance_mm: float) -> None:
        self._lift = create_lift(distance_mm)

    def validate(self, context: StartContext) -> None:
        """A retraction needs no workspace."""

    def update(self, context: ControlContext) -> MotionRequest:
        return self._lift.update(context)
