"""Mirrored, rotated and shifted copies of one data set must all give the poses that their images show."""

import numpy as np
import pytest

from helpers.dataset_writers import TEST_ROWS, write_gym, write_pbts, write_servo_control
from helpers.training import NO_PROGRESS
from thigmo.models.datasets.layouts import read_splits
from thigmo.models.datasets.pose_convention import Evidence
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.errors import ThigmoError
from thigmo.training.analysis.dataset_analysis import analyze_directory
from thigmo.training.analysis.edge_contacts import EdgePoses

pytestmark = pytest.mark.slow


@pytest.fixture
def few_taps(taps):
    """40 training contacts, for the tests that need no accurate fit."""
    return taps._make(values[: TEST_ROWS + 40] for values in taps)


def analyze_training_split(directory, **overrides):
    return analyze_directory(directory, "train", Preprocessing(), overrides, 0, NO_PROGRESS)


def assert_converted_poses(directory, convention, expected_poses):
    actual = EdgePoses.from_table(read_splits(directory)["train"].poses, convention)
    expected = EdgePoses(*expected_poses[TEST_ROWS:].T)
    assert np.abs(actual.y_mm - expected.y_mm).max() < 0.3, convention
    assert np.abs((actual.rz_deg - expected.rz_deg + 180) % 360 - 180).max() < 2, convention
    assert np.abs(actual.indentation_mm - expected.indentation_mm).max() < 0.1, convention


def test_infers_mirrored_camera_with_x_across_the_edge(taps, tmp_path):
    analysis = analyze_training_split(write_servo_control(tmp_path, taps._replace(crops=taps.crops[:, :, ::-1])))
    assert_converted_poses(tmp_path, analysis.convention, taps.pose * (1, -1, 1))
    assert analysis.convention.across_axis == "x"
    assert analysis.convention.y_sign == -1
    assert analysis.find_validation_error() is None


def test_infers_rotated_and_shifted_camera_with_offset_labels(taps, tmp_path):
    images = np.roll(np.rot90(taps.images, axes=(1, 2)), (6, -4), (1, 2))
    write_pbts(tmp_path, taps._replace(images=images, pose=np.add(taps.pose, (7, 0, 0))))
    convention = analyze_training_split(tmp_path).convention
    assert_converted_poses(tmp_path, convention, np.add(taps.pose, (0, 90, 0)))
    assert convention.depth_assumed


def test_depth_images_that_match_the_camera_give_the_offsets(taps, tmp_path):
    convention = analyze_training_split(write_gym(tmp_path, taps)).convention
    assert_converted_poses(tmp_path, convention, taps.pose)
    assert convention.paired
    assert not convention.depth_assumed


def test_depth_images_that_contradict_the_camera_are_ignored(taps, tmp_path):
    convention = analyze_training_split(write_gym(tmp_path, taps._replace(images=taps.images[:, ::-1]))).convention
    assert_converted_poses(tmp_path, convention, np.add(taps.pose * (1, -1, 1), (0, 180, 0)))
    assert not convention.paired
    assert convention.depth_assumed


def test_overrides_replace_inferred_values(few_taps, tmp_path):
    convention = analyze_training_split(write_pbts(tmp_path, few_taps), rz_offset_deg=15.0, z_offset_mm=3.4).convention
    assert convention.rz_sign == -1
    assert convention.rz_offset_deg == 15
    assert convention.z_offset_mm == 3.4
    assert convention.evidence["z_offset_mm"] == Evidence("given")
    assert not convention.depth_assumed


def test_labels_shifted_by_one_row_fail_validation(few_taps, tmp_path):
    analysis = analyze_training_split(write_pbts(tmp_path, few_taps._replace(pose=np.roll(few_taps.pose, 1, axis=0))))
    assert "do not seem to belong to their images" in analysis.find_validation_error()


def test_poses_that_never_cross_an_edge_are_rejected(few_taps, tmp_path):
    with pytest.raises(ThigmoError, match="never cross an edge"):
        analyze_training_split(write_pbts(tmp_path, few_taps._replace(pose=few_taps.pose * (0, 1, 1))))
