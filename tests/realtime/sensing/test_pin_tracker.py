import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree

from helpers.cli import run_cli_json
from thigmo.models.sim.geometry.edge_features import make_straight_edge
from thigmo.models.sim.tactip.renderer import PinCamera
from thigmo.models.sim.tactip.skin_model import Drag, Skin
from thigmo.models.sim.tactip.specs import SENSORS
from thigmo.realtime.geometry.neighbors import estimate_pin_pitch_px
from thigmo.realtime.sensing.blob_detector import BlobDetector
from thigmo.realtime.sensing.pin_tracker import PinTracker, select_pins
from thigmo.realtime.sensing.preprocessing import Preprocessor, to_tactile_px
from thigmo.tools.pca.tracking_quality import Lattice


class SimulatedSensor:
    """`rest_pins` are the detected blobs, in the order of the simulator's pins."""

    def __init__(self, name):
        spec = SENSORS[name]
        self.rng = np.random.default_rng(3)
        self._preprocessing = spec.preprocessing
        self._skin = Skin(spec.layout, spec.mechanics)
        self._camera = PinCamera(spec, self.rng)
        self._preprocess = Preprocessor(spec.preprocessing)
        self._detector = BlobDetector()
        blobs = select_pins(self._detector.detect(self._preprocess(self._camera.render(self._skin.rest_px))))
        self.rest_pins = blobs[
            find_nearest_indices(to_tactile_px(self._skin.rest_px, spec.preprocessing), blobs[:, :2])
        ]
        self.rest_px = self.rest_pins[:, :2]
        self.tracker = PinTracker(self.rest_pins)
        self._pitch_px = estimate_pin_pitch_px(self.rest_pins)

    def render_contact(self):
        """Return the binarised image of a random contact, and its pins' true positions."""
        edge = make_straight_edge(*self.rng.uniform((-5, -180, 1), (5, 180, 4)))
        pins_px, *_ = self._skin.simulate_contact([edge], Drag.sample(self.rng))
        return self._preprocess(self._camera.render(pins_px)), to_tactile_px(pins_px, self._preprocessing)

    def track_pins(self, image, true_px):
        """Return the number of matched pins, and each pin's error in pitches."""
        matched_count = self.tracker.track(self._detector.detect(image))
        return matched_count, np.hypot(*(self.rest_px + self.tracker.shift_px - true_px).T) / self._pitch_px


def find_nearest_indices(queries_px, points_px):
    return KDTree(points_px).query(queries_px)[1]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "min_correct_count"), [("tactip-127", 297), ("tactip-331", 291)])
def test_tracker_identifies_pins_where_nearest_rest_position_fails(name, min_correct_count):
    sensor = SimulatedSensor(name)
    correct_count = naive_correct_count = 0
    for _ in range(300):
        image, true_px = sensor.render_contact()
        matched_count, _ = sensor.track_pins(image, true_px)
        assert matched_count >= 0.95 * len(true_px)
        matched = np.flatnonzero(sensor.tracker.blob_indices >= 0)
        positions_px = sensor.rest_px[matched] + sensor.tracker.shift_px[matched]
        correct_count += (find_nearest_indices(positions_px, true_px) == matched).all()
        naive_correct_count += (find_nearest_indices(positions_px, sensor.rest_px) == matched).all()
    # In the remaining images two pins merge into one blob.
    assert correct_count >= min_correct_count
    assert naive_correct_count < 200


def test_missing_and_merged_pins_are_interpolated():
    sensor = SimulatedSensor("tactip-127")
    for _ in range(40):
        image, true_px = sensor.render_contact()
        merged_pin, *erased_pins = sensor.rng.choice(126, 6, replace=False)
        for pin in erased_pins:
            cv2.circle(image, np.rint(true_px[pin]).astype(int), 2, 0, -1)
        merged_pair = find_nearest_pair(true_px, merged_pin)
        cv2.line(image, *np.rint(true_px[merged_pair]).astype(int), 255, 2)
        matched_count, errors = sensor.track_pins(image, true_px)
        assert matched_count <= 123
        assert np.delete(errors, merged_pair).max() < 0.5
    matched_count, _ = sensor.track_pins(np.zeros_like(image), true_px)
    assert matched_count == 0


def find_nearest_pair(pins_px, pin):
    """Return the indices of `pin` and its nearest neighbour."""
    return np.argsort(np.hypot(*(pins_px - pins_px[pin]).T))[:2]


def test_lattice_check_detects_any_swapped_neighbours():
    sensor = SimulatedSensor("tactip-127")
    lattice = Lattice(sensor.rest_pins)
    _, true_px = sensor.render_contact()
    assert lattice.is_intact(true_px)
    for pin in range(127):
        pair = find_nearest_pair(true_px, pin)
        swapped_px = true_px.copy()
        swapped_px[pair] = true_px[pair[::-1]]
        assert not lattice.is_intact(swapped_px)


@pytest.mark.slow
def test_real_pins_are_tracked_and_give_documented_pose_errors(real_data, tmp_path):
    data = real_data / "tactip-127"
    assert run_cli_json("pca", "track", data)["share_that_also_keep_the_lattice"] >= 0.99
    run_cli_json("pca", "fit", data, "--out", tmp_path / "model.npz")
    result = run_cli_json("pca", "classify", tmp_path / "model.npz", data)
    assert result["where"]["mae"] <= 0.14
    assert result["what"]["mae"] <= 1.6
