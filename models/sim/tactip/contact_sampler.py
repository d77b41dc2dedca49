"""Render independent contacts, each with a random drag, on a sequence of sensor units."""

from collections.abc import Sequence

import numpy as np

from thigmo.models.sim.geometry.solids import Solid
from thigmo.models.sim.tactip.renderer import PinCamera
from thigmo.models.sim.tactip.skin_model import Drag, Skin
from thigmo.models.sim.tactip.specs import TacTipSpec, sample_unit
from thigmo.realtime.array_types import Image


class ContactRenderer:
    """Samples a new unit of the design `sensor` after every `frames_per_unit` frames."""

    def __init__(self, sensor: TacTipSpec, frames_per_unit: int, rng: np.random.Generator) -> None:
        self._sensor = sensor
        self._frames_per_unit = frames_per_unit
        self._rng = rng
        self._frame_count = 0

    def render(self, solids: Sequence[Solid]) -> Image:
        """Return the BGR camera frame of a contact with `solids`, which are in the sensor's frame."""
        if self._frame_count % self._frames_per_unit == 0:
            unit = sample_unit(self._sensor, self._rng)
            self._skin = Skin(unit.layout, unit.mechanics)
            self._camera = PinCamera(unit, self._rng)
        self._frame_count += 1
        pins_px, _ = self._skin.simulate_contact(solids, Drag.sample(self._rng))
        return self._camera.render(pins_px)
