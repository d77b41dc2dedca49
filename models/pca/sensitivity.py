"""The paper's algorithms 1 and 2: each tap's distance from other identities, and the location that maximises it."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from thigmo.models.pca.cone_search import find_cone_neighbors
from thigmo.models.pca.labels import TapLabels
from thigmo.models.pca.options import Options
from thigmo.realtime.array_types import Float64Array, IndexArray
from thigmo.realtime.jit import compile_kernel


class Sensitivity(NamedTuple):
    """Arrays with a value for each tap."""

    # The distance in components per unit of identity, or NaN if no section of the tap holds another identity.
    per_unit: Float64Array
    # The number of neighbours over which that distance is the median.
    neighbor_counts: IndexArray


def compute_sensitivity(points: Float64Array, labels: TapLabels, options: Options) -> Sensitivity:
    """Apply algorithm 1 to the taps' components `points`. Each tap takes the least distance among its sections."""
    class_values, tap_class, _ = labels.grid.identity
    class_gaps = labels.compute_distance(class_values[:, None], class_values)
    # Classes that are one period apart are the same identity, despite rounding error.
    identity = (class_gaps <= 1e-4 * labels.identity_step).argmax(axis=1)[tap_class]
    order = np.argsort(points[:, 0], kind="stable")
    distances = np.full(len(points), np.inf)
    label_gaps = np.full(len(points), np.nan)
    neighbor_counts = np.zeros(len(points), np.intp)
    excluded_count = 0 if options.keep_nearest else 1
    for section in _split_sections(len(points), options):
        taps, neighbors, neighbor_distances = find_cone_neighbors(
            points, identity, order[section], options.neighbours, options.cone_deg
        )
        counts = np.isfinite(neighbor_distances).sum(axis=1)
        rows = np.arange(len(taps))
        median_rank = np.minimum((counts - 1 + excluded_count) // 2, counts - 1)
        median_distances = neighbor_distances[rows, median_rank]
        is_nearer = (counts >= options.fewest_neighbours) & (median_distances < distances[taps])
        updated = taps[is_nearer]
        distances[updated] = median_distances[is_nearer]
        neighbor_counts[updated] = counts[is_nearer]
        if options.label_gap == "step":
            label_gaps[updated] = labels.identity_step
        else:
            references = neighbors[rows, 0 if options.label_gap == "nearest" else median_rank][is_nearer]
            label_gaps[updated] = class_gaps[tap_class[updated], tap_class[references]]
    return Sensitivity(np.where(neighbor_counts > 0, distances / label_gaps, np.nan), neighbor_counts)


def compute_sensitivity_map(per_tap: Float64Array, labels: TapLabels) -> Float64Array:
    """Return the median of `per_tap` in each cell of the identity x location grid, or NaN for an empty cell."""
    identities, locations = labels.grid
    is_valid = ~np.isnan(per_tap)
    values = per_tap[is_valid]
    cells = (identities.tap_class * len(locations.values) + locations.tap_class)[is_valid]
    ordered = values[np.lexsort((values, cells))]
    occupied_cells, counts = np.unique(cells, return_counts=True)
    starts = np.cumsum(counts) - counts
    grid = np.full((len(identities.values), len(locations.values)), np.nan)
    grid.flat[occupied_cells] = (ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2
    return grid


def filter_median(grid: Float64Array, window_fraction: float) -> Float64Array:
    """Return the moving median along each row of `grid`, over `window_fraction` of its length. NaN is ignored."""
    half_window = compute_half_window(grid.shape[1], window_fraction)
    filtered = np.full(grid.shape, np.nan)
    for row, filtered_row in zip(grid, filtered, strict=True):
        _compute_moving_median(row, half_window, np.empty(2 * half_window + 2), filtered_row)
    return filtered


def compute_half_window(location_count: int, window_fraction: float) -> int:
    """Return the number of classes on each side of a window's centre: at least 1, unless `window_fraction` is 0."""
    return max(int(window_fraction * location_count) // 2, 1) if window_fraction else 0


def compute_windowed_mean(
    values: Float64Array, tap_class: IndexArray, class_count: int, half_window: int
) -> Float64Array:
    """Return, for each class, the mean of `values` over the taps within `half_window` classes, or NaN with none."""
    window = np.ones(2 * half_window + 1)
    centered = slice(half_window, half_window + class_count)
    totals = np.convolve(np.bincount(tap_class, values, class_count), window)[centered]
    counts = np.convolve(np.bincount(tap_class, None, class_count), window)[centered]
    return np.asarray(totals / np.where(counts > 0, counts, np.nan))


def find_fixation_class(sensitivity_map: Float64Array) -> int | None:
    """Apply algorithm 2: return the column whose minimum and maximum have the greatest sum of ranks, or None."""
    columns = np.flatnonzero(~np.isnan(sensitivity_map).all(axis=0))
    if not len(columns):
        return None
    minima = np.nanmin(sensitivity_map[:, columns], axis=0)
    maxima = np.nanmax(sensitivity_map[:, columns], axis=0)
    return int(columns[np.lexsort((-minima, -(rank_values(minima) + rank_values(maxima))))[0]])


def rank_values(values: Float64Array) -> Float64Array:
    """Return the ranks of `values` from 1, with the mean rank for ties.

    This equals `scipy.stats.rankdata`, whose import would add over half a second to each load of a model.
    """
    _, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - (counts - 1) / 2)[group])


def _split_sections(tap_count: int, options: Options) -> list[slice]:
    stride = 1 - Fraction(str(options.overlap))
    length = tap_count / (1 + (options.sections - 1) * stride)
    starts = [index * stride * length for index in range(options.sections)]
    return [slice(math.floor(start), math.ceil(start + length)) for start in starts]


@compile_kernel
def _compute_moving_median(values: Float64Array, half_window: int, window: Float64Array, output: Float64Array) -> None:
    """Write the medians to `output`. `window` is a buffer, whose first `size` values stay sorted."""
    size = 0
    for center in range(-half_window, len(values)):
        if center > half_window and not math.isnan(values[center - half_window - 1]):
            size, removed = size - 1, values[center - half_window - 1]
            for index in range(size):
                window[index] = window[index] if window[index] < removed else window[index + 1]
        if center + half_window < len(values) and not math.isnan(values[center + half_window]):
            index, size = size, size + 1
            while index and window[index - 1] > values[center + half_window]:
                window[index], index = window[index - 1], index - 1
            window[index] = values[center + half_window]
        if center >= 0 and size:
            output[center] = (window[(size - 1) // 2] + window[size // 2]) / 2
