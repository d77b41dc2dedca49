"""The shipped networks, on frames from the rig's skin model, which is not the model that they were trained on."""

import numpy as np
import pytest

from helpers.markers import SimulatedUnit
from thigmo.models.markers.convention import LabelConvention, PlaneTransform, estimate_convention
from thigmo.models.markers.runner import SHIPPED_DIRECTORY, MarkerRunner
from thigmo.models.sim.geometry.edge_features import make_surface
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.markers.outputs import ContactFeature
from thigmo.realtime.markers.perception import ExpectedEdge, MarkerPerception


@pytest.fixture(scope="module", params=["tactip-331", "tactip-127"])
def unit(request):
    return SimulatedUnit(request.param)


@pytest.fixture(scope="module")
def perception(unit):
    return MarkerPerception(unit.reference, MarkerRunner().run_networks)


def test_weights_are_under_4_mb():
    assert 0 < sum(path.stat().st_size for path in SHIPPED_DIRECTORY.iterdir()) < 4_000_000


def test_edge_poses_are_accurate_up_to_the_origin_of_y(unit, perception):
    errors = []
    for y_mm, rz_deg, *drag in np.random.default_rng(0).uniform((-3, -180, -1, -1), (3, 180, 1, 1), (20, 4)):
        percept = perception.process_frame(unit.render_edge(y_mm, rz_deg, drag=(*drag, 0)))
        assert percept.feature == ContactFeature.EDGE
        errors.append((percept.pose.y_mm - y_mm, wrap_deg(percept.pose.rz_deg - rz_deg)))
    y_errors_mm, rz_errors_deg = np.transpose(errors)
    assert abs(y_errors_mm.mean()) < 1.5
    assert np.abs(y_errors_mm - y_errors_mm.mean()).mean() < 0.5
    assert np.abs(rz_errors_deg).mean() < 2


def test_maps_show_the_contact_on_the_side_of_the_object(unit, perception):
    percept = perception.process_frame(unit.render_edge(0, 90))
    assert 2 < percept.depth_mm.max() < 4
    assert percept.saliency[:, 20:].sum() > 10 * percept.saliency[:, :20].sum()


def test_no_contact_and_a_tilted_surface_are_told_from_an_edge(unit, perception):
    assert perception.process_frame(unit.camera.render(unit.skin.rest_px)).feature == ContactFeature.NONE
    percept = perception.process_frame(unit.camera.render(unit.compute_pins_px([make_surface(12, 90, 3)])))
    assert percept.feature == ContactFeature.SURFACE
    assert (percept.pose.rx_deg, percept.pose.ry_deg) == pytest.approx((12, 0), abs=4)


def test_a_field_that_no_skin_makes_is_invalid(unit, perception):
    pins_px = unit.compute_pins_px([make_surface(0, 0, 2)])
    swirl_px = unit.skin.rest_px + (pins_px - unit.skin.rest_px) @ [[0, 1], [-1, 0]]
    percept = perception.process_frame(unit.camera.render(swirl_px))
    assert percept.feature == ContactFeature.INVALID
    assert percept.confidence < 0.1


@pytest.mark.parametrize("wrong_rz_deg", [-140, -50, 130])
def test_a_wrong_expectation_does_not_persist_when_fed_back(unit, perception, wrong_rz_deg):
    frame, expected = unit.render_edge(1, 40), ExpectedEdge(-5, wrong_rz_deg)
    unbiased = perception.process_frame(frame).pose
    for _ in range(3):
        expected = ExpectedEdge(*perception.process_frame(frame, expected).pose[:2])
    assert expected.y_mm == pytest.approx(unbiased.y_mm, abs=0.4)
    assert expected.rz_deg == pytest.approx(40, abs=3)


def test_convention_is_recovered_from_labels_and_inverts():
    poses = np.random.default_rng(0).uniform(-1, 1, (50, 8)) * (3, 180, 1, 20, 20, 5, 5, 5)
    convention = LabelConvention(
        -1, 0.5, -1, 170, -1, 3, -1, PlaneTransform(True, 20), PlaneTransform(False, -95), True
    )
    labels = convention.convert_to_labels(poses)
    np.testing.assert_allclose(estimate_convention(poses, labels, True).convert_to_poses(labels), poses, atol=1e-9)
