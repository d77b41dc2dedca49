"""Measure a contact on the dome's side from the inward displacement of the outer markers, with no network.

A contact near the apex pushes the outer markers outward, and a drag shifts them by much less than a wall does. A
contact beyond them pushes them inward. That displacement, as a fraction of the marker field's radius, is the intrusion.
"""

import math

import numpy as np
from numpy.typing import NDArray

from thigmo.realtime.array_types import Float32Array, Float64Array
from thigmo.realtime.config.sensor import TACTILE_PX
from thigmo.realtime.geometry.neighbors import estimate_pin_pitch_px, find_nearest_distances_px
from thigmo.realtime.jit import compile_kernel

_DIRECTION_COUNT = 16
_ANGLES = np.arange(_DIRECTION_COUNT) * math.tau / _DIRECTION_COUNT
_DIRECTIONS: Float32Array = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)
# A blob beyond this multiple of the field's radius is a reflection.
_MAX_RADIUS = 1.12
# The exponent of the norm that approximates a maximum.
_NORM_EXPONENT = 32
# The fractions of all markers, counted from one side of the field, between which a marker is in that side's band.
_BAND_START_FRACTION = 0.08
_BAND_END_FRACTION = 0.25
_MAX_MATCH_PITCHES = 0.45
_REFLECTION_RADIUS_PX = 1.5


class OutlineIntrusion:
    """For a dense field, whose markers move further than their pitch: it compares outlines, and matches no marker."""

    def __init__(self, reference_blobs: Float64Array, markers: Float64Array) -> None:
        """Both have rows of column, row and area in the tactile image at rest. `markers` excludes reflections."""
        self._centre_px, self._radius_px = _measure_field(markers)
        self._marker_area_px = float(np.median(markers[:, 2]))
        pixels = _list_pixels()
        reflections = reference_blobs[find_nearest_distances_px(reference_blobs, markers) > 0]
        is_usable = np.hypot(*(pixels - self._centre_px).T) < _MAX_RADIUS * self._radius_px
        is_usable &= find_nearest_distances_px(pixels, reflections) > _REFLECTION_RADIUS_PX
        self._is_usable = is_usable.reshape(TACTILE_PX, TACTILE_PX)
        self._rest_extents = self._measure_extents(reference_blobs)

    def measure_intrusion(self, blobs: Float64Array) -> float:
        """Return the largest inward displacement of the outline of `blobs`, as a fraction of the field's radius."""
        return _find_max_difference(self._rest_extents, self._measure_extents(blobs))

    def _measure_extents(self, blobs: Float64Array) -> Float64Array:
        return _measure_extents(
            blobs, self._is_usable, self._centre_px, self._radius_px, self._marker_area_px, _DIRECTIONS
        )


class BandIntrusion:
    """For a sparse field, whose outline hardly moves: it matches each blob to the nearest rest position."""

    def __init__(self, markers: Float64Array) -> None:
        """`markers` has rows of column, row and area in the tactile image at rest."""
        self._markers = np.ascontiguousarray(markers)
        centre_px, radius_px = _measure_field(markers)
        self._radius_px = radius_px
        self._max_shift_px = _MAX_MATCH_PITCHES * estimate_pin_pitch_px(markers)
        ranks = np.argsort(np.argsort((centre_px - markers[:, :2]) @ _DIRECTIONS, axis=0), axis=0) / len(markers)
        self._is_in_band = (ranks >= _BAND_START_FRACTION) & (ranks < _BAND_END_FRACTION)

    def measure_intrusion(self, blobs: Float64Array) -> float:
        """Return the largest mean inward displacement of a band of `blobs`, as a fraction of the field's radius."""
        return (
            _measure_band_px(blobs, self._markers, self._max_shift_px, self._is_in_band, _DIRECTIONS) / self._radius_px
        )


def _measure_field(markers: Float64Array) -> tuple[Float64Array, float]:
    centre_px = markers[:, :2].mean(axis=0)
    return centre_px, float(np.percentile(np.hypot(*(markers[:, :2] - centre_px).T), 98))


def _list_pixels() -> Float64Array:
    """Return the column and row of every pixel of the tactile image, in row-major order."""
    return np.indices((TACTILE_PX, TACTILE_PX), float)[::-1].reshape(2, -1).T


@compile_kernel
def _measure_extents(
    blobs: Float64Array,
    is_usable: NDArray[np.bool_],
    centre_px: Float64Array,
    radius_px: float,
    marker_area_px: float,
    directions: Float32Array,
) -> Float64Array:
    """Return the field's extent in each direction, in units of `radius_px`: a high norm of the blobs' projections."""
    sums = np.zeros(_DIRECTION_COUNT)
    for column, row, area_px in blobs:
        if is_usable[int(row + 0.5), int(column + 0.5)]:
            # A reflection is smaller than a marker, and merged markers count for their area.
            size = area_px / marker_area_px
            weight = min(size / 0.5, 1.0) ** 2 if size < 1.8 else min(size, 4.0)
            x, y = (column - centre_px[0]) / radius_px, (row - centre_px[1]) / radius_px
            for index in range(_DIRECTION_COUNT):
                sums[index] += weight * max(x * directions[0, index] + y * directions[1, index], 0.1) ** _NORM_EXPONENT
    return sums ** (1 / _NORM_EXPONENT)


@compile_kernel
def _find_max_difference(minuends: Float64Array, subtrahends: Float64Array) -> float:
    """This is compiled because two NumPy calls cost more than the arithmetic."""
    return float((minuends - subtrahends).max())


@compile_kernel
def _measure_band_px(
    blobs: Float64Array,
    markers: Float64Array,
    max_shift_px: float,
    is_in_band: NDArray[np.bool_],
    directions: Float32Array,
) -> float:
    """Return the largest mean inward shift of a band. A marker with no similar blob in `max_shift_px` is skipped."""
    sums_px, counts = np.zeros(_DIRECTION_COUNT), np.zeros(_DIRECTION_COUNT)
    for marker in range(len(markers)):
        min_squared, x_px, y_px = max_shift_px**2, math.nan, math.nan
        for blob in range(len(blobs)):
            dx, dy = blobs[blob, 0] - markers[marker, 0], blobs[blob, 1] - markers[marker, 1]
            if dx * dx + dy * dy < min_squared and blobs[blob, 2] > 0.4 * markers[marker, 2]:
                min_squared, x_px, y_px = dx * dx + dy * dy, dx, dy
        for index in range(_DIRECTION_COUNT):
            if is_in_band[marker, index] and not math.isnan(x_px):
                sums_px[index] -= x_px * directions[0, index] + y_px * directions[1, index]
                counts[index] += 1
    return float((sums_px / np.maximum(counts, 1)).max())
