"""Track each pin through a data set's images. No frame without contact is needed, as many sets have none.

Pins can move further than their pitch, so an image is not matched directly with the least deformed one. Each takes its
initial guess from the most similar image that is already solved.

Blob centroids here are weighted by grey level, and so differ slightly from those of the run-time `BlobDetector`.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from thigmo.realtime.array_types import Float64Array, Image
from thigmo.realtime.config.sensor import MIN_PIN_COUNT, TACTILE_PX
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.geometry.neighbors import estimate_pin_pitch_px
from thigmo.realtime.sensing.blob_detector import BLOB_THRESHOLD

_GATE_PITCHES = 0.5
_SMOOTHING_SIGMA_PITCHES = 1.5
_REGISTRATION_ITERATION_COUNT = 3
# An image is reliable if this fraction of its pins are matched.
_MIN_MATCHED_FRACTION = 0.93
# A blob that is matched in a smaller fraction of the images is a reflection.
_MIN_DETECTION_RATE = 0.9


@dataclass(frozen=True)
class Tracks:
    """Positions are (column, row) in the tactile image. An unmatched pin's is interpolated from its neighbours'."""

    # By image, pin and axis.
    pins_px: Float64Array
    # For each image, whether nearly every pin was matched.
    is_reliable: np.ndarray


def track_pins(images: Image, start_image: Image) -> Tracks:
    """Return the positions in the binarised `images` of the pins of `start_image`, which has little or no contact."""
    start_px = _select_lattice(find_blobs(start_image))
    pitch_px = estimate_pin_pitch_px(start_px)
    weights = np.exp(-cdist(start_px, start_px, "sqeuclidean") / (2 * (_SMOOTHING_SIGMA_PITCHES * pitch_px) ** 2))
    weights[weights < 1e-9] = 0
    # The start image has the last index, -1, in `descriptors`, `similarity` and `pins_px`.
    descriptors = np.array([_compute_descriptor(image) for image in (*images, start_image)])
    similarity = descriptors @ descriptors[:-1].T
    pins_px = np.tile(start_px, (len(images) + 1, 1, 1))
    is_reliable, is_solved = np.zeros((2, len(images)), bool)
    parent, parent_similarity = np.full(len(images), -1), similarity[-1].copy()
    detection_counts = np.zeros(len(start_px), int)
    for _ in images:
        index = int(np.argmax(np.where(is_solved, -np.inf, parent_similarity)))
        blobs_px = find_blobs(images[index])
        pins_px[index], is_matched = _register_pins(pins_px[parent[index]], blobs_px, weights, pitch_px)
        is_solved[index] = True
        is_reliable[index] = is_matched.mean() >= _MIN_MATCHED_FRACTION
        # An unreliable image is no evidence against any pin.
        detection_counts[is_matched | ~is_reliable[index]] += 1
        if is_reliable[index]:
            parent[similarity[index] > parent_similarity] = index
            parent_similarity = np.maximum(parent_similarity, similarity[index])
    return Tracks(pins_px[:-1, detection_counts >= _MIN_DETECTION_RATE * len(images)], is_reliable)


def find_least_deformed(images: Image) -> Image:
    """Return the one of the first 500 `images` that is nearest to their mean."""
    sample = images[:500].reshape(-1, TACTILE_PX**2).astype(np.float32)
    return np.asarray(images[np.argmin(np.linalg.norm(sample - sample.mean(axis=0), axis=1))])


def label_blobs(image: Image) -> np.ndarray:
    """Return each pixel's blob number, from 1, or 0 for the background. A blob includes its faint fringe."""
    _, labels = cv2.connectedComponents((image > BLOB_THRESHOLD).astype(np.uint8), connectivity=4, ltype=cv2.CV_16U)
    return np.where(labels > 0, labels, cv2.dilate(labels, np.ones((3, 3), np.uint8)))


def find_blobs(image: Image) -> Float64Array:
    """Return the (column, row) centroids of the blobs in `image` whose area is near the median."""
    rows, columns = np.nonzero(image)
    labels, levels = label_blobs(image)[rows, columns], image[rows, columns].astype(float)
    areas, *moments = (np.bincount(labels, weights)[1:] for weights in (levels, levels * columns, levels * rows))
    median_area = np.median(areas) if len(areas) else 0
    centroids_px = np.transpose(moments) / areas[:, None]
    return np.asarray(centroids_px[(areas > 0.25 * median_area) & (areas < 2.6 * median_area)])


def require_pin_count(pin_count: int) -> None:
    """Raise `ThigmoError` if a data set's images show too few pins, `pin_count`, to be tracked."""
    if pin_count < MIN_PIN_COUNT:
        raise ThigmoError(f"the images show {pin_count} pins, and thigmo needs a sensor with at least {MIN_PIN_COUNT}")


def _select_lattice(blobs_px: Float64Array) -> Float64Array:
    """Drop reflections and rim fragments: outer blobs that have no neighbours at the typical distance."""
    require_pin_count(len(blobs_px))
    third_nearest_px = KDTree(blobs_px).query(blobs_px, 4)[0][:, 3]
    radii_px = np.hypot(*(blobs_px - np.median(blobs_px, axis=0)).T)
    has_neighbors = third_nearest_px < 1.7 * np.percentile(third_nearest_px, 90)
    pins_px = blobs_px[has_neighbors | (radii_px < np.median(radii_px))]
    require_pin_count(len(pins_px))
    return np.asarray(pins_px)


def _compute_descriptor(image: Image) -> np.ndarray:
    """Return a blurred, half-size copy of `image` as a unit vector."""
    thumbnail = cv2.resize(cv2.GaussianBlur(image, (0, 0), 0.8), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    descriptor = thumbnail.astype(np.float32).ravel()
    return np.asarray(descriptor / max(float(np.linalg.norm(descriptor)), 1.0))


def _register_pins(
    guess_px: Float64Array, blobs_px: Float64Array, weights: Float64Array, pitch_px: float
) -> tuple[Float64Array, np.ndarray]:
    """Deform `guess_px` smoothly onto `blobs_px`. Return the positions, and which pins have an unshared blob."""
    if not len(blobs_px):
        return guess_px, np.full(len(guess_px), False)
    tree = KDTree(blobs_px)
    for _ in range(_REGISTRATION_ITERATION_COUNT):
        distances_px, nearest = tree.query(guess_px)
        confidence = np.exp(-((distances_px / (0.4 * pitch_px)) ** 2))[:, None]
        guess_px = guess_px + weights @ (confidence * (blobs_px[nearest] - guess_px)) / (weights @ confidence + 1e-9)
    distances_px, nearest = tree.query(guess_px)
    is_matched = (distances_px < _GATE_PITCHES * pitch_px) & (np.bincount(nearest)[nearest] == 1)
    return np.where(is_matched[:, None], blobs_px[nearest], guess_px), is_matched
