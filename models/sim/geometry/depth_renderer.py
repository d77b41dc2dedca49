"""Render exact depth images of solids."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from thigmo.models.depth_images import GREY_MM, RAYS, SKIN_DISTANCE_MM
from thigmo.models.sim.geometry.solids import LEVEL, Relief, Solid
from thigmo.realtime.array_types import Float64Array, Image
from thigmo.realtime.geometry.tip import APEX_DISTANCE_MM
from thigmo.realtime.jit import compile_kernel

_BISECTION_COUNT = 10
_MAX_SEARCH_DEPTH_MM = 15.0


def render_depth_image(solids: Sequence[Solid]) -> Image:
    """Return the 128 x 128 depth image, in Tactile Gym's encoding, of `solids` in the sensor's frame."""
    image = np.zeros(SKIN_DISTANCE_MM.shape, np.uint8)
    for outline_mm, top_mm, relief in solids:
        _render_solid(image, outline_mm, APEX_DISTANCE_MM - top_mm, relief, relief == LEVEL, SKIN_DISTANCE_MM, RAYS)
    return image


@compile_kernel
def compute_rise_mm(relief: Relief, x_mm: float, y_mm: float) -> float:
    """Return the height of a top face at (`x_mm`, `y_mm`), relative to its height at the point of `relief`."""
    dx, dy = x_mm - relief.x_mm, y_mm - relief.y_mm
    squared = dx * dx + dy * dy
    return relief.slope_x * dx + relief.slope_y * dy - relief.taper * math.sqrt(squared) - relief.curve_per_mm * squared


@compile_kernel
def _render_solid(
    image: Image,
    outline_mm: Float64Array,
    top_distance_mm: float,
    relief: Relief,
    is_level: bool,
    skin_distances_mm: Float64Array,
    rays: Float64Array,
) -> None:
    # The outline is projected from a single height, which is exact for a level top face.
    is_covered = rasterize_polygon(outline_mm, rays * top_distance_mm)
    for row in range(rays.size):
        for column in range(rays.size):
            skin_mm = skin_distances_mm[row, column]
            if not (is_covered[row, column] and skin_mm > 0):
                continue
            hit_mm = top_distance_mm
            if not is_level:
                hit_mm = _find_intersection_mm(relief, top_distance_mm, rays[column], rays[row], skin_mm)
            if hit_mm < skin_mm:
                image[row, column] = max(image[row, column], min(int(GREY_MM * (1 / hit_mm - 1 / skin_mm)), 255))


@compile_kernel
def _find_intersection_mm(relief: Relief, top_distance_mm: float, u: float, v: float, skin_mm: float) -> float:
    """Return the axial distance at which the ray (u, v, 1) meets a top face, or `skin_mm` if the skin is nearer."""
    near, far = skin_mm - _MAX_SEARCH_DEPTH_MM, skin_mm
    if far <= top_distance_mm - compute_rise_mm(relief, far * u, far * v):
        return far
    for _ in range(_BISECTION_COUNT):
        middle = (near + far) / 2
        if middle > top_distance_mm - compute_rise_mm(relief, middle * u, middle * v):
            far = middle
        else:
            near = middle
    return (near + far) / 2


@compile_kernel
def rasterize_polygon(outline_mm: Float64Array, axis_mm: Float64Array) -> NDArray[np.bool_]:
    """Return which nodes (y, x) of the square grid on the ascending `axis_mm` are inside, by the even-odd rule."""
    is_inside = np.zeros((axis_mm.size, axis_mm.size), np.bool_)
    for index in range(len(outline_mm)):
        x0, y0 = outline_mm[index - 1]
        x1, y1 = outline_mm[index]
        for row in range(np.searchsorted(axis_mm, min(y0, y1)), np.searchsorted(axis_mm, max(y0, y1))):
            crossing_mm = x0 + (axis_mm[row] - y0) * (x1 - x0) / (y1 - y0)
            for column in range(np.searchsorted(axis_mm, crossing_mm)):
                is_inside[row, column] = not is_inside[row, column]
    return is_inside
