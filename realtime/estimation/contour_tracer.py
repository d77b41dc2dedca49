"""Trace the edge near the tip in the occupancy grid, as a smoothed polyline with the object on its left."""

import math
from typing import NamedTuple

import numpy as np

from thigmo.realtime.array_types import Float32Array, Float64Array
from thigmo.realtime.estimation.occupancy_grid import OCCUPANCY, WEIGHT, OccupancyGrid, sample_layer
from thigmo.realtime.jit import compile_kernel

# The length of edge ahead over which the heading change is reported.
PREVIEW_MM = 3.0

_STEP_MM = 1.0
_STEPS_EACH_WAY = 18
_POINT_COUNT = 2 * _STEPS_EACH_WAY + 1
# The columns of a polyline.
_X = 0
_Y = 1
_POINT_WEIGHT = 2
# The seed point is searched for across the edge, at this many samples each way.
_SEED_SAMPLE_COUNT = 12
_SEED_SAMPLE_MM = 0.25
# Each step's heading is searched for in these increments.
_HEADING_STEP_RAD = math.radians(12)
_MAX_HEADING_STEP_COUNT = 10
# A cell with less evidence is unobserved. A point with `_HALF_WEIGHT_S` of evidence has a weight of 0.5.
_MIN_OBSERVED_S = 0.0025
_HALF_WEIGHT_S = 0.1

# Smoothing penalises the second and third differences of the points. Each penalty is a stiffness, and the difference in
# mm at which that is halved. Passed as separate constants they compile to other rounding, which changes exact replays.
_SECOND_DIFFERENCE = (1.0, -2.0, 1.0, 0.0)
_BENDING_PENALTY = (3.0, 0.025)
_THIRD_DIFFERENCE = (-1.0, 3.0, -3.0, 1.0)
_BENDING_RATE_PENALTY = (900.0, 0.0017)
_BANDWIDTH = 4
_REWEIGHTING_COUNT = 4

# Heading changes beyond this are sharpened. A higher gain carries the tip onto a distractor just past a corner.
_CORNER_RAD = 0.9
_SHARPENING_GAIN = 0.6
# Added to the squared distance of a segment that runs against the previous heading.
_REVERSED_SEGMENT_COST_MM2 = 9.0


class ContourPoint(NamedTuple):
    """A point on the traced edge. Ahead means in the direction of travel."""

    x_mm: float
    y_mm: float
    # The direction of the edge with the object on its left, whichever way the tip travels.
    heading_rad: float
    # Over the next `PREVIEW_MM`, anticlockwise.
    heading_change_rad: float
    # The observed length of edge ahead. It is negative where the edge is extrapolated.
    ahead_mm: float


class ContourTracer:
    """`points` has rows of x_mm, y_mm and weight. Beyond the observed edge they continue straight, with weight 0."""

    def __init__(self) -> None:
        self.points: Float64Array = np.zeros((_POINT_COUNT, 3))
        self._raw_points = np.zeros_like(self.points)
        self._system = np.zeros((_POINT_COUNT, _BANDWIDTH + 2))

    def trace(self, grid: OccupancyGrid, x_mm: float, y_mm: float, heading_rad: float) -> bool:
        """Trace the edge from the guess (`x_mm`, `y_mm`, `heading_rad`) at a point on it.

        Return False, and leave `points` unchanged, if `grid` has no edge within 3 mm of the guess.
        """
        origin_x_mm, origin_y_mm = grid.origin_mm
        if not _trace_edge(grid.layers, x_mm - origin_x_mm, y_mm - origin_y_mm, heading_rad, self._raw_points):
            return False
        _refine_points(self._raw_points, self._system, origin_x_mm, origin_y_mm, self.points)
        return True

    def find_nearest(self, x_mm: float, y_mm: float, heading_rad: float, direction_sign: int) -> ContourPoint:
        """Return the point of the edge that is nearest to (`x_mm`, `y_mm`).

        `heading_rad` is the previous result's, which keeps the point from jumping across a narrow part.
        `direction_sign` is 1 if the tip travels with the object on its left, otherwise -1.
        """
        return ContourPoint(*_find_nearest_point(self.points, float(x_mm), float(y_mm), heading_rad, direction_sign))


@compile_kernel
def _trace_edge(layers: Float32Array, x_mm: float, y_mm: float, heading_rad: float, points: Float64Array) -> bool:
    """Find the nearest crossing of occupancy 0.5 across the heading, and follow that level set both ways from it."""
    inward_x, inward_y = -math.sin(heading_rad), math.cos(heading_rad)
    seed_offset_mm, previous_level = math.inf, 1.0
    for sample in range(-_SEED_SAMPLE_COUNT, _SEED_SAMPLE_COUNT + 1):
        offset_mm = sample * _SEED_SAMPLE_MM
        x, y = x_mm + offset_mm * inward_x, y_mm + offset_mm * inward_y
        # The boundary of the observed region is not an edge.
        is_observed = sample_layer(layers, WEIGHT, x, y) > _MIN_OBSERVED_S
        level = sample_layer(layers, OCCUPANCY, x, y) - 0.5 if is_observed else math.nan
        crossing_mm = offset_mm - _SEED_SAMPLE_MM * level / (level - previous_level)
        if previous_level < 0 and level >= 0 and abs(crossing_mm) < abs(seed_offset_mm):
            seed_offset_mm = crossing_mm
        previous_level = level
    if seed_offset_mm == math.inf:
        return False
    x_mm, y_mm = x_mm + seed_offset_mm * inward_x, y_mm + seed_offset_mm * inward_y
    _set_point(points, _STEPS_EACH_WAY, x_mm, y_mm, 1.0)
    for sign in (-1, 1):
        x, y, heading, is_observed = x_mm, y_mm, heading_rad, True
        for step in range(1, _STEPS_EACH_WAY + 1):
            next_heading = _find_next_heading(layers, x, y, heading, sign) if is_observed else math.nan
            weight_s = sample_layer(layers, WEIGHT, *_advance_point(x, y, next_heading, sign))
            is_observed = weight_s > _MIN_OBSERVED_S
            heading = next_heading if is_observed else heading
            x, y = _advance_point(x, y, heading, sign)
            weight = weight_s / (weight_s + _HALF_WEIGHT_S) if is_observed else 0.0
            _set_point(points, _STEPS_EACH_WAY + sign * step, x, y, weight)
    return True


@compile_kernel
def _advance_point(x_mm: float, y_mm: float, heading_rad: float, sign: int) -> tuple[float, float]:
    return x_mm + sign * _STEP_MM * math.cos(heading_rad), y_mm + sign * _STEP_MM * math.sin(heading_rad)


@compile_kernel
def _set_point(points: Float64Array, row: int, x_mm: float, y_mm: float, weight: float) -> None:
    """Assign element by element, because Numba takes seconds to compile the assignment of a whole row."""
    points[row, _X], points[row, _Y], points[row, _POINT_WEIGHT] = x_mm, y_mm, weight


@compile_kernel
def _find_next_heading(layers: Float32Array, x_mm: float, y_mm: float, heading_rad: float, sign: int) -> float:
    """Return the heading at which one step from (`x_mm`, `y_mm`) ends on the edge again, or NaN if there is none."""
    previous_level = increment_rad = 0.0
    for count in range(_MAX_HEADING_STEP_COUNT):
        level = sample_layer(layers, OCCUPANCY, *_advance_point(x_mm, y_mm, heading_rad, sign)) - 0.5
        if count and (level >= 0) != (previous_level >= 0):
            return heading_rad - increment_rad * level / (level - previous_level)
        previous_level, increment_rad = level, -sign * math.copysign(_HEADING_STEP_RAD, level)
        heading_rad += increment_rad
    return math.nan


@compile_kernel
def _refine_points(
    raw_points: Float64Array, system: Float64Array, origin_x_mm: float, origin_y_mm: float, points: Float64Array
) -> None:
    """Set `points` to `raw_points` smoothed, sharpened, and moved from the grid's frame to the robot's."""
    for row in range(_POINT_COUNT):
        _set_point(points, row, raw_points[row, _X], raw_points[row, _Y], raw_points[row, _POINT_WEIGHT])
    _smooth_points(raw_points, system, points)
    _sharpen_corners(points.copy(), points)
    for row in range(_POINT_COUNT):
        points[row, _X] += origin_x_mm
        points[row, _Y] += origin_y_mm


@compile_kernel
def _smooth_points(raw_points: Float64Array, system: Float64Array, points: Float64Array) -> None:
    """Fit `points` to `raw_points` by iteratively reweighted least squares, with penalties on bending.

    Each iteration relaxes the penalties where the differences stay large, so sides are smooth and corners stay sharp.
    """
    for _ in range(_REWEIGHTING_COUNT):
        system[:] = 0
        for row in range(_POINT_COUNT):
            weight = raw_points[row, _POINT_WEIGHT] + 1e-6
            system[row, 0] = weight
            system[row, _BANDWIDTH + _X] = weight * raw_points[row, _X]
            system[row, _BANDWIDTH + _Y] = weight * raw_points[row, _Y]
        _add_penalty(system, points, _SECOND_DIFFERENCE, 3, *_BENDING_PENALTY)
        _add_penalty(system, points, _THIRD_DIFFERENCE, 4, *_BENDING_RATE_PENALTY)
        _solve_banded(system)
        for row in range(_POINT_COUNT):
            points[row, _X], points[row, _Y] = system[row, _BANDWIDTH + _X], system[row, _BANDWIDTH + _Y]


@compile_kernel
def _sharpen_corners(rounded: Float64Array, points: Float64Array) -> None:
    """Move corner points outward. The skin rounds corners off, the more so the sharper they are."""
    for row in range(3, _POINT_COUNT - 3):
        change_rad = abs(_compute_heading_change(rounded, row - 2.5, row + 2.5))
        gain = _SHARPENING_GAIN * min(max(change_rad - _CORNER_RAD, 0.0), 1.0)
        for axis in (_X, _Y):
            points[row, axis] += gain * (rounded[row, axis] - (rounded[row - 2, axis] + rounded[row + 2, axis]) / 2)


@compile_kernel
def _add_penalty(
    system: Float64Array,
    points: Float64Array,
    stencil: tuple[float, ...],
    length: int,
    stiffness: float,
    yield_mm: float,
) -> None:
    """Add the normal equations of a finite difference, the first `length` values of `stencil`, to `system`."""
    for start in range(_POINT_COUNT - length + 1):
        x = y = 0.0
        for index in range(length):
            x, y = x + stencil[index] * points[start + index, _X], y + stencil[index] * points[start + index, _Y]
        weight = stiffness / (1 + (x * x + y * y) / yield_mm**2)
        for index in range(length):
            for other in range(index, length):
                system[start + index, other - index] += weight * stencil[index] * stencil[other]


@compile_kernel
def _solve_banded(system: Float64Array) -> None:
    """Solve in place. Each row holds the upper band of a symmetric matrix, and then two right-hand sides."""
    for row in range(_POINT_COUNT):
        for offset in range(1, min(_BANDWIDTH, _POINT_COUNT - row)):
            factor = system[row, offset] / system[row, 0]
            for column in range(offset, _BANDWIDTH):
                system[row + offset, column - offset] -= factor * system[row, column]
            for side in (_BANDWIDTH, _BANDWIDTH + 1):
                system[row + offset, side] -= factor * system[row, side]
    for row in range(_POINT_COUNT - 1, -1, -1):
        for side in (_BANDWIDTH, _BANDWIDTH + 1):
            for offset in range(1, min(_BANDWIDTH, _POINT_COUNT - row)):
                system[row, side] -= system[row, offset] * system[row + offset, side]
            system[row, side] /= system[row, 0]


@compile_kernel
def _find_nearest_point(
    points: Float64Array, x_mm: float, y_mm: float, heading_rad: float, sign: int
) -> tuple[float, float, float, float, float]:
    """Return the fields of a `ContourPoint`."""
    min_cost, index = math.inf, 0.0
    cos, sin = math.cos(heading_rad), math.sin(heading_rad)
    for row in range(_POINT_COUNT - 1):
        dx, dy = points[row + 1, _X] - points[row, _X], points[row + 1, _Y] - points[row, _Y]
        x, y = x_mm - points[row, _X], y_mm - points[row, _Y]
        fraction = min(max((x * dx + y * dy) / (dx * dx + dy * dy + 1e-12), 0.0), 1.0)
        reversal = max(-dx * cos - dy * sin, 0.0)
        cost = (x - fraction * dx) ** 2 + (y - fraction * dy) ** 2 + _REVERSED_SEGMENT_COST_MM2 * reversal
        if cost < min_cost:
            min_cost, index = cost, row + fraction
    x, y = _interpolate_point(points, index)
    change_rad = _compute_heading_change(points, index, index + sign * PREVIEW_MM / _STEP_MM)
    last_observed = _STEPS_EACH_WAY
    while 0 < last_observed < _POINT_COUNT - 1 and points[last_observed + sign, _POINT_WEIGHT] > 0:
        last_observed += sign
    return x, y, _compute_heading(points, index), change_rad, sign * (last_observed - index) * _STEP_MM


@compile_kernel
def _interpolate_point(points: Float64Array, index: float) -> tuple[float, float]:
    row = min(max(int(index), 0), _POINT_COUNT - 2)
    fraction = index - row
    return (
        points[row, _X] + fraction * (points[row + 1, _X] - points[row, _X]),
        points[row, _Y] + fraction * (points[row + 1, _Y] - points[row, _Y]),
    )


@compile_kernel
def _compute_heading(points: Float64Array, index: float) -> float:
    x0, y0 = _interpolate_point(points, index - 0.5)
    x1, y1 = _interpolate_point(points, index + 0.5)
    return math.atan2(y1 - y0, x1 - x0)


@compile_kernel
def _compute_heading_change(points: Float64Array, start_index: float, end_index: float) -> float:
    return (_compute_heading(points, end_index) - _compute_heading(points, start_index) + math.pi) % math.tau - math.pi
