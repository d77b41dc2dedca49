"""Measure how reliably the pin tracker identifies the pins of a data set, without ground truth."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import Delaunay

from thigmo.models.datasets.image_loader import ImageDefect
from thigmo.realtime.array_types import Float64Array, Image, IndexArray
from thigmo.realtime.config.sensor import PinLayout
from thigmo.realtime.geometry.neighbors import find_nearest_distances_px
from thigmo.realtime.sensing.blob_detector import BlobDetector
from thigmo.realtime.sensing.pin_tracker import PinTracker

# A triangle with a greater ratio of its longest side to its shortest is a sliver along the rim.
_MAX_SIDE_RATIO = 1.75


def evaluate_tracking(images: Iterable[Image | ImageDefect], pins: PinLayout) -> dict[str, Any]:
    """Return the fractions of the tactile `images` with a blob for every pin, and with an intact lattice."""
    rest = np.array(pins.rest)
    tracker, detector, lattice = PinTracker(rest), BlobDetector(), Lattice(rest)
    image_count = unreadable_count = complete_count = intact_count = 0
    for image in images:
        if isinstance(image, ImageDefect):
            unreadable_count += 1
            continue
        image_count += 1
        if tracker.track(detector.detect(image)) == len(rest) == len(np.unique(tracker.blob_indices)):
            complete_count += 1
            if lattice.is_intact(rest[:, :2] + tracker.shift_px):
                intact_count += 1
    result: dict[str, Any] = {"images": image_count, "unreadable": unreadable_count, "pins": len(rest)}
    if image_count:
        result["share_with_every_pin"] = complete_count / image_count
        result["share_that_also_keep_the_lattice"] = intact_count / image_count
    return result


class Lattice:
    """The Delaunay triangles of the pins' rest positions. Each row of `rest` begins with a column and a row."""

    def __init__(self, rest: Float64Array) -> None:
        triangles = Delaunay(rest[:, :2]).simplices
        lengths_px = np.abs(_compute_sides(rest, triangles))
        self._triangles = triangles[lengths_px.max(axis=1) < _MAX_SIDE_RATIO * lengths_px.min(axis=1)]
        self._sides_px = _compute_sides(rest, self._triangles)
        self._pitches_px = find_nearest_distances_px(rest, rest, 1)[self._triangles].mean(axis=1, keepdims=True)

    def is_intact(self, pins_px: Float64Array) -> bool:
        """Return whether, at `pins_px`, no triangle is inverted and no side has changed by as much as the pin pitch."""
        sides_px = _compute_sides(pins_px, self._triangles)
        has_same_orientation = (_compute_cross_products(sides_px) * _compute_cross_products(self._sides_px) > 0).all()
        return bool(has_same_orientation and (np.abs(sides_px - self._sides_px) < self._pitches_px).all())


def _compute_sides(pins_px: Float64Array, triangles: IndexArray) -> NDArray[np.complex128]:
    corners = (pins_px[:, 0] + 1j * pins_px[:, 1])[triangles]
    return np.asarray(corners - np.roll(corners, 1, axis=1))


def _compute_cross_products(sides: NDArray[np.complex128]) -> Float64Array:
    return np.asarray((sides[:, 0].conj() * sides[:, 1]).imag)
