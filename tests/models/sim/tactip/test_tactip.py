import numpy as np
import pytest
from scipy import ndimage

from helpers.images import SENSOR
from thigmo.models.sim.geometry.edge_features import make_straight_edge
from thigmo.models.sim.tactip.renderer import PinCamera
from thigmo.models.sim.tactip.skin_model import Drag, Skin
from thigmo.models.sim.tactip.specs import SENSORS
from thigmo.realtime.types import Pose

SKIN = Skin(SENSOR.layout, SENSOR.mechanics)


@pytest.mark.parametrize(("name", "pins"), [("tactip-331", 331), ("tactip-127", 127)])
def test_frame_has_every_pin_with_noise_and_uneven_illumination(name, pins):
    sensor = SENSORS[name]
    camera, rest_px = PinCamera(sensor, np.random.default_rng(0)), sensor.layout.compute_rest_px()
    frame = camera.render(rest_px)
    assert frame.shape == (480, 640, 3)
    columns, rows = np.rint(rest_px).astype(int).T
    blobs = ndimage.label(frame[:, :, 0] > 110)[0][rows, columns]
    assert len(set(blobs) - {0}) == pins
    assert frame[rows, columns, 0].std() > 6
    assert 2 < (camera.render(rest_px).astype(int) - frame).std() < 6


def test_pin_displacement_extends_past_the_contact_and_grows_with_depth():
    def compute_displacement_px(indentation_mm):
        pins_px, _ = SKIN.simulate_contact([make_straight_edge(0, 0, indentation_mm)], Drag())
        return np.hypot(*(pins_px - SKIN.rest_px).T)

    above_the_edge = SKIN.rest_px[:, 1] < SKIN.rest_px[0, 1] - 30
    assert compute_displacement_px(0).max() == 0
    assert 0.5 < compute_displacement_px(3)[above_the_edge].mean() < compute_displacement_px(3)[~above_the_edge].mean()
    assert compute_displacement_px(3).mean() > 2 * compute_displacement_px(1).mean()


def test_drag_is_linear_until_slip_and_resets_without_contact():
    edge, start = [make_straight_edge(0, 0, 3)], Pose(0, 0, 0, 0)
    undragged_px = SKIN.simulate_contact(edge, Drag())[0]
    results = [
        SKIN.simulate_contact(edge, Drag().advance(start, start._replace(x_mm=x_mm))) for x_mm in (0.5, 1, 5, 10)
    ]
    shifts_px = [(pins_px - undragged_px)[:, 0].mean() for pins_px, _ in results]
    assert shifts_px[0] < -0.5
    assert shifts_px[1] == pytest.approx(2 * shifts_px[0], rel=0.01)
    assert shifts_px[3] == pytest.approx(shifts_px[2])
    assert SKIN.simulate_contact([], results[3][1])[1] == Drag()
