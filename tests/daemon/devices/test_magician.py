"""The Magician's driver, through an `ArmConnection` to the emulator's pseudo-terminal."""

import struct
import time
from contextlib import closing

import pytest

from helpers.arms import queue_slow_move, recover_and_wait, wait_for_arrival
from helpers.cli import run_cli_json
from helpers.polling import wait_until
from helpers.rig import ThreadedRig
from thigmo.daemon.devices.arm_connection import ArmConnection
from thigmo.daemon.devices.dobot.magician import MAX_QUEUED_MOVES
from thigmo.daemon.devices.dobot.magician_protocol import QUEUED, CommandId
from thigmo.daemon.devices.drivers import stop_arm
from thigmo.realtime.types import Pose
from thigmo.tools.emulators.fault_options import FaultOptions

pytestmark = [pytest.mark.slow, pytest.mark.realtime]


@pytest.fixture
def rig():
    with closing(ThreadedRig("magician")) as rig:
        yield rig


def move_and_wait(arm, goal):
    arm.set_target(goal)
    wait_for_arrival(arm, goal)


def test_connecting_stops_and_clears_the_queue_before_starting_it(rig):
    start = rig.rig.arm.pose
    rig.rig.arm.paused = True
    queue_slow_move(rig)
    ArmConnection(rig.arm_config).close()
    assert [request.id for request in rig.get_requests()[:5]] == [
        CommandId.FORCE_STOP,
        CommandId.FORCE_STOP,
        CommandId.CLEAR_QUEUE,
        CommandId.ALARMS,
        CommandId.START_QUEUE,
    ]
    assert rig.rig.arm.pose == start


def test_move_that_pydobot_gives_a_wrong_checksum_arrives(arm):
    def has_zero_checksum(goal):
        return (CommandId.MOVE + QUEUED + sum(struct.pack("<B4f", 2, *goal))) % 256 == 0

    start = arm.read().pose
    goals = (start._replace(x_mm=start.x_mm + step / 1000) for step in range(1000, 20_000))
    move_and_wait(arm, next(filter(has_zero_checksum, goals)))


@pytest.mark.parametrize("index_restarts", [False, True])
def test_queue_is_bounded_and_moves_resume_after_a_halt_on_a_noisy_line(rig, arm, index_restarts):
    rig.emulator.fault_options = FaultOptions(split_replies=True, line_noise=True, index_restarts=index_restarts)
    start, simulated_arm = arm.read().pose, rig.rig.arm
    queue_lengths = []

    def has_advanced_after_new_setpoint():
        arm.set_target(start._replace(y_mm=simulated_arm.pose.y_mm + 10 + time.monotonic() % 1))
        queue_lengths.append(rig.call(len, simulated_arm.queue))
        assert arm.error_message is None
        return simulated_arm.pose.y_mm > start.y_mm + 15

    wait_until(has_advanced_after_new_setpoint)
    assert max(queue_lengths) == MAX_QUEUED_MOVES
    arm.set_target(start._replace(y_mm=150.0))
    arm.halt()
    wait_until(lambda: not arm.read().moving)
    stopped = arm.read().pose
    assert stopped.y_mm < 100
    move_and_wait(arm, stopped._replace(y_mm=stopped.y_mm - 1))


@pytest.mark.parametrize(
    ("inject_fault", "expected_message"),
    [
        (lambda rig, _: rig.call(rig.emulator.raise_alarm, 0x51), "lost steps"),
        (lambda rig, _: setattr(rig.emulator.fault_options, "silent_feedback", True), "did not reply"),
        (lambda _, arm: arm.set_target(Pose(400, 0, 0, 0)), "cannot reach"),
    ],
    ids=["alarm", "no reply", "unreachable"],
)
def test_failure_is_reported_and_the_arm_still_halts_and_recovers(rig, arm, inject_fault, expected_message):
    start = arm.read().pose
    inject_fault(rig, arm)
    assert expected_message in wait_until(lambda: arm.error_message)
    stop_count = len(rig.emulator.stop_times_s)
    arm.halt()
    wait_until(lambda: len(rig.emulator.stop_times_s) > stop_count)
    rig.emulator.fault_options = FaultOptions()
    recover_and_wait(arm)
    assert arm.error_message is None
    assert arm.read().pose == start
    move_and_wait(arm, start._replace(z_mm=start.z_mm + 1))


def test_port_is_exclusive_and_a_stop_needs_no_daemon(rig):
    with closing(ArmConnection(rig.arm_config)):
        assert "close other programs" in ArmConnection(rig.arm_config).error_message
    queue_slow_move(rig)
    stop_arm(rig.arm_config)
    assert not rig.rig.arm.queue


def test_demo_finishes_a_lap_of_a_square_with_distractors(tmp_path):
    shape_path = tmp_path / "square.csv"
    shape_path.write_text("x_mm,y_mm\n-15,-15\n15,-15\n15,15\n-15,15\n")
    result = run_cli_json("demo", "--arm", "magician", "--shape", shape_path, "--out", tmp_path / "lap")
    assert result["lap"]
    assert result["arm"] == "magician"
    assert result["distractors"] > 0
    assert result["mean_error_mm"] < 0.6
