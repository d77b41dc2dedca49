"""TacEva's metrics as functions on arrays. A metric that is undefined returns an `Undefined` with the reason."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.safety.force_monitor import MIN_CONTACT_FORCE_N

# Absorbs floating-point rounding at a boundary: 0.20 - 0.15 exceeds 0.05.
_ROUNDING_TOLERANCE = 1e-9


class Undefined(float):
    """A NaN that carries the `reason` why a metric is undefined."""

    reason: str

    def __new__(cls, reason: str) -> Self:
        value = super().__new__(cls, math.nan)
        value.reason = reason
        return value

    def __repr__(self) -> str:
        return f"undefined: {self.reason}"


class SensitivityMap(NamedTuple):
    mean_mm_per_n: float
    uniformity: float
    # The distance between the centres of adjacent cells.
    cell_mm: float
    # A row for each occupied cell: x in mm, y in mm and mean sensitivity in mm/N.
    cells: Float64Array


class Binned(NamedTuple):
    """The errors in each non-empty bin."""

    # The bins' centres, from 0 to 1.
    middles: Float64Array
    mae: Float64Array
    # The standard deviation of the errors, which is NaN for a bin of one sample.
    spread: Float64Array


class SpatialRobustness(NamedTuple):
    # The paper's stated formula: the standard deviation of the MAE across bins.
    value: float
    # The mean standard deviation within a bin, which the paper's published values appear to be.
    within_bins: float
    by_radius: Binned
    by_depth: Binned


class LightingRobustness(NamedTuple):
    value: float
    intensity_ratio: float
    error_ratio: float


class ForceCurve(NamedTuple):
    """The mean force at each distinct depth, in ascending order of depth."""

    depths_mm: Float64Array
    forces_n: Float64Array


def mae(true: ArrayLike, predicted: ArrayLike) -> float:
    """Return the mean absolute error of `predicted`, in the unit of `true`."""
    true, predicted = to_columns(true, predicted)
    if not len(true):
        return Undefined("there are no samples")
    return float(np.abs(true - predicted).mean())


def r2(true: ArrayLike, predicted: ArrayLike) -> float:
    """Return the coefficient of determination, R², of `predicted` against `true`."""
    true, predicted = to_columns(true, predicted)
    if not len(true) or not np.ptp(true):
        return Undefined("the true values do not vary")
    return float(1 - ((true - predicted) ** 2).sum() / ((true - true.mean()) ** 2).sum())


def smape(true: ArrayLike, predicted: ArrayLike, epsilon: float = 1e-8) -> float:
    """Return the symmetric mean absolute percentage error, from 0 to 200. `epsilon` is added to each denominator."""
    true, predicted = to_columns(true, predicted)
    if not len(true):
        return Undefined("there are no samples")
    relative_errors = np.abs(true - predicted) / ((np.abs(true) + np.abs(predicted)) / 2 + epsilon)
    return float(100 * relative_errors.mean())


def spatial_resolution(true_mm: ArrayLike, predicted_mm: ArrayLike, tolerance_mm: float) -> float:
    """Return SR: the fraction of indentations whose predicted grating spacing is within `tolerance_mm` of the true."""
    true, predicted = to_columns(true_mm, predicted_mm)
    if not len(true):
        return Undefined("there are no presses")
    return float((np.abs(true - predicted) <= tolerance_mm + _ROUNDING_TOLERANCE).mean())


def uniformity(cell_means: ArrayLike, ddof: int = 0) -> float:
    """Return 1 / (1 + std / |mean|) of `cell_means`. The standard deviation divides by n - `ddof`."""
    (means,) = to_columns(cell_means)
    if len(means) < 2 or not means.mean():
        return Undefined("it needs two cells or more, whose mean is not 0")
    return float(1 / (1 + means.std(ddof=ddof) / abs(means.mean())))


def sensitivity(
    x_mm: ArrayLike, y_mm: ArrayLike, depth_mm: ArrayLike, force_n: ArrayLike, cells_across: int = 14, ddof: int = 0
) -> SensitivityMap:
    """Return |`depth_mm` / `force_n`|, averaged within each hexagonal cell and then over the cells.

    The grid is `cells_across` cells wide along the larger extent of the contacts at (`x_mm`, `y_mm`). Contacts with a
    normal force below `MIN_CONTACT_FORCE_N` are excluded.
    """
    x_mm, y_mm, depth_mm, force_n = to_columns(x_mm, y_mm, depth_mm, force_n)
    in_contact = np.abs(force_n) >= MIN_CONTACT_FORCE_N
    if not in_contact.any():
        undefined = Undefined(f"no normal force reaches {MIN_CONTACT_FORCE_N} N")
        return SensitivityMap(undefined, undefined, undefined, np.zeros((0, 3)))
    points_mm = x_mm[in_contact] + 1j * y_mm[in_contact]
    cell_mm = max(np.ptp(points_mm.real), np.ptp(points_mm.imag)) / cells_across or 1.0
    origin_mm = complex(points_mm.real.min(), points_mm.imag.min())
    centres, cell_indices = _assign_hexagonal_cells((points_mm - origin_mm) / cell_mm)
    cell_means = compute_group_means(np.abs(depth_mm[in_contact] / force_n[in_contact]), cell_indices)
    centres_mm = origin_mm + cell_mm * centres
    return SensitivityMap(
        mean_mm_per_n=float(cell_means.mean()),
        uniformity=uniformity(cell_means, ddof),
        cell_mm=float(cell_mm),
        cells=np.column_stack([centres_mm.real, centres_mm.imag, cell_means]),
    )


def spatial_robustness(
    errors: ArrayLike, radius_mm: ArrayLike, depth_mm: ArrayLike, bins: int = 10, ddof: int = 0
) -> SpatialRobustness:
    """Return how much |`errors`| varies over `bins` bins of radius and of depth, in the unit of `errors`.

    The bins of `radius_mm` run from 0 to its maximum, and those of `depth_mm` from its minimum to its maximum.
    """
    errors, radius_mm, depth_mm = map(np.abs, to_columns(errors, radius_mm, depth_mm))
    by_radius = _group_into_bins(errors, radius_mm, bins, ddof)
    by_depth = _group_into_bins(errors, depth_mm - depth_mm.min(initial=math.inf), bins, ddof)
    curves = by_radius, by_depth
    if min(len(curve.mae) for curve in curves) < 2:
        undefined = Undefined("the contacts fill fewer than two bins of radius or of depth")
        return SpatialRobustness(undefined, undefined, by_radius, by_depth)
    across_bins = float(np.mean([curve.mae.std(ddof=ddof) for curve in curves]))
    deviations = [curve.spread[~np.isnan(curve.spread)] for curve in curves]
    if min(map(len, deviations)) < 2:
        within_bins: float = Undefined("fewer than two bins of radius or of depth hold more than one contact")
    else:
        within_bins = float(np.mean([values.mean() for values in deviations]))
    return SpatialRobustness(across_bins, within_bins, by_radius, by_depth)


def lighting_robustness(intensity: float, error: float, new_intensity: float, new_error: float) -> LightingRobustness:
    """Return a / (a + e), where a and e are the relative changes of the mean grey level and of the MAE.

    `intensity` and `error` are measured under the training light, and `new_intensity` and `new_error` under another.
    """
    intensity_ratio = new_intensity / intensity if intensity else Undefined("the first intensity is 0")
    error_ratio = new_error / error if error else Undefined("the first error is 0")
    intensity_change = abs(intensity_ratio - 1)
    total_change = intensity_change + abs(error_ratio - 1)
    if undefined_ratios := [ratio for ratio in (intensity_ratio, error_ratio) if isinstance(ratio, Undefined)]:
        value: float = undefined_ratios[0]
    elif total_change:
        value = intensity_change / total_change
    else:
        value = Undefined("neither the intensity nor the error changed")
    return LightingRobustness(value, intensity_ratio, error_ratio)


def repeatability(predictions: ArrayLike, groups: ArrayLike | None = None, ddof: int = 0) -> float:
    """Return the mean standard deviation of `predictions` over the repeats of one contact point at one depth.

    `groups` labels the repeats that belong together. Without it, `predictions` has the axes (point, depth, repeat).
    """
    if groups is None:
        shape = np.shape(predictions)
        groups = np.arange(math.prod(shape)) // max(shape[-1], 1)
    (values,) = to_columns(predictions)
    _, group_indices = np.unique(np.ravel(groups), return_inverse=True)
    deviations = _compute_group_deviations(values, group_indices, ddof)
    deviations = deviations[~np.isnan(deviations)]
    return float(deviations.mean()) if len(deviations) else Undefined("no contact was repeated")


def hysteresis(load_mm: ArrayLike, load_n: ArrayLike, unload_mm: ArrayLike, unload_n: ArrayLike) -> float:
    """Return the area in N·mm between the loading and the unloading curve, over the depths that both cover.

    The area is positive if the force is lower during unloading.
    """
    loading = compute_mean_curve(*to_columns(load_mm, load_n))
    unloading = compute_mean_curve(*to_columns(unload_mm, unload_n))
    min_depth_mm = max(curve.depths_mm.min(initial=math.inf) for curve in (loading, unloading))
    max_depth_mm = min(curve.depths_mm.max(initial=-math.inf) for curve in (loading, unloading))
    if not min_depth_mm < max_depth_mm:
        return Undefined("loading and unloading share no range of depths")
    depths_mm = np.union1d(loading.depths_mm, unloading.depths_mm).clip(min_depth_mm, max_depth_mm)
    return float(np.trapezoid(np.interp(depths_mm, *loading) - np.interp(depths_mm, *unloading), depths_mm))


def compute_mean_curve(depth_mm: Float64Array, force_n: Float64Array) -> ForceCurve:
    """Return the mean of `force_n` at each distinct `depth_mm`. An array that was recorded as negative is negated."""
    if not len(depth_mm):
        return ForceCurve(depth_mm, force_n)
    depth_mm, force_n = (-values if values.sum() < 0 else values for values in (depth_mm, force_n))
    depths_mm, group_indices = np.unique(depth_mm, return_inverse=True)
    return ForceCurve(depths_mm, compute_group_means(force_n, group_indices))


def compute_group_means(values: Float64Array, group_indices: NDArray[np.intp]) -> Float64Array:
    """Return the mean of `values` in each group. `group_indices` counts from 0, and no group may be empty."""
    return np.asarray(np.bincount(group_indices, values) / np.bincount(group_indices), float)


def to_columns(*arrays: ArrayLike) -> list[Float64Array]:
    """Return `arrays` flattened, as floats. Raise `ThigmoError` unless they are finite and of equal length."""
    columns = [np.asarray(array, float).ravel() for array in arrays]
    lengths = [len(column) for column in columns]
    if len(set(lengths)) > 1:
        raise ThigmoError(f"the arrays must be equally long, not {', '.join(map(str, lengths))}")
    if not all(np.isfinite(column).all() for column in columns):
        raise ThigmoError("the arrays must hold no NaN or infinity")
    return columns


def _compute_group_deviations(values: Float64Array, group_indices: NDArray[np.intp], ddof: int) -> Float64Array:
    """Return the standard deviation of `values` in each group, or NaN for a group of one."""
    counts = np.bincount(group_indices)
    residuals = values - compute_group_means(values, group_indices)[group_indices]
    sums_of_squares = np.bincount(group_indices, residuals**2)
    return np.asarray(np.sqrt(sums_of_squares / np.where(counts > 1, counts - ddof, np.nan)))


def _group_into_bins(errors: Float64Array, coordinates: Float64Array, bin_count: int, ddof: int) -> Binned:
    """Summarise `errors` in `bin_count` equal bins of `coordinates`, from 0 to their maximum."""
    normalized = coordinates / (coordinates.max(initial=0) or 1)
    bin_indices = np.minimum(normalized * bin_count + _ROUNDING_TOLERANCE, bin_count - 1).astype(np.intp)
    is_occupied = np.bincount(bin_indices, minlength=bin_count) > 0
    group_indices = (np.cumsum(is_occupied) - 1)[bin_indices]
    return Binned(
        middles=(np.flatnonzero(is_occupied) + 0.5) / bin_count,
        mae=compute_group_means(errors, group_indices),
        spread=_compute_group_deviations(errors, group_indices, ddof),
    )


def _assign_hexagonal_cells(points: NDArray[np.complex128]) -> tuple[NDArray[np.complex128], NDArray[np.intp]]:
    """Return the centres of the occupied cells of a hexagonal grid with unit spacing, and each point's cell index.

    The centres are two rectangular lattices, the even and the odd rows. Each point takes the nearer of two candidates.
    """
    x = points.real
    y = points.imag / math.sqrt(3)
    even_distance_squared = (x - x.round()) ** 2 + 3 * (y - y.round()) ** 2
    odd_distance_squared = (x % 1 - 0.5) ** 2 + 3 * (y % 1 - 0.5) ** 2
    is_on_even_row = even_distance_squared <= odd_distance_squared
    # Columns and rows count half-steps, so that both lattices have integer coordinates.
    columns, rows = (
        np.where(is_on_even_row, 2 * values.round(), 2 * np.floor(values) + 1).astype(np.intp) for values in (x, y)
    )
    column_count = int(columns.max()) + 1
    keys, cell_indices = np.unique(rows * column_count + columns, return_inverse=True)
    centres = (keys % column_count + 1j * math.sqrt(3) * (keys // column_count)) / 2
    return centres, cell_indices
