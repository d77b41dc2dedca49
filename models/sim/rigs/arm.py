"""A simulated arm with a queue of linear moves, finite acceleration and a pure delay."""

import math
from collections import deque
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.types import Pose

STEP_S = 0.004
# The fraction of the maximum acceleration with which braking is planned.
_BRAKING_FRACTION = 0.8
_ARRIVAL_TOLERANCE_MM = 1e-4


class Waypoint(NamedTuple):
    pose: Pose
    speed_mm_s: float
    # Whether the arm continues to the next waypoint without stopping.
    blend: bool


class SimulatedArm:
    """Executes the waypoints in `queue`. One degree of yaw counts as 1 mm, and `delay_s` applies to stops too."""

    def __init__(self, pose: Pose, acceleration_mm_s2: float, delay_s: float) -> None:
        self.queue: deque[Waypoint] = deque()
        self.paused = False
        self.acceleration_mm_s2 = acceleration_mm_s2
        self._position = np.array(pose, float)
        self._velocity = np.zeros(4)
        delay_length = round(delay_s / STEP_S) + 1
        self._delay_line = deque([pose] * delay_length, maxlen=delay_length)

    @property
    def pose(self) -> Pose:
        """The physical pose, which is the output of the delay line."""
        return self._delay_line[0]

    @property
    def undelayed_pose(self) -> Pose:
        return self._delay_line[-1]

    @property
    def moving(self) -> bool:
        return bool(self.queue and not self.paused) or any(pose != self.pose for pose in self._delay_line)

    def step(self) -> None:
        """Advance by `STEP_S`."""
        target = self._compute_target_velocity() if self.queue and not self.paused else np.zeros(4)
        change = target - self._velocity
        change_mm_s = math.hypot(*change)
        max_change_mm_s = self.acceleration_mm_s2 * STEP_S
        if change_mm_s <= max_change_mm_s:
            self._velocity = target
        else:
            self._velocity = self._velocity + change * max_change_mm_s / change_mm_s
        self._position += self._velocity * STEP_S
        self._delay_line.append(Pose(*self._position.tolist()))

    def _compute_target_velocity(self) -> Float64Array:
        """Remove the waypoints that have been reached, and return the velocity toward the next."""
        queue = self.queue
        position = self._position.tolist()
        speed_mm_s = math.hypot(*self._velocity)
        blend_radius_mm = speed_mm_s**2 / (2 * self.acceleration_mm_s2) + 2 * speed_mm_s * STEP_S
        while (
            len(queue) > 1
            and queue[0].blend
            and math.dist(position, queue[0].pose) < _ARRIVAL_TOLERANCE_MM + blend_radius_mm
        ):
            queue.popleft()
        distance_mm = math.dist(position, queue[0].pose)
        if distance_mm < _ARRIVAL_TOLERANCE_MM:
            if speed_mm_s <= self.acceleration_mm_s2 * STEP_S:
                queue.popleft()
            return np.zeros(4)
        stop_distance_mm = distance_mm
        for first, second in pairwise(queue):
            if not first.blend:
                break
            stop_distance_mm += math.dist(first.pose, second.pose)
        braking_limit_mm_s = math.sqrt(2 * _BRAKING_FRACTION * self.acceleration_mm_s2 * stop_distance_mm)
        target_speed_mm_s = min(queue[0].speed_mm_s, braking_limit_mm_s, stop_distance_mm / (2 * STEP_S))
        return np.asarray((queue[0].pose - self._position) * (target_speed_mm_s / distance_mm))
