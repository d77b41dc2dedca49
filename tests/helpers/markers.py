"""Simulated frames of one sensor unit, with the true pin positions, for the marker tests."""

import numpy as np

from thigmo.models.sim.geometry.edge_features import make_straight_edge
from thigmo.models.sim.tactip.renderer import PinCamera
from thigmo.models.sim.tactip.skin_model import Drag, Skin
from thigmo.models.sim.tactip.specs import SENSORS


class SimulatedUnit:
    def __init__(self, sensor_name="tactip-331"):
        sensor = SENSORS[sensor_name]
        self.skin = Skin(sensor.layout, sensor.mechanics)
        self.camera = PinCamera(sensor, np.random.default_rng(0))
        self.reference = self.camera.render(self.skin.rest_px)

    def compute_pins_px(self, solids, drag=(0, 0, 0)):
        return self.skin.simulate_contact(solids, Drag(*drag))[0]

    def render_edge(self, y_mm, rz_deg, indentation_mm=3.0, drag=(0, 0, 0)):
        return self.camera.render(self.compute_pins_px([make_straight_edge(y_mm, rz_deg, indentation_mm)], drag))
