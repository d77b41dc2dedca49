"""Regression on Gaussian radial basis functions."""

from typing import NamedTuple

import numpy as np

from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.jit import compile_kernel

# Beyond this squared distance the Gaussian would be a denormal float, which is slow.
_MAX_SQUARED_DISTANCE = 100.0


class RbfRegressor(NamedTuple):
    """A weighted sum of Gaussians, each centred on a training tap. The field names are those in a model file."""

    # A factor for each component that is used.
    scale: Float64Array
    # By centre and scaled component.
    centres: Float64Array
    # By centre and output.
    weights: Float64Array
    mean: Float64Array

    def predict(self, points: Float64Array) -> Float64Array:
        """Return a row of outputs for each row of principal components in `points`."""
        return compute_rbf_kernel(points[:, : len(self.scale)] * self.scale, self.centres) @ self.weights + self.mean


def compute_rbf_kernel(points: Float64Array, centres: Float64Array) -> Float64Array:
    """Return exp(-squared distance), with a row for each of `points` and a column for each of `centres`."""
    exponents = np.empty((len(points), len(centres)))
    _compute_exponents(points, centres, exponents)
    return np.exp(exponents, out=exponents)


@compile_kernel
def _compute_exponents(points: Float64Array, centres: Float64Array, exponents: Float64Array) -> None:
    for point in range(len(points)):
        for centre in range(len(centres)):
            squared = 0.0
            for component in range(centres.shape[1]):
                squared += (points[point, component] - centres[centre, component]) ** 2
            exponents[point, centre] = -min(squared, _MAX_SQUARED_DISTANCE)
