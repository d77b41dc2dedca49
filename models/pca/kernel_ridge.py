"""The kernel classifier, which is not in the paper: ridge regression on Gaussians centred on some training taps.

The first components of a sliding skin encode its drag, so the nearest neighbour is a tap with a similar drag,
whatever its labels. The regression learns which directions determine the labels.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from thigmo.realtime.array_types import Float64Array, IndexArray
from thigmo.realtime.sensing.pca.rbf_regressor import RbfRegressor, compute_rbf_kernel

# The grid of the hyperparameter search.
_COMPONENT_COUNTS = (8, 16, 32)
_WIDTHS = (0.5, 2.0, 8.0)
_RIDGES = (1e-4, 1e-2, 0.3)
_SEARCH_CENTER_COUNT = 300
_MAX_SEARCH_TAP_COUNT = 3000
_CENTER_COUNT = 1000
_BATCH_SIZE = 4096
# Each component is divided by its standard deviation to this power, so that the first few do not dominate.
_WHITENING_EXPONENT = 0.6


class _RidgeCandidate(NamedTuple):
    """The least candidate is the best: the mean squared error breaks ties in the cost."""

    cost: float
    mean_squared_error: float
    component_count: int
    width: float
    ridge: float


def fit_rbf_regressor(
    points: Float64Array, targets: Float64Array, compute_cost: Callable[[IndexArray, Float64Array], float]
) -> tuple[RbfRegressor, IndexArray, Float64Array]:
    """Fit `targets` to `points`, with the hyperparameters that minimise `compute_cost(held_out_rows, outputs)`.

    Return the regressor of all the points, the held-out rows, and the best candidate's outputs for those rows.
    """
    rows = np.random.default_rng(0).permutation(len(points))
    search_rows = rows[:_MAX_SEARCH_TAP_COUNT]
    held_out, training = np.split(search_rows, [len(search_rows) // 4])
    outputs_by_candidate = {}
    component_counts = {min(count, points.shape[1]) for count in _COMPONENT_COUNTS}
    for count, width in itertools.product(component_counts, _WIDTHS):
        regressors = _fit_ridge_path(points[training, :count], targets[training], width, _SEARCH_CENTER_COUNT, _RIDGES)
        for ridge, regressor in zip(_RIDGES, regressors, strict=True):
            outputs = regressor.predict(points[held_out])
            mean_squared_error = float(((outputs - targets[held_out]) ** 2).mean())
            candidate = _RidgeCandidate(compute_cost(held_out, outputs), mean_squared_error, count, width, ridge)
            outputs_by_candidate[candidate] = outputs
    best = min(outputs_by_candidate)
    shuffled_points = points[rows, : best.component_count]
    (regressor,) = _fit_ridge_path(shuffled_points, targets[rows], best.width, _CENTER_COUNT, (best.ridge,))
    return regressor, held_out, outputs_by_candidate[best]


def _fit_ridge_path(
    points: Float64Array, targets: Float64Array, width: float, center_count: int, ridges: tuple[float, ...]
) -> list[RbfRegressor]:
    """Return a regressor for each of `ridges`, centred on the first `center_count` of the shuffled `points`."""
    std = points.std(axis=0)
    scale = np.maximum(std, 1e-3 * std.max() + 1e-100) ** -_WHITENING_EXPONENT
    scale /= np.sqrt(width * ((std * scale) ** 2).sum()) or 1
    scaled = points * scale
    mean = targets.mean(axis=0)
    centers = scaled[:center_count].copy()
    gram = np.eye(len(centers)) * 1e-8
    moments = np.zeros((len(centers), targets.shape[1]))
    for start in range(0, len(points), _BATCH_SIZE):
        features = compute_rbf_kernel(scaled[start : start + _BATCH_SIZE], centers)
        gram += features.T @ features
        moments += features.T @ (targets[start : start + _BATCH_SIZE] - mean)
    penalty = compute_rbf_kernel(centers, centers)
    solutions = (np.asarray(np.linalg.solve(gram + ridge * penalty, moments), float) for ridge in ridges)
    return [RbfRegressor(scale, centers, weights, mean) for weights in solutions]
