"""Unusable frames through `predict`, a replay and `pca`, and what `predict` may replace."""

import json
import resource
import shutil
import subprocess

import cv2
import numpy as np
import pytest

from helpers.cli import run_cli, run_cli_expect_error, run_cli_json
from helpers.images import read_rows, render_edge
from helpers.processes import THIGMO
from thigmo.models.images import read_image, write_image

BLACK = np.zeros((480, 640, 3), np.uint8)


@pytest.fixture
def images(frames, tmp_path):
    """A directory with one frame of an edge."""
    (directory := tmp_path / "set/images").mkdir(parents=True)
    shutil.copy(frames[0] / "image_1.png", directory)
    return directory


@pytest.fixture
def other_sensor_images(tmp_path):
    write_image(tmp_path / "other/a.png", render_edge("tactip-127", indentation_mm=0))
    return tmp_path / "other"


def test_predict_gives_a_rejected_image_no_edge_and_names_the_cause(images, tmp_path):
    write_image(images / "black.png", BLACK)
    result = run_cli("predict", images, "--out", out := tmp_path / "poses.csv", "--json")
    black, edge = read_rows(out)
    assert float(black["confidence"]) == 0
    assert black["y_mm"] == "nan"
    assert float(edge["confidence"]) > 0.9
    assert "black.png: the frame is black" in result.stderr
    assert list(json.loads(result.stdout)["rejected"]) == ["black.png"]


def test_predict_rejects_the_images_of_another_sensor(other_sensor_images, tmp_path):
    assert "another sensor" in run_cli_expect_error("predict", other_sensor_images, "--out", tmp_path / "poses.csv")
    assert not (tmp_path / "poses.csv").exists()


def test_predict_replaces_neither_labels_nor_inputs_with_maps(images, tmp_path):
    write_image(label := tmp_path / "set/depth/image_1.png", BLACK)
    out, maps = ("--out", tmp_path / "poses.csv"), ("--maps", tmp_path / "set")
    assert "--force" in run_cli_expect_error("predict", images, *out, *maps)
    assert "is an input" in run_cli_expect_error("predict", images, "--out", images / "image_1.png", "--force")
    assert read_image(label).shape == read_image(images / "image_1.png").shape == BLACK.shape
    run_cli_json("predict", images, *out, *maps, "--force")
    assert run_cli_json("predict", images, *out, *maps)["images"] == 1


@pytest.mark.slow
def test_predict_keeps_the_earlier_result_when_the_disk_is_full(frames, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    run_cli_json("predict", frames[0], "--out", out := tmp_path / "poses.csv")
    earlier_result = out.read_bytes()
    result = subprocess.run(
        [THIGMO, "predict", frames[0], "--out", out],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300)),
    )
    assert result.returncode == 1
    assert out.read_bytes() == earlier_result
    assert f"cannot write {out}" in result.stderr
    assert list(tmp_path.glob("*.part")) == []


@pytest.mark.slow
def test_replay_of_another_sensor_reports_no_edge_and_doctor_names_the_bundle(other_sensor_images, start_daemon):
    daemon = start_daemon("--replay", other_sensor_images)
    tick = next(daemon.client.ticks())
    assert tick["confidence"] is None
    assert tick["y_mm"] is None
    assert "another sensor" in tick["frame_problem"]
    checks = {check["check"]: check for check in run_cli_json("doctor", "--commands", daemon.endpoint)["checks"]}
    assert checks["bundle"]["verdict"] == "todo"
    assert "another sensor" in checks["bundle"]["detail"]


@pytest.mark.parametrize("command", ["track", "fit"])
def test_pca_names_dark_markers_in_one_line(tmp_path, command):
    for index in range(4):
        image = np.full((240, 320, 3), 120, np.uint8)
        for row, column in np.ndindex(9, 9):
            cv2.circle(image, (64 + 24 * column + index, 24 + 24 * row), 4, (95, 95, 95), -1)
        write_image(tmp_path / f"data/images/{index}.png", image)
    rows = "".join(f"{index}.png,0,{index},3,0,0,{10 * index}\n" for index in range(4))
    (tmp_path / "data/targets.csv").write_text("sensor_image,pose_1,pose_2,pose_3,pose_4,pose_5,pose_6\n" + rows)
    options = ("--out", tmp_path / "model.npz") if command == "fit" else ()
    assert "dark markers" in run_cli_expect_error("pca", command, tmp_path / "data", *options).splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_closed_standard_output_is_silent(unbuffered, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    command = [THIGMO, "keygen", tmp_path / "key", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert list(tmp_path.glob("key*"))
