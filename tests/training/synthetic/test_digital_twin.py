import numpy as np
import pytest
from scipy.spatial import KDTree

from helpers.dataset_writers import UNSEEN_SENSOR, write_pbts
from helpers.training import NO_PROGRESS
from thigmo.models.sim.geometry.depth_renderer import render_depth_image
from thigmo.models.sim.tactip.skin_model import Drag, Skin
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.sensing.preprocessing import to_tactile_px
from thigmo.training.analysis.dataset_analysis import analyze_directory
from thigmo.training.analysis.pin_tracking import find_blobs, track_pins
from thigmo.training.synthetic.digital_twin import DigitalTwin
from thigmo.training.synthetic.scene_generator import SceneMix

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def analysis(taps, tmp_path_factory):
    directory = write_pbts(tmp_path_factory.mktemp("pbts"), taps)
    return analyze_directory(directory, "train", Preprocessing(), {}, 0, NO_PROGRESS)


@pytest.fixture(scope="module")
def twin(analysis):
    return DigitalTwin(analysis)


def simulate_motion_px(skin, contacts):
    scenes = [contact.scene for contact in contacts]
    return np.array([skin.simulate_contact(scene.target + scene.clutter, Drag())[0] for scene in scenes]) - skin.rest_px


def test_pins_keep_their_identities_in_every_image(analysis, taps):
    true_px = taps.pins_px[[int(path.name.split("_")[1]) for path in analysis.loaded_split.split.images]]
    _, true_indices = KDTree(true_px[0]).query(analysis.contacts.pins_px[0])
    # The camera has specular reflections, which can be mistaken for a pin or hide one.
    is_tracked = np.abs(analysis.contacts.pins_px - true_px[:, true_indices]).max(axis=(0, 2)) < 2.5
    assert len(set(true_indices[is_tracked])) >= 120
    assert analysis.score_skin()["variance_explained"] > 0.95


def test_images_without_pins_are_rejected():
    blank_images = np.zeros((3, 128, 128), np.uint8)
    with pytest.raises(ThigmoError, match="0 pins"):
        track_pins(blank_images, blank_images[0])


def test_twin_predicts_and_renders_pin_motion_on_unseen_surfaces(analysis, twin):
    rng = np.random.default_rng(0)
    true_skin = Skin(UNSEEN_SENSOR.layout, UNSEEN_SENSOR.mechanics)
    rest_px = analysis.skin.layout.positions_px
    _, true_indices = KDTree(true_skin.rest_px).query(rest_px)
    contacts = [twin.simulate_contact(SceneMix(straight=0, bent=0, surface=1), rng) for _ in range(20)]
    true_px = simulate_motion_px(true_skin, contacts)
    errors_px = true_px[:, true_indices] - [contact.motion_px for contact in contacts]
    assert errors_px.var() < 0.15 * true_px.var()

    expected_px = to_tactile_px(rest_px + contacts[0].motion_px, analysis.preprocessing)
    distances_px, _ = KDTree(find_blobs(twin.render(contacts[0], rng))).query(expected_px)
    assert distances_px.mean() < 0.15


def test_rotated_contact_matches_one_simulated_at_that_angle(analysis, twin):
    rng = np.random.default_rng(0)
    contacts = [twin.sample_rotated_contact(rng) for _ in range(20)]
    expected_px = simulate_motion_px(Skin(*analysis.skin), contacts)
    errors_px = expected_px - [contact.motion_px for contact in contacts]
    assert errors_px.var() < 0.15 * expected_px.var()


def test_composite_adds_a_separate_contact_that_is_at_least_as_deep(twin):
    alone, composite = twin.sample_composite(np.random.default_rng(0))
    (target,), (distractor,), pose = composite.scene
    assert pose == alone.scene.pose
    assert abs(pose.y_mm) <= 3
    assert distractor.top_mm >= target.top_mm
    assert render_depth_image([distractor]).any()
    assert not np.minimum(render_depth_image([distractor]), render_depth_image([target])).any()
    assert np.abs(composite.motion_px - alone.motion_px).max() > 1
