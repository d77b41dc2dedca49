"""The geometry of a sensor's dome, and the projection of the networks' depth and saliency maps onto it."""

import math
from typing import NamedTuple

from thigmo.realtime.array_types import Float32Array
from thigmo.realtime.geometry.interpolation import interpolate_bilinear
from thigmo.realtime.jit import compile_kernel

# The TacTip and depth camera of Tactile Gym, which the simulator and training use. The control loop reads a
# `TipGeometry` from its perception back end instead.
TIP_RADIUS_MM = 20.0
APEX_DISTANCE_MM = 55.0
FOCAL_PX = 110.85
# A map is the central 80 px of a depth image, which hold a contact up to 8 mm deep, at half resolution.
WINDOW_PX = 80
MAP_PX = 40


class TipGeometry(NamedTuple):
    """A spherical dome, and the virtual depth camera inside it whose images the maps are cropped from."""

    radius_mm: float
    # From the depth camera to the dome's apex.
    apex_distance_mm: float
    focal_px: float
    # A map covers the central `window_px` of a depth image with `map_px` cells each way.
    window_px: int
    map_px: int

    def compute_contact_radius_mm(self, indentation_mm: float) -> float:
        """Return the radius of the contact with a plane at `indentation_mm`, in the paraboloid approximation."""
        return math.sqrt(2 * self.radius_mm * max(indentation_mm, 0))

    def compute_rise_mm(self, off_axis_mm: float) -> float:
        """Return the height of the dome above its apex at the distance `off_axis_mm` from its axis."""
        return self.radius_mm - math.sqrt(max(self.radius_mm**2 - off_axis_mm**2, 0))

    def compute_contact_gap_mm(self, rise_mm: float) -> float:
        """Return the distance from the axis at which the dome is `rise_mm` above its apex."""
        return math.sqrt(max(rise_mm * (2 * self.radius_mm - rise_mm), 0))

    def compute_map_scale(self, indentation_mm: float) -> float:
        """Return the map cells per mm on a surface that indents the dome by `indentation_mm`."""
        return self.focal_px * self.map_px / self.window_px / (self.apex_distance_mm - indentation_mm)


DEFAULT_TIP = TipGeometry(TIP_RADIUS_MM, APEX_DISTANCE_MM, FOCAL_PX, WINDOW_PX, MAP_PX)


@compile_kernel
def sample_map(values: Float32Array, right_mm: float, down_mm: float, cells_per_mm: float) -> float:
    """Return the square map `values` at an offset from its centre, or 0 outside it. See `compute_map_scale`."""
    centre = (len(values) - 1) / 2
    return interpolate_bilinear(values, centre + down_mm * cells_per_mm, centre + right_mm * cells_per_mm)
