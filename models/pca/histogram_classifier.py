"""The probabilistic classifier of the paper's equations 3 and 4."""

import numpy as np
from numpy.typing import NDArray

from thigmo.models.pca.labels import LabelArrays, TapLabels
from thigmo.models.pca.options import Options
from thigmo.realtime.array_types import Float64Array, IndexArray
from thigmo.realtime.errors import ThigmoError

_CANDIDATE_BIN_COUNTS = (8, 16, 32, 64, 128, 256)
# These two bound the default number of pools.
_MAX_POOL_COUNT = 40
_MAX_CLASS_COUNT = 2048
_MAX_ENTRY_COUNT = 2**27
# The standard deviation of the Gaussian that smooths each histogram.
_SMOOTHING_BINS = 1.0
# The weight of a uniform prior, relative to the histogram.
_PSEUDO_COUNT = 1e-6
_MAX_HELD_OUT_COUNT = 1000
_BATCH_SIZE = 256


class HistogramClassifier:
    """A histogram of each component for each identity and pool of locations, from the taps `rows` of `points`.

    A cell of the grid usually has a single tap, so adjacent locations are pooled and the histograms are smoothed.
    """

    def __init__(
        self, points: Float64Array, labels: TapLabels, pool_count: int | None, bin_count: int, rows: IndexArray
    ) -> None:
        identities, locations = labels.grid
        default_pool_count = min(_MAX_POOL_COUNT, max(_MAX_CLASS_COUNT // len(identities.values), 1))
        pool_count = min(pool_count or default_pool_count, len(locations.values))
        tap_pool = locations.tap_class * pool_count // len(locations.values)
        self.bin_count = bin_count
        self._identities = identities.values
        self._pool_locations = np.bincount(tap_pool, labels.location) / np.bincount(tap_pool)
        self._minima = points.min(axis=0)
        self._spans = np.maximum(np.ptp(points, axis=0), 1e-300)

        component_count = points.shape[1]
        shape = component_count, bin_count, len(identities.values), pool_count
        if np.prod(shape) > _MAX_ENTRY_COUNT:
            raise ThigmoError(
                f"the histograms would have {np.prod(shape)} entries, and the limit is {_MAX_ENTRY_COUNT}; "
                "lower bins or max_components"
            )
        counts = np.zeros(shape, np.float32)
        bins = self._compute_bin_indices(points[rows])
        np.add.at(counts, (np.arange(component_count), bins, identities.tap_class[rows, None], tap_pool[rows, None]), 1)
        self._is_occupied = counts[0].any(axis=0)
        bin_offsets = np.arange(bin_count)[:, None] - np.arange(bin_count)
        smoothing = np.exp(-np.minimum((bin_offsets / _SMOOTHING_BINS) ** 2 / 2, 40)).astype(np.float32)
        counts = (smoothing @ counts.reshape(component_count, bin_count, -1)).reshape(shape)
        frequencies = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-9)
        self._log_likelihoods = np.log((frequencies + _PSEUDO_COUNT / bin_count) / (1 + _PSEUDO_COUNT))

    @classmethod
    def fit(cls, points: Float64Array, labels: TapLabels, options: Options) -> HistogramClassifier:
        """Return the classifier of all `points`. Unless `options.bins` is set, held-out taps select the bin count."""
        rows = np.arange(len(points))
        held_out_count = min(len(rows) // 5 + 1, _MAX_HELD_OUT_COUNT)
        held_out, training = np.split(np.random.default_rng(0).permutation(rows), [held_out_count])

        def compute_error(bin_count: int) -> float:
            predicted = cls(points, labels, options.pools, bin_count, training).predict(points[held_out])
            return float(labels.compute_distance(predicted.identity, labels.identity[held_out]).mean())

        return cls(points, labels, options.pools, options.bins or min(_CANDIDATE_BIN_COUNTS, key=compute_error), rows)

    def predict(self, points: Float64Array) -> LabelArrays:
        """Return the most probable labels. The paper predicts only the identity; the location is done likewise."""
        by_identity, by_pool = self.compute_probabilities(points)
        return LabelArrays(self._identities[by_identity.argmax(axis=1)], self._pool_locations[by_pool.argmax(axis=1)])

    def compute_probabilities(self, points: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return each point's probability of each identity, and of each pool. The marginals omit empty cells."""
        by_identity, by_pool = [], []
        bins = self._compute_bin_indices(points)
        components = np.arange(bins.shape[1])
        for start in range(0, len(points), _BATCH_SIZE):
            log_likelihood = self._log_likelihoods[components, bins[start : start + _BATCH_SIZE]].mean(axis=1)
            # The pseudo-count prevents underflow.
            likelihood = np.exp(log_likelihood) * self._is_occupied
            by_identity.append(likelihood.sum(axis=2) / np.maximum(self._is_occupied.sum(axis=1), 1))
            by_pool.append(likelihood.sum(axis=1) / np.maximum(self._is_occupied.sum(axis=0), 1))
        return _normalize_rows(np.concatenate(by_identity)), _normalize_rows(np.concatenate(by_pool))

    def _compute_bin_indices(self, points: Float64Array) -> IndexArray:
        positions = (points[:, : len(self._minima)] - self._minima) / self._spans * self.bin_count
        return np.asarray(np.clip(positions, 0, self.bin_count - 1), np.intp)


def _normalize_rows(rows: NDArray[np.floating]) -> Float64Array:
    return np.asarray(rows / np.maximum(rows.sum(axis=1, keepdims=True), 1e-300), float)
