"""Labelled taps: their construction from any supported array layout, and their resampling to one length."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thigmo.models.io.column_roles import ColumnMapping
from thigmo.realtime.array_types import Float64Array, IndexArray, TapArray
from thigmo.realtime.config.sensor import PinLayout
from thigmo.realtime.errors import ThigmoError

MAX_VALUES = 2**28
MAX_SAMPLES = 8192
MAX_DIMENSIONS = 8192
_MAX_MAGNITUDE = 1e30
# A tap's length is abnormal if it differs from the median by more than this fraction.
LENGTH_TOLERANCE = 0.2


@dataclass(frozen=True)
class Taps:
    """Time series with their labels. `build_taps` validates and constructs them."""

    # Indexed by tap, time and dimension.
    values: TapArray
    # Each tap's number of valid samples. A missing tap has 0.
    lengths: IndexArray
    # Each tap's identity (a number or a name) and location.
    what: NDArray[Any] | None = None
    where: Float64Array | None = None
    # The period of `what`, if the source states one.
    period: float | None = None
    # The dimensions' names, if the source is a table.
    channels: list[str] | None = None
    pins: PinLayout | None = None
    # Each tap's name, if the source has them.
    names: list[str] | None = field(default=None, repr=False)
    # For contacts with edges, two columns: the maximum depth in mm, and 1 if the contact includes the edge, else 0.
    edge: Float64Array | None = field(default=None, repr=False)
    # The role of each column, if the source is a table.
    columns: ColumnMapping | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.values)


def build_taps(values: Any, what: Any = None, where: Any = None, lengths: Any = None, **metadata: Any) -> Taps:
    """Return validated taps. Raise `ThigmoError` for an inconsistent shape or a value that is not finite.

    `values` is tap x time x dimension, tap x dimension for single frames, or a list of time x dimension arrays. It may
    also be what x where x time x dimension, with a label for each row and column. NaN pads a short tap, unless
    `lengths` gives each tap's sample count. `metadata` sets the other fields of `Taps`.
    """
    what, where = _to_label_array("what", what), _to_label_array("where", where)
    values = _to_tap_array(values)
    if what is not None and where is not None and values.ndim > 3 and _has_grid_layout(values, what, where):
        values = values.reshape(-1, *values.shape[2:])
        what, where = what.repeat(len(where)), np.tile(where, len(what))
    values = values.reshape(len(values), values.shape[1] if values.ndim > 2 else 1, -1)
    if values.shape[1] > MAX_SAMPLES or values.shape[2] > MAX_DIMENSIONS:
        raise ThigmoError(
            f"a tap has {values.shape[1]} samples of {values.shape[2]} dimensions; the limit of each is {MAX_SAMPLES}"
        )
    for name, labels in (("what", what), ("where", where), ("lengths", lengths)):
        if labels is not None and np.size(labels) != len(values):
            raise ThigmoError(f"there are {len(values)} taps, but {np.size(labels)} values of {name}")
    if where is not None and where.dtype.kind == "U":
        raise ThigmoError(f"where must be numbers, not text such as {str(where[0])!r}")
    where = None if where is None or np.isnan(where).all() else where.astype(float)
    return Taps(values, _compute_lengths(values, lengths), what, where, **metadata)


def find_median_length(lengths: IndexArray) -> tuple[int, NDArray[np.bool_]]:
    """Return the median of the non-zero `lengths`, and whether each length is within `LENGTH_TOLERANCE` of it."""
    median = int(np.quantile(lengths[lengths > 0], 0.5, method="lower"))
    return median, np.abs(lengths - median) <= LENGTH_TOLERANCE * median


def resample_taps(values: TapArray, lengths: IndexArray, sample_count: int, max_cut_length: float) -> TapArray:
    """Return `values` with `sample_count` samples in each tap.

    A tap whose length is from `sample_count` to `max_cut_length` is truncated, and any other is linearly
    interpolated. A missing tap becomes zeros.
    """
    needs_resampling = (lengths < sample_count) | (lengths > max(max_cut_length, sample_count))
    if not needs_resampling.any():
        return np.ascontiguousarray(values[:, :sample_count])
    result = np.zeros((len(values), sample_count, values.shape[2]), values.dtype)
    if not needs_resampling.all():
        result[~needs_resampling] = values[~needs_resampling, :sample_count]
    for length in np.unique(lengths[needs_resampling & (lengths > 0)]):
        rows = np.flatnonzero(lengths == length)[:, None]
        times = np.linspace(0, length - 1, sample_count)
        before, after = values[rows, np.floor(times).astype(int)], values[rows, np.ceil(times).astype(int)]
        result[rows[:, 0]] = before + (after - before) * (times % 1)[:, None]
    return result


def _has_grid_layout(values: TapArray, what: NDArray[Any], where: NDArray[Any]) -> bool:
    """Return whether `what` and `where` label the first two axes of `values`, with no repeated label."""
    return (len(what), len(where)) == (len(np.unique(what)), len(np.unique(where))) == values.shape[:2]


def _to_label_array(name: str, labels: Any) -> NDArray[Any] | None:
    if labels is None or np.size(labels) == 0:
        return None
    array = np.asarray(labels)
    array = np.array(array.tolist()) if array.dtype == object else array
    if array.dtype.kind not in "biufSU" or array.size != max(array.shape, default=1):
        raise ThigmoError(f"{name} must hold one number or one name for each tap")
    return array.ravel().astype(str) if array.dtype.kind == "S" else array.ravel()


def _to_tap_array(values: Any) -> TapArray:
    if isinstance(values, list | tuple) or np.asarray(values).dtype.kind == "O":
        values = _pad_taps([np.asarray(tap) for tap in values])
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.ndim < 2 or not array.size:
        raise ThigmoError(f"taps must be numbers, as tap x time x dimension, not {array.dtype} of shape {array.shape}")
    _check_size(array.size)
    return np.ascontiguousarray(array, np.float32 if array.dtype.itemsize < 4 or array.dtype == np.float32 else float)


def _pad_taps(taps: list[NDArray[Any]]) -> NDArray[Any]:
    if len({tap.shape for tap in taps}) <= 1:
        return np.array(taps)
    example = next(tap for tap in [*taps, np.zeros(1)] if tap.size)
    max_length = max(len(tap) for tap in taps if tap.ndim)
    _check_size(len(taps) * max_length * example[0].size)
    padded = np.full((len(taps), max_length, *example.shape[1:]), np.nan)
    for row, tap in enumerate(taps):
        if tap.size and (tap.ndim < 2 or tap.shape[1:] != example.shape[1:] or tap.dtype.kind not in "biuf"):
            raise ThigmoError(
                f"tap {row + 1} has the shape {tap.shape}; taps may differ only in their number of samples"
            )
        if tap.size:
            padded[row, : len(tap)] = tap
    return padded


def _check_size(count: int) -> None:
    if count > MAX_VALUES:
        raise ThigmoError(f"the taps hold {count} values, and the limit is {MAX_VALUES}")


def _compute_lengths(values: TapArray, stated_lengths: Any) -> IndexArray:
    count, sample_count, _ = values.shape
    if stated_lengths is None and values.max() < _MAX_MAGNITUDE and values.min() > -_MAX_MAGNITUDE:
        return np.full(count, sample_count)
    times = np.arange(1, sample_count + 1)
    lengths = (
        (times * ~np.isnan(values).all(axis=2)).max(axis=1) if stated_lengths is None else np.ravel(stated_lengths)
    )
    if not np.isin(lengths, np.arange(sample_count + 1)).all():
        raise ThigmoError(f"lengths must be integers from 0 to {sample_count}")
    is_invalid = ~(np.abs(values) < _MAX_MAGNITUDE).all(axis=2) & (times <= lengths[:, None])
    if is_invalid.any():
        tap, time = np.argwhere(is_invalid)[0] + 1
        raise ThigmoError(f"tap {tap} has a missing or infinite value at sample {time}; NaN may only pad a tap's end")
    return np.asarray(lengths, np.intp)
