"""The commands doctor, calibrate and collect, against a real daemon."""

import subprocess
from contextlib import closing

import pytest

from helpers.cli import run_cli, run_cli_expect_error, run_cli_json
from helpers.polling import wait_until
from helpers.processes import THIGMO
from helpers.rig import ThreadedRig
from thigmo.models.sim.course import lay_course
from thigmo.models.sim.shapes import SHAPES

pytestmark = [pytest.mark.slow, pytest.mark.realtime]


def test_uncalibrated_rig_is_told_to_calibrate(rig, start_daemon, tmp_path):
    daemon = start_daemon("--config", rig.write_config(tmp_path / "rig.toml", calibrated=False))
    target = "--commands", daemon.endpoint
    calibrate = "calibrate", "--out", tmp_path / "output.json", *target
    assert "thigmo calibrate" in run_cli_expect_error("collect", "--out", tmp_path / "data", *target)
    assert "input ended" in run_cli_expect_error(*calibrate, input="z 2\nok\n")
    daemon.wait_for_state("idle")
    assert rig.rig.arm.pose.z_mm == pytest.approx(-34, abs=0.1)
    assert "without --resume" in run_cli_expect_error(*calibrate, "--resume")
    result = run_cli_json("doctor", *target)
    verdicts = {check["check"]: check["verdict"] for check in result["checks"]}
    assert verdicts.items() >= {"camera": "ok", "arm": "ok", "calibration": "todo", "bundle": "ok"}.items()
    assert "thigmo calibrate" in result["next"]


def test_doctor_reports_all_failures_at_once(rig, tmp_path):
    rig.plugged_in = False
    rig.emulator.fault_options.tcp_mode_off = True
    process = run_cli("doctor", "--config", rig.write_config(tmp_path / "rig.toml", extra="bundle='absent'"))
    assert process.returncode == 1
    assert process.stderr.strip() == "thigmo: failed: camera, arm, bundle"
    assert "TCP/IP secondary development" in process.stdout
    assert "Next: fix the camera" in process.stdout


def test_collect_excludes_a_second_writer_and_resumes_after_a_kill(start_daemon, tmp_path):
    table_path = tmp_path / "data/targets.csv"
    with closing(ThreadedRig(course=lay_course(SHAPES["square"], 0, "none"))) as rig:
        daemon = start_daemon("--config", rig.write_config(tmp_path / "rig.toml", z_mm=(-45, -34)))
        command = "collect", "--out", str(table_path.parent), "--commands", daemon.endpoint
        with subprocess.Popen([THIGMO, *command]) as first_process:
            try:
                wait_until(lambda: table_path.exists() and table_path.read_text().count("\n") > 1)
                assert "another `thigmo collect`" in run_cli_expect_error(*command)
            finally:
                first_process.kill()
        text_before = table_path.read_text()
        contact_count = text_before.count("\n") - 1
        assert run_cli_json(*command, "--count", contact_count + 1)["already_there"] == contact_count
        assert rig.rig.penetration_mm == 0
        daemon.process.terminate()
        daemon.process.wait(30)
    added_text = table_path.read_text().removeprefix(text_before)
    assert added_text.startswith(f"image_{contact_count + 1}.png,")
    assert added_text.count("\n") == 1
