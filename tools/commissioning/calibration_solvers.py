"""The least-squares fits of calibration. Points in the horizontal plane are complex numbers, x + iy, in mm."""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.interpolate import CubicSpline

from thigmo.daemon.config.calibration import ReferenceEdge
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.geometry.tip import DEFAULT_TIP
from thigmo.realtime.types import Pose
from thigmo.tools.commissioning.point_teaching import to_planar

_CANDIDATE_LAGS_S = np.arange(-0.3, 0.3, 0.001)
_MIN_EXPLAINED_VARIANCE = 0.7
_MAX_SLOPE = 0.1
_MAX_EDGE_RESIDUAL_MM = 0.8
# Ridge weight that pulls the eccentricity to zero, since a wrist with little yaw range cannot determine it.
_ECCENTRICITY_PRIOR_WEIGHT = 0.03


class ExcitationFit(NamedTuple):
    """`lag_s` is the camera delay in excess of the one that the daemon already assumes."""

    mounting: Mounting
    lag_s: float


class _LinearFit(NamedTuple):
    lag_s: float
    squared_error: float
    # Pixels right and down (columns) per mm of x and y (rows).
    gains: Float64Array


def fit_excitation(times_s: Float64Array, poses: Sequence[Pose], shifts_px: Float64Array) -> ExcitationFit:
    """Fit the camera's rotation, mirroring and delay to a lateral oscillation on a flat surface.

    The skin sticks to the surface, so the pins shift against the tip's motion. Each frame has its capture time in
    `times_s`, the tip's pose in `poses`, and the pins' mean shift, right and down, in `shifts_px`.
    """
    path = CubicSpline(times_s, [(pose.x_mm, pose.y_mm) for pose in poses])
    # Only these frames stay within the recorded path at every candidate lag.
    is_usable = (times_s > times_s[0] + _CANDIDATE_LAGS_S.max()) & (times_s < times_s[-1] + _CANDIDATE_LAGS_S.min())
    shifts_px = shifts_px[is_usable] - shifts_px[is_usable].mean(axis=0)

    def fit_gains(lag_s: float) -> _LinearFit:
        positions_mm = path(times_s[is_usable] - lag_s)
        positions_mm -= positions_mm.mean(axis=0)
        gains, *_ = np.linalg.lstsq(positions_mm, shifts_px)
        return _LinearFit(lag_s, float(((shifts_px - positions_mm @ gains) ** 2).sum()), gains)

    best = min(map(fit_gains, _CANDIDATE_LAGS_S.tolist()), key=lambda fit: fit.squared_error)
    if not best.squared_error < (1 - _MIN_EXPLAINED_VARIANCE) * (shifts_px**2).sum():
        raise ThigmoError(
            f"the tip's oscillation explains less than {_MIN_EXPLAINED_VARIANCE:.0%} of the pins' movement; "
            "check that the object is fixed, dry and flat"
        )
    (right_x, down_x), (right_y, down_y) = -best.gains
    is_mirrored = bool(right_x * down_y > right_y * down_x)
    heading = complex(right_x, right_y) * (-1 if is_mirrored else 1) + complex(-down_y, down_x)
    camera_yaw_deg = wrap_deg(math.degrees(cmath.phase(heading)) - poses[0].r_deg)
    return ExcitationFit(Mounting(camera_yaw_deg, is_mirrored), best.lag_s)


def fit_surface(edge: ReferenceEdge, contacts: Sequence[Pose]) -> ReferenceEdge:
    """Return `edge` with the height and slope of the plane through `contacts`, the first contacts with its surface."""
    offsets_mm = np.array([to_planar(pose) for pose in contacts]) - complex(*edge.start_mm)
    design = np.column_stack([np.ones(len(offsets_mm)), offsets_mm.real, offsets_mm.imag])
    solution, *_ = np.linalg.lstsq(design, [pose.z_mm for pose in contacts])
    top_mm, slope_x, slope_y = solution.tolist()
    if math.hypot(slope_x, slope_y) > _MAX_SLOPE:
        raise ThigmoError(
            f"the surface's measured tilt is {compute_tilt_deg((slope_x, slope_y)):.0f} degrees, and the maximum is "
            f"{compute_tilt_deg((_MAX_SLOPE, 0)):.1f}; teach points above one flat, level surface"
        )
    return replace(edge, top_mm=round(top_mm, 3), slope=(round(slope_x, 5), round(slope_y, 5)))


def fit_edge(edge: ReferenceEdge, contacts: Sequence[Pose]) -> tuple[ReferenceEdge, complex]:
    """Return the corrected `edge` and the tip's eccentricity in mm, from first `contacts` outside it at several yaws.

    The height of a contact gives its distance from the edge: the further out the dome is, the lower it touches.
    """
    # The unknowns are the inward corrections of the edge's start and end, and the eccentricity's x and y.
    design = []
    offsets_mm = []
    for pose in contacts:
        relative = (to_planar(pose) - complex(*edge.start_mm)) / edge.direction_vector
        fraction = relative.real
        inward_mm = relative.imag * abs(edge.direction_vector)
        rotation = cmath.rect(1, math.radians(pose.r_deg) - cmath.phase(edge.direction_vector))
        drop_mm = edge.compute_height_mm(edge.compute_point(fraction, 0)) - pose.z_mm
        design.append([1 - fraction, fraction, -rotation.imag, -rotation.real])
        offsets_mm.append(inward_mm + DEFAULT_TIP.compute_contact_gap_mm(drop_mm))
    prior = _ECCENTRICITY_PRIOR_WEIGHT * np.array([[0, 0, 1, 0], [0, 0, 0, 1]])
    solution, *_ = np.linalg.lstsq(np.vstack([design, prior]), [*offsets_mm, 0, 0])
    if (residual_mm := np.abs(design @ solution - offsets_mm).max()) > _MAX_EDGE_RESIDUAL_MM:
        raise ThigmoError(
            f"the contacts outside the edge disagree by {residual_mm:.1f} mm, and the maximum is "
            f"{_MAX_EDGE_RESIDUAL_MM:g} mm; the edge must be straight, sharp and unobstructed"
        )
    start_correction_mm, end_correction_mm, eccentricity_x_mm, eccentricity_y_mm = solution
    start = edge.compute_point(0, start_correction_mm)
    end = edge.compute_point(1, end_correction_mm)
    corrected = replace(
        edge, start_mm=_round_point(start), end_mm=_round_point(end), top_mm=round(edge.compute_height_mm(start), 3)
    )
    return corrected, complex(eccentricity_x_mm, eccentricity_y_mm)


def compute_tilt_deg(slope: Sequence[float]) -> float:
    """Return the angle from horizontal of a plane whose `slope` is (dz/dx, dz/dy)."""
    return math.degrees(math.atan(math.hypot(*slope)))


def _round_point(point: complex) -> tuple[float, float]:
    return round(float(point.real), 3), round(float(point.imag), 3)
