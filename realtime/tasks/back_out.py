"""Leave a contact along the path by which the tip reached it, before a fault latches."""

import math
from collections import deque
from collections.abc import Callable

from thigmo.realtime.config.limits import RETRACT_MM
from thigmo.realtime.context import ControlContext
from thigmo.realtime.geometry.approach_axis import ApproachAxis
from thigmo.realtime.safety.skin_monitor import CONTACT_MM
from thigmo.realtime.sensing.pipeline import SensorPipeline
from thigmo.realtime.tasks.primitives import (
    Done,
    LinearMove,
    MotionRequest,
    MotionSequence,
    compute_velocity_toward,
    create_lift,
)
from thigmo.realtime.tasks.task import Task
from thigmo.realtime.types import Pose

_SPACING_MM = 0.5
_MAX_POSE_COUNT = 200
_LOOKAHEAD_MM = 1.0
_RETRACE_SPEED_MM_S = 10.0
_CLEARANCE_MM = 2.0


class PathHistory:
    """The tip's measured poses over its last 100 mm of travel, whichever tasks made it."""

    def __init__(self) -> None:
        self._poses: deque[Pose] = deque(maxlen=_MAX_POSE_COUNT)

    def record(self, pose: Pose) -> None:
        """Store `pose` if it is finite and at least 0.5 mm from the last one."""
        if self._poses:
            if _SPACING_MM <= pose.compute_distance_mm(self._poses[-1]) < math.inf:
                self._poses.append(pose)
        elif all(map(math.isfinite, pose)):
            self._poses.append(pose)

    def pop_return_poses(self, start: Pose, distance_mm: float, axis: ApproachAxis) -> list[Pose]:
        """Remove and return the path in reverse, from `start` until it is `distance_mm` away.

        Every pose has the yaw of `start`, and none is lower along `axis` than the one before it.
        """
        poses = [start]
        while self._poses and poses[-1].compute_distance_mm(start) < distance_mm:
            pose = self._poses.pop()._replace(r_deg=start.r_deg)
            height_mm = max(axis.compute_height_mm(pose), axis.compute_height_mm(poses[-1]))
            poses.append(axis.move_to_height(pose, height_mm))
        return poses


class _Retrace:
    """A motion back along `history`. `get_distance_mm` is called with the start pose, and may return 0."""

    def __init__(self, history: PathHistory, get_distance_mm: Callable[[Pose], float]) -> None:
        self._history = history
        self._get_distance_mm = get_distance_mm
        self._waypoints: deque[Pose] = deque()
        self._final_move: LinearMove | None = None

    def update(self, context: ControlContext) -> MotionRequest:
        waypoints, setpoint = self._waypoints, context.setpoint
        if self._final_move is None:
            distance_mm = self._get_distance_mm(setpoint)
            waypoints.extend(self._history.pop_return_poses(setpoint, distance_mm, context.approach_axis))
            if len(waypoints) == 1:
                return Done()
            self._final_move = LinearMove(waypoints[-1], _RETRACE_SPEED_MM_S)
        while len(waypoints) > 1 and waypoints[0].compute_distance_mm(setpoint) < _LOOKAHEAD_MM:
            waypoints.popleft()
        if len(waypoints) == 1:
            return self._final_move.update(context)
        rate_per_s = _RETRACE_SPEED_MM_S / waypoints[0].compute_distance_mm(setpoint)
        return compute_velocity_toward(waypoints[0], setpoint, rate_per_s)


class BackOutTask(Task):
    """Retrace `history` out of a side contact, lift, and retrace again if `sensors` still show a contact.

    The control loop starts it in reaction to a fault. No command does.
    """

    def __init__(self, history: PathHistory, sensors: SensorPipeline) -> None:
        self._sensors = sensors
        self._motions = MotionSequence(
            _Retrace(history, self._compute_first_retrace_mm).update,
            create_lift(RETRACT_MM).update,
            _Retrace(history, self._compute_second_retrace_mm).update,
        )

    def update(self, context: ControlContext) -> MotionRequest:
        return self._motions.update(context)

    def _compute_first_retrace_mm(self, start: Pose) -> float:
        """Return twice the side contact's known length, since it began undetected, and a clearance.

        Return 0 if the contact under the tip is the deeper one, because the lift ends that soonest.
        """
        estimator, contact = self._sensors.side, self._sensors.side_contact
        if estimator is None or contact is None or not contact.is_detected:
            return 0.0
        if contact.latest_mm < self._sensors.raw_indentation_mm:
            return 0.0
        return 2 * start.compute_distance_mm(estimator.clear_pose or start) + _CLEARANCE_MM + contact.threshold_mm

    def _compute_second_retrace_mm(self, _start: Pose) -> float:
        """A contact that the lift has not ended is with something tall, which only lateral travel can clear."""
        sensors, contact = self._sensors, self._sensors.side_contact
        if contact is None or sensors.frame_error or not sensors.first_frame.is_verified:
            return 0.0
        return RETRACT_MM if contact.is_detected or sensors.raw_indentation_mm > 2 * CONTACT_MM else 0.0
