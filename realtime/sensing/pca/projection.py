"""Project taps onto principal axes: first over time for each dimension, and then over the dimensions."""

from typing import NamedTuple

import numpy as np

from thigmo.realtime.array_types import Float64Array, TapArray
from thigmo.realtime.jit import compile_kernel


class PrincipalAxes(NamedTuple):
    """The axes of both stages. The field names are the array names in a model file."""

    # By axis, time and dimension. A dimension that retains fewer axes has zeros for the others.
    temporal: Float64Array
    # By component, and then by temporal axis and dimension together.
    spatial: Float64Array
    # The projection of the mean, which is subtracted in place of centring the taps.
    origin: Float64Array

    def project(self, taps: TapArray) -> Float64Array:
        """Return a row of principal components for each of `taps`, which are indexed by tap, time and dimension."""
        points: Float64Array = compute_temporal_scores(taps, self.temporal) @ self.spatial.T
        points -= self.origin
        return points


def compute_temporal_scores(taps: TapArray, temporal: Float64Array) -> Float64Array:
    """Return a row for each of `taps`: its score on each of the `temporal` axes, for each dimension in turn."""
    scores = np.zeros((len(taps), len(temporal), taps.shape[2]))
    _accumulate_scores(taps, temporal, scores)
    return scores.reshape(len(taps), -1)


@compile_kernel
def _accumulate_scores(taps: TapArray, temporal: Float64Array, scores: Float64Array) -> None:
    for tap in range(len(taps)):
        for axis in range(len(temporal)):
            totals = scores[tap, axis]
            for time in range(taps.shape[1]):
                values, weights = taps[tap, time], temporal[axis, time]
                for dimension in range(len(totals)):
                    totals[dimension] += values[dimension] * weights[dimension]
