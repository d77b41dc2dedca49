"""The edge estimator, given exact maps and poses."""

import math

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from thigmo.models.depth_images import convert_depth_to_map
from thigmo.models.sim.geometry.depth_renderer import render_depth_image
from thigmo.models.sim.geometry.edge_features import compute_edge_pose, make_straight_edge
from thigmo.models.sim.geometry.solids import Solid, to_sensor_frame
from thigmo.models.sim.shapes import SHAPES
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.estimation.edge_estimator import EdgeEstimator
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.geometry.tip import DEFAULT_TIP
from thigmo.realtime.perception import normalize_depth
from thigmo.realtime.types import Pose, Touch

FRAME_S = 1 / 30


def build_observation(solid, confidence=1.0):
    """Return the exact touch and saliency map of `solid`."""
    pose = compute_edge_pose(solid)
    saliency = normalize_depth(convert_depth_to_map(render_depth_image([solid])))
    return Touch(*pose, confidence, pose.indentation_mm), saliency


def add_frame(estimator, time_s, pose, solid, confidence=1.0):
    estimator.update(*build_observation(solid, confidence), time_s, pose)


def slide_to(end_mm):
    """Slide along the square's lower side at 20 mm/s. Return the estimator, the next frame's time and the last pose."""
    estimator = EdgeEstimator(Mounting())
    for frame in range(30):
        pose = Pose(end_mm - 20 * FRAME_S * (29 - frame), -40.0, -3.0, 25.0)
        add_frame(estimator, frame * FRAME_S, pose, *to_sensor_frame([Solid(SHAPES["square"], 0.0)], pose))
    return estimator, 30 * FRAME_S, pose


def test_edge_is_located_from_pose_at_capture():
    estimator = EdgeEstimator(Mounting())
    add_frame(estimator, 0.25, Pose(2.5, 2.5, -3, 0), make_straight_edge(1, 0, 3))
    edge = estimator.edge_below_sensor
    assert (edge.x_mm, edge.y_mm, edge.surface_z_mm) == pytest.approx((2.5, 3.5, 0), abs=0.15)


@given(st.floats(-3, 3), st.floats(-180, 180), st.floats(-180, 180), st.floats(-180, 180), st.booleans())
def test_edge_is_located_for_any_pose_and_mounting(y_mm, rz_deg, r_deg, camera_yaw_deg, mirrored):
    estimator = EdgeEstimator(Mounting(camera_yaw_deg, mirrored))
    add_frame(estimator, 0, Pose(300, -20, -43, r_deg), make_straight_edge(y_mm, rz_deg, 3))
    inward_deg = r_deg + camera_yaw_deg + (-rz_deg if mirrored else rz_deg) - 90
    assert abs(wrap_deg(estimator.edge_below_sensor.inward_deg - inward_deg)) < 4
    assert estimator.edge_below_sensor.compute_offset_mm(300, -20) == pytest.approx(y_mm, abs=0.25)


def test_edge_is_found_at_1000_frames_per_second():
    estimator = EdgeEstimator(Mounting())
    for frame, confidence in enumerate((0.0, 1.0, 1.0)):
        add_frame(estimator, frame / 1000, Pose(0, 0, -3, 0), make_straight_edge(4, 0, 3), confidence)
    assert estimator.edge_below_sensor.y_mm == pytest.approx(4, abs=0.3)


def test_low_confidence_frame_starts_no_estimate():
    estimator = EdgeEstimator(Mounting())
    add_frame(estimator, 0, Pose(0, 0, 0, 0), make_straight_edge(2, 90, 3), confidence=0.4)
    assert estimator.find_nearest_edge(Pose(0, 0, 0, 0)) is None


def test_frame_is_weighted_by_its_confidence():
    shifts_mm = []
    for confidence in (1.0, 0.4):
        estimator = EdgeEstimator(Mounting())
        add_frame(estimator, 0, Pose(0, 0, -3, 0), make_straight_edge(0, 0, 3))
        before_mm = estimator.edge_below_sensor.y_mm
        add_frame(estimator, 0.05, Pose(0, 0, -3, 0), make_straight_edge(0.6, 0, 3), confidence)
        shifts_mm.append(estimator.edge_below_sensor.y_mm - before_mm)
    assert 0 < shifts_mm[1] < 0.75 * shifts_mm[0]


def test_outlier_frames_are_rejected_and_estimate_persists():
    estimator, time_s, pose = slide_to(0)
    for frame in range(5):
        add_frame(estimator, time_s + frame * FRAME_S, pose, make_straight_edge(0, -25, 3))
    edge = estimator.find_nearest_edge(pose._replace(x_mm=4))
    assert (edge.x_mm, edge.y_mm, edge.inward_deg) == pytest.approx((4, -40, 90), abs=1, rel=0)
    assert edge.observed_s < time_s
    assert edge.confidence < 0.25


def test_corner_is_estimated_before_tip_reaches_it():
    estimator, _, pose = slide_to(35)
    nearest, ahead = (
        estimator.find_nearest_edge(pose._replace(x_mm=30)),
        estimator.find_nearest_edge(pose._replace(x_mm=38)),
    )
    assert abs(nearest.heading_change_deg) < 5
    assert ahead.heading_change_deg > 45
    assert nearest.ahead_mm - ahead.ahead_mm == pytest.approx(8, abs=0.5)
    assert shapely.LinearRing(SHAPES["square"]).distance(shapely.Point(ahead.x_mm, ahead.y_mm)) < 0.3


def test_non_finite_input_leaves_estimate_unchanged():
    estimator, time_s, pose = slide_to(0)
    touch, saliency = build_observation(make_straight_edge(0, 155, 3))
    before = estimator.edge_below_sensor
    estimator.update(touch._replace(y_mm=math.nan), saliency, time_s, pose)
    estimator.update(touch, saliency * np.float32(math.nan), time_s + FRAME_S, pose)
    assert estimator.edge_below_sensor == before
    add_frame(estimator, time_s + 2 * FRAME_S, pose, *to_sensor_frame([Solid(SHAPES["square"], 0.0)], pose))
    assert estimator.edge_below_sensor.observed_s > before.observed_s
    assert estimator.edge_below_sensor.y_mm == pytest.approx(-40, abs=0.2)


class ConstantCorrection:
    def __init__(self):
        self.reset_count = 0

    def reset(self):
        self.reset_count += 1

    def estimate_correction_mm(self, inward_deg, moved_mm, direction_sign):
        return 1.0


def test_backend_correction_shifts_edge_and_is_reset_with_estimate():
    touch, _ = build_observation(make_straight_edge(0, 0, 3))
    correction = ConstantCorrection()
    offsets_mm = []
    for edge_correction in (None, correction):
        estimator = EdgeEstimator(Mounting())
        estimator.set_contact_model(DEFAULT_TIP, edge_correction)
        estimator.update(touch, None, 0, Pose(0, 0, -3, 0))
        offsets_mm.append(estimator.edge_below_sensor.compute_offset_mm(0, 0))
    assert offsets_mm == pytest.approx([0, -1], abs=0.05)
    previous_count = correction.reset_count
    estimator.reset()
    assert correction.reset_count == previous_count + 1


def test_observed_edge_length_grows_with_tip_radius():
    touch, _ = build_observation(make_straight_edge(0, 0, 3))
    lengths_mm = []
    for radius_mm in (2.0, 20.0):
        estimator = EdgeEstimator(Mounting())
        estimator.set_contact_model(DEFAULT_TIP._replace(radius_mm=radius_mm), None)
        estimator.update(touch, None, 0, Pose(0, 0, -3, 0))
        lengths_mm.append(estimator.edge_below_sensor.ahead_mm)
    assert lengths_mm[0] < lengths_mm[1]
