"""The taps' identity and location labels (the paper's "what" and "where"), and their classes on a grid."""

import math
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from thigmo.realtime.array_types import Float64Array, IndexArray
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.sensing.pca.predictor import LabelEncoding

MAX_NAME_COUNT = 1000
_MAX_LABEL_MAGNITUDE = 1e15
# Labels are on a grid if there are at least this many taps for each cell.
_MIN_GRID_OCCUPANCY = 0.3
# Off a grid, a label with more distinct values than this is binned.
_MAX_UNBINNED_CLASS_COUNT = 64
_IDENTITY_BIN_COUNT = 18
_LOCATION_BIN_COUNT = 20


class LabelArrays(NamedTuple):
    """An identity and a location for each tap."""

    identity: Float64Array
    location: Float64Array

    def select(self, rows: IndexArray | NDArray[np.bool_]) -> LabelArrays:
        return LabelArrays(self.identity[rows], self.location[rows])


class ClassIndex(NamedTuple):
    """The classes of one label: each class's value in ascending order, and each tap's index into those."""

    values: Float64Array
    tap_class: IndexArray
    is_binned: bool = False


class LabelGrid(NamedTuple):
    identity: ClassIndex
    location: ClassIndex


@dataclass(frozen=True)
class TapLabels:
    """The labels of the training taps."""

    # An index into `names` if there are any, otherwise a number.
    identity: Float64Array
    # All NaN if the taps have no locations.
    location: Float64Array
    names: list[str]
    # The period of the identity, or 0 if it has none.
    period: float

    @classmethod
    def from_values(cls, what: NDArray[Any], where: Float64Array | None) -> TapLabels:
        """Validate a user's labels, and return them with no period. `what` holds numbers or names."""
        names: list[str] = []
        if what.dtype.kind == "U":
            distinct, what = np.unique(what, return_inverse=True)
            names = distinct.tolist()
        if len(names) > MAX_NAME_COUNT:
            raise ThigmoError(f"what has {len(names)} different names, and the limit is {MAX_NAME_COUNT}")
        for name, values in (("what", what), ("where", where)):
            if values is not None and not (np.abs(values) < _MAX_LABEL_MAGNITUDE).all():
                raise ThigmoError(f"{name} is missing or infinite for some taps")
        if np.ptp(what.astype(float)) == 0:
            raise ThigmoError("all the taps have the same what; at least two identities are required")
        return cls(what.astype(float), np.full(len(what), np.nan) if where is None else where, names, period=0.0)

    @property
    def has_locations(self) -> bool:
        return not math.isnan(self.location[0])

    @cached_property
    def grid(self) -> LabelGrid:
        identities = ClassIndex(*np.unique(self.identity, return_inverse=True))
        locations = ClassIndex(*np.unique(self.location, return_inverse=True))
        cell_count = len(identities.values) * max(len(locations.values), 10)
        if len(self.identity) >= _MIN_GRID_OCCUPANCY * cell_count and len(identities.values) <= MAX_NAME_COUNT:
            return LabelGrid(identities, locations)
        return LabelGrid(
            identity=identities if self.names else _bin_classes(identities, _IDENTITY_BIN_COUNT),
            location=_bin_classes(locations, _LOCATION_BIN_COUNT),
        )

    @property
    def is_on_grid(self) -> bool:
        return self.has_locations and not any(classes.is_binned for classes in self.grid)

    @property
    def identity_step(self) -> float:
        """The median difference between adjacent identity classes."""
        return float(np.median(np.diff(self.grid.identity.values)))

    @property
    def encoding(self) -> LabelEncoding:
        """The representation of these labels in the kernel classifier's outputs."""
        identities = self.grid.identity
        return LabelEncoding(
            classes=np.empty(0) if identities.is_binned else identities.values,
            period=self.period,
            identity_range=(float(self.identity.min()), float(self.identity.max())),
            location_range=(float(self.location.min()), float(self.location.max())),
        )

    def select(self, rows: IndexArray) -> LabelArrays:
        """Return the labels of the taps `rows`."""
        return LabelArrays(self.identity[rows], self.location[rows])

    def compute_distance(self, first: Float64Array, second: Float64Array) -> Float64Array:
        """Return the absolute difference between two arrays of identities, modulo the period. Names give 0 or 1."""
        distance = np.abs(first - second)
        if self.period:
            distance = np.abs((distance + self.period / 2) % self.period - self.period / 2)
        return np.asarray(distance > 0, float) if self.names else distance

    def encode(self, what: NDArray[Any]) -> Float64Array:
        """Return other taps' `what` as identities of this model. A name that is not in `names` gives -1."""
        if (what.dtype.kind == "U") != bool(self.names):
            expected, actual = ("names", "numbers") if self.names else ("numbers", "names")
            raise ThigmoError(f"the model's identities are {expected}, and those of these taps are {actual}")
        if not self.names:
            return np.array(what, float)
        indices = {normalize_label(name): index for index, name in enumerate(self.names)}
        exact_indices = {name: index for index, name in enumerate(self.names)}
        if len(indices) < len(self.names):  # Some names differ only in spelling, so only exact matches count.
            indices = {}
        names = what.tolist()
        return np.array([exact_indices.get(name, indices.get(normalize_label(name), -1)) for name in names], float)

    def decode(self, identity: Float64Array) -> NDArray[Any]:
        """Return `identity` as the user's numbers or names. A missing tap gives NaN or an empty name."""
        if not self.names:
            return identity
        return np.asarray(np.array([*self.names, ""])[np.nan_to_num(identity, nan=-1).astype(int)])

    def infer_period(self, points: Float64Array) -> float:
        """Return 360 or 2 pi if the identities span that and their ends are adjacent in `points`, otherwise 0."""
        values, tap_class, _ = self.grid.identity
        span = float(np.ptp(self.identity))
        step = self.identity_step
        period = next((period for period in (360.0, math.tau) if period - 1.01 * step <= span <= 1.001 * period), 0.0)
        # The integers 0 to 6 span about 2 pi, but are not radians.
        is_class_number = period < 360 and (values == values.round()).all()
        if self.names or not period or len(values) < 6 or is_class_number:
            return 0.0
        means = np.transpose([np.bincount(tap_class, column) / np.bincount(tap_class) for column in points.T])
        adjacent_distances = np.linalg.norm(np.diff(means, axis=0), axis=1)
        return period if np.linalg.norm(means[0] - means[-1]) < 1.5 * adjacent_distances.max() else 0.0


def normalize_label(name: str) -> str:
    """Return `name` without its letter case, Unicode form, repeated spaces and final period."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".")


def _bin_classes(classes: ClassIndex, bin_count: int) -> ClassIndex:
    values = classes.values
    if len(values) <= _MAX_UNBINNED_CLASS_COUNT:
        return classes
    width = np.ptp(values) / bin_count
    tap_bins = np.minimum((values[classes.tap_class] - values[0]) // width, bin_count - 1)
    occupied_bins, tap_class = np.unique(tap_bins, return_inverse=True)
    return ClassIndex(values[0] + (occupied_bins + 0.5) * width, tap_class, is_binned=True)
