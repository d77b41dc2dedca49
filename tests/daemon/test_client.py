"""Clients of a real daemon with an emulated arm: plain sockets, `thigmo ctl`, signals, telemetry and contours."""

import itertools
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import msgpack
import msgspec
import numpy as np
import pytest
import zmq

from helpers.cli import run_cli_expect_error, run_cli_json
from helpers.polling import wait_until
from helpers.processes import ROOT, THIGMO
from helpers.rig import SQUARE
from thigmo.daemon.client import DaemonError
from thigmo.daemon.protocol.codec import encode_message
from thigmo.daemon.protocol.messages import Input, Preview, SetupMessage, Tick
from thigmo.models.sim.contour import compute_errors_mm
from thigmo.models.sim.rigs.conditions import TABLE_MM

pytestmark = [pytest.mark.slow, pytest.mark.realtime]


@pytest.fixture
def daemon(rig_daemon):
    return rig_daemon.daemon


def test_published_messages_match_their_structs(daemon):
    unchecked_types = {b"tick": Tick, b"input": Input, b"setup": SetupMessage, b"preview": Preview}
    client = daemon.client
    with client.subscribe("images") as images, client.subscribe("telemetry") as telemetry:
        message_types = dict(unchecked_types)

        def check_queued_messages():
            client.velocity()
            for subscriber in (images, telemetry):
                while subscriber.poll(0):
                    topic, payload = subscriber.recv_multipart()
                    message = msgspec.msgpack.decode(payload, type=message_types[topic])
                    assert msgpack.unpackb(encode_message(message)) == msgpack.unpackb(payload)
                    unchecked_types.pop(topic, None)
            return not unchecked_types

        wait_until(check_queued_messages)


def test_plain_sockets_that_keep_one_epoch(daemon):
    def send_command(socket, **message):
        socket.send(msgpack.packb({"epoch": epoch, **message}))
        reply = msgpack.unpackb(socket.recv())
        return reply["result"] if reply["ok"] else reply["error"]["code"]

    epoch = daemon.client.status()["epoch"]
    context = zmq.Context.instance()
    with context.socket(zmq.REQ) as job, context.socket(zmq.REQ) as operator:
        for socket in (job, operator):
            socket.linger, socket.rcvtimeo = 0, 20_000
            socket.connect(daemon.endpoint)
        assert send_command(job, cmd="move", y_mm=65, speed_mm_s=0.5)["state"] == "moving"
        for _ in range(2):
            assert send_command(operator, cmd="retract", distance_mm=0.5)["state"] == "retracting"
        daemon.wait_for_state("idle")
        assert send_command(job, cmd="velocity") == "stale_epoch"
        assert send_command(job, cmd="retract") == "stale_epoch"
        assert send_command(operator, cmd="move", r_deg=1, after_motion="1") == "bad_argument"
        assert send_command(operator, cmd="move", r_deg=1)["state"] == "moving"
        send_command(job, cmd="stop")
        assert send_command(operator, cmd="retract") == "stale_epoch"


def test_ctl_retract_interrupts_ctl_move_and_is_not_stopped_by_it(daemon):
    command = [THIGMO, "ctl", "move", "--y-mm", "65", "--speed-mm-s", "0.5", "--wait", "--commands", daemon.endpoint]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:
        start_z_mm = daemon.wait_for_state("moving")["robot"]["z_mm"]
        status = run_cli_json("ctl", "retract", "--distance-mm", 5, "--wait", "--commands", daemon.endpoint)
        assert "stale_epoch" in process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert status["outcome"] == "retracted"
    assert status["robot"]["z_mm"] == pytest.approx(start_z_mm + 5, abs=0.2)


def test_sigterm_in_job_block_stops_arm(daemon):
    script = (
        "import sys\nfrom thigmo.daemon.client import Client\n"
        "with Client(sys.argv[1], 20) as client, client.stopping_on_exit():\n"
        "    client.move(y_mm=65, speed_mm_s=0.5)\n    client.wait()"
    )
    with subprocess.Popen([sys.executable, "-c", script, daemon.endpoint]) as process:
        daemon.wait_for_state("moving")
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert daemon.client.status()["outcome"] == "stopped"


@pytest.mark.parametrize("backlog_count", [30, 130])
def test_ticks_skips_backlog(module_rig_daemon, backlog_count):
    client = module_rig_daemon.daemon.client
    with closing(client.ticks()) as ticks:
        first_seq = next(ticks)["seq"]
        wait_until(lambda: client.status()["ticks"] > first_seq + backlog_count)
        assert next(ticks)["seq"] > first_seq + backlog_count / 2


def test_every_tick_keeps_backlog(module_rig_daemon):
    with closing(module_rig_daemon.daemon.client.ticks(every_tick=True)) as ticks:
        first_seq = next(ticks)["seq"]
        time.sleep(0.2)
        assert [tick["seq"] - first_seq for tick in itertools.islice(ticks, 20)] == list(range(1, 21))


def test_ctl_parses_none_class_paths_and_task_options(daemon):
    target = ("--commands", daemon.endpoint)
    daemon.client.set(speed_mm_s=5)
    assert run_cli_json("ctl", "set", "speed_mm_s=None", *target)["following"]["speed_mm_s"] is None
    assert "'lab.control:Spiral'" in run_cli_expect_error("ctl", "set", "controller=lab.control:Spiral", *target)
    assert "depth_mm" in run_cli_expect_error("ctl", "task", "touch_off", "depth_mm=0.5", *target)
    assert run_cli_json("ctl", "task", "touch_off", *target)["motion_command"] == "task"


def test_contour_is_saved_and_then_discarded_by_follow_that_finds_no_edge(daemon, tmp_path):
    client = daemon.client
    target = ("--commands", daemon.endpoint)
    run_cli_json("ctl", "set", "direction=Clockwise", "max_distance_mm=25", "saliency=true", *target)
    assert run_cli_json("ctl", "follow", "--wait", *target)["outcome"] == "distance_limit"
    csv_path = Path(wait_until(lambda: client.status()["contour_file"]))
    points_mm = np.loadtxt(csv_path, delimiter=",", skiprows=1) - TABLE_MM
    assert points_mm[-1, 0] - points_mm[0, 0] == pytest.approx(-25, abs=1.5)
    assert compute_errors_mm(SQUARE.outline_mm, points_mm[:, :2]).mean() < 0.5
    assert points_mm[:, 2] == pytest.approx(0, abs=0.5)
    (line,) = ElementTree.parse(csv_path.with_suffix(".svg")).getroot()
    assert line.tag.endswith("}polyline")
    assert len(line.get("points").split()) == len(points_mm)

    assert run_cli_json("ctl", "contour", "--out", tmp_path / "part.v2", *target)["ending"] == "distance_limit"
    assert (tmp_path / "part.v2.csv").read_text() == csv_path.read_text()
    assert "--force" in run_cli_expect_error("ctl", "contour", "--out", tmp_path / "part.v2.svg", *target)

    client.reset()
    client.set(max_descent_mm=0.5)
    client.follow()
    with pytest.raises(DaemonError, match="no_edge"):
        client.wait(60)
    assert "no edge has been followed" in run_cli_expect_error("ctl", "contour", *target)
    assert client.status()["contour_file"] is None


def test_external_controller_excludes_other_clients_and_its_death_stops_arm(rig_daemon):
    rig, daemon, initial_pose = rig_daemon
    with subprocess.Popen([sys.executable, ROOT / "examples/own_controller.py", daemon.endpoint]) as example:
        try:
            wait_until(lambda: rig.rig.arm.pose.x_mm > initial_pose["x_mm"] + 8)
            with pytest.raises(DaemonError, match="another client"):
                daemon.client.velocity(x_mm_s=-5)
        finally:
            example.kill()
    killed_at_mm = rig.rig.arm.pose.x_mm
    assert daemon.wait_for_state("idle")["outcome"] == "velocity_expired"
    assert not rig.call(lambda: rig.rig.arm.moving)
    assert rig.rig.arm.pose.x_mm - killed_at_mm < 8
