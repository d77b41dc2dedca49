"""The two stages of PCA: over time within each dimension, and then across dimensions."""

from typing import NamedTuple

import numpy as np

from thigmo.models.pca.options import Centring, Options
from thigmo.realtime.array_types import Float64Array, TapArray
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.sensing.pca.projection import PrincipalAxes, compute_temporal_scores

# The plots and the kernel classifier use more components than the gap rule retains.
_MIN_STORED_COMPONENT_COUNT = 32
# A block of this many values fits in the CPU's cache.
_BLOCK_VALUE_COUNT = 2**18
# Variance below this fraction of the mean square is rounding error.
_ROUNDING_FRACTION = 1e-24


class Decomposition(NamedTuple):
    """The result of both stages. The arrays extend past the `component_count` components that are retained."""

    axes: PrincipalAxes
    component_count: int
    # Of the second stage's total variance.
    variance_fractions: Float64Array
    # Each tap's components.
    points: Float64Array


class NoVarianceError(ThigmoError):
    """The taps are identical after centring."""


def count_retained_components(variance_fractions: Float64Array, gap: float, rule: str = "last") -> int:
    """Apply the paper's equation 2 to descending `variance_fractions`. `rule` is a value of `Options.keep`."""
    exceeds_gap = variance_fractions - np.append(variance_fractions[1:], 0) > gap
    counts = {
        "last": np.flatnonzero(exceeds_gap).max(initial=0) + 1,
        "count": exceeds_gap.sum(),
        "first": np.append(exceeds_gap, False).argmin(),
    }
    return max(int(counts[rule]), 1)


def fit_decomposition(taps: TapArray, centring: Centring, options: Options) -> Decomposition:
    """Fit both stages to `taps`, indexed by tap, time and dimension. Single frames skip the first stage."""
    temporal = np.ones((1, *taps.shape[1:])) if taps.shape[1] == 1 else _fit_temporal_axes(taps, centring, options)
    is_used = temporal.any(axis=1).ravel()
    scores = compute_temporal_scores(taps, temporal)
    if not is_used.all():
        scores = scores[:, is_used]
    mean = scores.mean(axis=0)
    scores -= mean
    if np.vdot(scores, scores) <= _ROUNDING_FRACTION * len(scores) * np.vdot(mean, mean):
        hint = f" with the centring {centring!r}; try another centring" if centring != "none" else ""
        raise NoVarianceError(f"all the taps are the same{hint}")
    fractions, vectors = _compute_principal_axes(scores)
    component_count = count_retained_components(fractions, options.spatial_gap, options.keep)
    component_count = min(component_count, options.max_components or len(fractions))
    vectors = _normalize_signs(vectors[: max(component_count, _MIN_STORED_COMPONENT_COUNT)])
    spatial = np.zeros((len(vectors), is_used.size))
    spatial[:, is_used] = vectors
    return Decomposition(
        axes=PrincipalAxes(temporal=temporal, spatial=spatial, origin=vectors @ mean),
        component_count=component_count,
        variance_fractions=fractions[: len(vectors)],
        points=scores @ vectors.T,
    )


def _fit_temporal_axes(taps: TapArray, centring: Centring, options: Options) -> Float64Array:
    """Centring is linear, so it is applied to the scatter matrices and to the axes, which avoids copying the taps."""
    tap_count, sample_count, dimension_count = taps.shape
    centring_matrix = np.eye(sample_count)
    centring_matrix -= {"mean": 1 / sample_count, "first": centring_matrix[0].copy(), "none": 0}[centring]
    mean = taps.mean(axis=0, dtype=float)
    axes_by_dimension = []
    # The batch size bounds the memory of the scatter matrices.
    batch_size = max(4 * _BLOCK_VALUE_COUNT // sample_count**2, 1)
    for start in range(0, dimension_count, batch_size):
        batch = slice(start, start + batch_size)
        scatters = _compute_scatter_matrices(taps[:, :, batch], mean[:, batch])
        for scatter, mean_series in zip(scatters, mean[:, batch].T, strict=True):
            noise_floor = _ROUNDING_FRACTION * tap_count * (mean_series @ mean_series) + 1e-12 * np.trace(scatter)
            scatter = _center_columns(_center_columns(scatter, centring).T, centring)
            if np.trace(scatter) <= noise_floor:
                axes_by_dimension.append(np.zeros((0, sample_count)))
                continue
            fractions, vectors = _solve_eigenproblem(scatter, options.temporal_gap)
            axis_count = count_retained_components(fractions, options.temporal_gap, options.keep)
            axes_by_dimension.append(_normalize_signs(vectors[:axis_count]) @ centring_matrix)
    temporal = np.zeros((max(*map(len, axes_by_dimension), 1), sample_count, dimension_count))
    for dimension, vectors in enumerate(axes_by_dimension):
        temporal[: len(vectors), :, dimension] = vectors
    return temporal


def _center_columns(matrix: Float64Array, centring: Centring) -> Float64Array:
    return matrix if centring == "none" else matrix - (matrix.mean(axis=0) if centring == "mean" else matrix[0])


def _compute_scatter_matrices(taps: TapArray, mean: Float64Array) -> Float64Array:
    """Return a time x time matrix for each dimension, summed over blocks of taps that fit in the cache."""
    tap_count, sample_count, dimension_count = taps.shape
    scatters = np.zeros((dimension_count, sample_count, sample_count))
    block_size = max(_BLOCK_VALUE_COUNT // mean.size, min(sample_count, 1024))
    for start in range(0, tap_count, block_size):
        block = np.subtract(taps[start : start + block_size].transpose(2, 0, 1), mean.T[:, None], order="C")
        for scatter, values in zip(scatters, block, strict=True):
            scatter += values.T @ values
    return scatters


def _compute_principal_axes(centered: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the variance fractions and the axes, from the smaller of the scatter matrix and the Gram matrix."""
    if len(centered) >= centered.shape[1]:
        return _solve_eigenproblem(centered.T @ centered)
    fractions, vectors = _solve_eigenproblem(centered @ centered.T)
    vectors = vectors @ centered
    return fractions, vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _solve_eigenproblem(scatter: Float64Array, gap: float = 0.0) -> tuple[Float64Array, Float64Array]:
    """Return the non-zero variance fractions in descending order, and their eigenvectors as rows.

    For a large matrix, only those that the gap rule can retain with `gap` are computed.
    """
    if gap and len(scatter) > 10 / gap:
        from scipy.sparse.linalg import eigsh

        # The fractions sum to 1, so at most 1 / gap of them can be as large as the gap.
        values, vectors = eigsh(scatter, int(1 / gap) + 1, v0=np.cos(np.arange(len(scatter)) ** 2.0), tol=1e-12)
    else:
        values, vectors = np.linalg.eigh(scatter)
    is_nonzero = values[::-1] > 1e-13 * values[-1]
    return values[::-1][is_nonzero] / np.trace(scatter), vectors.T[::-1][is_nonzero]


def _normalize_signs(vectors: Float64Array) -> Float64Array:
    """Return `vectors` with the sign of each row chosen to make its largest loading positive."""
    return vectors * np.sign(np.take_along_axis(vectors, np.abs(vectors).argmax(axis=1)[:, None], 1))
