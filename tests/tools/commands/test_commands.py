"""`thigmo predict`, `ctl` and `bench`, run as a user runs them."""

import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from helpers.cli import run_cli_expect_error, run_cli_json
from helpers.images import compute_mean_pose_errors, read_rows, render_edges
from helpers.processes import ROOT
from thigmo.models.images import read_image, write_image
from thigmo.models.sim.geometry.depth_renderer import render_depth_image
from thigmo.models.sim.geometry.edge_features import make_straight_edge
from thigmo.models.sim.geometry.solids import Solid
from thigmo.models.sim.shapes import make_regular_polygon
from thigmo.tools.benchmarks.pix2pix_baseline import build_paper_generator

pytestmark = pytest.mark.slow


def predict_rows(image_directory, csv_path, *options):
    run_cli_json("predict", image_directory, "--out", csv_path, *options)
    return read_rows(csv_path)


def test_predict_reads_raw_binarised_and_depth_images(frames, tmp_path):
    frame_directory, true_poses = frames
    binarised_directory, depth_directory = tmp_path / "binarised", tmp_path / "depth"
    csv_path = tmp_path / "poses.csv"
    render_edges(binarised_directory, 12, depth_directory, binarised=True)

    rows = predict_rows(frame_directory, csv_path)
    assert [row["image"] for row in rows] == list(true_poses)
    y_error_mm, rz_error_deg = compute_mean_pose_errors(rows, true_poses)
    assert y_error_mm < 0.3
    assert rz_error_deg < 3
    for name in ("y_mm", "rz_deg"):
        assert [row[f"dataset_{name}"] for row in rows] == [row[name] for row in rows]
    assert predict_rows(binarised_directory, csv_path) == rows

    assert "--input depth" in run_cli_expect_error("predict", depth_directory, "--out", csv_path)
    message = run_cli_expect_error("predict", binarised_directory, "--out", csv_path, "--input", "depth")
    assert "not a depth image" in message
    depth_rows = predict_rows(depth_directory, csv_path, "--input", "depth")
    y_error_mm, rz_error_deg = compute_mean_pose_errors(depth_rows, true_poses)
    assert y_error_mm < 0.2
    assert rz_error_deg < 2


def test_saliency_example_prints_edge_offset(frames):
    frame_directory, true_poses = frames
    command = [sys.executable, ROOT / "examples/saliency_plugin.py", frame_directory / "image_1.png"]
    stdout = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    true_y_mm, *_ = true_poses["image_1.png"]
    assert float(stdout.splitlines()[1].split()[1]) == pytest.approx(true_y_mm, abs=0.5)


def test_saliency_removes_bolt_from_map_and_pose(tmp_path):
    edge = make_straight_edge(0, 0, 2.5)
    bolt = Solid(make_regular_polygon(6, 4.6) + np.array([2, -8]), 5)
    write_image(tmp_path / "in/a.png", render_depth_image([edge, bolt]))
    write_image(tmp_path / "in/blank.png", render_depth_image([]))
    arguments = tmp_path / "in", tmp_path / "a.csv", "--input", "depth"
    cluttered, blank = predict_rows(*arguments, "--maps", tmp_path)
    assert float(blank["confidence"]) < 0.5 < float(cluttered["confidence"])
    assert np.isfinite(float(blank["y_mm"]))
    for map_name, solids in (("depth", [edge, bolt]), ("saliency", [edge])):
        predicted = read_image(tmp_path / map_name / "a.png")
        assert np.corrcoef(predicted.ravel(), render_depth_image(solids).ravel())[0, 1] > 0.95
    without_saliency, _ = predict_rows(*arguments, "--no-saliency")
    assert abs(float(cluttered["rz_deg"])) < 3 < abs(float(without_saliency["rz_deg"]))


def test_predict_preserves_existing_files_and_escapes_formulas(frames, tmp_path):
    frame_directory, _ = frames
    image_directory = tmp_path / "depth"
    image_directory.mkdir()
    shutil.copy(frame_directory / "image_1.png", image_directory / "=1+1.PNG")
    csv_path = tmp_path / "targets.csv"
    csv_path.write_text("my labels")
    arguments = "predict", image_directory, "--out", csv_path
    assert "--force" in run_cli_expect_error(*arguments)
    assert "is an input" in run_cli_expect_error(*arguments, "--force", "--maps", tmp_path)
    (image_directory / "truncated.png").write_bytes(b"\x89PNG")
    assert "truncated.png is not a readable image" in run_cli_expect_error(*arguments, "--force")
    assert csv_path.read_text() == "my labels"
    (image_directory / "truncated.png").unlink()
    (row,) = predict_rows(image_directory, csv_path, "--force")
    assert row["image"] == "./=1+1.PNG"


@pytest.mark.realtime
def test_ctl_commands_reach_daemon(start_daemon, rig, tmp_path):
    daemon = start_daemon("--config", rig.write_config(tmp_path / "rig.toml"), default_endpoint=True)
    pose = run_cli_json("ctl", "move", "--z-mm", "-38", "--r-deg", "5", "--wait")["robot"]
    assert pose["z_mm"] == pytest.approx(-38, abs=0.2)
    assert pose["r_deg"] == pytest.approx(5, abs=0.2)
    assert run_cli_json("ctl", "velocity", "--x-mm-s", "2")["state"] == "jogging"
    daemon.wait_for_state("idle")
    assert run_cli_json("ctl", "set", "speed_mm_s=2", "saliency=True")["following"]["speed_mm_s"] == 2
    assert "unknown key sped" in run_cli_expect_error("ctl", "set", "sped=2")
    assert run_cli_json("ctl", "follow")["state"] == "descending"
    daemon.wait_for_state("following")
    assert abs(run_cli_json("ctl", "snapshot", "--out", tmp_path / "frame.png")["y_mm"]) < 1
    assert read_image(tmp_path / "frame.png").shape == (480, 640, 3)
    assert run_cli_json("ctl", "stop") == {"state": "idle"}
    assert run_cli_json("ctl", "reset") == {"state": "idle"}
    assert run_cli_json("ctl", "retract", "--wait")["outcome"] == "retracted"
    bundle = run_cli_json("ctl", "status", "--commands", daemon.endpoint)["bundle"]
    assert run_cli_json("ctl", "load", bundle)["bundle"] == bundle
    assert "no daemon answers" in run_cli_expect_error("ctl", "stop", "--commands", f"{daemon.endpoint}-other")


def test_baseline_has_parameter_count_of_paper():
    graph = onnx.load_from_string(build_paper_generator(0)).graph
    weight_names = {name for node in graph.node if node.op_type.startswith("Conv") for name in node.input[1:]}
    assert sum(np.prod(tensor.dims) for tensor in graph.initializer if tensor.name in weight_names) == 41_815_041


def test_bench_reports_every_stage_and_running_loop():
    result = run_cli_json("bench", "--rounds", "1", "--loop-seconds", "0.4")
    assert list(result["stages"]) == ["preprocess", "condepnet", "tacsalnet", "posenet", "control_and_gate"]
    for timing in (*result["stages"].values(), result["tick"], result["baseline"], result["loop"]["compute"]):
        assert 0 < timing["p50_ms"] <= timing["p99_ms"] <= timing["worst_ms"]
    assert result["speedup"] == pytest.approx(result["baseline"]["p50_ms"] / result["tick"]["p50_ms"])
    assert result["loop"]["new_frames"] == result["loop"]["ticks"] >= 99
