"""The motions that tasks are built from. A motion requests a velocity on each tick, until it ends or fails."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from thigmo.realtime.context import ControlContext
from thigmo.realtime.faults import FaultCode
from thigmo.realtime.types import ZERO_VELOCITY, Fault, Outcome, Pose, Velocity

_LIFT_SPEED_MM_S = 20.0
# The proportional gain of the last part of a move.
_FINAL_APPROACH_PER_S = 20.0
# These two are norms over all four axes, with a degree weighted as a millimetre.
_SETPOINT_TOLERANCE = 0.002
_ARRIVAL_TOLERANCE = 0.2
_ARRIVAL_TIMEOUT_S = 2.0


class Done(NamedTuple):
    """The end of a motion or a task."""

    outcome: Outcome = Outcome.DONE


MotionRequest = Velocity | Done | Fault
Motion = Callable[[ControlContext], MotionRequest]


class LinearMove:
    """A straight line at up to `speed_mm_s`, which ends with `outcome` when the arm itself rests at the goal.

    `goal` is a pose, or a function that computes one from the context of the move's first tick.
    """

    def __init__(
        self, goal: Pose | Callable[[ControlContext], Pose], speed_mm_s: float, outcome: Outcome = Outcome.ARRIVED
    ) -> None:
        self._goal = goal
        self._speed_mm_s = speed_mm_s
        self._outcome = outcome
        self._deadline_s = math.inf

    def update(self, context: ControlContext) -> MotionRequest:
        """Return this tick's velocity, `Done`, or `arm_lagging` if the arm does not arrive within 2 s."""
        goal = self._goal = self._goal if isinstance(self._goal, Pose) else self._goal(context)
        setpoint, limits = context.setpoint, context.limits
        if math.dist(goal, setpoint) > _SETPOINT_TOLERANCE:
            speed_mm_s = min(self._speed_mm_s, limits.max_speed_mm_s)
            translation_rate = _compute_rate_per_s(
                goal.compute_distance_mm(setpoint), speed_mm_s, limits.max_acceleration_mm_s2
            )
            rotation_rate = _compute_rate_per_s(
                goal.compute_rotation_deg(setpoint), limits.max_yaw_speed_deg_s, limits.max_yaw_acceleration_deg_s2
            )
            return compute_velocity_toward(goal, setpoint, min(translation_rate, rotation_rate))
        measured = context.arm.pose
        if math.dist(goal, measured) < _ARRIVAL_TOLERANCE and not context.arm.moving:
            return Done(self._outcome)
        self._deadline_s = min(self._deadline_s, context.now_s + _ARRIVAL_TIMEOUT_S)
        if context.now_s > self._deadline_s:
            error_mm, error_deg = goal.compute_distance_mm(measured), goal.compute_rotation_deg(measured)
            return Fault(
                FaultCode.ARM_LAGGING,
                f"the arm did not settle at its goal within {_ARRIVAL_TIMEOUT_S:g} s; it is "
                f"{error_mm:.2f} mm and {error_deg:.2f} degrees away",
            )
        return ZERO_VELOCITY


class MotionSequence:
    """Runs `motions` in order, each starting on the tick at which the previous one ends."""

    def __init__(self, *motions: Motion) -> None:
        self._motions = deque(motions)

    def update(self, context: ControlContext) -> MotionRequest:
        """Return the current motion's request. The last motion's outcome is that of the sequence."""
        while isinstance(request := self._motions[0](context), Done) and len(self._motions) > 1:
            self._motions.popleft()
        return request


def create_lift(distance_mm: float, outcome: Outcome = Outcome.RETRACTED) -> LinearMove:
    """Return a move of `distance_mm` away from the surface along the approach axis, or to the workspace's boundary."""

    def compute_goal(context: ControlContext) -> Pose:
        goal = context.approach_axis.translate(context.setpoint, distance_mm)
        return context.limits.workspace.clip_to_box(goal, context.setpoint)

    return LinearMove(compute_goal, _LIFT_SPEED_MM_S, outcome)


def compute_velocity_toward(goal: Pose, start: Pose, rate_per_s: float) -> Velocity:
    """Return the velocity that covers the fraction `rate_per_s` of the way from `start` to `goal` in each second."""
    return Velocity(*[(end - begin) * rate_per_s for end, begin in zip(goal, start, strict=True)])


def _compute_rate_per_s(distance: float, max_speed: float, max_acceleration: float) -> float:
    """Return the fraction of `distance` to cover in each second. Braking uses a quarter of `max_acceleration`."""
    if distance == 0:
        return _FINAL_APPROACH_PER_S
    return min(max_speed / distance, math.sqrt(max_acceleration / (2 * distance)), _FINAL_APPROACH_PER_S)
