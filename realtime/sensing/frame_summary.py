"""Reduce a camera frame to the values that the raw checks use, and that a recording keeps."""

import zlib
from collections.abc import Callable

import numpy as np

from thigmo.realtime.array_types import Float32Array, Image
from thigmo.realtime.config.sensor import INTENSITY_GRID_SHAPE, Sensor
from thigmo.realtime.sensing.intensity_grid import sample_intensities
from thigmo.realtime.sensing.preprocessing import Preprocessor
from thigmo.realtime.types import FrameSummary


class FrameSummarizer:
    """Summarises the frames of `sensor` into fixed buffers, which each call overwrites."""

    def __init__(self, sensor: Sensor) -> None:
        self._sensor = sensor
        self.preprocess: Callable[[Image], Image] = Preprocessor(sensor.preprocessing)
        self.intensities: Float32Array = np.zeros((*INTENSITY_GRID_SHAPE, 3 if sensor.colour else 1), np.float32)
        width, height = sensor.preprocessing.frame_px
        self.summarize(np.zeros((height, width, 3), np.uint8))  # Compile the kernels before the first frame.

    def summarize(self, pixels: Image) -> FrameSummary:
        """Return the summary of the frame `pixels`. If the frame has the wrong size, only `size_px` is valid."""
        height, width = pixels.shape[:2]
        preprocessing = self._sensor.preprocessing
        if (width, height) != preprocessing.frame_px:
            return FrameSummary((width, height), 0, self.intensities, None)
        sample_intensities(pixels.reshape(height, width, -1), preprocessing.crop_px, self.intensities)
        # Four rows of sensor noise suffice to recognise a repeated frame.
        fingerprint = zlib.crc32(pixels[height // 8 :: height // 4].tobytes())
        tactile = None if self._sensor.colour else self.preprocess(pixels)
        return FrameSummary(preprocessing.frame_px, fingerprint, self.intensities, tactile)
