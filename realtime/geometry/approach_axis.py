"""The axis along which the tip approaches a surface and retracts from it."""

import math
from typing import NamedTuple

from thigmo.realtime.types import Pose, Velocity


class ApproachAxis(NamedTuple):
    """A unit vector in the robot's frame that points away from the surface. Lateral means perpendicular to it."""

    x: float
    y: float
    z: float

    def compute_height_mm(self, pose: Pose) -> float:
        """Return the coordinate of `pose` along the axis."""
        return self.x * pose.x_mm + self.y * pose.y_mm + self.z * pose.z_mm

    def compute_approach_speed_mm_s(self, velocity: Velocity) -> float:
        """Return the component of `velocity` toward the surface."""
        return -(self.x * velocity.x_mm_s + self.y * velocity.y_mm_s + self.z * velocity.z_mm_s)

    def compute_lateral_speed_mm_s(self, velocity: Velocity) -> float:
        """Return the size of the lateral component of `velocity`."""
        return self._compute_lateral_length(velocity.x_mm_s, velocity.y_mm_s, velocity.z_mm_s)

    def compute_lateral_distance_mm(self, first: Pose, second: Pose) -> float:
        """Return the size of the lateral component of the translation between two poses."""
        return self._compute_lateral_length(
            first.x_mm - second.x_mm, first.y_mm - second.y_mm, first.z_mm - second.z_mm
        )

    def translate(self, pose: Pose, distance_mm: float) -> Pose:
        """Return `pose` moved `distance_mm` away from the surface."""
        return pose._replace(
            x_mm=pose.x_mm + self.x * distance_mm,
            y_mm=pose.y_mm + self.y * distance_mm,
            z_mm=pose.z_mm + self.z * distance_mm,
        )

    def move_to_height(self, pose: Pose, height_mm: float) -> Pose:
        """Return `pose` moved along the axis to the coordinate `height_mm`."""
        # Two steps, so that a coordinate axis gives exactly `height_mm`, with no rounding error.
        return self.translate(self.translate(pose, -self.compute_height_mm(pose)), height_mm)

    def _compute_lateral_length(self, x: float, y: float, z: float) -> float:
        axial = self.x * x + self.y * y + self.z * z
        return math.hypot(x - axial * self.x, y - axial * self.y, z - axial * self.z)


# The axis of a four-axis arm, whose tip always points straight down.
VERTICAL_AXIS = ApproachAxis(0.0, 0.0, 1.0)
