"""Scoring of recorded laps, and reading of damaged recordings."""

from contextlib import closing

import numpy as np
import pytest

from helpers.cli import run_cli_json
from helpers.images import read_rows
from thigmo.daemon.recording.reader import read_messages
from thigmo.daemon.recording.writer import RecordingWriter
from thigmo.models.sim.shapes import SHAPES
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.geometry.rotation import make_rotation_matrix
from thigmo.tools.recording.lap_scoring import read_laps

TICK_COUNT = 1600


@pytest.fixture
def recording(tmp_path, monkeypatch):
    """A lap 0.3 mm outside the square's sides at 20 mm/s, rotated and translated. It is written in eight chunks."""
    monkeypatch.setattr("thigmo.daemon.recording.writer._FLUSH_PERIOD_S", 0)
    corners_mm = np.vstack([SHAPES["square"], SHAPES["square"][:1]]) * 40.3 / 40
    corner_indices = np.linspace(0, len(corners_mm) - 1, TICK_COUNT)
    points_mm = np.transpose([np.interp(corner_indices, range(len(corners_mm)), axis) for axis in corners_mm.T])
    points_mm = points_mm @ make_rotation_matrix(33) + (300, -20)
    path = tmp_path / "lap.mcap"
    with closing(RecordingWriter(path)) as writer:
        for seq, (x_mm, y_mm) in enumerate(points_mm.tolist()):
            tick = {"seq": seq, "time": seq / 100, "state": "following", "robot": {"x_mm": x_mm, "y_mm": y_mm}}
            writer.add("tick", tick, 0)
            if seq % 200 == 199:
                writer.flush()
        writer.add("tick", {"seq": TICK_COUNT, "state": "idle", "fault": None, "outcome": "lap"}, 0)
    return path


@pytest.mark.slow
def test_score_is_independent_of_object_pose(recording, tmp_path):
    export_directory = tmp_path / "paper"
    result = run_cli_json("score", recording, "--shape", "square", "--out", tmp_path, "--export", export_directory)
    assert result["laps"] == 1
    assert result["mean_error_mm"] == pytest.approx(0.3, rel=0.02)
    assert result["speed_mm_s"] == pytest.approx(20, rel=0.02)
    assert sorted(path.suffix for path in export_directory.glob("lap*")) == [".csv", ".json", ".pdf", ".svg"]
    assert len(read_rows(export_directory / "lap-lap-1.csv")) > 100


@pytest.mark.slow
def test_lap_of_other_shape_does_not_count(recording, tmp_path):
    assert run_cli_json("score", recording, "--shape", "flower", "--out", tmp_path)["laps"] == 0


def test_truncated_recording_yields_unfinished_lap(recording):
    content = recording.read_bytes()
    recording.write_bytes(content[: len(content) // 2])
    (lap,) = read_laps(recording)
    assert lap.outcome == "cut_short"
    assert 0 < len(lap.times_s) < TICK_COUNT


def test_damaged_or_foreign_file_is_rejected(recording):
    content = recording.read_bytes()
    recording.write_bytes(content[:2000] + bytes(50) + content[2050:])
    with pytest.raises(ThigmoError, match="damaged"):
        list(read_messages(recording, {"/tick"}))
    recording.write_text("not a recording")
    with pytest.raises(ThigmoError, match="not a recording"):
        list(read_messages(recording, {"/tick"}))
