"""Kinematics of Dobot's four-axis arms, for checking a target before it is sent. The model is accurate to a few mm."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from thigmo.realtime.config.constraints import Range
from thigmo.realtime.config.limits import find_violation
from thigmo.realtime.types import Pose

# In mm or degrees. Without it, feedback noise could prevent an arm that rests beyond a limit from moving back.
_FEEDBACK_NOISE = 0.01


class _JointSolution(NamedTuple):
    """The quantities that the arm limits. `reach_mm` is the distance between the ends of the two links."""

    reach_mm: float
    j1_deg: float
    j2_deg: float
    j3_deg: float
    j4_deg: float
    j3_minus_j2_deg: float


_SOLUTION_LABELS = ("reach_mm", "J1", "J2", "J3", "J4", "J3 - J2")


class JointRanges(NamedTuple):
    j1_deg: Range
    j2_deg: Range
    j3_deg: Range
    j4_deg: Range
    j3_minus_j2_deg: Range


class Linkage(NamedTuple):
    """A parallelogram arm. J2 is the rear arm's angle from vertical, and J3 the forearm's angle below horizontal."""

    rear_arm_mm: float
    forearm_mm: float
    # The constant parts of the wrist's radial distance and height, which the two links do not account for.
    radial_offset_mm: float
    vertical_offset_mm: float
    joint_ranges: JointRanges
    # The minimum J2 while J3 is at most 0. Below it the arm can collide with itself.
    self_collision_j2_deg: float = -math.inf

    def compute_joints_deg(self, pose: Pose) -> tuple[float, float, float, float]:
        """Return the angles of J1 to J4 in degrees, for the wrist's `pose` in the base frame."""
        solution = self._solve(pose)
        return solution.j1_deg, solution.j2_deg, solution.j3_deg, solution.j4_deg

    def compute_pose(self, joints_deg: Sequence[float]) -> Pose:
        """Return the wrist's pose in the base frame, for the angles of J1 to J4 in degrees."""
        j1_deg, j2_deg, j3_deg, j4_deg = joints_deg
        j1, j2, j3 = map(math.radians, (j1_deg, j2_deg, j3_deg))
        radius_mm = self.radial_offset_mm + self.rear_arm_mm * math.sin(j2) + self.forearm_mm * math.cos(j3)
        z_mm = self.vertical_offset_mm + self.rear_arm_mm * math.cos(j2) - self.forearm_mm * math.sin(j3)
        return Pose(radius_mm * math.cos(j1), radius_mm * math.sin(j1), z_mm, j1_deg + j4_deg)

    def fit_offsets(self, pose: Pose, joints_deg: Sequence[float]) -> Linkage:
        """Return this linkage with the offsets that make `joints_deg` give the measured `pose`."""
        modeled = self.compute_pose(joints_deg)
        radial_error_mm = math.hypot(pose.x_mm, pose.y_mm) - math.hypot(modeled.x_mm, modeled.y_mm)
        return self._replace(
            radial_offset_mm=self.radial_offset_mm + radial_error_mm,
            vertical_offset_mm=self.vertical_offset_mm + pose.z_mm - modeled.z_mm,
        )

    def check_reach(self, goal: Pose, start: Pose | None = None) -> str | None:
        """Return the reason that `goal` is unreachable, or None.

        If `start` is already beyond a limit, the arm may move back towards it, but no further out.
        """
        reach_range_mm = (abs(self.rear_arm_mm - self.forearm_mm), self.rear_arm_mm + self.forearm_mm)
        ranges = (reach_range_mm, *self.joint_ranges)
        midpoints = _JointSolution(*((low + high) / 2 for low, high in ranges))
        start_solution = midpoints if start is None else self._solve(start)
        goal_solution = self._solve(goal)
        widened_start = (
            value + math.copysign(_FEEDBACK_NOISE, value - midpoint)
            for value, midpoint in zip(start_solution, midpoints, strict=True)
        )
        violation = find_violation(_SOLUTION_LABELS, goal_solution, widened_start, ranges, "its limits")
        violation = violation or self._check_self_collision(goal_solution, start_solution)
        if violation is None:
            return None
        return f"the arm cannot reach ({', '.join(f'{value:.1f}' for value in goal)}): {violation}"

    def _check_self_collision(self, goal: _JointSolution, start: _JointSolution) -> str | None:
        goal_margin_deg, start_margin_deg = (
            max(solution.j2_deg - self.self_collision_j2_deg, solution.j3_deg) for solution in (goal, start)
        )
        if goal_margin_deg > min(0.0, start_margin_deg - _FEEDBACK_NOISE):
            return None
        return f"J2 = {goal.j2_deg:.2f} is below {self.self_collision_j2_deg:g}, its limit while J3 is at most 0"

    def _solve(self, pose: Pose) -> _JointSolution:
        """Inverse kinematics. An unreachable `pose` gives a `reach_mm` outside its range."""
        rear_arm_mm, forearm_mm = self.rear_arm_mm, self.forearm_mm
        radial_mm = math.hypot(pose.x_mm, pose.y_mm) - self.radial_offset_mm
        vertical_mm = pose.z_mm - self.vertical_offset_mm
        reach_mm = math.hypot(radial_mm, vertical_mm)
        elbow_sine = (reach_mm**2 - rear_arm_mm**2 - forearm_mm**2) / (2 * rear_arm_mm * forearm_mm)
        elbow_rad = math.asin(min(max(elbow_sine, -1), 1))
        shoulder_rad = math.atan2(rear_arm_mm + forearm_mm * math.sin(elbow_rad), forearm_mm * math.cos(elbow_rad))
        j1_deg = math.degrees(math.atan2(pose.y_mm, pose.x_mm))
        j2_deg = math.degrees(shoulder_rad - math.atan2(vertical_mm, radial_mm))
        elbow_deg = math.degrees(elbow_rad)
        return _JointSolution(
            reach_mm=reach_mm,
            j1_deg=j1_deg,
            j2_deg=j2_deg,
            j3_deg=j2_deg - elbow_deg,
            j4_deg=pose.r_deg - j1_deg,
            j3_minus_j2_deg=-elbow_deg,
        )


MG400 = Linkage(
    rear_arm_mm=175.0,
    forearm_mm=175.0,
    radial_offset_mm=109.5,
    vertical_offset_mm=-53.0,
    joint_ranges=JointRanges(
        j1_deg=(-160, 160), j2_deg=(-25, 85), j3_deg=(-25, 105), j4_deg=(-160, 160), j3_minus_j2_deg=(-60, 60)
    ),
    self_collision_j2_deg=-19.0,
)
# The offsets are the suction cup's. The driver replaces them with those that it measures on the arm.
MAGICIAN = Linkage(
    rear_arm_mm=135.0,
    forearm_mm=147.0,
    radial_offset_mm=59.7,
    vertical_offset_mm=0.0,
    joint_ranges=JointRanges(
        j1_deg=(-125, 125), j2_deg=(-5, 90), j3_deg=(-15, 70), j4_deg=(-150, 150), j3_minus_j2_deg=(-90, 90)
    ),
)
