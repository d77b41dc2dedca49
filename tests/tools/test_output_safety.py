"""No command replaces an input, a user's file without --force, or a complete file with a partial one."""

import resource
import shutil
import subprocess
import sys
import time
from contextlib import closing, nullcontext
from types import SimpleNamespace

import msgpack
import numpy as np
import pytest

from helpers.cli import run_cli_expect_error, run_cli_json
from thigmo.daemon.recording.reader import read_messages
from thigmo.daemon.recording.writer import RecordingWriter
from thigmo.models.bundle import SHIPPED
from thigmo.models.sim.shapes import SHAPES

pytestmark = pytest.mark.slow

RECTANGLE_CSV = "x_mm,y_mm\n0,0\n50,0\n50,40\n0,40\n"


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_rejected_without_change(directory, *arguments):
    """Run a command that must fail without changing `directory`, and return its standard error."""
    before = read_tree(directory)
    message = run_cli_expect_error(*arguments)
    assert read_tree(directory) == before
    return message


def run_with_file_size_limit(max_bytes, *arguments):
    """A write past `max_bytes` fails as one on a full disk does. The limit does not apply to pipes."""
    return subprocess.run(
        [sys.executable, "-B", "-c", "from thigmo.tools.cli import main; main()", *map(str, arguments)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes)),
        capture_output=True,
        text=True,
    )


def write_lap(path):
    corners_mm = np.vstack([SHAPES["square"], SHAPES["square"][:1]])
    corner_indices = np.linspace(0, len(corners_mm) - 1, 400)
    points_mm = np.transpose([np.interp(corner_indices, range(len(corners_mm)), axis) for axis in corners_mm.T])
    with closing(RecordingWriter(path)) as recording:
        for seq, (x_mm, y_mm) in enumerate(points_mm.tolist()):
            tick = {"seq": seq, "time": seq / 25, "state": "following", "robot": {"x_mm": x_mm, "y_mm": y_mm}}
            recording.add("tick", tick, 0)
        recording.add("tick", {"seq": len(points_mm), "state": "idle", "fault": None, "outcome": "lap"}, 0)
    return path


def test_demo_never_replaces_its_shape_file(tmp_path):
    (shape := tmp_path / "contour.csv").write_text(RECTANGLE_CSV)
    for force in ([], ["--force"]):
        message = assert_rejected_without_change(tmp_path, "demo", "--shape", shape, "--out", tmp_path, *force)
        assert "is an input" in message


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["demo"], "trace.csv"),
        (["demo"], "path.png"),
        (["evaluate", "pose", "--contacts", 5], "pose-camera-frames.png"),
        (["evaluate", "saliency", "--contacts", 5], "saliency-examples-depth-images.png"),
        (["evaluate", "contour", "--runs", 1, "--shape", "disc", "--controller", "pid"], "paths.png"),
        (["evaluate", "depth", "absent"], "depth.png"),
        (["sim", "fit", "absent"], "side-by-side.png"),
    ],
)
def test_existing_file_in_output_directory_is_not_replaced_without_force(tmp_path, arguments, name):
    (tmp_path / name).write_text("mine")
    message = assert_rejected_without_change(tmp_path, *arguments, "--out", tmp_path)
    assert f"{tmp_path / name} exists; pass --force" in message


def test_rerun_replaces_exports_only_if_inputs_are_same(tmp_path):
    first, second = (write_lap(tmp_path / name / "lap.mcap") for name in "ab")
    options = "--shape", "square", "--out", tmp_path / "pictures", "--export", tmp_path / "paper"
    for _ in range(2):
        run_cli_json("score", first, *options)
    assert "other inputs" in assert_rejected_without_change(tmp_path, "score", second, *options)
    run_cli_json("score", second, *options, "--force")


def test_recordings_with_same_name_get_separate_plots(tmp_path):
    recordings = [write_lap(tmp_path / name / "lap.mcap") for name in "ab"]
    runs = run_cli_json("score", *recordings, "--shape", "square", "--out", tmp_path)["runs"]
    assert len({run["picture"] for run in runs}) == 2


@pytest.mark.parametrize("command", ["export", "replay"])
def test_recording_is_not_replaced_through_hard_link(tmp_path, command):
    recording = write_lap(tmp_path / "lap.mcap")
    (link := tmp_path / "ticks.csv").hardlink_to(recording)
    assert "is an input" in assert_rejected_without_change(tmp_path, command, recording, "--out", link, "--force")


def test_training_never_replaces_its_input_bundle(tmp_path):
    bundle = shutil.copytree(SHIPPED, tmp_path / "bundle")
    arguments = "train", "posenet", "--steps", 1, "--bundle", bundle, "--out", bundle, "--force"
    assert "that training reads" in assert_rejected_without_change(tmp_path, *arguments)


def test_predicted_maps_do_not_replace_data_set_labels(tmp_path, frames):
    images = shutil.copytree(frames[0], tmp_path / "set/images")
    shutil.copytree(images, tmp_path / "set/depth")
    arguments = "predict", images, "--out", tmp_path / "poses.csv", "--maps", tmp_path / "set"
    assert "--force" in assert_rejected_without_change(tmp_path, *arguments)


def test_full_disk_preserves_earlier_predictions(tmp_path, frames):
    arguments = "predict", frames[0], "--out", (out := tmp_path / "poses.csv")
    run_cli_json(*arguments)
    before = read_tree(tmp_path)
    result = run_with_file_size_limit(200, *arguments)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1] == f"thigmo: cannot write {out}: File too large"
    assert read_tree(tmp_path) == before


def test_full_disk_error_names_checkpoint(tmp_path):
    import torch

    from thigmo.training.engine.context import TrainingContext

    context = TrainingContext(0, "cpu", None, tmp_path)
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, hard_limit))
    try:
        with pytest.raises(OSError, match=f"cannot write {tmp_path}/posenet-"):
            context.save("posenet", {"weights": torch.zeros(10_000)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert not read_tree(tmp_path)


def test_recording_in_progress_is_not_replaced(tmp_path):
    with closing(RecordingWriter(path := tmp_path / "live.mcap")):
        assert "another process" in assert_rejected_without_change(tmp_path, "record", "--out", path, "--force")


def test_overloaded_recorder_ends_at_its_deadline(tmp_path, monkeypatch):
    from thigmo.models.io.outputs import Outputs
    from thigmo.tools.recording import recorder

    clock = SimpleNamespace(message_count=0)

    def receive_tick(_):
        clock.message_count += 1
        assert clock.message_count < 3000, "the recorder ran to twice its deadline"
        return b"tick", msgpack.packb({"seq": clock.message_count, "time": 1.0})

    # Each message takes 1 ms on this clock, and the telemetry socket is never empty.
    simulated_time = SimpleNamespace(monotonic=lambda: clock.message_count / 1000, sleep=lambda _: None, time=time.time)
    monkeypatch.setattr(recorder, "time", simulated_time)
    client = SimpleNamespace(
        subscribe=lambda name: nullcontext(
            SimpleNamespace(poll=lambda _: name != "images", recv_multipart=receive_tick)
        )
    )
    result = recorder.record(client, path := tmp_path / "run.mcap", Outputs("record"), 1.5, lambda: True)
    assert 1.5 <= result["seconds"] < 1.75
    assert result["ticks"] == len([*read_messages(path, {"/tick"})])
    assert result["ticks"] + result["dropped"]["tick"] == clock.message_count
