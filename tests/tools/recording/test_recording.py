"""Recordings of a real daemon are read, exported and replayed."""

import base64
import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pytest
from mcap.reader import make_reader

from helpers.cli import run_cli_expect_error, run_cli_json
from helpers.images import read_rows
from helpers.polling import wait_until
from helpers.processes import ROOT, THIGMO
from thigmo.daemon.recording import fault_writer
from thigmo.daemon.recording.reader import read_messages
from thigmo.daemon.recording.schemas import TICK
from thigmo.daemon.recording.writer import RecordingWriter
from thigmo.tools.recording.replay import replay


class McapMessage(NamedTuple):
    schema_name: str
    content: dict


def read_with_mcap_library(path):
    """Return the messages of each topic, read without any of thigmo's code."""
    messages = {}
    with path.open("rb") as file:
        for schema, channel, message in make_reader(file).iter_messages(log_time_order=False):
            messages.setdefault(channel.topic, []).append(McapMessage(schema.name, json.loads(message.data)))
    return messages


def record_example_and_kill_recorder(daemon, path):
    with subprocess.Popen([THIGMO, "record", "--out", path, "--commands", daemon.endpoint]) as recorder:
        try:
            wait_until(lambda: path.exists() and path.stat().st_size > 200_000)
            command = [sys.executable, ROOT / "examples/python_client.py"]
            example = subprocess.run(command, capture_output=True, text=True, timeout=120)
            assert "distance_limit with" in example.stdout, example.stderr
            size_bytes = path.stat().st_size
            wait_until(lambda: path.stat().st_size > size_bytes + 100_000)
        finally:
            recorder.kill()


def check_replay_with_dropped_inputs(path, first_dropped_seq):
    incomplete_path = path.with_name("incomplete.mcap")
    dropped_seqs = range(first_dropped_seq, first_dropped_seq + 3)
    with closing(RecordingWriter(incomplete_path)) as writer:
        for topic, message in read_messages(path, {"/tick", "/input", "/setup"}):
            if topic != "/input" or message["seq"] not in dropped_seqs:
                writer.add(topic.removeprefix("/"), message, 0)
    result, _ = replay(incomplete_path, None, {})
    assert writer.dropped_counts["input"] == len(dropped_seqs)
    assert result["gaps"][0]["before_tick"] == dropped_seqs.stop
    assert result["same"] is True
    assert result["commands_not_compared"] > 50


@pytest.mark.realtime
def test_killed_recording_and_fault_recording_replay_to_same_commands(rig, start_daemon, tmp_path):
    daemon = start_daemon("--config", rig.write_config(tmp_path / "a.toml"), default_endpoint=True)
    path = tmp_path / "run.mcap"
    record_example_and_kill_recorder(daemon, path)
    assert "--force" in run_cli_expect_error("record", "--out", path, "--commands", daemon.endpoint)

    # The daemon's fault comes first, so that it does not compete with the replays for the CPU.
    daemon.client.move(x_mm=290, speed_mm_s=1)
    rig.frame_filter = lambda pixels: None
    fault_path = Path(wait_until(lambda: daemon.client.status()["fault_file"]))
    assert fault_path.name.endswith("-stale_frame.mcap")
    assert read_with_mcap_library(fault_path)["/tick"][-1].content["state"] == "fault"
    result, _ = replay(fault_path, None, {})
    assert result["same"] is True

    messages = read_with_mcap_library(path)
    assert messages.keys() >= {"/tick", "/input", "/setup", "/camera", "/depth_mm", "/saliency"}
    preview = messages["/camera"][0]
    assert preview.schema_name == "foxglove.CompressedImage"
    encoded = np.frombuffer(base64.b64decode(preview.content["data"]), np.uint8)
    assert cv2.imdecode(encoded, cv2.IMREAD_COLOR).shape == (120, 160, 3)
    ticks = [message.content for message in messages["/tick"]]
    assert ticks[0].keys() == TICK["properties"].keys()
    assert run_cli_json("export", path, "--out", tmp_path / "ticks.csv")["ticks"] == len(ticks)
    assert float(read_rows(tmp_path / "ticks.csv")[-1]["robot.x_mm"]) == ticks[-1]["robot"]["x_mm"]

    result = run_cli_json("replay", path)
    assert result["same"] is True
    assert result["gaps"] == []
    assert result["velocity_difference"]["worst"] == 0
    assert result["commands_compared"] == len([tick for tick in ticks if tick["setpoint"]]) > 200
    result, _ = replay(path, None, {"kp": 5})
    assert result["commands_different"] > 50
    check_replay_with_dropped_inputs(path, next(tick["seq"] for tick in ticks if tick["state"] == "following"))


def test_oldest_fault_recordings_are_deleted_beyond_count_or_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(fault_writer, "MAX_FILES", 2)
    user_file = tmp_path / "mine.mcap"
    user_file.touch()
    _, *retained = [fault_writer.save(tmp_path, code, []) for code in "abc"]
    assert sorted(tmp_path.iterdir()) == [*retained, user_file]
    monkeypatch.setattr(fault_writer, "MAX_BYTES", 1)
    latest = fault_writer.save(tmp_path, "d", [])
    assert sorted(tmp_path.iterdir()) == [latest, user_file]
