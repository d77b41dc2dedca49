"""What the supervisor keeps on disk: contours and the latched fault."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from helpers.images import read_rows
from helpers.polling import wait_until
from thigmo.daemon.loop.telemetry import build_tick
from thigmo.daemon.protocol.messages import FaultFields
from thigmo.daemon.supervisor.contour_recorder import ContourRecorder
from thigmo.daemon.supervisor.fault_store import FaultStore
from thigmo.realtime.estimation.loop_closure import LoopClosureDetector

SVG = "{http://www.w3.org/2000/svg}"
MAX_TICK_COUNT = 5000


def follow_until(client, recorder, is_done, final_command):
    """Follow an edge until `is_done(tick)`, send `final_command`, and return the saved CSV's rows and SVG's root."""

    def run_tick():
        client.sleep(0)
        tick = build_tick(client.transport.control_loop.get_result(), 0, client.transport.dispatcher.ownership)
        recorder.on_tick(tick)
        return tick

    client.follow()
    assert any(is_done(run_tick()) for _ in range(MAX_TICK_COUNT))
    client.request(final_command)
    run_tick()
    csv_path = Path(wait_until(lambda: recorder.saved_path))
    return read_rows(csv_path), ElementTree.parse(csv_path.with_suffix(".svg")).getroot()


@pytest.mark.slow
def test_stop_during_final_lift_keeps_closed_lap(lockstep_client, tmp_path, monkeypatch):
    monkeypatch.setattr(LoopClosureDetector, "is_closed", lambda detector, _: detector.travelled_mm > 3)
    recorder = ContourRecorder(tmp_path)
    rows, drawing = follow_until(lockstep_client, recorder, lambda tick: tick.state == "retracting", "stop")
    assert recorder.get_contour().outcome == "lap"
    assert list(rows[0]) == ["x_mm", "y_mm", "z_mm"]
    assert [element.tag for element in drawing] == [f"{SVG}polygon"]


@pytest.mark.slow
def test_each_aborted_lap_is_marked_in_its_own_files(lockstep_client, tmp_path):
    recorder = ContourRecorder(tmp_path)
    for command, expected_outcome in [("stop", "stopped"), ("retract", "retracted")]:
        rows, drawing = follow_until(lockstep_client, recorder, lambda tick: tick.travelled_mm > 2, command)
        assert recorder.get_contour().outcome == expected_outcome
        assert {row["aborted"] for row in rows} == {expected_outcome}
        assert drawing.findtext(f"{SVG}title") == f"Aborted lap: {expected_outcome}"
    assert len(list(tmp_path.glob("*.csv"))) == 2


@pytest.mark.slow
def test_contour_that_does_not_fit_on_disk_leaves_no_file(tmp_path):
    script = (
        "import pathlib, resource, sys\n"
        "from thigmo.daemon.supervisor.contour_recorder import ContourRecorder, ContourResult\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))\n"
        "ContourRecorder(pathlib.Path(sys.argv[1]))._save_contour(ContourResult([[1, 2, 3]] * 100, 'lap'))"
    )
    process = subprocess.run([sys.executable, "-B", "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert "could not save the contour" in process.stdout
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("state", "fault_code", "is_clean", "expected_code"),
    [
        ("fault", "too_deep", True, "too_deep"),
        ("retracting", "too_deep", True, "too_deep"),
        ("fault", "code_of_plugin", True, "code_of_plugin"),
        ("moving", None, False, "daemon_lost"),
        ("moving", None, True, None),
    ],
)
def test_fault_store_keeps_every_real_fault_over_shutdown(tmp_path, state, fault_code, is_clean, expected_code):
    store = FaultStore(tmp_path / "fault.json", "arm")
    store.update(state, FaultFields(fault_code, "6 mm") if fault_code else None)
    store.close(is_clean)
    for _ in range(2):  # A daemon that exits before its first tick clears nothing either.
        store = FaultStore(tmp_path / "fault.json", "arm")
        store.close(clean=True)
        assert (store.fault and store.fault.code) == expected_code


def test_damaged_fault_file_still_blocks_motion(tmp_path):
    (tmp_path / "fault.json").write_text('{"format_version": 1, "arm"')
    assert FaultStore(tmp_path / "fault.json", "arm").fault.code == "daemon_lost"
