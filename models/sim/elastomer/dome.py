"""The camera of a transparent dome that has a TacTip's pins."""

import math

import numpy as np

from thigmo.models.sim.elastomer.renderer import GRATING_RADIUS_MM, PadCamera, PadContact
from thigmo.models.sim.elastomer.specs import BALL_RADIUS_MM, PadSpec
from thigmo.models.sim.geometry.solids import Relief, Solid
from thigmo.models.sim.shapes import make_regular_polygon
from thigmo.models.sim.tactip.renderer import PinCamera
from thigmo.models.sim.tactip.skin_model import Skin
from thigmo.models.sim.tactip.specs import SENSORS
from thigmo.realtime.array_types import Image
from thigmo.realtime.geometry.tip import DEFAULT_TIP

_PX_PER_MM = 9.0
_GRATING_CONTRAST = 40.0


class DomeCamera(PadCamera):
    def __init__(self, pad: PadSpec, rng: np.random.Generator) -> None:
        sensor = SENSORS["tactip-331"]
        center_px = (sensor.layout.centre_x_px, sensor.layout.centre_y_px)
        super().__init__(pad, sensor.preprocessing, center_px, _PX_PER_MM)
        self._skin = Skin(sensor.layout, sensor.mechanics)
        self._pin_camera = PinCamera(sensor, rng)

    def _render_contact(self, contact: PadContact) -> Image:
        if contact.depth_mm <= 0:
            return self._pin_camera.render(self._skin.rest_px)
        pins_px, _ = self._skin.simulate_contact([self._make_indenter(contact)], contact.drag)
        frame = self._pin_camera.render(pins_px)
        if contact.grating:
            # The grating is visible through the skin.
            self._add_shading(frame, contact, indentation_mm=0.0, contrast=_GRATING_CONTRAST * self._pad.transparency)
        return frame

    def _make_indenter(self, contact: PadContact) -> Solid:
        """Return the ball or the grating as a solid that is tangent to the dome at the contact point."""
        radius_mm = self._pad.radius_mm
        # The contact point is on the line between the centres of the dome and the ball.
        fraction = radius_mm / (radius_mm + BALL_RADIUS_MM)
        x_mm, y_mm = fraction * contact.right_mm, fraction * contact.down_mm
        rise_mm = DEFAULT_TIP.compute_rise_mm(math.hypot(x_mm, y_mm))
        relief = Relief(
            x_mm=x_mm,
            y_mm=y_mm,
            slope_x=x_mm / (radius_mm - rise_mm),
            slope_y=y_mm / (radius_mm - rise_mm),
            taper=1e-3,
            curve_per_mm=0.0 if contact.grating else 0.5 / BALL_RADIUS_MM,
        )
        outline_mm = make_regular_polygon(12, GRATING_RADIUS_MM) + np.array([x_mm, y_mm])
        return Solid(outline_mm, rise_mm + contact.depth_mm, relief)
