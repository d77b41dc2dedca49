"""Predict a tap's identity and location, the paper's "what" and "where", from its principal components."""

import math
from typing import NamedTuple

import numpy as np

from thigmo.realtime.array_types import Float64Array, TapArray
from thigmo.realtime.sensing.pca.nearest_neighbor import NearestNeighborIndex
from thigmo.realtime.sensing.pca.projection import PrincipalAxes
from thigmo.realtime.sensing.pca.rbf_regressor import RbfRegressor


class Predictions(NamedTuple):
    """Arrays with a row for each tap. A text identity is its index among the names, and an unknown location is NaN."""

    components: Float64Array
    identity: Float64Array
    location: Float64Array
    # The distance to the nearest training tap, over that within which 99% of the training taps have a neighbour.
    novelty: Float64Array
    # For a model of edges, two columns: the maximum depth in mm, and the angle's certainty from 0 to about 1.
    # Other models give no columns.
    edge: Float64Array


class LabelEncoding(NamedTuple):
    """The layout of a regressor's outputs: the identity, then the location, then for an edge its depth.

    An identity is one-hot if there are `classes`, otherwise a sine and a cosine if it has a `period`, otherwise itself.
    """

    classes: Float64Array
    period: float
    identity_range: tuple[float, float]
    location_range: tuple[float, float]

    @property
    def width(self) -> int:
        """The number of outputs that hold the identity."""
        return len(self.classes) or (2 if self.period else 1)

    def encode(self, identity: Float64Array) -> Float64Array:
        """Return a row of `width` regression targets for each `identity`."""
        if len(self.classes):
            return np.asarray(identity[:, None] == self.classes, float)
        if not self.period:
            return np.column_stack([identity])
        angle_rad = identity * math.tau / self.period
        return np.column_stack([np.sin(angle_rad), np.cos(angle_rad)])

    def decode(self, outputs: Float64Array) -> tuple[Float64Array, Float64Array]:
        """Return the identity and location for each row of `outputs`, clamped to the training ranges."""
        location = _clamp(outputs[:, self.width], self.location_range)
        if len(self.classes):
            return self.classes[outputs[:, : self.width].argmax(axis=1)], location
        identity = outputs[:, 0]
        if self.period:
            # Wrap into the period that is centred on the training range.
            low, high = self.identity_range
            start = (low + high - self.period) / 2
            phase = np.arctan2(outputs[:, 0], outputs[:, 1]) * (self.period / math.tau)
            identity = start + (phase - start) % self.period
        return _clamp(identity, self.identity_range), location


class PcaPredictor(NamedTuple):
    """A function from taps to `Predictions`: by the nearest training tap, or by `interpolator` if there is one."""

    axes: PrincipalAxes
    search: NearestNeighborIndex
    # The training taps' labels.
    identities: Float64Array
    locations: Float64Array
    # The distance at which the novelty is 1.
    novelty_distance: float
    outputs: LabelEncoding
    interpolator: RbfRegressor | None

    def __call__(self, taps: TapArray) -> Predictions:
        points = self.axes.project(taps)
        rows, distances = self.search.query(points)
        novelty = distances / self.novelty_distance
        if self.interpolator is None:
            return Predictions(points, self.identities[rows], self.locations[rows], novelty, edge=points[:, :0])
        outputs = self.interpolator.predict(points)
        identity, location = self.outputs.decode(outputs)
        edge = outputs[:, self.outputs.width + 1 :]
        if edge.size:
            # The regressed sine and cosine shrink toward 0 where the angle is ambiguous.
            edge = np.column_stack([edge, np.hypot(outputs[:, 0], outputs[:, 1])])
        return Predictions(points, identity, location, novelty, edge)


def _clamp(values: Float64Array, bounds: tuple[float, float]) -> Float64Array:
    """As `np.clip`, whose Python wrapper is slower for the single tap of a tick."""
    low, high = bounds
    clamped: Float64Array = np.minimum(np.maximum(values, low), high)
    return clamped
