"""The daemon with an arm: whatever ends a motion, the arm comes to rest and stays there."""

import os
import signal
import time

import pytest

from helpers.polling import wait_until
from helpers.processes import is_running, list_child_pids
from thigmo.daemon.client import Client, DaemonError

pytestmark = [pytest.mark.slow, pytest.mark.realtime]


@pytest.fixture
def config_path(rig, tmp_path):
    return rig.write_config(tmp_path / "rig.toml")


def start_long_move(rig, daemon):
    start_y_mm = rig.rig.arm.pose.y_mm
    daemon.client.move(y_mm=65, speed_mm_s=2)
    wait_until(lambda: rig.rig.arm.pose.y_mm > start_y_mm + 0.3)


def send_dashboard_request(rig, request):
    rig.call(rig.emulator._handle_request, request, False)


def assert_stopped(rig):
    def get_last_motion_request():
        return [request for request in rig.get_requests() if request.startswith(("Mov", "Reset"))][-1]

    wait_until(lambda: get_last_motion_request() == "ResetRobot()" and not rig.call(lambda: rig.rig.arm.moving))
    rest_pose = rig.rig.arm.pose
    time.sleep(0.3)
    assert rig.rig.arm.pose == rest_pose
    assert rest_pose.y_mm < 60


def assert_reset_allows_motion(daemon):
    assert daemon.client.reset() == {"state": "idle"}
    daemon.client.retract(distance_mm=1)
    assert daemon.client.wait(60)["outcome"] == "retracted"


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_signal_stops_arm_and_leaves_no_process(rig, start_daemon, config_path, signal_number):
    daemon = start_daemon("--config", config_path)
    start_long_move(rig, daemon)
    (loop_pid,) = list_child_pids(daemon.process.pid)
    os.killpg(daemon.process.pid, signal_number)
    exit_status = daemon.process.wait(30)
    if signal_number != signal.SIGKILL:
        assert exit_status == 0
        assert not is_running(loop_pid)
    wait_until(lambda: not is_running(loop_pid))
    assert_stopped(rig)


def test_fault_survives_crash_and_clean_restart_until_reset(rig, start_daemon, config_path, runtime_directory):
    crashed = start_daemon("--config", config_path)
    start_long_move(rig, crashed)
    send_dashboard_request(rig, "EmergencyStop()")
    fault = crashed.wait_for_state("fault")["fault"]
    wait_until(lambda: any(b"emergency" in path.read_bytes() for path in runtime_directory.rglob("fault.json")))
    loop_pid = crashed.client.status()["loop_pid"]
    crashed.process.kill()
    wait_until(lambda: not is_running(loop_pid))
    send_dashboard_request(rig, "ClearError()")
    first = start_daemon("--config", config_path, endpoint=crashed.endpoint)
    assert first.client.status()["fault"] == fault
    first.process.send_signal(signal.SIGHUP)
    assert first.process.wait(30) == 0
    second = start_daemon("--config", config_path, endpoint=crashed.endpoint)
    assert second.client.status()["fault"] == fault
    assert_reset_allows_motion(second)
    wait_until(lambda: not any(runtime_directory.rglob("fault.json")))


def test_retract_needs_no_camera_or_bundle_and_reset_moves_nothing(rig, start_daemon, tmp_path):
    rig.plugged_in = False
    start_pose = rig.rig.arm.pose
    client = start_daemon("--config", rig.write_config(tmp_path / "rig.toml", extra="bundle='absent'")).client
    status = client.status()
    assert "cannot be opened" in status["problems"]["camera"]
    assert "manifest.json" in status["problems"]["bundle"]
    assert status["problem_codes"]["camera"] == "unusable"
    assert status["robot"] == start_pose._asdict()
    for action in (client.follow, lambda: client.move(x_mm=301), client.velocity):
        with pytest.raises(DaemonError, match="not_ready"):
            action()
    client.reset()
    assert not any(request.startswith("Mov") for request in rig.get_requests())
    client.retract(distance_mm=3)
    assert client.wait(60)["outcome"] == "retracted"
    assert rig.rig.arm.pose == pytest.approx(start_pose._replace(z_mm=start_pose.z_mm + 3), abs=0.01)


def test_sim_and_replay_never_open_configured_arm(rig, start_daemon, config_path, frames):
    assert start_daemon("--config", config_path, "--replay", frames[0]).client.status()["arm"] is None
    simulated = start_daemon("--config", config_path, "--sim")
    assert str(rig.arm_config.dashboard_port) not in simulated.client.status()["arm"]
    child_pids = list_child_pids(simulated.process.pid)
    assert len(child_pids) == 2
    simulated.process.terminate()
    assert simulated.process.wait(30) == 0
    assert not any(map(is_running, child_pids))
    assert rig.get_requests() == []


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_supervisor_stops_arm_when_loop_dies_or_hangs(rig_daemon, signal_number):
    rig, daemon, _ = rig_daemon
    start_long_move(rig, daemon)
    daemon.client.set(kp=int(signal_number))
    moving_status = daemon.client.status()
    os.kill(moving_status["loop_pid"], signal_number)
    status = daemon.wait_for_state("fault")
    assert status["fault"]["code"] == "loop_lost"
    assert status["epoch"] != moving_status["epoch"]
    assert status.keys() == moving_status.keys()
    assert status["robot"] is None
    assert status["loop_pid"] is None
    assert not is_running(moving_status["loop_pid"])
    assert_stopped(rig)
    with pytest.raises(DaemonError, match="fault: the loop is not running"):
        daemon.client.retract()
    assert daemon.client.stop() == {"state": "fault"}
    assert_reset_allows_motion(daemon)
    assert daemon.client.status()["following"]["kp"] == signal_number


def test_emergency_stop_holds_until_reset(rig_daemon):
    rig, daemon, _ = rig_daemon
    start_long_move(rig, daemon)
    send_dashboard_request(rig, "EmergencyStop()")
    assert "emergency stop is pressed" in daemon.wait_for_state("fault")["fault"]["message"]
    assert_stopped(rig)
    assert_reset_allows_motion(daemon)


def test_script_cannot_restart_arm_that_another_client_stopped(rig_daemon):
    rig, daemon, _ = rig_daemon
    start_long_move(rig, daemon)
    with Client(daemon.endpoint) as operator:
        operator.stop()
    for action in (daemon.client.wait, daemon.client.follow, daemon.client.follow):
        with pytest.raises(DaemonError, match="stale_epoch"):
            action()
    assert_stopped(rig)
    assert_reset_allows_motion(daemon)


def test_commands_that_would_break_limit_or_motion_are_rejected(rig_daemon):
    rig, daemon, _ = rig_daemon
    start_long_move(rig, daemon)
    daemon.client.request("upload", file="manifest.json", offset=0, data=b"{}")
    for code, command, fields in [
        ("busy", "follow", {}),
        ("busy", "load", {"bundle": "/"}),
        ("busy", "deploy", {}),
        ("out_of_range", "set", {"speed_mm_s": 41}),
        ("out_of_range", "set", {"indentation_mm": 7}),
        ("out_of_range", "move", {"z_mm": -46}),
        ("out_of_range", "move", {"x_mm": -300}),
    ]:
        with pytest.raises(DaemonError, match=code):
            daemon.client.request(command, **fields)
    assert daemon.client.status()["state"] == "moving"
