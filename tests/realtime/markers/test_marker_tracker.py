import cv2
import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

from helpers.markers import SimulatedUnit
from thigmo.models.sim.geometry.edge_features import make_straight_edge
from thigmo.realtime.markers.blobs import CentroidDetector
from thigmo.realtime.markers.field import COEFFICIENT_COUNT, ZERNIKE_M, FieldEncoder
from thigmo.realtime.markers.layout import MarkerLayoutError
from thigmo.realtime.markers.tracker import MarkerTracker

CONVERSIONS = {
    "raw": lambda frame: frame,
    "dark markers": lambda frame: 255 - frame,
    "binarised": lambda frame: np.uint8(255) * (frame[..., 0] > 110),
}


@pytest.mark.parametrize("width", [1, 63, 64, 65, 128, 150])
def test_centroids_equal_those_of_scipy_on_random_images(width):
    image = np.random.default_rng(width).integers(0, 180, (60, width), np.uint8)
    image[30:] = 0
    excess = np.maximum(image.astype(int) - 100, 0)
    labels, count = ndimage.label(excess)
    indices = range(1, count + 1)
    centroids = np.array(ndimage.center_of_mass(excess, labels, indices))[:, ::-1]
    expected = np.column_stack([centroids, ndimage.sum(excess > 0, labels, indices)])
    blobs = CentroidDetector(np.full_like(image, 100), False, 5000).detect_blobs(image, 0, 1e9)
    np.testing.assert_allclose(blobs, expected)


@pytest.mark.parametrize("conversion", CONVERSIONS)
@pytest.mark.parametrize("sensor_name", ["tactip-331", "tactip-127"])
def test_displacements_are_sub_pixel_from_scratch(sensor_name, conversion):
    unit, convert = SimulatedUnit(sensor_name), CONVERSIONS[conversion]
    tracker = MarkerTracker(convert(unit.reference))
    assert len(tracker.rest_px) >= 0.98 * len(unit.skin.rest_px)
    pins_px = unit.compute_pins_px([make_straight_edge(1, 50, 4)], (3, -2, 3))
    assert tracker.track_frame(convert(unit.camera.render(pins_px))) > 0.95
    expected_px = (pins_px - unit.skin.rest_px)[KDTree(unit.skin.rest_px).query(tracker.rest_px)[1]]
    assert np.abs(tracker.displacement_px - expected_px).mean() < 0.2


def test_following_equals_matching_from_scratch_and_a_jump_is_not_followed():
    unit = SimulatedUnit()
    tracker, independent = MarkerTracker(unit.reference), MarkerTracker(unit.reference)
    tracker.track_frame(unit.reference)
    for indentation_mm in np.arange(0.25, 4, 0.25):
        tracker.track_frame(frame := unit.render_edge(0, 30, indentation_mm))
        assert tracker.followed
    independent.track_frame(frame)
    assert np.median(np.abs(tracker.displacement_px - independent.displacement_px)) < 1e-9
    tracker.track_frame(frame := unit.render_edge(2, -150, 4.5, (4, 0, 0)))
    independent.reset()
    independent.track_frame(frame)
    assert not tracker.followed
    np.testing.assert_allclose(tracker.displacement_px, independent.displacement_px)


def test_threshold_adapts_to_dim_light_and_recovers_after_a_black_frame():
    unit = SimulatedUnit()
    tracker = MarkerTracker(unit.reference)
    assert tracker.track_frame(unit.reference // 3) > 0.98
    assert np.abs(tracker.displacement_px).mean() < 0.1
    assert tracker.track_frame(np.zeros_like(unit.reference)) == 0
    assert tracker.track_frame(unit.reference) > 0.98


def test_frames_without_markers_or_of_another_size_are_rejected():
    with pytest.raises(MarkerLayoutError, match="shows 0 markers"):
        MarkerTracker(np.zeros((480, 640), np.uint8))
    reference = SimulatedUnit().reference
    with pytest.raises(ValueError, match="240, 320"):
        MarkerTracker(reference).track_frame(cv2.resize(reference, (320, 240)))


def test_field_is_independent_of_scale_and_rotates_by_a_phase():
    rng = np.random.default_rng(0)
    positions, displacements = rng.normal(size=(2, 200, 2)) @ [1, 1j]

    def encode(factor):
        rest_px, displacement_px = (
            (factor * values).view(float).reshape(-1, 2) for values in (positions, displacements)
        )
        field = FieldEncoder(rest_px).encode_displacements(displacement_px)
        return field[:COEFFICIENT_COUNT] + 1j * field[COEFFICIENT_COUNT : 2 * COEFFICIENT_COUNT]

    np.testing.assert_allclose(encode(37 * np.exp(0.7j)), encode(1) * np.exp(0.7j * (1 - ZERNIKE_M)), atol=1e-5)
