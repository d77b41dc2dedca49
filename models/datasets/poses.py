"""The poses of many contacts, as named arrays with one row for each contact."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from thigmo.realtime.array_types import Float64Array

type RowIndex = slice | np.ndarray


@dataclass(frozen=True)
class ParallelArrays:
    """Base of dataclasses whose fields all have the same rows. Indexing selects those rows of every field."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, rows: RowIndex) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join the rows of `parts`, whose fields must be NumPy arrays."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


@dataclass(frozen=True)
class TablePoses(ParallelArrays):
    """Poses in the axes, signs and origins of a data set's own table."""

    x_mm: Float64Array
    y_mm: Float64Array
    z_mm: Float64Array
    rz_deg: Float64Array

    @property
    def position_mm(self) -> Float64Array:
        """Rows of x, y and z."""
        return np.column_stack([self.x_mm, self.y_mm, self.z_mm])

    def get_axis_mm(self, axis: str) -> Float64Array:
        """Return the positions along `axis`, which is "x" or "y"."""
        return {"x": self.x_mm, "y": self.y_mm}[axis]


@dataclass(frozen=True)
class Slides(ParallelArrays):
    """The motion in contact that ended at each pose: a two-dimensional translation, and a rotation about z."""

    translation_mm: Float64Array
    rotation_deg: Float64Array

    @classmethod
    def make_zero(cls, count: int) -> Self:
        """Return the slides of `count` contacts that were made without sliding."""
        return cls(np.zeros((count, 2)), np.zeros(count))

    @property
    def has_motion(self) -> bool:
        return bool(self.translation_mm.any() or self.rotation_deg.any())
