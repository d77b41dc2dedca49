"""Finds the crop and the binarization threshold that best separate a sensor's pins."""

from typing import Final

import cv2
import numpy as np
from msgspec.structs import replace
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from thigmo.models.marker_field import fit_field_circle
from thigmo.realtime.array_types import Float64Array, Image
from thigmo.realtime.config.sensor import MIN_PIN_COUNT, TACTILE_PX, Preprocessing
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.geometry.neighbors import estimate_pin_pitch_px
from thigmo.realtime.sensing.blob_detector import BlobDetector
from thigmo.realtime.sensing.pin_tracker import select_pins
from thigmo.realtime.sensing.preprocessing import Preprocessor

# In radii of the pin field. The mask leaves a margin for the pins' movement, and hides the rim.
_CROP_RADIUS = 1.3
_MASK_RADIUS = 1.18
# The adaptive threshold's image size and block size.
_THRESHOLD_IMAGE_PX: Final = 256
_THRESHOLD_BLOCK_PITCHES = 2.3
_MAX_THRESHOLD_BLOCK_PX = 127
_CANDIDATE_THRESHOLDS = range(-4, -100, -3)
# A threshold is acceptable if it detects this fraction of the highest pin count.
_MIN_DETECTED_FRACTION = 0.96

# The coarse search for the pin field tries each block size, as a divisor of the frame's height, with each threshold.
_SEARCH_BLOCK_DIVISORS = (8, 14, 24)
_SEARCH_THRESHOLDS = (-12, -25, -45)
_MAX_NOISE_AREA_PX = 5
# Relative to the median blob's area.
_MIN_RELATIVE_AREA = 0.35
_MAX_RELATIVE_AREA = 2.5
_NEIGHBOR_RADIUS_PITCHES = 1.55
# A specular reflection next to the field has only one or two neighbors.
_MIN_NEIGHBOR_COUNT = 3


def find_preprocessing(frame: Image) -> tuple[Preprocessing, int]:
    """Return the preprocessing for a grayscale or BGR `frame` with no contact, and the number of pins it detects."""
    gray = frame if frame.ndim == 2 else np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), np.uint8)
    height_px, width_px = gray.shape
    fields_px = (
        _find_pin_field_px(gray, height_px // divisor | 1, threshold_c)
        for divisor in _SEARCH_BLOCK_DIVISORS
        for threshold_c in _SEARCH_THRESHOLDS
    )
    pins_px = max(fields_px, key=len)
    if len(pins_px) < MIN_PIN_COUNT:
        raise ThigmoError(
            f"the camera shows {len(pins_px)} pins, and thigmo needs {MIN_PIN_COUNT}; check the focus, the lights, "
            "camera.exposure and the config's sensor. `thigmo ctl snapshot --out frame.png` saves the current frame"
        )
    return _choose_threshold(gray, _fit_crop(pins_px, width_px, height_px))


def _fit_crop(pins_px: Float64Array, width_px: int, height_px: int) -> Preprocessing:
    center_px, radius_px = fit_field_circle(pins_px)
    center_x_px, center_y_px = map(float, center_px)
    side_px = min(max(round(2 * _CROP_RADIUS * radius_px), TACTILE_PX), width_px, height_px)
    left_px = min(max(round(center_x_px - side_px / 2), 0), width_px - side_px)
    top_px = min(max(round(center_y_px - side_px / 2), 0), height_px - side_px)
    off_center_px = np.hypot(left_px + side_px / 2 - center_x_px, top_px + side_px / 2 - center_y_px)
    block_px = round(_THRESHOLD_BLOCK_PITCHES * estimate_pin_pitch_px(pins_px) * _THRESHOLD_IMAGE_PX / side_px) | 1
    return Preprocessing(
        frame_px=(width_px, height_px),
        crop_px=(left_px, top_px, left_px + side_px, top_px + side_px),
        threshold_px=_THRESHOLD_IMAGE_PX,
        threshold_block_px=min(block_px, _MAX_THRESHOLD_BLOCK_PX),
        mask_radius_px=round(float(_MASK_RADIUS * radius_px + off_center_px) * TACTILE_PX / side_px, 1),
    )


def _choose_threshold(gray: Image, preprocessing: Preprocessing) -> tuple[Preprocessing, int]:
    """A low threshold merges pins, and a high one loses them. Choose slightly below the middle of the range between.

    Dimmer lighting loses all pins at once, whereas brighter lighting merges them only one by one.
    """
    candidates = [replace(preprocessing, threshold_c=threshold_c) for threshold_c in _CANDIDATE_THRESHOLDS]
    blob_detector = BlobDetector()
    images = (Preprocessor(candidate)(gray) for candidate in candidates)
    pin_counts = np.array([len(select_pins(blob_detector.detect(image))) for image in images])
    acceptable_indices = np.flatnonzero(pin_counts >= _MIN_DETECTED_FRACTION * pin_counts.max())
    index = acceptable_indices[2 * len(acceptable_indices) // 5]
    return candidates[index], int(pin_counts[index])


def _find_pin_field_px(gray: Image, block_px: int, threshold_c: int) -> Float64Array:
    """Return the centroids of the largest connected group of similarly sized, evenly spaced bright blobs."""
    blurred = cv2.GaussianBlur(gray, (0, 0), 1)
    binary = cv2.adaptiveThreshold(blurred, 255, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY, block_px, threshold_c)
    _, _, statistics, all_centroids_px = cv2.connectedComponentsWithStats(binary, connectivity=4)
    is_blob = statistics[:, cv2.CC_STAT_AREA] > _MAX_NOISE_AREA_PX
    is_blob[0] = False  # The background.
    centroids_px = np.asarray(all_centroids_px[is_blob], np.float64)
    areas_px = statistics[is_blob, cv2.CC_STAT_AREA]
    if len(centroids_px) >= MIN_PIN_COUNT:
        relative_areas = areas_px / np.median(areas_px)
        centroids_px = centroids_px[(relative_areas > _MIN_RELATIVE_AREA) & (relative_areas < _MAX_RELATIVE_AREA)]
    if len(centroids_px) < MIN_PIN_COUNT:
        return centroids_px
    tree = KDTree(centroids_px)
    neighbor_radius_px = _NEIGHBOR_RADIUS_PITCHES * estimate_pin_pitch_px(centroids_px)
    adjacency = tree.sparse_distance_matrix(tree, neighbor_radius_px).tocsr() > 0
    pin_indices = np.flatnonzero(np.asarray(adjacency.sum(axis=1)).ravel() >= _MIN_NEIGHBOR_COUNT)
    _, group_labels = connected_components(adjacency[pin_indices][:, pin_indices])
    largest_label = np.bincount(group_labels, minlength=1).argmax()
    return np.asarray(centroids_px[pin_indices[group_labels == largest_label]])
