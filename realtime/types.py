"""The values that enter and leave a tick. Their field names are keys of the protocol and of recordings."""

import math
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from thigmo.realtime.faults import FaultCode

if TYPE_CHECKING:
    from thigmo.realtime.array_types import Float32Array, Image

_MIN_EDGE_CONFIDENCE = 0.5


class Pose(NamedTuple):
    """The position of the undeformed tip's apex in the robot's frame, with z up, and the wrist's yaw."""

    x_mm: float
    y_mm: float
    z_mm: float
    r_deg: float

    def compute_distance_mm(self, other: Pose) -> float:
        """Return the length of the translation to `other`."""
        return math.hypot(self.x_mm - other.x_mm, self.y_mm - other.y_mm, self.z_mm - other.z_mm)

    def compute_rotation_deg(self, other: Pose) -> float:
        """Return the size of the rotation to `other`. Full turns count, because they wind up the camera's cable."""
        return abs(self.r_deg - other.r_deg)

    def integrate(self, velocity: Velocity, dt_s: float) -> Pose:
        """Return the pose after `dt_s` at `velocity`."""
        x_mm, y_mm, z_mm, r_deg = self
        x_mm_s, y_mm_s, z_mm_s, r_deg_s = velocity
        return Pose(x_mm + x_mm_s * dt_s, y_mm + y_mm_s * dt_s, z_mm + z_mm_s * dt_s, r_deg + r_deg_s * dt_s)


class Velocity(NamedTuple):
    """The rate of change of each field of a `Pose`."""

    x_mm_s: float = 0.0
    y_mm_s: float = 0.0
    z_mm_s: float = 0.0
    r_deg_s: float = 0.0

    @property
    def linear_speed_mm_s(self) -> float:
        return math.hypot(self.x_mm_s, self.y_mm_s, self.z_mm_s)

    def scale(self, factor: float) -> Velocity:
        """Return every component multiplied by `factor`."""
        x, y, z, yaw_rate = self
        return Velocity(x * factor, y * factor, z * factor, yaw_rate * factor)

    def add(self, other: Velocity, sign: int = 1) -> Velocity:
        """Return the sum with `other`, or with a `sign` of -1 the difference."""
        x, y, z, yaw_rate = self
        other_x, other_y, other_z, other_yaw_rate = other
        return Velocity(x + sign * other_x, y + sign * other_y, z + sign * other_z, yaw_rate + sign * other_yaw_rate)


ZERO_VELOCITY = Velocity()


class FrameSummary(NamedTuple):
    """Everything that the raw-image checks read from a frame. A recording stores this instead of the frame."""

    size_px: tuple[int, int]
    fingerprint: int
    # The mean intensity of each cell of a coarse grid.
    shades: Float32Array
    tactile: Image | None


class Frame(NamedTuple):
    """A camera image, with its sequence number and its capture time on the monotonic clock."""

    seq: int
    captured_s: float
    pixels: Image
    # The file's name, if the frame was read from one.
    name: str | None = None
    # The time from the capture to the frame's arrival.
    delay_s: float = 0.0
    # In a replay, the summary of the original frame.
    recorded: FrameSummary | None = None


class ArmReading(NamedTuple):
    """The arm's feedback. `problem` is the driver's error message, if it has one."""

    time_s: float
    pose: Pose
    moving: bool
    problem: str | None = None


class Wrench(NamedTuple):
    """Force and torque along the force sensor's own axes."""

    x_n: float = 0.0
    y_n: float = 0.0
    z_n: float = 0.0
    x_nm: float = 0.0
    y_nm: float = 0.0
    z_nm: float = 0.0

    @property
    def force_n(self) -> tuple[float, float, float]:
        return self.x_n, self.y_n, self.z_n


class ForceReading(NamedTuple):
    """A reading before the tare. `wrench` is None if the sensor is saturated or reports an error in `problem`."""

    time_s: float
    wrench: Wrench | None
    saturated: bool = False
    problem: str | None = None


class Touch(NamedTuple):
    """A perception back end's estimate for one frame. It has an edge pose however low the confidence is."""

    y_mm: float
    rz_deg: float
    indentation_mm: float
    confidence: float
    # The depth of the deepest contact of any kind, before saliency removes the distractors.
    deepest_mm: float

    @property
    def has_edge(self) -> bool:
        return self.confidence >= _MIN_EDGE_CONFIDENCE


class SideContact(NamedTuple):
    """The raw image's estimate of a contact on the dome's side. Each depth is a penetration along the dome's normal."""

    latest_mm: float
    # The lesser of the last two frames' estimates, which one corrupted frame cannot raise.
    confirmed_mm: float
    # The detection threshold: a shallower contact cannot be distinguished from none.
    threshold_mm: float
    # The maximum growth of the penetration for each mm of lateral travel.
    closing_ratio: float
    # The tip's pose at the latest frame's capture.
    pose: Pose

    @property
    def is_detected(self) -> bool:
        return self.latest_mm > self.threshold_mm


class Fault(NamedTuple):
    code: FaultCode
    message: str


class Outcome(StrEnum):
    """How a task ended. The values are the protocol's."""

    DONE = "done"
    ARRIVED = "arrived"
    RETRACTED = "retracted"
    VELOCITY_EXPIRED = "velocity_expired"
    LAP = "lap"
    DISTANCE_LIMIT = "distance_limit"
    TIME_LIMIT = "time_limit"
    TOUCHED_OFF = "touched_off"
    TAPPED = "tapped"
    PINS_LOST = "pins_lost"
    STOPPED = "stopped"
    FAULT = "fault"


class Phase(StrEnum):
    """The phases that telemetry publishes, which are those of edge following. The values are the protocol's."""

    DESCEND = "descend"
    FIND = "find"
    SETTLE = "settle"
    SLIDE = "slide"
    UNWIND = "unwind"
    SEARCH = "search"
