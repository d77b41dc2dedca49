"""The sensor's mounting on the arm's wrist: the config's [mounting] table."""

import cmath
import math
from typing import Annotated

from msgspec import Meta

from thigmo.realtime.config.constraints import StrictStruct
from thigmo.realtime.types import Pose

Offset = Annotated[float, Meta(ge=-100, le=100)]


class Mounting(StrictStruct, frozen=True):
    """With the defaults and at zero yaw, the robot's x points right in the image and its y points up."""

    camera_yaw_deg: Annotated[float, Meta(ge=-360, le=360)] = 0.0
    mirrored: bool = False
    # The offset from the wrist's axis to the tip's, at zero yaw.
    tip_x_mm: Offset = 0.0
    tip_y_mm: Offset = 0.0

    def to_tip_pose(self, wrist: Pose) -> Pose:
        """Return the tip's pose for the wrist's pose `wrist`."""
        return self._add_tip_offset(wrist, sign=1)

    def to_wrist_pose(self, tip: Pose) -> Pose:
        """Return the wrist's pose for the tip's pose `tip`."""
        return self._add_tip_offset(tip, sign=-1)

    def _add_tip_offset(self, pose: Pose, sign: int) -> Pose:
        if not (self.tip_x_mm or self.tip_y_mm) or not math.isfinite(pose.r_deg):
            return pose
        offset_mm = sign * complex(self.tip_x_mm, self.tip_y_mm) * cmath.rect(1, math.radians(pose.r_deg))
        return Pose(pose.x_mm + offset_mm.real, pose.y_mm + offset_mm.imag, pose.z_mm, pose.r_deg)
