"""Connected components of a thresholded frame, with intensity-weighted sub-pixel centroids."""

from collections.abc import Callable
from typing import cast

import numpy as np
from numba.cpython.unsafe import numbers
from numpy.typing import NDArray

from thigmo.realtime.array_types import Float64Array, Image
from thigmo.realtime.jit import compile_kernel

# A threshold that no pixel exceeds. Rows and columns that hold only this value are not read.
MASKED = 255

_WORD_BITS = 64
# Multiplying eight bytes of 0 or 1 by this constant gathers them as bits in the top byte of the product.
_GATHER_BITS = np.uint64(0x0102040810204080)
_count_trailing_zeros = cast(Callable[[np.uint64], np.uint64], numbers.trailing_zeros)


class CentroidDetector:
    """Finds the 4-connected regions in which a frame's grey level exceeds a per-pixel threshold.

    Args:
        threshold: One grey level per pixel. It may be modified in place between calls, except where it is `MASKED`.
        dark_markers: Whether to invert the frame before thresholding.
        max_blob_count: Blobs beyond this count, in raster order, are dropped.
    """

    def __init__(self, threshold: Image, dark_markers: bool, max_blob_count: int) -> None:
        self.threshold = threshold
        self._inversion = np.uint8(255 * dark_markers)
        height, width = threshold.shape
        active = threshold < MASKED
        first = active.argmax(axis=1)
        last = np.where(active.any(axis=1), width - active[:, ::-1].argmax(axis=1), first)
        self._spans = np.column_stack([first, last]).astype(np.uint32)
        self._row_buffers = np.zeros((2, (width // _WORD_BITS + 2) * _WORD_BITS), np.uint8)
        self._run_edges = np.zeros((2, width + 4), np.uint32)
        self._run_labels = np.zeros((2, width // 2 + 2), np.uint32)
        max_label_count = height * (width // 8 + 1) + width
        self._parents = np.zeros(max_label_count, np.uint32)
        self._moments = np.zeros((max_label_count, 4), np.int64)
        self._blobs = np.zeros((max_blob_count, 3))

    def detect_blobs(self, frame: Image, min_area_px: float, max_area_px: float) -> Float64Array:
        """Return rows of column, row and area in pixels, in a buffer that the next call overwrites.

        `frame` is grey or BGR, and has the size of the threshold.
        """
        rows = np.ascontiguousarray(frame).reshape(len(frame), -1)
        label_count = _label_rows(
            rows,
            self.threshold,
            self._inversion,
            self._spans,
            self._row_buffers,
            self._run_edges,
            self._run_labels,
            self._parents,
            self._moments,
        )
        limits = float(min_area_px), float(max_area_px)
        return self._blobs[: _collect_blobs(self._parents, self._moments, label_count, *limits, self._blobs)]


def convert_to_grey(frame: Image) -> Image:
    """Return the grey levels that `CentroidDetector` thresholds: (blue + 2 green + red) / 4."""
    if frame.ndim == 2:
        return frame
    return np.asarray((frame @ np.array([1, 2, 1], np.uint16)) >> 2, np.uint8)


@compile_kernel
def _subtract_threshold(
    pixels: Image, threshold: Image, inversion: np.uint8, excess: Image, is_foreground: Image
) -> None:
    """Write each pixel's excess over its threshold, and whether that is positive. `pixels` is one grey or BGR row."""
    count = threshold.size
    if pixels.size == count:
        for index in range(count):
            excess[index] = pixels[index]
    else:
        for index in range(count):
            blue, green, red = pixels[3 * index], pixels[3 * index + 1], pixels[3 * index + 2]
            excess[index] = np.uint16(blue + green + green + red) >> np.uint16(2)
    for index in range(count):
        value = np.uint8(max(np.uint8(excess[index] ^ inversion), threshold[index]) - threshold[index])
        excess[index] = value
        is_foreground[index] = min(value, np.uint8(1))
    is_foreground[count : count + _WORD_BITS] = 0


@compile_kernel
def _find_run_edges(
    is_foreground: NDArray[np.uint64], count: np.int64, offset: np.int64, edges: NDArray[np.uint32]
) -> int:
    """Write the start and end column of each run among `count` flags, eight per word. Return the number of runs."""
    edge_count, carry = 0, np.uint64(0)
    for word in range(count // _WORD_BITS + 1):
        bits = np.uint64(0)
        for part in range(8):
            bits |= (is_foreground[np.uint32(8 * word + part)] * _GATHER_BITS) >> np.uint64(56) << np.uint64(8 * part)
        changes = bits ^ (bits << np.uint64(1) | carry)
        carry = bits >> np.uint64(63)
        while changes:
            edges[np.uint32(edge_count)] = offset + word * _WORD_BITS + np.int64(_count_trailing_zeros(changes))
            edge_count += 1
            changes &= changes - np.uint64(1)
    return edge_count // 2


@compile_kernel
def _label_rows(
    rows: Image,
    threshold: Image,
    inversion: np.uint8,
    spans: NDArray[np.uint32],
    row_buffers: Image,
    run_edges: NDArray[np.uint32],
    run_labels: NDArray[np.uint32],
    parents: NDArray[np.uint32],
    moments: NDArray[np.int64],
) -> int:
    """Label runs by union-find, and sum each label's area, weight and first moments. Return the number of labels."""
    channel_count = rows.shape[1] // threshold.shape[1]
    excess, is_foreground = row_buffers[0], row_buffers[1]
    flag_words = is_foreground.view(np.uint64)
    label_count = previous_count = 0
    for row in range(len(rows)):
        first, last = np.int64(spans[row, 0]), np.int64(spans[row, 1])
        if first == last or label_count + run_labels.shape[1] > parents.size:
            previous_count = 0
            continue
        pixels = rows[row, channel_count * first : channel_count * last]
        _subtract_threshold(pixels, threshold[row, first:last], inversion, excess, is_foreground)
        current, previous = np.uint32(row & 1), np.uint32(~row & 1)
        run_count = _find_run_edges(flag_words, last - first, first, run_edges[current])
        above = 0
        for run in range(run_count):
            start, end = run_edges[current, np.uint32(2 * run)], run_edges[current, np.uint32(2 * run + 1)]
            while above < previous_count and run_edges[previous, np.uint32(2 * above + 1)] <= start:
                above += 1
            label, overlapping = np.uint32(label_count), above
            while overlapping < previous_count and run_edges[previous, np.uint32(2 * overlapping)] < end:
                root = run_labels[previous, np.uint32(overlapping)]
                while parents[root] != root:
                    root = parents[root]
                parents[max(root, label)] = min(root, label)
                label = min(root, label)
                overlapping += 1
            if label == label_count:
                parents[label] = label
                for moment in range(4):
                    moments[label, moment] = 0
                label_count += 1
            run_labels[current, np.uint32(run)] = label
            # The sum of the running sums is the first moment about the run's end.
            weight = moment_about_end = 0
            column = np.int64(start)
            while column < end:
                weight += excess[np.uint32(column - first)]
                moment_about_end += weight
                column += 1
            moments[label, 0] += np.int64(end) - np.int64(start)
            moments[label, 1] += weight
            moments[label, 2] += weight * np.int64(end) - moment_about_end
            moments[label, 3] += weight * row
        previous_count = run_count
    return label_count


@compile_kernel
def _collect_blobs(
    parents: NDArray[np.uint32],
    moments: NDArray[np.int64],
    label_count: int,
    min_area_px: float,
    max_area_px: float,
    blobs: Float64Array,
) -> int:
    """Merge each label into its parent, which has a lower index, and write the blobs within the area limits."""
    for label in range(label_count - 1, -1, -1):
        if parents[label] != label:
            for moment in range(4):
                moments[parents[label], moment] += moments[label, moment]
    count = 0
    for label in range(label_count):
        area_px, weight = moments[label, 0], moments[label, 1]
        if parents[label] == label and min_area_px <= area_px <= max_area_px and count < len(blobs):
            blobs[count, 0], blobs[count, 1] = moments[label, 2] / weight, moments[label, 3] / weight
            blobs[count, 2] = area_px
            count += 1
    return count
