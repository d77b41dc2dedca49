"""Two pads whose stiffness, hysteresis and surface are known: a soft dome with markers, and a stiff flat gel."""

import math
from typing import Literal, NamedTuple

import numpy as np

from thigmo.realtime.config.sensor_profiles import ProfileName
from thigmo.realtime.geometry.tip import TIP_RADIUS_MM

PadName = Literal["dome", "gel"]
BALL_RADIUS_MM = 5.0


class SurfaceDeviation(NamedTuple):
    """The deviation of a manufactured pad's surface from its design."""

    height_mm: float = 0.0
    slope_x: float = 0.0
    slope_y: float = 0.0
    # The signed mean magnitude of a saddle-shaped term.
    warp_mm: float = 0.0


class PadSpec(NamedTuple):
    """A pad. Positions are those of the ball, from the pad's centre along the robot's axes. Depths are vertical."""

    profile: ProfileName
    # The sensing area's radius, or its half-width and half-height.
    area_mm: float | tuple[float, float]
    # The working depth.
    depth_mm: float
    max_indentation_mm: float
    max_force_n: float
    # The surface's radius of curvature, which is infinite for a flat pad.
    radius_mm: float
    # The loading force is depth / compliance * (1 + stiffening * depth).
    compliance_mm_per_n: float
    stiffening_per_mm: float
    # The fraction by which the compliance is greater at the rim than at the centre.
    rim_softening: float
    # The fraction of the force that is lost in unloading, at the end of the contact.
    hysteresis: float
    friction: float
    # The standard deviation of the blur that the elastomer applies to a grating.
    blur_mm: float
    # The fraction of ambient light that reaches the camera.
    transparency: float
    surface_error: SurfaceDeviation = SurfaceDeviation()

    @property
    def is_flat(self) -> bool:
        return math.isinf(self.radius_mm)

    def make_unit(self, number: int) -> PadSpec:
        """Return the unit `number` of this design, with its own compliance and surface error. Unit 0 is the design."""
        if not number:
            return self
        compliance, height, slope_x, slope_y, warp = np.random.default_rng([number, 3]).uniform(-1, 1, 5).tolist()
        return self._replace(
            compliance_mm_per_n=self.compliance_mm_per_n * (1 + 0.08 * compliance),
            surface_error=SurfaceDeviation(
                height_mm=0.3 * height,
                slope_x=0.01 * slope_x,
                slope_y=0.01 * slope_y,
                warp_mm=math.copysign(0.1, warp) + 0.05 * warp,
            ),
        )

    def compute_rise_mm(self, x_mm: float, y_mm: float) -> float:
        """Return how much further the arm descends to make contact at (`x_mm`, `y_mm`) than at the design's centre."""
        sag_mm = 0.0
        if not self.is_flat:
            radius_mm = self.radius_mm + BALL_RADIUS_MM
            sag_mm = radius_mm - math.sqrt(max(radius_mm**2 - x_mm**2 - y_mm**2, 0))
        x, y = self._normalize_position(x_mm, y_mm)
        # The mean of |xy| is 1/4 over a rectangle, and 1 / (2 pi) over a disc.
        saddle = x * y * (4 if isinstance(self.area_mm, tuple) else math.tau)
        error = self.surface_error
        return sag_mm + error.height_mm + error.slope_x * x_mm + error.slope_y * y_mm + error.warp_mm * saddle

    def compute_force_n(self, x_mm: float, y_mm: float, depth_mm: float, max_depth_mm: float) -> float:
        """Return the normal force at (`x_mm`, `y_mm`) and `depth_mm`, in a contact that has reached `max_depth_mm`."""
        relative_radius = math.hypot(*self._normalize_position(x_mm, y_mm))
        compliance_mm_per_n = self.compliance_mm_per_n * (1 + self.rim_softening * relative_radius**2)
        loading_n = depth_mm / compliance_mm_per_n * (1 + self.stiffening_per_mm * depth_mm)
        return loading_n * (1 - self.hysteresis * (1 - depth_mm / max_depth_mm))

    def _normalize_position(self, x_mm: float, y_mm: float) -> tuple[float, float]:
        half_x_mm, half_y_mm = self.area_mm if isinstance(self.area_mm, tuple) else (self.area_mm, self.area_mm)
        return x_mm / half_x_mm, y_mm / half_y_mm


# The force curves approximate those that TacEva published for the ViTacTip and the GelSight Mini.
PADS: dict[PadName, PadSpec] = {
    "dome": PadSpec(
        profile="tactip",
        area_mm=12.0,
        depth_mm=3.0,
        max_indentation_mm=5.0,
        max_force_n=3.0,
        radius_mm=TIP_RADIUS_MM,
        compliance_mm_per_n=11.0,
        stiffening_per_mm=0.25,
        rim_softening=0.25,
        hysteresis=0.7,
        friction=0.8,
        blur_mm=0.15,
        transparency=0.25,
    ),
    "gel": PadSpec(
        profile="digit",
        area_mm=(7.0, 5.0),
        depth_mm=1.0,
        max_indentation_mm=1.6,
        max_force_n=6.0,
        radius_mm=math.inf,
        compliance_mm_per_n=1.1,
        stiffening_per_mm=0.6,
        rim_softening=0.1,
        hysteresis=0.15,
        friction=0.6,
        blur_mm=0.04,
        transparency=0.01,
    ),
}
