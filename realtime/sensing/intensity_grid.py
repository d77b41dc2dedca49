"""The mean intensity of each cell of a coarse grid over a frame, and its change from a reference."""

from typing import NamedTuple

import numpy as np

from thigmo.realtime.array_types import Float32Array, Image
from thigmo.realtime.config.sensor import Box
from thigmo.realtime.jit import compile_kernel

# The crop is sampled at this many points each way, whatever its size.
_SAMPLES_PER_SIDE = 112


class IntensityChange(NamedTuple):
    """The changes exclude that of the overall brightness, and are fractions of the reference's mean intensity."""

    # The mean intensity as a fraction of the reference's.
    brightness: float
    # The largest mean change in a row of cells.
    max_row_change: float
    max_cell_change: float


@compile_kernel
def sample_intensities(frame: Image, crop: Box, intensities: Float32Array) -> None:
    """Fill `intensities` (row, column, channel) with the mean level of each cell of the `crop` of `frame`.

    `frame` has a channel axis. If `intensities` has one channel, it is taken from the frame's middle one.
    """
    left, top, right, bottom = crop
    row_count, column_count, channel_count = intensities.shape
    frame_channel_count = frame.shape[2]
    samples_down, samples_across = _SAMPLES_PER_SIDE // row_count, _SAMPLES_PER_SIDE // column_count
    lines = frame.reshape(len(frame), -1)
    stride = np.uint64((right - left) // _SAMPLES_PER_SIDE * frame_channel_count)
    for row in range(row_count):
        for column in range(column_count):
            for channel in range(channel_count):
                plane = min(max((frame_channel_count - channel_count) // 2 + channel, 0), frame_channel_count - 1)
                start = np.uint64((left + column * (right - left) // column_count) * frame_channel_count + plane)
                total = 0
                for sample_row in range(row * samples_down, (row + 1) * samples_down):
                    line = np.uint64(top + sample_row * (bottom - top) // _SAMPLES_PER_SIDE)
                    index = start
                    for _ in range(samples_across):
                        total += lines[line, index]
                        index += stride
                intensities[row, column, channel] = total / (samples_down * samples_across)


def compare_intensities(intensities: Float32Array, reference: Float32Array) -> IntensityChange:
    """Return how the cell `intensities` differ from those of `reference`."""
    return IntensityChange(*_compare_intensities(intensities, reference))


@compile_kernel
def _compare_intensities(intensities: Float32Array, reference: Float32Array) -> tuple[float, float, float]:
    cells, reference_cells = intensities.reshape(-1), reference.reshape(-1)
    # Starting at 1 avoids a division by zero for a black reference.
    total, reference_total = 0.0, 1.0
    for cell in range(cells.size):
        total += cells[cell]
        reference_total += reference_cells[cell]
    brightness = total / reference_total
    row_length = cells.size // len(intensities)
    max_row_change = max_cell_change = 0.0
    for row in range(len(intensities)):
        row_change = 0.0
        for cell in range(row * row_length, (row + 1) * row_length):
            change = abs(cells[cell] - brightness * reference_cells[cell])
            row_change += change
            max_cell_change = max(max_cell_change, change)
        max_row_change = max(max_row_change, row_change / row_length)
    return brightness, max_row_change * cells.size / reference_total, max_cell_change * cells.size / reference_total
