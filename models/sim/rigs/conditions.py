"""The simulated rig's set-up: its delays, its misalignment, the object's position and the safety limits."""

import msgspec
import numpy as np
from msgspec.structs import replace

from thigmo.models.sim.course import Course
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.config.following import Following
from thigmo.realtime.config.limits import Limits, Workspace
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.controllers.yaw import YawController
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.types import Pose

# The centre of the object's surface in the robot's frame, well within an MG400's reach.
TABLE_X_MM = 300.0
TABLE_Y_MM = 0.0
TABLE_Z_MM = -40.0
TABLE_MM = (TABLE_X_MM, TABLE_Y_MM, TABLE_Z_MM)
YAW_LIMIT_DEG = 150.0
FOLLOWING = Following(indentation_mm=3.4)

_MAX_INDENTATION_MM = 7.0
_WORKSPACE_MARGIN_MM = 30
# The gate's lateral speed limit on this rig. It is proportional to `max_press_mm_s`, which can be at most five times
# its default.
_MAX_LATERAL_SPEED_MM_S = 25.0
_MAX_PRESS_SCALE = 5.0


class Misalignment(msgspec.Struct, frozen=True):
    """The assembly errors of an uncalibrated rig, which the daemon is not told."""

    mounting: Mounting = Mounting()
    # The table's gradient along x and y, and its height error at `TABLE_MM`.
    slope: tuple[float, float] = (0.0, 0.0)
    height_mm: float = 0.0

    @classmethod
    def sample(cls, seed: int) -> Misalignment:
        """Return any camera yaw and handedness, with offsets up to 1.5 mm, 1 mm of height and slopes up to 1.5%."""
        rng = np.random.default_rng([seed, 2])
        limits = (180, 1.5, 1.5, 1, 0.015, 0.015)
        yaw_deg, x_mm, y_mm, height_mm, slope_x, slope_y = (rng.uniform(-1, 1, 6) * limits).tolist()
        is_mirrored = bool(rng.integers(2))
        return cls(Mounting(yaw_deg, is_mirrored, x_mm, y_mm), slope=(slope_x, slope_y), height_mm=height_mm)

    def compute_sensor_pose(self, wrist: Pose) -> Pose:
        """Return the pose at which an aligned sensor above a level table would have the same contact as at `wrist`."""
        x_mm, y_mm, z_mm, r_deg = self.mounting.to_tip_pose(wrist)
        slope_x, slope_y = self.slope
        rise_mm = self.height_mm + slope_x * (x_mm - TABLE_X_MM) + slope_y * (y_mm - TABLE_Y_MM)
        return Pose(x_mm, y_mm, z_mm - rise_mm, r_deg + self.mounting.camera_yaw_deg)


class Conditions(msgspec.Struct, frozen=True):
    """The properties of the simulated hardware. `sensor` is a key of `SENSORS`."""

    sensor: str = "tactip-331"
    frame_rate_hz: float = 30.0
    camera_delay_s: float = 0.06
    arm_delay_s: float = 0.1
    acceleration_mm_s2: float = 1000.0
    misalignment: Misalignment = Misalignment()


def compute_shape_origin_mm(course: Course) -> Float64Array:
    """Return the (x, y) of the shape's origin in the robot's frame. Its bounding box is centred on the table."""
    box_center_mm = (course.outline_mm.min(axis=0) + course.outline_mm.max(axis=0)) / 2
    return np.asarray(np.subtract((TABLE_X_MM, TABLE_Y_MM), box_center_mm))


def build_rig_limits(course: Course, speed_mm_s: float = 0.0) -> Limits:
    """Return the limits that a user would set for `course`, with the speed limits raised to allow `speed_mm_s`.

    The workspace has a margin around the object, and its floor is just below the working depth.
    """
    half_width_mm, half_height_mm = (np.ptp(course.outline_mm, axis=0) / 2 + _WORKSPACE_MARGIN_MM).tolist()
    workspace = Workspace(
        x_mm=(TABLE_X_MM - half_width_mm, TABLE_X_MM + half_width_mm),
        y_mm=(TABLE_Y_MM - half_height_mm, TABLE_Y_MM + half_height_mm),
        z_mm=(TABLE_Z_MM - 5, TABLE_Z_MM + 40),
        r_deg=(-YAW_LIMIT_DEG, YAW_LIMIT_DEG),
    )
    defaults = Limits(max_indentation_mm=_MAX_INDENTATION_MM, workspace=workspace)
    speed_scale = max(speed_mm_s / defaults.max_speed_mm_s, 1.0)
    press_scale = min(max(speed_mm_s / _MAX_LATERAL_SPEED_MM_S, 1.0), _MAX_PRESS_SCALE)
    return replace(
        defaults,
        max_speed_mm_s=speed_scale * defaults.max_speed_mm_s,
        max_lead_mm=speed_scale * defaults.max_lead_mm,
        max_press_mm_s=press_scale * defaults.max_press_mm_s,
    )


def choose_start_yaw_deg(course: Course, rz_range_deg: tuple[float, float]) -> float:
    """Return the yaw at which the edge at the start of `course` is within the model's trained `rz_range_deg`."""
    controller = YawController(rz_range_deg, Mounting())
    yaw_deg = 0.0 if controller.accepts_any_angle else wrap_deg(course.start_inward_deg - controller.facing_deg)
    return min(max(yaw_deg, 1 - YAW_LIMIT_DEG), YAW_LIMIT_DEG - 1)
