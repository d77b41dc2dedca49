"""The planar transform between the image's axes and the robot's."""

import math
from typing import NamedTuple

from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.types import Pose


class SensorFrame(NamedTuple):
    """The position of an image's centre, and the unit vectors of its right and down, all in the robot's frame."""

    x_mm: float
    y_mm: float
    right_x: float
    right_y: float
    down_x: float
    down_y: float

    @classmethod
    def from_pose(cls, pose: Pose, mounting: Mounting) -> SensorFrame:
        """Return the frame of an image that was captured with the tip at `pose`, by a camera with this `mounting`."""
        angle_rad = math.radians(pose.r_deg + mounting.camera_yaw_deg)
        cos, sin = math.cos(angle_rad), math.sin(angle_rad)
        handedness = -1.0 if mounting.mirrored else 1.0
        return cls(float(pose.x_mm), float(pose.y_mm), handedness * cos, handedness * sin, sin, -cos)

    @property
    def handedness(self) -> int:
        """-1 for a mirrored image, otherwise 1."""
        return 1 if self.right_y * self.down_x > self.right_x * self.down_y else -1

    def compute_inward_direction(self, rz_deg: float) -> tuple[float, float]:
        """Return the robot-frame unit normal, into the object, of an edge that the image shows at `rz_deg`."""
        return self.to_robot(math.sin(math.radians(rz_deg)), math.cos(math.radians(rz_deg)))

    def to_robot(self, right: float, down: float) -> tuple[float, float]:
        """Rotate a vector from the image's axes to the robot's x and y."""
        return right * self.right_x + down * self.down_x, right * self.right_y + down * self.down_y

    def to_image(self, x: float, y: float) -> tuple[float, float]:
        """Rotate a vector from the robot's axes to the image's right and down."""
        return x * self.right_x + y * self.right_y, x * self.down_x + y * self.down_y
