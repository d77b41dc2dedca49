"""The MG400's driver, through an `ArmConnection` to the emulator."""

import socket
import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from helpers.arms import queue_slow_move, recover_and_wait, wait_for_arrival
from helpers.polling import wait_until
from thigmo.daemon.config.schema import ArmConfig
from thigmo.daemon.devices.arm_connection import ArmConnection
from thigmo.daemon.devices.dobot.kinematics import MG400
from thigmo.daemon.devices.dobot.mg400 import MAX_QUEUED_MOVES
from thigmo.daemon.devices.drivers import stop_arm
from thigmo.realtime.types import Pose
from thigmo.tools.emulators.fault_options import FaultOptions

pytestmark = [pytest.mark.slow, pytest.mark.realtime]


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield unused.getsockname()[1]


def get_move_requests(rig):
    return [request for request in rig.get_requests() if request.startswith(("MovL", "ServoP"))]


def stream_setpoints(arm, count):
    """Set `count` targets, 0.5 mm and one move period apart, and return the last."""
    start = arm.read().pose
    for step in range(1, count + 1):
        arm.set_target(goal := start._replace(x_mm=start.x_mm + step / 2))
        time.sleep(0.04)
    return goal


def test_connecting_empties_the_queue_before_enabling(rig):
    start = rig.rig.arm.pose
    rig.rig.arm.paused = True
    queue_slow_move(rig)
    ArmConnection(rig.arm_config).close()
    assert rig.get_requests()[:4] == ["ResetRobot()", "RobotMode()", "EnableRobot()", "Continue()"]
    assert rig.rig.arm.pose == start


def test_setpoint_is_sent_once_and_reached(rig, arm):
    arm.set_target(goal := arm.read().pose._replace(x_mm=305.0, r_deg=-1e-9))
    assert arm.read().moving
    wait_for_arrival(arm, goal)
    assert get_move_requests(rig) == ["MovL(305.000000,-40.000000,-36.000000,0.000000,SpeedL=5,CP=100)"]


def test_halt_ends_a_move(arm):
    arm.set_target(arm.read().pose._replace(y_mm=200.0))
    wait_until(lambda: arm.read().pose.y_mm > -39)
    arm.halt()
    wait_until(lambda: not arm.read().moving)
    assert arm.read().pose.y_mm < 150


def test_alarms_are_described_and_cleared_by_recovery(rig, arm):
    start = arm.read().pose
    expected_messages = {
        85: "twist the button",
        66: "J2 is at its upper limit",
        112: "collision",
        -3: "collision",
        999: "999, look it up",
    }
    for alarm, expected_message in expected_messages.items():
        rig.call(rig.emulator.raise_alarm, alarm)
        assert expected_message in wait_until(lambda: arm.error_message)
        recover_and_wait(arm)
        assert arm.error_message is None
        assert arm.read().pose == start
        assert not arm.read().moving


def test_unreachable_target_is_never_sent(rig, arm):
    start = arm.read().pose
    assert arm.check_reach(start._replace(x_mm=350)) is None
    assert "J4" in arm.check_reach(start._replace(r_deg=179))
    beyond_the_base = start._replace(x_mm=-200, y_mm=200)
    assert MG400.check_reach(beyond_the_base) is None
    assert "cannot reach" in arm.check_reach(beyond_the_base)
    arm.set_target(start._replace(x_mm=900.0))
    assert "cannot reach (900.0" in wait_until(lambda: arm.error_message)
    assert get_move_requests(rig) == []


def test_queue_is_bounded(rig, arm):
    def is_queue_full_after_new_setpoint():
        arm.set_target(arm.read().pose._replace(y_mm=time.monotonic() % 1))
        return len(get_move_requests(rig)) >= MAX_QUEUED_MOVES

    rig.emulator.fault_options.ignores_moves = True
    stream_setpoints(arm, MAX_QUEUED_MOVES)
    wait_until(is_queue_full_after_new_setpoint)
    stream_setpoints(arm, 5)
    assert len(get_move_requests(rig)) == MAX_QUEUED_MOVES


@pytest.mark.parametrize(
    ("servo", "expected_method", "expected_request"),
    [("absent", "has no ServoP", "MovL"), ("ignored", "did not follow", "MovL"), ("present", "ServoP", "ServoP")],
)
def test_servo_is_used_only_if_the_arm_follows_it(rig, servo, expected_method, expected_request):
    rig.emulator.fault_options.servo = servo
    start = rig.rig.arm.pose
    with closing(ArmConnection(replace(rig.arm_config, servo=True))) as arm:
        assert not rig.rig.arm.moving
        assert rig.rig.arm.pose == start
        wait_for_arrival(arm, stream_setpoints(arm, 12))
        assert expected_method in arm.method
        assert "trial" not in arm.method
        assert get_move_requests(rig)[-1].startswith(expected_request)


def test_arm_that_is_not_ready_gives_the_cause_and_recovers(rig):
    cases = [
        (FaultOptions(rejects_enable=True), "rejected EnableRobot with error -1; check its emergency stop"),
        (FaultOptions(tcp_mode_off=True), "TCP/IP secondary development"),
        (FaultOptions(tcp_mode_off=True, stray_semicolon=True), "TCP/IP secondary development"),
        (FaultOptions(old_firmware=True), "upgrade"),
        (FaultOptions(hand_drag=True), "unlock button"),
    ]
    for options, expected_message in cases:
        rig.emulator.fault_options = options
        arm = ArmConnection(rig.arm_config)
        assert arm.read() is None
        assert expected_message in arm.error_message
        assert ("TCP/IP" in arm.error_message) == options.tcp_mode_off
    rig.emulator.fault_options = FaultOptions(enable_delay_s=0.3, split_replies=True)
    with closing(arm):
        recover_and_wait(arm)
        assert arm.read().problem is None


def test_alarm_is_reported_on_connecting_even_without_its_number(rig):
    rig.emulator.fault_options.no_error_id = True
    rig.call(rig.emulator.raise_alarm, 85)
    error_message = ArmConnection(rig.arm_config).error_message
    assert "raised an alarm with no number: check its emergency stop" in error_message
    assert "TCP/IP" not in error_message


def test_dropped_connection_is_reported_and_recovered(rig, arm):
    rig.disconnect_clients(rig.emulator.feedback_clients)
    assert "closed the connection" in wait_until(lambda: arm.error_message)
    recover_and_wait(arm)
    assert arm.read().problem is None


def test_absent_arm_is_named(closed_port):
    config = ArmConfig("127.0.0.1", dashboard_port=closed_port, motion_port=closed_port, feedback_port=closed_port)
    assert "cannot reach the arm at 127.0.0.1" in ArmConnection(config).error_message


def test_independent_stop_opens_all_three_ports(rig):
    rig.emulator.fault_options.needs_three_ports = True
    queue_slow_move(rig)
    stop_arm(rig.arm_config)
    assert not rig.rig.arm.queue
    with closing(ArmConnection(rig.arm_config)) as arm:
        assert arm.error_message is None


def test_independent_stop_needs_only_the_dashboard_port(rig, closed_port):
    stop_arm(replace(rig.arm_config, motion_port=closed_port, feedback_port=closed_port))
    assert rig.get_requests() == ["ResetRobot()"]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (FaultOptions(feedback_offset=Pose(0, 0, -40, 0)), "40.0 mm"),
        (FaultOptions(feedback_offset=Pose(0, 0, 0, 30)), "30.0 degrees"),
        (FaultOptions(tool_frame_index=2), "tool frame 2"),
    ],
)
def test_no_move_is_sent_while_the_feedback_is_in_another_frame(rig, monkeypatch, options, expected_message):
    monkeypatch.setattr("thigmo.daemon.devices.dobot.mg400._FRAME_SELECTION_TIMEOUT_S", 0.05)
    rig.emulator.fault_options.feedback_offset = Pose(0, 0, -4, 0)  # Within the kinematic model's error.
    with closing(ArmConnection(rig.arm_config)) as arm:
        assert arm.error_message is None
        rig.emulator.fault_options = options
        assert expected_message in wait_until(lambda: arm.error_message)
    with closing(ArmConnection(replace(rig.arm_config, servo=True))) as arm:
        assert expected_message in arm.error_message
        assert get_move_requests(rig) == []
        rig.emulator.fault_options = FaultOptions()
        recover_and_wait(arm)
        assert arm.error_message is None
