"""The protocols on simulated sensors in lock-step, where the ground truth is known."""

import json
import subprocess

import numpy as np
import pytest
from rich.progress import Progress

from helpers.cli import run_cli_expect_error, run_cli_json
from helpers.images import read_rows
from helpers.polling import wait_until
from helpers.processes import THIGMO
from thigmo.models.sim.elastomer.specs import PADS
from thigmo.tools.evaluation.taceva_accuracy import compare_with_ground_truth, compute_surface_errors_mm
from thigmo.tools.taceva.runner import SimulatedUnit, choose_plan, run_plan

pytestmark = pytest.mark.slow

# A small plan that still has every test.
SMALL_PLAN = {
    "surface_points": 9,
    "calibration_points": 14,
    "depths": 2,
    "grid_points": 4,
    "presses": 5,
    "repeat_points": 1,
    "repeats": 2,
    "hysteresis_points": 1,
    "depth_step_mm": 0.3,
    "lighting_points": 1,
    "spacings_mm": "[0.5,2]",
}


def run_quick_plan(directory, design, *settings, unit_number=0):
    plan = choose_plan("quick", None, settings, design)
    unit = SimulatedUnit(design, unit_number, lock_step=True)
    return run_plan(plan, directory, unit, None, pytest.fail, Progress(disable=True))


def build_run_arguments(directory, **overrides):
    settings = [f"{key}={value}" for key, value in (SMALL_PLAN | overrides).items()]
    options = "--sim", "gel", "--preset", "quick", "--lock-step", "--epochs", "25", "--out", str(directory)
    return ["taceva", "run", *settings, *options]


@pytest.fixture(scope="module")
def resumed_run(tmp_path_factory):
    """The directory and the JSON output of a run that was killed in mid-write, and then resumed and graded."""
    directory = tmp_path_factory.mktemp("taceva") / "run"
    with subprocess.Popen([THIGMO, *build_run_arguments(directory)], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: len(list(directory.glob("images/*"))) > 6, timeout_s=180)
        finally:
            process.kill()
    with (directory / "samples.csv").open("a") as table:
        table.write("calibration,99,0")
    return directory, run_cli_json(*build_run_arguments(directory))


def test_run_recovers_simulated_surface_sensitivity_and_hysteresis(tmp_path):
    settings = "tests=[calibration,hysteresis]", "calibration_points=10", "depth_step_mm=0.1"
    summary = run_quick_plan(tmp_path, "gel", *settings, unit_number=1)
    assert summary["strongest_force_n"] < PADS["gel"].max_force_n
    comparison = compare_with_ground_truth(tmp_path, PADS["gel"].make_unit(1))
    assert comparison["surface"]["worst_miss_mm"] < 0.1
    for name in ("sensitivity_mm_per_n", "hysteresis_n_mm"):
        assert comparison[name]["measured"] == pytest.approx(comparison[name]["true"], rel=0.05)


def test_coarse_to_fine_probing_is_as_accurate_in_fewer_moves(tmp_path):
    move_counts = {}
    for probing in ("coarse-to-fine", "fixed"):
        settings = "tests=[surface]", "surface_points=9", f"probing={probing}"
        move_counts[probing] = run_quick_plan(tmp_path / probing, "dome", *settings)["moves"]
        assert np.abs(compute_surface_errors_mm(tmp_path / probing, PADS["dome"])).max() < 0.1
    assert move_counts["coarse-to-fine"] < 0.6 * move_counts["fixed"]


def test_indentation_beyond_force_limit_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setitem(PADS, "gel", PADS["gel"]._replace(max_force_n=0.9))
    settings = "tests=[calibration,hysteresis]", "surface_points=9", "calibration_points=5"
    assert 0.4 < run_quick_plan(tmp_path, "gel", *settings)["strongest_force_n"] < 0.9


def test_resumed_run_stores_each_measurement_once_and_has_every_metric(resumed_run):
    directory, result = resumed_run
    assert result["already_there"] >= 10
    assert result["simulated"] is True
    assert result["left_out"] == {}
    assert result["intrinsics"].items() >= {"camera_mp": 0.08, "frame_rate_hz": 15}.items()
    calibration_rows = [row for row in read_rows(directory / "samples.csv") if row["test"] == "calibration"]
    # Each depth gives one sample before the shear and one after it.
    assert len(calibration_rows) == 2 * SMALL_PLAN["calibration_points"] * SMALL_PLAN["depths"]


def test_training_splits_by_point_and_fits_force(resumed_run):
    directory, _ = resumed_run
    rows = read_rows(directory / "report/predictions.csv")
    assert len({(row["point"], row["split"]) for row in rows}) == len({row["point"] for row in rows})
    training_rows = [row for row in rows if row["split"] == "train" and row["f_z_pred"]]
    true_n, predicted_n = ([float(row[name]) for row in training_rows] for name in ("f_z", "f_z_pred"))
    assert np.corrcoef(true_n, predicted_n)[0, 1] > 0.8


def test_existing_run_rejects_other_plan_and_second_grading(resumed_run):
    directory, _ = resumed_run
    assert "another depths: 2, not 3" in run_cli_expect_error(*build_run_arguments(directory, depths=3), "--no-grade")
    assert "this run is done" in run_cli_expect_error(*build_run_arguments(directory))


def test_comparison_measures_warp_between_units_and_escapes_names(resumed_run, tmp_path):
    directory, _ = resumed_run
    warped = json.loads((directory / "report/report.json").read_text())
    points_mm = warped["surface"]["points_mm"]
    warped["surface"]["points_mm"] = [(x, y, z + 0.8 * x * y / 35 + 0.01 * x) for x, y, z in points_mm]
    (tmp_path / "warped.json").write_text(json.dumps(warped | {"name": "<b>warped"}))
    result = run_cli_json("taceva", "compare", directory, tmp_path / "warped.json", "--out", tmp_path / "both.html")
    (gap,) = result["variability"].values()
    assert gap["mean_mm"] == pytest.approx(0.2, rel=0.2)
    page = (tmp_path / "both.html").read_text()
    assert "<b>warped" not in page
    assert "GelSightWM" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "area_mm is missing"),
        (["depht=1", "--sim", "gel"], "unknown key depht"),
        (["depth_mm=2", "--sim", "gel", "--lock-step"], "below limits.max_indentation_mm"),
    ],
)
def test_invalid_plan_is_rejected(tmp_path, arguments, message):
    assert message in run_cli_expect_error("taceva", "run", *arguments, "--out", tmp_path / "run")


def test_directory_with_other_files_is_rejected(tmp_path):
    (tmp_path / "notes.txt").touch()
    assert "other than a run" in run_cli_expect_error("taceva", "run", "--sim", "gel", "--out", tmp_path)
