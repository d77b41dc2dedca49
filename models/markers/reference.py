"""Chooses a no-contact frame among a sensor's images."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from thigmo.models.images import read_ahead, read_image
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.markers.field import normalize_layout
from thigmo.realtime.markers.layout import MarkerLayoutError, detect_layout
from thigmo.realtime.markers.tracker import MIN_MATCHED_FRACTION, MarkerTracker

MIN_IMAGE_COUNT = 20
_MAX_IMAGE_COUNT = 1000
# The names under which TacTip collectors save a frame before the first contact.
_NO_CONTACT_NAMES = ("init_0.png", "image_0.png")


def find_collector_reference(contact_paths: Sequence[Path]) -> Path | None:
    """Return the no-contact frame that a collector saved in the directory of `contact_paths`, if there is one."""
    return next((path for name in _NO_CONTACT_NAMES if (path := contact_paths[0].with_name(name)).is_file()), None)


def find_least_deformed(paths: Sequence[Path]) -> Path:
    """Return the image whose markers are closest to rest, among at most 1,000 of `paths` at even intervals.

    Contact spreads the markers, and an off-center or sliding contact also moves them unevenly. The image with the
    least sum of the two is chosen. Both are measured from the median position of each marker.
    """
    if len(paths) < MIN_IMAGE_COUNT:
        raise ThigmoError(
            f"choosing a reference frame requires at least {MIN_IMAGE_COUNT} images, not {len(paths)}; "
            "pass a no-contact frame as --reference"
        )
    paths = paths[:: math.ceil(len(paths) / _MAX_IMAGE_COUNT)]
    # A strongly deformed lattice is a poor start for matching, so a first pass picks a better one.
    start = _find_usable_image(paths)
    start = _select_least_deformed([start, *paths[:: len(paths) // MIN_IMAGE_COUNT]], start)
    return _select_least_deformed(paths, _find_usable_image([start, *paths]))


def _find_usable_image(paths: Sequence[Path]) -> Path:
    for path in paths[:MIN_IMAGE_COUNT]:
        with suppress(MarkerLayoutError):
            detect_layout(read_image(path))
            return path
    raise ThigmoError(f"none of the first {MIN_IMAGE_COUNT} images in {paths[0].parent} shows a lattice of markers")


def _select_least_deformed(paths: Sequence[Path], start: Path) -> Path:
    tracker = MarkerTracker(read_image(start))
    displacements = {
        path: tracker.displacement_px @ [1, 1j]
        for path, frame in zip(paths, read_ahead(read_image, paths), strict=True)
        if frame.shape[:2] == tracker.frame_shape and tracker.track_frame(frame) >= MIN_MATCHED_FRACTION
    }
    positions, fields = normalize_layout(tracker.rest_px)[0], np.array([*displacements.values()])
    fields -= np.median(fields.real, axis=0) + 1j * np.median(fields.imag, axis=0)
    dilation = (fields @ positions.conj()).real / np.vdot(positions, positions).real
    unevenness = np.sqrt((np.abs(fields - dilation[:, None] * positions) ** 2).mean(axis=1))
    return [*displacements][np.argmin(dilation + unevenness)]
