"""Compiled kernels for preprocessing, which write into the caller's buffers.

Their integer arithmetic follows OpenCV's, so their images match those of data sets that were made with it.
"""

import numpy as np
from numpy.typing import NDArray

from thigmo.realtime.array_types import Image
from thigmo.realtime.config.sensor import Box
from thigmo.realtime.jit import compile_kernel, prefetch

_PREFETCH_ROW_COUNT = 3
_CACHE_LINE_BYTES = 64


@compile_kernel
def resize_area_to_grey(
    rows: Image,
    channel_count: int,
    crop: Box,
    grey_row: NDArray[np.int32],
    row_sums: NDArray[np.int32],
    prefix_sums: NDArray[np.int64],
    size_log2: int,
    output: Image,
) -> None:
    """Convert the `crop` of a frame to grey, and resize it by area averaging to `output`, 2^`size_log2` px each way.

    `rows` is the frame with its `channel_count` channels interleaved. `grey_row` and `row_sums` are scratch arrays of
    the crop's width, and `prefix_sums` has two elements more. Lengths are counted in 2^-`size_log2` of a source pixel,
    so that every overlap is an integer.
    """
    size = 1 << size_log2
    left, top, right, bottom = crop
    width, height = right - left, bottom - top
    scale = 1.0 / (width * height)
    converted_row = -1
    for y in range(size):
        row_sums[:] = 0
        start, end = y * height, (y + 1) * height
        for row in range(start >> size_log2, ((end - 1) >> size_log2) + 1):
            if row != converted_row:
                # A new frame is in no cache, and the hardware prefetcher does not cross from one row to the next.
                address = np.int64(rows.ctypes.data) + (top + row + _PREFETCH_ROW_COUNT) * rows.shape[1]
                for offset in range(left * channel_count, right * channel_count, _CACHE_LINE_BYTES):
                    prefetch(int(address + offset))
                _convert_row_to_grey(rows[top + row, left * channel_count :], channel_count, grey_row)
                converted_row = row
            overlap = np.int32(min((row + 1) * size, end) - max(row * size, start))
            for x in range(width):
                row_sums[x] += grey_row[x] * overlap
        # Two common crops need no prefix sum, and so vectorise.
        if width == size:
            for x in range(size):
                output[y, x] = np.int32(row_sums[x] * (size * scale) + 0.5)
            continue
        if width == 2 * size:
            for x in range(size):
                output[y, x] = np.int32((row_sums[2 * x] + row_sums[2 * x + 1]) * (size * scale) + 0.5)
            continue
        total = 0
        for x in range(width):
            prefix_sums[x] = total
            total += row_sums[x]
        prefix_sums[width:] = total
        previous_integral = 0
        for x in range(size):
            column, remainder = np.uint32((x + 1) * width >> size_log2), (x + 1) * width & (size - 1)
            integral = prefix_sums[column] * (size - remainder) + prefix_sums[np.uint32(column + 1)] * remainder
            output[y, x] = int((integral - previous_integral) * scale + 0.5)
            previous_integral = integral


@compile_kernel
def _convert_row_to_grey(pixels: Image, channel_count: int, grey_row: NDArray[np.int32]) -> None:
    if channel_count == 1:
        for x in range(grey_row.size):
            grey_row[x] = pixels[x]
    else:
        for x in range(grey_row.size):
            blue, green, red = pixels[3 * x], pixels[3 * x + 1], pixels[3 * x + 2]
            # The BT.601 weights, in 15-bit fixed point.
            grey_row[x] = np.uint32(blue * 3735 + green * 19235 + red * 9798 + 16384) >> 15


@compile_kernel
def apply_mean_threshold(
    grey: Image, offset: int, column_sums: NDArray[np.int32], prefix_sums: NDArray[np.int32], output: Image
) -> None:
    """Set `output` to 255 where the square image `grey` exceeds its local mean less `offset`, and to 0 elsewhere.

    `column_sums` is scratch space whose length, the image's width plus the block's less 1, gives the block size.
    `prefix_sums` has one element more. The image's border is replicated.
    """
    size = len(grey)
    block = column_sums.size - size + 1
    radius, block_area, last = block // 2, block * block, size - 1
    inner_sums = column_sums[radius : radius + size]
    inner_sums[:] = 0
    for y in range(-radius - 1, radius):
        row = grey[min(max(y, 0), last)]
        for x in range(size):
            inner_sums[x] += row[x]
    for y in range(size):
        entering_row, leaving_row = grey[min(y + radius, last)], grey[max(y - radius - 1, 0)]
        for x in range(size):
            inner_sums[x] += np.int32(entering_row[x]) - np.int32(leaving_row[x])
        column_sums[:radius] = inner_sums[0]
        column_sums[radius + size :] = inner_sums[last]
        total = 0
        for x in range(column_sums.size):
            total += column_sums[x]
            prefix_sums[x + 1] = total
        block_end_sums = prefix_sums[block:]
        for x in range(size):
            # This is pixel > round(mean) - offset, without the division.
            block_sum = np.int32(block_end_sums[x] - prefix_sums[x] + block_area // 2)
            output[y, x] = 255 if np.int32((grey[y, x] + offset) * block_area) > block_sum else 0


@compile_kernel
def halve_image(image: Image, output: Image) -> None:
    """Write the rounded mean of each 2x2 block of the square `image` to `output`."""
    for y in range(len(output)):
        upper, lower = image[2 * y], image[2 * y + 1]
        for x in range(len(output)):
            output[y, x] = (np.int32(upper[2 * x]) + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1] + 2) >> 2
