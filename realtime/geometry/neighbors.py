"""Nearest-neighbour distances between points in an image."""

import numpy as np

from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.jit import compile_kernel


def find_nearest_distances_px(queries_px: Float64Array, points_px: Float64Array, rank: int = 0) -> Float64Array:
    """Return each query's distance to the nearest of `points_px`, or with `rank` 1 to the second nearest.

    Both arrays have the column and row first. The distance is 1e6 if there is no such point.
    """
    distances_px = np.empty(len(queries_px))
    queries_px, points_px = np.ascontiguousarray(queries_px, float), np.ascontiguousarray(points_px, float)
    _compute_nearest_distances(queries_px, points_px, rank, distances_px)
    return distances_px


def estimate_pin_pitch_px(pins_px: Float64Array) -> float:
    """Return the median distance from each of `pins_px` to its nearest neighbour."""
    return float(np.median(find_nearest_distances_px(pins_px, pins_px, rank=1)))


@compile_kernel
def _compute_nearest_distances(queries: Float64Array, points: Float64Array, rank: int, distances: Float64Array) -> None:
    for query in range(len(queries)):
        nearest = second_nearest = 1e12
        for point in range(len(points)):
            squared = (queries[query, 0] - points[point, 0]) ** 2 + (queries[query, 1] - points[point, 1]) ** 2
            nearest, second_nearest = min(nearest, squared), min(second_nearest, max(nearest, squared))
        distances[query] = np.sqrt(second_nearest if rank else nearest)
