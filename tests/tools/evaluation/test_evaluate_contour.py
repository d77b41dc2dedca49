import json

import pytest
from rich.progress import Progress

from helpers.cli import run_cli, run_cli_expect_error
from helpers.images import read_rows
from thigmo.models.bundle import read_bundle
from thigmo.models.images import read_image
from thigmo.models.pca import SHIPPED_PCA
from thigmo.models.sim.course import lay_course
from thigmo.models.sim.rigs.conditions import FOLLOWING, Conditions
from thigmo.models.sim.shapes import SHAPES
from thigmo.tools.evaluation import contour
from thigmo.tools.evaluation.lap_runner import BASELINE, LapTrial, open_lap_runner, summarize_laps
from thigmo.tools.reporting.figure_export import enable_figure_export

pytestmark = pytest.mark.slow

TABLE_SHAPES = ("square", "foil", "flower", "volute")


@pytest.fixture(scope="module")
def runner():
    with (
        Progress(disable=True) as progress,
        open_lap_runner(read_bundle(), SHIPPED_PCA, Conditions(), progress) as pool,
    ):
        yield pool


@pytest.fixture
def output_directory(tmp_path):
    with enable_figure_export("evaluate contour", None, {}, force=False, inputs=[]):
        yield tmp_path


def test_controllers_finish_every_shape_and_fail_more_often_without_saliency(runner, output_directory):
    # Consecutive seeds, one for each shape. docs/results.md has the rates over 40 laps.
    courses = {shape: {seed: lay_course(SHAPES[shape], seed)} for seed, shape in enumerate(TABLE_SHAPES)}
    result = contour.compare_controllers(runner, courses, ["pid", "rl"], FOLLOWING, output_directory)
    pid, rl = (result["controllers"][name]["all"] for name in ("pid", "rl"))
    for summaries, min_speed_mm_s in ((pid, 20), (rl, 14)):
        assert summaries["with_saliency"]["laps"] == 4
        assert summaries["with_saliency"]["mean_error_mm"] <= 0.28
        assert summaries["with_saliency"]["speed_mm_s"] >= min_speed_mm_s
    assert pid["without_saliency"]["laps"] + rl["without_saliency"]["laps"] <= 5
    assert read_image(output_directory / "paths.png").std() > 10

    baseline = summarize_laps(runner.run([LapTrial(BASELINE, courses["square"][0], 0, FOLLOWING)], ""))
    pid_on_square = result["controllers"]["pid"]["square"]["with_saliency"]
    assert pid_on_square["speed_mm_s"] > 2.5 * baseline["speed_mm_s"]
    assert pid_on_square["mean_error_mm"] < baseline["mean_error_mm"] < 0.6


def test_speed_sweep_ends_at_first_failing_speed(runner, output_directory, monkeypatch):
    monkeypatch.setattr(contour, "SWEEP_MM_S", (25.0, 190.0, 200.0))
    courses = {"square": {0: lay_course(SHAPES["square"], 0)}}
    result = contour.run_speed_sweep(runner, courses, ["rl"], FOLLOWING, output_directory)
    assert {speed: summary["laps"] for speed, summary in result["speeds"]["rl"].items()} == {"25": 1, "190": 0}
    assert "0 of 1" in contour.format_speed_sweep(result)
    assert read_image(output_directory / "speeds.png").std() > 10


def test_pca_back_end_finishes_lap(runner):
    summary = summarize_laps(runner.run([LapTrial("pca", lay_course(SHAPES["volute"], 0, "none"), 0, FOLLOWING)], ""))
    assert summary["laps"] == 1
    # Over 40 laps the mean is 0.45 mm, and the worst lap has 0.70 mm.
    assert summary["mean_error_mm"] < 0.7


def test_shape_file_name_is_drawn_as_plain_text_and_exported(tmp_path):
    shape_path = tmp_path / "$tile$.csv"
    shape_path.write_text("x_mm,y_mm\n0,0\n50,0\n50,40\n0,40\n")
    options = "--controller", "pid", "--runs", 1, "--clutter", "none", "--out", tmp_path, "--export", tmp_path / "paper"
    process = run_cli("evaluate", "contour", "--shape", shape_path, *options)
    assert process.stdout.splitlines()[1].count("1 of 1") == 2, process.stderr
    assert json.loads((tmp_path / "paper/paths.json").read_text())["bundle_sha256"] == read_bundle().checksum
    assert {row["series"] for row in read_rows(tmp_path / "paper/paths.csv")}


def test_invalid_options_are_rejected():
    assert "blob" in run_cli_expect_error("evaluate", "contour", "--shape", "square", "blob")
    assert "max_speed_mm_s" in run_cli_expect_error("evaluate", "contour", "--speed", 500)
    assert "--sweep" in run_cli_expect_error("evaluate", "contour", "--sweep", "--speed", 20)
