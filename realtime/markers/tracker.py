"""Tracks every marker of a sensor from frame to frame, at the camera's resolution."""

import numpy as np
from numpy.typing import NDArray

from thigmo.realtime.array_types import Float64Array, Image
from thigmo.realtime.config.sensor import MAX_BLOB_COUNT, TACTILE_PX
from thigmo.realtime.jit import compile_kernel
from thigmo.realtime.markers.blobs import MASKED, CentroidDetector, convert_to_grey
from thigmo.realtime.markers.layout import compute_distances, detect_layout
from thigmo.realtime.sensing.pin_tracker import PinTracker

# Below this fraction of matched markers, a frame's displacements are not used.
MIN_MATCHED_FRACTION = 0.8

# Following is accepted if it matches this fraction of the markers that the last full match found.
# A lattice that has slipped by one pitch leaves a whole row unmatched, which is more than the remainder.
_MIN_FOLLOWED_FRACTION = 0.98
# Below this fraction, the threshold is adapted to the illumination, and the match is not followed.
_MIN_RELIABLE_FRACTION = 0.9
# How far a marker may move between frames, as a fraction of the distance to its nearest neighbor at rest.
_FOLLOW_GATE = 0.3
_AREA_RATIO_RANGE = (0.25, 2.2)
_NEIGHBOR_COUNT = 6
_ILLUMINATION_PERCENTILES = (10, 95)


class MarkerTracker:
    """Measures each marker's displacement from a no-contact frame.

    Centroids depend on the current frame alone. The previous frame only speeds up their assignment to markers.

    Args:
        reference: A grey or BGR no-contact frame, raw or binarised, with light or dark markers.

    Attributes:
        rest_px: Each marker's column and row in the reference frame.
        displacement_px: Each marker's displacement in the last frame. Unmatched markers are interpolated.
        followed: Whether the last frame was matched from its predecessor, not from scratch.
    """

    def __init__(self, reference: Image) -> None:
        rest_blobs, self._dark_markers, self._reference_threshold = detect_layout(reference)
        self.frame_shape = self._reference_threshold.shape
        self.rest_px: Float64Array = np.ascontiguousarray(rest_blobs[:, :2])
        self.displacement_px: Float64Array = np.zeros_like(self.rest_px)
        self.followed = False
        self._detector = CentroidDetector(self._reference_threshold.copy(), self._dark_markers, MAX_BLOB_COUNT)
        self._reference_levels = self._measure_illumination(reference)
        areas_px = np.maximum(rest_blobs[:, 2], np.median(rest_blobs[:, 2]))
        self._area_limits_px = np.outer(areas_px, _AREA_RATIO_RANGE)
        self._area_range_px = self._area_limits_px.min(), self._area_limits_px.max()

        distances_px = compute_distances(self.rest_px)
        self._gates_px = _FOLLOW_GATE * distances_px.min(axis=1)
        self._neighbors = np.argsort(distances_px)[:, :_NEIGHBOR_COUNT].astype(np.int32)
        self._pitch_px = float(np.median(distances_px.min(axis=1)))
        self._cell_heads = np.zeros([int(size / self._pitch_px) + 1 for size in self.frame_shape], np.int32)
        self._cell_links = np.zeros(MAX_BLOB_COUNT, np.int32)
        self._steps_px = np.zeros_like(self.rest_px)
        self._min_followed_count = len(self.rest_px) + 1

        # The matcher works in a square of TACTILE_PX, into which the markers are scaled with a margin.
        scale = 0.8 * TACTILE_PX / np.ptp(self.rest_px, axis=0).max()
        self._matcher_scale = np.array([scale, scale, 1.0])
        self._matcher_offset = np.append(TACTILE_PX / 2 - scale * self.rest_px.mean(axis=0), 0.0)
        self._matcher = PinTracker(rest_blobs * self._matcher_scale + self._matcher_offset)

    def track_frame(self, frame: Image) -> float:
        """Update `displacement_px` from a frame of the reference's size, and return the fraction of markers matched."""
        if frame.shape[:2] != self.frame_shape or frame.shape[2:] not in ((), (3,)):
            raise ValueError(f"the frame has shape {frame.shape}; the reference frame has {self.frame_shape}")
        marker_count = len(self.rest_px)
        blobs = self._detector.detect_blobs(frame, *self._area_range_px)
        matched_count = _follow_markers(
            blobs,
            self.rest_px,
            self._gates_px,
            self._area_limits_px,
            self._neighbors,
            self._pitch_px,
            self._cell_heads,
            self._cell_links,
            self._steps_px,
            self.displacement_px,
        )
        self.followed = matched_count >= self._min_followed_count
        if self.followed:
            return matched_count / marker_count
        matched_count = self._match_blobs(blobs)
        if matched_count < _MIN_RELIABLE_FRACTION * marker_count:
            self._adapt_threshold(frame)
            matched_count = self._match_blobs(self._detector.detect_blobs(frame, *self._area_range_px))
        # A poor match is never followed, so that it cannot persist.
        is_reliable = matched_count >= _MIN_RELIABLE_FRACTION * marker_count
        self._min_followed_count = int(_MIN_FOLLOWED_FRACTION * matched_count) if is_reliable else marker_count + 1
        return matched_count / marker_count

    def reset(self) -> None:
        """Discard the previous frame, so that the next result depends on that frame and the reference alone."""
        self._min_followed_count = len(self.rest_px) + 1
        self._detector.threshold[:] = self._reference_threshold

    def _match_blobs(self, blobs: Float64Array) -> int:
        matched_count = self._matcher.track(blobs * self._matcher_scale + self._matcher_offset)
        np.divide(self._matcher.shift_px, self._matcher_scale[0], out=self.displacement_px)
        return matched_count

    def _measure_illumination(self, frame: Image) -> Float64Array:
        """Return the grey levels of skin and markers, from a sample of the search region."""
        grey = convert_to_grey(frame[::3, ::3])[self._reference_threshold[::3, ::3] < MASKED]
        return np.asarray(np.percentile(255 - grey if self._dark_markers else grey, _ILLUMINATION_PERCENTILES))

    def _adapt_threshold(self, frame: Image) -> None:
        """Map the reference's threshold through the gain and offset by which the illumination has changed."""
        (reference_low, reference_high), (low, high) = self._reference_levels, self._measure_illumination(frame)
        gain = (high - low) / max(reference_high - reference_low, 1.0)
        lookup = (low + gain * (np.arange(256) - reference_low)).clip(1, MASKED - 1).astype(np.uint8)
        lookup[MASKED] = MASKED
        np.take(lookup, self._reference_threshold, out=self._detector.threshold)


@compile_kernel
def _follow_markers(
    blobs: Float64Array,
    rest_px: Float64Array,
    gates_px: Float64Array,
    area_limits_px: Float64Array,
    neighbors: NDArray[np.int32],
    pitch_px: float,
    cell_heads: NDArray[np.int32],
    cell_links: NDArray[np.int32],
    steps_px: Float64Array,
    displacement_px: Float64Array,
) -> int:
    """Move each marker to the blob within its gate, and return the number matched."""
    cells_per_px = 1 / pitch_px
    row_count, column_count = cell_heads.shape
    cell_heads[:] = -1
    for blob in range(len(blobs)):
        row, column = int(blobs[blob, 1] * cells_per_px), int(blobs[blob, 0] * cells_per_px)
        cell_links[blob], cell_heads[row, column] = cell_heads[row, column], blob

    matched_count = 0
    for marker in range(len(rest_px)):
        x, y = rest_px[marker, 0] + displacement_px[marker, 0], rest_px[marker, 1] + displacement_px[marker, 1]
        gate = gates_px[marker]
        min_squared = gate * gate
        steps_px[marker, 0] = np.nan
        first_column, last_column = max(int((x - gate) * cells_per_px), 0), int((x + gate) * cells_per_px)
        for row in range(max(int((y - gate) * cells_per_px), 0), min(int((y + gate) * cells_per_px) + 1, row_count)):
            for column in range(first_column, min(last_column + 1, column_count)):
                blob = cell_heads[row, column]
                while blob >= 0:
                    step_x, step_y = blobs[blob, 0] - x, blobs[blob, 1] - y
                    squared = step_x * step_x + step_y * step_y
                    if (
                        squared < min_squared
                        and area_limits_px[marker, 0] <= blobs[blob, 2] <= area_limits_px[marker, 1]
                    ):
                        min_squared, steps_px[marker, 0], steps_px[marker, 1] = squared, step_x, step_y
                    blob = cell_links[blob]
        if not np.isnan(steps_px[marker, 0]):
            displacement_px[marker, 0] += steps_px[marker, 0]
            displacement_px[marker, 1] += steps_px[marker, 1]
            matched_count += 1

    for marker in range(len(rest_px)):
        if np.isnan(steps_px[marker, 0]):
            sum_x, sum_y, count = 0.0, 0.0, 0
            for other in neighbors[marker]:
                if not np.isnan(steps_px[other, 0]):
                    sum_x, sum_y, count = (
                        sum_x + displacement_px[other, 0],
                        sum_y + displacement_px[other, 1],
                        count + 1,
                    )
            if count:
                displacement_px[marker, 0], displacement_px[marker, 1] = sum_x / count, sum_y / count
    return matched_count
