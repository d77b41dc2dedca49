"""The result of `thigmo calibrate`, as the daemon reads it from `calibration.json`."""

from typing import Annotated, Literal

from msgspec import Meta

from thigmo.realtime.config.constraints import Coordinate, Slope, StrictStruct
from thigmo.realtime.config.limits import Workspace
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.config.sensor import Sensor
from thigmo.realtime.config.sensor_profiles import ProfileName


class ReferenceEdge(StrictStruct, frozen=True):
    """A straight edge from `start_mm` to `end_mm`, with the object on its left. Attribute names are stored keys.

    `top_mm` is the height of the object's surface at `start_mm`, and `slope` is its rise per mm along x and y.
    """

    start_mm: tuple[Coordinate, Coordinate]
    end_mm: tuple[Coordinate, Coordinate]
    top_mm: Coordinate
    slope: tuple[Slope, Slope] = (0.0, 0.0)

    def __post_init__(self) -> None:
        if self.start_mm == self.end_mm:
            raise ValueError(f"start_mm and end_mm must differ, but both are {list(self.start_mm)}")

    @property
    def direction_vector(self) -> complex:
        """The vector from the start to the end, as x + iy in mm."""
        return complex(*self.end_mm) - complex(*self.start_mm)

    def compute_point(self, fraction: float, inward_mm: float) -> complex:
        """Return x + iy in mm of the point at `fraction` of the edge's length, offset `inward_mm` onto the object."""
        direction = self.direction_vector
        return complex(*self.start_mm) + direction * (fraction + 1j * inward_mm / abs(direction))

    def compute_height_mm(self, position_mm: complex) -> float:
        """Return the height of the object's surface at `position_mm`, which is x + iy."""
        offset_mm = position_mm - complex(*self.start_mm)
        slope_x, slope_y = self.slope
        return self.top_mm + slope_x * offset_mm.real + slope_y * offset_mm.imag


class Calibration(StrictStruct, frozen=True):
    """The content of `calibration.json`. Attribute names are stored keys, which docs/formats.md describes."""

    format_version: Literal[1]
    profile: ProfileName
    workspace: Workspace
    mounting: Mounting
    delay_s: Annotated[float, Meta(ge=0, le=1)]
    edge: ReferenceEdge
    sensor: Sensor
