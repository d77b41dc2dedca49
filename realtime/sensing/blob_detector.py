"""Connected components of a binarised image, by run-length encoding and union-find."""

import numpy as np
from numpy.typing import NDArray

from thigmo.realtime.array_types import Float64Array, Image
from thigmo.realtime.config.sensor import MAX_BLOB_COUNT, TACTILE_PX
from thigmo.realtime.jit import compile_kernel

# A pixel above this level belongs to a blob.
BLOB_THRESHOLD = 100
# A pixel's offset is its row times this, plus its column. The padding keeps runs of adjacent rows apart.
_STRIDE = 2 * TACTILE_PX


class BlobDetector:
    """Finds up to `MAX_BLOB_COUNT` 4-connected blobs, with no allocation."""

    def __init__(self) -> None:
        self._blobs = np.zeros((MAX_BLOB_COUNT, 3))
        self._run_bounds = np.zeros(TACTILE_PX * _STRIDE, np.int32)
        self._parents = np.zeros(TACTILE_PX**2 // 2, np.uint32)

    def detect(self, tactile: Image) -> Float64Array:
        """Return a row of column, row and area in pixels for each blob in `tactile`. The next call overwrites them."""
        parents = self._parents[: _find_runs(tactile, self._run_bounds)]
        _join_runs(self._run_bounds, parents)
        return self._blobs[: _sum_runs(self._run_bounds, parents, self._blobs)]


@compile_kernel
def _find_runs(image: Image, run_bounds: NDArray[np.int32]) -> int:
    """Write the start and end offset of each run of white pixels to `run_bounds`, and return the run count.

    Booleans are added to the count, because a branch here would often be mispredicted.
    """
    bound_count = np.uint64(0)
    for row in range(TACTILE_PX):
        line, was_white = image[row], False
        for column in range(TACTILE_PX):
            is_white = line[column] > BLOB_THRESHOLD
            run_bounds[bound_count] = row * _STRIDE + column
            bound_count += np.uint64(is_white != was_white)
            was_white = is_white
        run_bounds[bound_count] = row * _STRIDE + TACTILE_PX
        bound_count += np.uint64(was_white)
    return int(bound_count) // 2


@compile_kernel
def _join_runs(run_bounds: NDArray[np.int32], parents: NDArray[np.uint32]) -> None:
    """Set each run's parent to an earlier run of its blob, or to itself if it is the blob's first."""
    first_above = 0
    for run in range(len(parents)):
        # The run's extent, moved up by one row.
        start, end = run_bounds[2 * run] - _STRIDE, run_bounds[2 * run + 1] - _STRIDE
        root = np.uint32(run)
        parents[run] = root
        while run_bounds[2 * first_above + 1] <= start:
            first_above += 1
        adjacent = first_above
        while run_bounds[2 * adjacent] < end:
            other_root = parents[adjacent]
            while parents[other_root] != other_root:
                other_root = parents[other_root]
            parents[max(root, other_root)] = min(root, other_root)
            root = min(root, other_root)
            parents[run] = root
            adjacent += 1


@compile_kernel
def _sum_runs(run_bounds: NDArray[np.int32], parents: NDArray[np.uint32], blobs: Float64Array) -> int:
    """Write each blob's centroid and area to `blobs`, and return the blob count.

    Each run's parent is replaced by its blob's index, which later runs then read.
    """
    blob_count = 0
    for run in range(len(parents)):
        is_first = parents[run] == run
        blob = np.uint32(blob_count) if is_first else parents[parents[run]]
        parents[run] = blob
        blob_count += 1 if is_first else 0
        if blob < len(blobs):
            start = run_bounds[2 * run]
            length = run_bounds[2 * run + 1] - start
            # A blob's first run overwrites the previous frame's sums.
            carry = 0.0 if is_first else 1.0
            blobs[blob, 0] = carry * blobs[blob, 0] + length * (start % _STRIDE + (length - 1) / 2)
            blobs[blob, 1] = carry * blobs[blob, 1] + length * (start // _STRIDE)
            blobs[blob, 2] = carry * blobs[blob, 2] + length
    blob_count = min(blob_count, len(blobs))
    for index in range(blob_count):
        blobs[index, 0] /= blobs[index, 2]
        blobs[index, 1] /= blobs[index, 2]
    return blob_count
