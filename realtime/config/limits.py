"""The limits that the safety gate enforces: the config's [limits] table."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from thigmo.realtime.config.constraints import Coordinate, Depth, Positive, Range, Slope, StrictStruct
from thigmo.realtime.types import Pose

RETRACT_MM = 10.0
_ROUNDING_MM = 1e-9
Deadline = Annotated[float, Meta(gt=0, le=2)]


class Workspace(StrictStruct, frozen=True):
    """The minimum and maximum of each axis of the tip's pose, in the robot's frame.

    The floor is tilted about its centre by `floor_slope`, in mm for each mm of x and of y.
    """

    x_mm: tuple[Coordinate, Coordinate]
    y_mm: tuple[Coordinate, Coordinate]
    z_mm: tuple[Coordinate, Coordinate]
    r_deg: tuple[Coordinate, Coordinate]
    floor_slope: tuple[Slope, Slope] = (0.0, 0.0)

    def __post_init__(self) -> None:
        for name, (low, high) in zip(Pose._fields, self.ranges, strict=True):
            if low >= high:
                raise ValueError(f"{name} must be [lowest, highest], not [{low:g}, {high:g}]")

    @property
    def ranges(self) -> tuple[tuple[float, float], ...]:
        return self.x_mm, self.y_mm, self.z_mm, self.r_deg

    def find_violation(self, pose: Pose, start: Pose) -> str | None:
        """Return a message if a move from `start` to `pose` is forbidden, or None.

        An arm that starts outside the workspace may come back in, but may go no further out.
        """
        floor_mm = self.compute_floor_mm(pose)
        (min_x, max_x), (min_y, max_y), (_, max_z), (min_r, max_r) = self.x_mm, self.y_mm, self.z_mm, self.r_deg
        x_mm, y_mm, z_mm, r_deg = pose
        # The usual case, which runs twice in each tick of a lap.
        if min_x <= x_mm <= max_x and min_y <= y_mm <= max_y and floor_mm <= z_mm <= max_z and min_r <= r_deg <= max_r:
            return None
        if z_mm < floor_mm:
            # The floor may be tilted, so compare each pose's depth below its own part of the floor.
            below_mm = self.compute_floor_mm(start) - start.z_mm
            start = start._replace(z_mm=floor_mm - below_mm - _ROUNDING_MM if below_mm > 0 else floor_mm)
        ranges = (self.x_mm, self.y_mm, (floor_mm, max_z), self.r_deg)
        return find_violation(Pose._fields, pose, start, ranges, "the workspace")

    def clip_to_box(self, pose: Pose, start: Pose) -> Pose:
        """Clip each axis of `pose` to its range, extended to include `start`. The floor's tilt is ignored."""
        return Pose(
            *[
                min(max(value, min(low, start_value)), max(high, start_value))
                for value, start_value, (low, high) in zip(pose, start, self.ranges, strict=True)
            ]
        )

    def compute_floor_mm(self, pose: Pose) -> float:
        """Return the floor's z at the x and y of `pose`."""
        slope_x, slope_y = self.floor_slope
        if not (slope_x or slope_y):
            return self.z_mm[0]
        return self.z_mm[0] + slope_x * (pose.x_mm - sum(self.x_mm) / 2) + slope_y * (pose.y_mm - sum(self.y_mm) / 2)


def find_violation(
    names: Iterable[str], values: Iterable[float], starts: Iterable[float], ranges: Iterable[Range], region_name: str
) -> str | None:
    """Return a message for the first of `values` that is outside its range and further out than its start, or None."""
    for name, value, start, (low, high) in zip(names, values, starts, ranges, strict=True):
        if not min(low, start) <= value <= max(high, start):
            return f"{name} = {value:.2f} is outside {region_name}, {low:g} to {high:g}"
    return None


_UNBOUNDED_RANGE = (-10_000.0, 10_000.0)
UNBOUNDED_WORKSPACE = Workspace(_UNBOUNDED_RANGE, _UNBOUNDED_RANGE, _UNBOUNDED_RANGE, _UNBOUNDED_RANGE)


class Limits(StrictStruct, frozen=True):
    """What the gate enforces. No command changes these. docs/config.md describes each."""

    max_indentation_mm: Depth
    workspace: Workspace = UNBOUNDED_WORKSPACE
    # The delays of the camera and the arm total 0.2 s, in which this speed overshoots the depth limit by 0.4 mm.
    max_press_mm_s: Annotated[float, Meta(gt=0, le=10)] = 2.0
    max_speed_mm_s: Annotated[float, Meta(gt=0, le=200)] = 40.0
    max_acceleration_mm_s2: Positive = 400.0
    max_yaw_speed_deg_s: Annotated[float, Meta(gt=0, le=180)] = 45.0
    max_yaw_acceleration_deg_s2: Positive = 600.0
    max_frame_age_s: Deadline = 0.15
    max_feedback_age_s: Deadline = 0.1
    max_heartbeat_age_s: Deadline = 0.05
    max_overrun_s: Deadline = 0.1
    max_stall_s: Deadline = 0.5
    # These bound the travel that is queued in the arm, which it completes even if the daemon dies.
    max_lead_mm: Annotated[float, Meta(gt=0, le=50)] = 10.0
    max_lead_deg: Annotated[float, Meta(gt=0, le=90)] = 20.0
    # Required with a force sensor, and forbidden without one.
    max_force_n: Annotated[float, Meta(gt=0, le=1000)] | None = None
    max_force_age_s: Deadline = 0.05

    @property
    def has_workspace(self) -> bool:
        return self.workspace != UNBOUNDED_WORKSPACE
