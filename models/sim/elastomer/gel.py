"""The camera of a flat gel without markers, which three coloured lights illuminate from the sides."""

import math

import numpy as np

from thigmo.models.sim.elastomer.renderer import PadCamera, PadContact
from thigmo.models.sim.elastomer.specs import PadSpec
from thigmo.models.sim.tactip.renderer import SensorNoise
from thigmo.realtime.array_types import Image
from thigmo.realtime.config.sensor_profiles import PROFILES

_FIELD_WIDTH_MM = 19.2
_BACKGROUND_BGR = (120, 110, 100)
_CONTRAST = 110.0


class GelCamera(PadCamera):
    def __init__(self, pad: PadSpec, rng: np.random.Generator) -> None:
        preprocessing = PROFILES[pad.profile].sensor.preprocessing
        width, height = preprocessing.frame_px
        super().__init__(pad, preprocessing, center_px=(width / 2, height / 2), px_per_mm=width / _FIELD_WIDTH_MM)
        light_angles = np.arange(3) * math.tau / 3
        gains = [1 + 0.2 * (self._right * math.cos(angle) + self._down * math.sin(angle)) for angle in light_angles]
        self._background = (np.dstack(gains) * _BACKGROUND_BGR * rng.normal(1, 0.03, 3)).astype(np.uint8)
        self._noise = SensorNoise(self._background.shape, rng)

    def _render_contact(self, contact: PadContact) -> Image:
        frame = self._background.copy()
        if contact.depth_mm > 0:
            self._add_shading(frame, contact, indentation_mm=contact.depth_mm, contrast=_CONTRAST)
        return self._noise.add(frame)
