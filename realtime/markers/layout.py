"""Finds the markers of an unknown sensor in a no-contact frame: their polarity, positions and grey levels."""

from typing import NamedTuple

import cv2
import numpy as np

from thigmo.realtime.array_types import Float64Array, Image
from thigmo.realtime.markers.blobs import MASKED, CentroidDetector, convert_to_grey

MIN_MARKER_COUNT = 30
MAX_MARKER_COUNT = 1000

# Sides of the local-contrast windows that are tried, as fractions of the frame's shorter side.
_WINDOW_FRACTIONS = (0.04, 0.08, 0.16)
_MIN_CONTRAST_GREY = 8
# The threshold lies this fraction of the way from the background's level to the marker's.
_THRESHOLD_FRACTION = 0.45
# The search region extends this far beyond the outermost markers, as a fraction of the field radius.
_MARGIN_FRACTION = 0.17
_THRESHOLD_GRID_SIZE = 32


class MarkerLayoutError(ValueError):
    """The reference frame shows no usable marker lattice."""


class MarkerLayout(NamedTuple):
    """A sensor's markers at rest.

    Attributes:
        rest_blobs: Rows of column, row and area, in pixels.
        dark_markers: Whether the markers are darker than the skin.
        threshold: Grey level between skin and marker at each pixel, after inversion for dark markers.
    """

    rest_blobs: Float64Array
    dark_markers: bool
    threshold: Image


def detect_layout(reference: Image) -> MarkerLayout:
    """Return the marker layout of a grey or BGR no-contact frame, raw or binarised.

    Raises:
        MarkerLayoutError: The number of markers is outside `MIN_MARKER_COUNT` to `MAX_MARKER_COUNT`.
    """
    grey = convert_to_grey(reference)
    candidates = [
        (_find_lattice(255 - grey if dark_markers else grey, window_fraction), dark_markers)
        for dark_markers in (False, True)
        for window_fraction in _WINDOW_FRACTIONS
    ]
    markers, dark_markers = max(candidates, key=lambda candidate: _score_lattice(candidate[0]))
    _require_marker_count(markers)
    threshold = _interpolate_threshold(255 - grey if dark_markers else grey, markers)
    area_px = np.median(markers[:, 2])
    detector = CentroidDetector(threshold, dark_markers, 4 * MAX_MARKER_COUNT)
    markers = _select_lattice(detector.detect_blobs(reference, 0.2 * area_px, 4 * area_px))
    _require_marker_count(markers)
    return MarkerLayout(markers, dark_markers, threshold)


def compute_distances(points: Float64Array) -> Float64Array:
    """Return the distances between rows of x and y, with infinity on the diagonal."""
    positions = points[:, 0] + 1j * points[:, 1]
    distances = np.abs(positions[:, None] - positions)
    np.fill_diagonal(distances, np.inf)
    return np.asarray(distances)


def _require_marker_count(markers: Float64Array) -> None:
    if not MIN_MARKER_COUNT <= len(markers) <= MAX_MARKER_COUNT:
        raise MarkerLayoutError(
            f"the reference frame shows {len(markers)} markers; {MIN_MARKER_COUNT} to {MAX_MARKER_COUNT} are required"
        )


def _find_lattice(grey: Image, window_fraction: float) -> Float64Array:
    """Return the lattice of light blobs under a threshold midway between the local minimum and maximum."""
    window = np.ones((int(window_fraction * min(grey.shape)) | 1,) * 2, np.uint8)
    smooth = cv2.GaussianBlur(grey, (0, 0), max(min(grey.shape) / 400, 0.3))
    high, low = cv2.dilate(smooth, window).astype(np.int16), cv2.erode(smooth, window)
    threshold = np.maximum((high + low) // 2, low + np.int16(_MIN_CONTRAST_GREY)).clip(max=MASKED).astype(np.uint8)
    detector = CentroidDetector(threshold, False, 2 * MAX_MARKER_COUNT)
    min_area_px = max(grey.size / 40_000, 1)
    return _select_lattice(detector.detect_blobs(np.asarray(smooth), min_area_px, grey.size / (2 * MIN_MARKER_COUNT)))


def _score_lattice(markers: Float64Array) -> float:
    """Return the number of markers whose nearest neighbors are similar in area and distance, as noise's are not."""
    if len(markers) < MIN_MARKER_COUNT:
        return len(markers) / MIN_MARKER_COUNT
    distances = compute_distances(markers)
    neighbors = np.argsort(distances)[:, :3]
    nearest_px, _, third_px = np.take_along_axis(distances, neighbors, 1).T
    area_ratios = markers[neighbors, 2].mean(axis=1) / markers[:, 2]
    return 1.0 + np.count_nonzero((np.abs(np.log(area_ratios)) < 0.35) & (third_px < 1.5 * nearest_px))


def _select_lattice(blobs: Float64Array) -> Float64Array:
    """Return the largest connected group of blobs of similar size and spacing, without reflections or rim fragments."""
    if len(blobs) < MIN_MARKER_COUNT:
        return blobs.copy()
    # The area-weighted median ignores any number of specks.
    areas_px = np.sort(blobs[:, 2])
    typical_area_px = areas_px[np.searchsorted(np.cumsum(np.sqrt(areas_px)), np.sqrt(areas_px).sum() / 2)]
    blobs = blobs[(blobs[:, 2] > 0.3 * typical_area_px) & (blobs[:, 2] < 3.2 * typical_area_px)]
    if len(blobs) < MIN_MARKER_COUNT:
        return np.asarray(blobs)
    distances = compute_distances(blobs)
    neighbors = np.argsort(distances)[:, :4]
    nearest_px, _, third_px, _ = np.take_along_axis(distances, neighbors, 1).T
    local_pitch_px = np.median(third_px[neighbors], axis=1)
    is_dust = (nearest_px < 0.6 * local_pitch_px) & (blobs[:, 2] < blobs[neighbors[:, 0], 2])
    is_marker = (third_px < 1.65 * local_pitch_px) & (third_px < 2.2 * np.median(third_px)) & ~is_dust
    linked = (distances < 1.45 * np.minimum(local_pitch_px[:, None], local_pitch_px)) & is_marker
    selected = np.zeros(len(blobs), bool)
    selected[np.hypot(*(blobs[:, :2] - np.median(blobs[:, :2], axis=0)).T).argmin()] = True
    while (added := linked[selected].any(axis=0) & ~selected).any():
        selected |= added
    # Reflections cluster just outside the lattice. Every lattice has at least six markers at its largest radius.
    radii_px = np.hypot(*(blobs[:, :2] - blobs[selected, :2].mean(axis=0)).T)
    return np.asarray(blobs[selected & (radii_px < 1.05 * np.sort(radii_px[selected])[-6:][0])])


def _interpolate_threshold(grey: Image, markers: Float64Array) -> Image:
    """Return a smooth threshold through each marker's own, masked beyond the region that markers can reach."""
    height, width = grey.shape
    pitch_px = float(np.median(compute_distances(markers).min(axis=1)))
    reach_px = int(0.7 * pitch_px) + 1
    levels = np.zeros(len(markers))
    for index, (column, row) in enumerate(markers[:, :2].round().astype(int)):
        patch = grey[max(row - reach_px, 0) : row + reach_px + 1, max(column - reach_px, 0) : column + reach_px + 1]
        background = np.partition(patch, patch.size // 5, axis=None)[patch.size // 5]
        levels[index] = background + _THRESHOLD_FRACTION * (float(grey[row, column]) - background)
    grid = (np.arange(_THRESHOLD_GRID_SIZE) + 0.5) / _THRESHOLD_GRID_SIZE
    squared_px = (grid[:, None] * width - markers[:, 0]) ** 2 + (grid[:, None, None] * height - markers[:, 1]) ** 2
    weights = 1 / (1 + squared_px / (2 * pitch_px) ** 2) ** 3
    threshold = cv2.resize(weights @ levels / weights.sum(axis=2), (width, height)).clip(1, MASKED - 1)
    (center_x_px, center_y_px), radius_px = cv2.minEnclosingCircle(markers[:, :2].astype(np.float32))
    distance_px = np.hypot(np.arange(width) - center_x_px, np.arange(height)[:, None] - center_y_px)
    return np.where(distance_px < (1 + _MARGIN_FRACTION) * radius_px, threshold, MASKED).astype(np.uint8)
