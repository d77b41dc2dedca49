"""The daemon's public behaviour on recorded frames, with no arm."""

import itertools
import math
import shutil
import stat
import time
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq

from helpers.cli import run_cli_expect_error, run_cli_json
from helpers.images import read_rows
from helpers.processes import DaemonProcess
from thigmo.daemon.client import Client, DaemonError
from thigmo.models.bundle import SHIPPED
from thigmo.models.images import read_image, write_image

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, frames):
    """One daemon for the module, whose config turns off two real-time features."""
    directory = tmp_path_factory.mktemp("service")
    (directory / "thigmo.toml").write_text("state_dir='state'\n[loop]\npriority=0\ncpu=4095")
    with DaemonProcess(directory, "--replay", frames[0], "--config", directory / "thigmo.toml") as daemon:
        yield daemon


def test_telemetry_poses_match_predict(daemon, frames, tmp_path):
    run_cli_json("predict", frames[0], "--out", tmp_path / "poses.csv")
    predicted = {row["image"]: row for row in read_rows(tmp_path / "poses.csv")}
    ticks = list(itertools.islice(daemon.client.ticks(every_tick=True), 50))
    assert np.diff([(tick["seq"], tick["frame"]) for tick in ticks], axis=0).tolist() == [[1, 1]] * 49
    for tick in ticks:
        assert tick.items() >= {"state": "idle", "state_id": 0, "robot": None}.items()
        assert tick["time"] == pytest.approx(time.time(), abs=60)
        assert tick["compute_ms"] > 0
        assert tick["latency_ms"] > 0
        assert tick["lateness_ms"] >= 0
        for key in ("y_mm", "rz_deg"):
            assert tick[key] == pytest.approx(float(predicted[tick["image"]][key]), abs=1e-5)


def test_invalid_commands_get_errors_and_do_not_affect_loop(daemon):
    before = daemon.client.status()
    nested = b"\x82\xa3cmd\xa6status\xa2id" + b"\x91" * 50 + b"\x00"
    cases = [
        ([b""], "malformed"),
        ([b"\xc1"], "malformed"),
        ([b'{"cmd": "status"}'], "malformed"),
        ([[1, 2]], "malformed"),
        ([{1: 2}], "malformed"),
        ([b"\xdd\xff\xff\xff\xff"], "malformed"),
        ([b"\x91" * 5000], "malformed"),
        ([{"cmd": "status"}, b"more"], "malformed"),
        ([nested], "too_large"),
        ([{"cmd": "stop"}] * 5000, "too_large"),
        ([{"cmd": "status", "id": "x" * 10**6}], "too_large"),
        ([{}], "unknown_command"),
        ([{"cmd": "dance"}], "unknown_command"),
        ([{"cmd": ["stop"]}], "unknown_command"),
        ([{"cmd": "move", "x_mm": math.nan}], "bad_argument"),
        ([{"cmd": "move", "x_mm": "1),EnableRobot("}], "bad_argument"),
        ([{"cmd": "set", "max_speed_mm_s": 999}], "bad_argument"),
        ([{"cmd": "load", "bundle": "a\0b"}], "bad_bundle"),
        ([{"cmd": "follow"}], "stale_epoch"),
        ([{"cmd": "follow", "epoch": 7}], "stale_epoch"),
        ([{"cmd": "follow", "epoch": before["epoch"]}], "no_arm"),
    ]
    for (parts, code), kind in itertools.product(cases, (zmq.REQ, zmq.DEALER)):
        reply = daemon.send_raw(*parts, kind=kind)
        assert reply["ok"] is False, parts
        assert reply["error"]["code"] == code, parts
        assert reply["error"]["message"]
    after = daemon.client.status()
    assert after["ticks"] > before["ticks"]
    for key in ("state", "epoch", "loop_pid", "following"):
        assert after[key] == before[key], key


def test_every_request_of_burst_gets_reply_with_its_id(daemon):
    assert daemon.send_raw({"cmd": "nonsense", "id": "a"})["id"] == "a"
    with zmq.Context.instance().socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 20_000
        socket.connect(daemon.endpoint)
        for request_id in range(300):
            socket.send(msgpack.packb({"cmd": "stop" if request_id % 3 == 0 else "reset", "id": request_id}))
        replies = {reply["id"]: reply for reply in (msgpack.unpackb(socket.recv()) for _ in range(300))}
    assert len(replies) == 300
    assert all(replies[request_id]["ok"] for request_id in range(0, 300, 3))


def test_snapshot_and_image_topics_hold_frames(daemon, frames):
    snapshot = daemon.client.snapshot()
    name = f"image_{snapshot['frame'] % 12 + 1}.png"
    assert (snapshot["image"] == read_image(frames[0] / name)).all()
    assert snapshot["y_mm"] == pytest.approx(frames[1][name][0], abs=1)
    with zmq.Context.instance().socket(zmq.SUB) as socket:
        socket.linger, socket.rcvtimeo = 0, 20_000
        socket.connect(daemon.client.status()["endpoints"]["images"])
        socket.subscribe(b"")
        messages = {topic: msgpack.unpackb(body) for topic, body in (socket.recv_multipart() for _ in range(60))}
    assert len(messages[b"input"]["tactile"]["data"]) == 128 * 128
    assert messages[b"preview"]["saliency"]["shape"] == [40, 40]


def test_invalid_bundle_leaves_previous_one_loaded(daemon, tmp_path):
    bundle = shutil.copytree(SHIPPED, tmp_path / "bundle")
    assert daemon.client.load(bundle)["bundle"] == str(bundle)
    with pytest.raises(DaemonError, match="bad_bundle"):
        daemon.client.load(tmp_path)
    assert daemon.client.status()["bundle"] == str(bundle)
    assert next(daemon.client.ticks())["y_mm"] is not None


def test_default_endpoints_are_private_discoverable_and_exclusive(start_daemon, frames):
    daemon = start_daemon("--replay", frames[0], default_endpoint=True)
    with Client() as client:
        paths = [Path(endpoint.removeprefix("ipc://")) for endpoint in client.status()["endpoints"].values()]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o660] * 3
    assert "another thigmo daemon" in run_cli_expect_error("daemon", "--replay", frames[0])
    assert daemon.client.status()["state"] == "idle"
    daemon.process.terminate()
    assert daemon.process.wait(30) == 0
    assert not any(path.exists() for path in paths)
    assert "no daemon is running" in run_cli_expect_error("ctl", "status")


def test_status_gives_protocol_version(daemon):
    assert daemon.client.status()["protocol_version"] == 1


def test_disabled_realtime_feature_is_reported_with_code_and_reason(daemon):
    status = daemon.client.status()
    assert status["realtime"]["fifo"] == "off: loop.priority is 0"
    assert status["realtime_details"]["fifo"] == {"code": "disabled", "reason": "loop.priority is 0"}
    assert status["realtime_details"]["pinned"]["code"] == "cpu_not_allowed"
    assert "CPU 4095" in status["realtime"]["pinned"]
    assert "CPU 4095" in daemon.log


def test_startup_errors_name_their_cause(frames, tmp_path):
    (notes := tmp_path / "notes").write_text("[loop]\nrate=1")
    write_image(tmp_path / "small/a.png", np.zeros((10, 20), np.uint8))
    replay = ("daemon", "--replay", frames[0])
    assert "unknown key loop.rate" in run_cli_expect_error(*replay, "--config", notes)
    assert "already has that path" in run_cli_expect_error(*replay, "--commands", f"ipc://{notes}")
    assert notes.is_file()
    assert "thigmo keygen" in run_cli_expect_error(*replay, "--commands", "tcp://127.0.0.1:0")
    assert "manifest.json" in run_cli_expect_error(*replay, "--bundle", tmp_path)
    assert "a.png: the frame is 20x10" in run_cli_expect_error("daemon", "--replay", tmp_path / "small")
    assert "does not exist" in run_cli_expect_error("daemon", "--replay", tmp_path / "nothing")
