"""Each metric is compared with scikit-learn or with a worked example."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from sklearn.metrics import mean_absolute_error, r2_score

from thigmo.models.io.csv_table import read_table
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.taceva import metrics
from thigmo.tools.taceva.model_training import split_by_point
from thigmo.tools.taceva.variability import inter_sensor_variability


@given(st.integers(0, 999), st.integers(2, 50))
def test_mae_and_r2_match_scikit_learn(seed, count):
    true, predicted = np.random.default_rng(seed).normal(3, 2, (2, count))
    assert metrics.mae(true, predicted) == pytest.approx(mean_absolute_error(true, predicted))
    assert metrics.r2(true, predicted) == pytest.approx(r2_score(true, predicted))


def test_smape_matches_worked_example():
    assert metrics.smape([1, 0, 2, -1], [3, 0, 2, 1]) == pytest.approx(100 * (1 + 0 + 0 + 2) / 4)


@pytest.mark.parametrize(("tolerance_mm", "expected"), [(0, 0.25), (0.05, 0.5), (0.1, 0.75)])
def test_spatial_resolution_includes_errors_equal_to_tolerance(tolerance_mm, expected):
    assert metrics.spatial_resolution([0.15, 0.15, 0.5, 2], [0.15, 0.2, 0.4, 1], tolerance_mm) == expected


def test_sensitivity_weights_cells_equally_and_ignores_signs_and_light_contacts():
    result = metrics.sensitivity([0, 0, 0, 10, 10], [0] * 5, [-1, -3, -4, -2, -9], [-1, -1, -2, -0.5, -0.01])
    assert result.mean_mm_per_n == pytest.approx(3)
    assert result.uniformity == pytest.approx(0.75)
    assert sorted(mm_per_n for _, _, mm_per_n in result.cells) == pytest.approx([2, 4])
    assert metrics.uniformity([2, 4], ddof=1) == pytest.approx(1 / (1 + math.sqrt(2) / 3))


def test_sensitivity_assigns_each_sample_to_nearest_hexagon():
    x_mm, y_mm = np.random.default_rng(0).uniform(-7, 7, (2, 20_000))
    cells = metrics.sensitivity(x_mm, y_mm, 20 + x_mm + 0.5 * y_mm, np.ones(20_000)).cells
    # The sensitivity is linear in x and y, so a complete cell's mean is the value at its centre.
    inner = cells[np.abs(cells[:, :2]).max(axis=1) < 6]
    assert inner[:, 2] == pytest.approx(20 + inner[:, 0] + 0.5 * inner[:, 1], abs=0.15)


def test_spatial_robustness_matches_worked_example():
    # By radius the bins' MAEs are 2 and 6, and by depth, 3 and 5.
    result = metrics.spatial_robustness([1, -3, 5, 7], [1, 1, 9, 9], [-1, -2, -1, -2], bins=2)
    assert result.value == (2 + 1) / 2
    assert result.within_bins == (1 + 2) / 2


def test_within_bin_robustness_skips_single_contact_bins_and_uses_ddof():
    errors, positions = [1, 3, 5, 7, 100], [0, 0, 5, 5, 9]
    assert metrics.spatial_robustness(errors, positions, positions, bins=3).within_bins == 1
    assert metrics.spatial_robustness(errors, positions, positions, bins=3, ddof=1).within_bins == pytest.approx(2**0.5)


def test_lighting_robustness_matches_worked_example():
    assert metrics.lighting_robustness(10, 1, 15, 3) == metrics.LightingRobustness(
        value=0.5 / 2.5, intensity_ratio=1.5, error_ratio=3
    )
    assert metrics.lighting_robustness(10, 1, 10, 0.5).value == 0


def test_repeatability_groups_by_last_axis_or_by_label():
    assert metrics.repeatability([[[1, 3], [5, 5]], [[0, 4], [2, 4]]]) == 1
    assert metrics.repeatability([1, 3, 99, 0, 6], ["a", "a", "alone", "b", "b"]) == 2
    assert metrics.repeatability([[[1, 3]]], ddof=1) == pytest.approx(math.sqrt(2))


def test_hysteresis_integrates_over_common_depths_in_any_order_and_sign():
    assert metrics.hysteresis([0, 2, 4], [0, 2, 4], [-3, -2, -1], [-3, -1, 0]) == pytest.approx(1 + 0.5)
    assert metrics.hysteresis([0, 1], [0, 0], [0, 1], [1, 1]) == -1


def test_hysteresis_of_digitised_vitactip_curve_matches_published_value(real_data):
    table = read_table(real_data / "taceva/hysteresis_vitactip_digitised.csv", ("depth_mm",))
    depth_mm, loading_n, unloading_n = map(table.parse_numbers, table.header)
    assert metrics.hysteresis(depth_mm, loading_n, depth_mm, unloading_n) == pytest.approx(0.1558, abs=0.003)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (metrics.r2([1, 1], [1, 2]), "do not vary"),
        (metrics.mae([], []), "no samples"),
        (metrics.uniformity([3]), "two cells"),
        (metrics.sensitivity([0], [0], [1], [0.001]).mean_mm_per_n, "no normal force"),
        (metrics.spatial_robustness([1, 2], [3, 3], [1, 2]).value, "fewer than two bins"),
        (metrics.spatial_robustness([1, 9, 2], [1, 2, 3], [1, 2, 3]).within_bins, "hold more than one contact"),
        (metrics.lighting_robustness(10, 1, 10, 1).value, "neither"),
        (metrics.lighting_robustness(10, 0, 12, 1).value, "first error is 0"),
        (metrics.repeatability([1, 2], [0, 1]), "no contact was repeated"),
        (metrics.hysteresis([0, 1], [0, 1], [], []), "share no range"),
        (inter_sensor_variability(np.eye(3)[:2], np.eye(3)).mean_mm, "too few points"),
    ],
)
def test_undefined_metric_has_reason(value, reason):
    assert math.isnan(value)
    assert reason in repr(value)


def test_arrays_of_unequal_length_or_with_nan_are_rejected():
    with pytest.raises(ThigmoError, match="equally long"):
        metrics.mae([1, 2], [1])
    with pytest.raises(ThigmoError, match="NaN"):
        metrics.r2([1, math.nan], [1, 2])


def test_variability_ignores_rigid_motion_and_outlier():
    x, y = (axis.ravel() for axis in np.mgrid[-7:7:15j, -5:5:11j])
    first = np.column_stack([x, y, -(x * x + y * y) / 50])
    warped = first + np.outer(0.8 * x * y / 35, (0, 0, 1))
    warped[80, 2] += 3

    def move_rigidly(cloud):
        return Rotation.from_euler("xy", (2, -1), degrees=True).apply(cloud) + np.array([30, 20, 10])

    assert inter_sensor_variability(first, move_rigidly(first)).mean_mm < 0.005
    gap = inter_sensor_variability(first, move_rigidly(warped))
    assert gap.mean_mm == pytest.approx(0.2, rel=0.08)
    assert gap.outliers == 1


def test_split_keeps_rows_of_one_point_together():
    points = np.arange(1000) // 10
    splits = split_by_point(points, 0)
    assert [(splits == name).sum() for name in ("train", "validation", "test")] == [700, 200, 100]
    assert (splits.reshape(100, 10) == splits[::10, None]).all()
