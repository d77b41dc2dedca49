"""The wire protocol, the commands that talk to a daemon, its state files, and the documented Python examples."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq
from mcap.reader import make_reader

from compatibility.adapter import EXECUTABLE, start_emulated_rig
from compatibility.harness import (
    GOLDEN,
    LONG_TIMEOUTS,
    ROOT,
    assert_contains,
    assert_keys_match_snapshot,
    format_toml_tables,
    list_keys,
    read_csv,
    read_json,
    run_and_compare_keys,
    run_daemon,
    wait_until,
)
from thigmo.daemon.client import Client, DaemonError

STATES = ["idle", "moving", "jogging", "descending", "following", "retracting", "fault"]
# 0.5 mm above the middle of the golden calibration's reference edge.
START_POSE = {"x_mm": 295.0, "y_mm": -40.0, "z_mm": -39.5}
MOTION_FIELDS = {
    "follow": {},
    "touch_off": {},
    "tap": {"top_mm": -40, "depth_mm": 2, "active": True, "max_taps": 2, "raw": True},
    "move": {"x_mm": 300, "y_mm": -40, "z_mm": -30, "r_deg": 0, "speed_mm_s": 2},
    "velocity": {"x_mm_s": 1, "y_mm_s": 1, "z_mm_s": 1, "r_deg_s": 1},
    "retract": {"distance_mm": 1},
}


def find_documentation_examples():
    """Return the Python blocks of the released and the current documentation, by name and without duplicates."""
    names = {path.read_text(): f"released-{path.name[5:-7]}" for path in sorted(GOLDEN.glob("examples/docs_*"))}
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))):
        for index, code in enumerate(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)):
            names.setdefault(code, f"{page.stem}-{index}")
    return [pytest.param(code, id=name) for code, name in names.items()]


def read_released_example(name):
    return (GOLDEN / "examples" / f"{name}.py.txt").read_text()


def tare_when_settled(client):
    """The daemon rejects `tare` until the arm has been at rest for 0.4 s."""

    def try_tare():
        with suppress(DaemonError):
            return client.tare()

    wait_until(try_tare, 30)


@pytest.fixture(scope="module")
def shared_daemon(unpacked_golden_directory):
    """A client of a daemon at the default endpoint, with the golden calibration and models, and that daemon's home."""
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tg-")))
        for name in ("calibration.json", "regressor.onnx", "grid-model.npz"):
            shutil.copy(unpacked_golden_directory / name, home)
        tables, close_rig = start_emulated_rig()
        stack.callback(close_rig)
        limits = {"max_indentation_mm": 7, "max_force_n": 10, "max_force_age_s": 2, "max_stall_s": 2, "max_lead_mm": 30}
        limits["max_press_mm_s"] = 5
        endpoint = f"ipc://{home}/thigmo/daemon"
        (home / "thigmo").mkdir(0o700)
        tables |= {"loop": {"rate_hz": 100}, "limits": LONG_TIMEOUTS | limits, "endpoints": {"commands": endpoint}}
        (home / "rig.toml").write_text(
            'sensor = "tactip"\ncalibration = "calibration.json"\nstate_dir = "state"\n'
            'pca = "grid-model.npz"\nregressor = "regressor.onnx"\n' + format_toml_tables(tables)
        )
        client = stack.enter_context(run_daemon(home / "rig.toml", endpoint))
        tare_when_settled(client)
        yield client, home


@pytest.fixture
def client(shared_daemon, monkeypatch):
    """The shared daemon's client, with the arm idle at START_POSE and laps limited to 3 mm."""
    client, home = shared_daemon
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(home))
    client.stop()
    client.reset()
    client.set(indentation_mm=2.5, max_distance_mm=3, speed_mm_s=30, descent_mm_s=6)
    if client.status()["robot"]["z_mm"] < START_POSE["z_mm"] - 0.1:
        client.move(z_mm=START_POSE["z_mm"])
        client.wait(60)
    client.move(**START_POSE, speed_mm_s=40)
    client.wait(60)
    return client


def send_raw_command(endpoint, message):
    with zmq.Context.instance().socket(zmq.REQ) as requester:
        requester.linger, requester.rcvtimeo = 0, 30_000
        requester.connect(endpoint)
        requester.send(message if isinstance(message, bytes) else msgpack.packb(message))
        return msgpack.unpackb(requester.recv())


def read_mcap(path):
    """Return a mapping of each topic to its messages, and the `thigmo` metadata."""
    topics = {}
    with Path(path).open("rb") as file:
        reader = make_reader(file)
        for _, channel, message in reader.iter_messages():
            topics.setdefault(channel.topic, []).append(json.loads(message.data))
        return topics, next(record.metadata for record in reader.iter_metadata() if record.name == "thigmo")


def run_python(code, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["example.py", *arguments])
    exec(code, {"__name__": "__main__"})


def test_wire_keeps_commands_fields_and_error_codes(client):
    endpoint = client.status()["endpoints"]["commands"]

    def get_error_code(message):
        reply = send_raw_command(endpoint, message)
        assert (reply["ok"], type(reply["error"]["message"])) == (False, str)
        return reply["error"]["code"]

    for name, fields in MOTION_FIELDS.items():
        assert get_error_code({"cmd": name, "epoch": "old", **fields}) == "stale_epoch", name
    for field in ("bundle", "pca", "regressor"):
        assert get_error_code({"cmd": "load", field: "absent"}) == "bad_bundle"
    assert get_error_code({"cmd": "move", "unknown_field": 1}) == "bad_argument"
    assert get_error_code({"cmd": "move", "epoch": client.status()["epoch"], "z_mm": 500}) == "out_of_range"
    assert get_error_code({"cmd": "deploy"}) == "not_ready"
    assert get_error_code({"cmd": "dance"}) == "unknown_command"
    assert get_error_code(b"\xc1") == "malformed"
    assert get_error_code(bytes(20_000)) == "too_large"
    replies = {
        name: send_raw_command(endpoint, {"cmd": name, "id": 7, **fields})
        for name, fields in {
            "status": {},
            "set": client.status()["following"],
            "snapshot": {"size_px": 112},
            "stop": {},
            "reset": {},
        }.items()
    }
    assert {(reply["ok"], reply["id"]) for reply in replies.values()} == {(True, 7)}
    assert_keys_match_snapshot("wire-replies", replies)


def test_status_reports_golden_calibration_and_models(client):
    status, calibration = client.status(), read_json(GOLDEN / "calibration.json")
    assert not any(status["problems"].values())
    assert_contains(status["reference_edge"], calibration["edge"])
    assert_contains(status["mounting"], calibration["mounting"])
    assert_contains(status["limits"]["workspace"], calibration["workspace"])
    assert np.isfinite(list(status["contact"].values())).all()
    assert_keys_match_snapshot("regressor-channels", status["contact"])


@pytest.mark.usefixtures("golden")
def test_following_keeps_telemetry_recording_and_contour_keys(client):
    endpoints, messages = client.status()["endpoints"], {}
    with (
        zmq.Context.instance().socket(zmq.SUB) as subscriber,
        subprocess.Popen([EXECUTABLE, "record", "--out", "new.mcap", "--json"], stdout=subprocess.PIPE) as recorder,
    ):
        try:
            subscriber.rcvhwm = 0
            subscriber.subscribe(b"")
            for name in ("telemetry", "images"):
                subscriber.connect(endpoints[name])
            wait_until(Path("new.mcap").exists)
            assert run_and_compare_keys("ctl follow", "--wait")["outcome"] == "distance_limit"
        finally:
            recorder.terminate()
        assert_keys_match_snapshot("json/record", json.loads(recorder.stdout.read()))
        while subscriber.poll(0):
            topic, payload = subscriber.recv_multipart()
            messages.setdefault(topic.decode(), []).append(msgpack.unpackb(payload))
    for topic in ("tick", "input", "preview", "setup"):
        assert_keys_match_snapshot(f"telemetry-{topic}", messages[topic])
    assert all(STATES[tick["state_id"]] == tick["state"] for tick in messages["tick"])
    assert {"descending", "following", "retracting"} <= {tick["state"] for tick in messages["tick"]}
    assert all(messages["preview"][-1][name] for name in ("camera", "tactile", "depth_mm", "saliency"))

    (actual, actual_metadata), (expected, expected_metadata) = read_mcap("new.mcap"), read_mcap("follow.mcap")
    # Only the golden recording holds a `set` command.
    assert list_keys(expected) - list_keys(actual) <= {"/input.commands.fields.kp"}
    assert_contains(actual_metadata, expected_metadata)

    run_and_compare_keys("ctl contour", "--out", "new-contour")
    assert_keys_match_snapshot("wire-contour", client.contour())
    assert list(read_csv("new-contour.csv"))[:3] == list(read_csv("contour.csv"))
    actual_names, expected_names = (
        set(re.findall(r"<\w+|[\w-]+=", Path(name).read_text())) for name in ("new-contour.svg", "contour.svg")
    )
    assert actual_names >= expected_names


def test_tap_keeps_keys(client):
    assert_keys_match_snapshot("wire-tap", client.tap(depth_mm=3, raw=True))


@pytest.mark.usefixtures("golden")
def test_commands_keep_json_keys(client):
    run_and_compare_keys("ctl status")
    run_and_compare_keys("doctor")
    run_and_compare_keys("ctl snapshot", "--out", "frame.png")
    tare_when_settled(client)
    run_and_compare_keys("ctl tare")
    run_and_compare_keys("ctl relight")
    run_and_compare_keys("ctl set", "kp=20")
    run_and_compare_keys("ctl load", "regressor.onnx")
    run_and_compare_keys("ctl velocity", "--z-mm-s", 1)
    run_and_compare_keys("ctl retract", "--distance-mm", 1, "--wait")
    run_and_compare_keys("ctl move", "--z-mm", -37)
    run_and_compare_keys("ctl stop")
    run_and_compare_keys("ctl reset")
    with subprocess.Popen([EXECUTABLE, "monitor", "--json"], stdout=subprocess.PIPE) as monitor:
        output = monitor.stdout.readline()
        monitor.terminate()
    assert_keys_match_snapshot("json/monitor", json.loads(output))


@pytest.mark.usefixtures("client", "golden")
def test_collection_resumes():
    table, settings = (Path("collection", name).read_text() for name in ("targets.csv", "collection.json"))
    result = run_and_compare_keys("collect", "--out", "collection", "--count", 2)
    assert (result["already_there"], result["contacts"]) == (2, 2)
    assert Path("collection/targets.csv").read_text() == table
    assert Path("collection/collection.json").read_text() == settings


@pytest.mark.usefixtures("golden")
@pytest.mark.parametrize("code", find_documentation_examples())
def test_documentation_example_runs(code, request, monkeypatch, capsys):
    if "Client" in code:
        request.getfixturevalue("client")
    run_python(code, monkeypatch)
    expected_pattern = {
        "released-pca": r"^\d+ -?\d\.\d+ 1\.0$",
        "released-protocol": r"^following -?\d.*^idle ",
        "released-simulator": r"^lap ContourScore\(lap=True, coverage=",
        "released-taceva": r"^0\.2 undefined: ",
    }.get(request.node.callspec.id, "")
    assert re.search(expected_pattern, capsys.readouterr().out, re.MULTILINE | re.DOTALL)


@pytest.mark.usefixtures("client")
def test_client_example_runs(monkeypatch, capsys):
    code = read_released_example("python_client")
    run_python(code, monkeypatch)
    assert "distance_limit with" in capsys.readouterr().out


@pytest.mark.usefixtures("golden")
def test_saliency_example_runs(monkeypatch, capsys):
    code = read_released_example("saliency_plugin")
    run_python(code, monkeypatch, "frames/image_1.png")
    assert re.search(r"y -?\d\.\d+ mm, Rz", capsys.readouterr().out)


def test_grasp_example_runs(tmp_path, monkeypatch, capsys):
    code = read_released_example("icub_grasp")
    rng = np.random.default_rng(0)
    for name in ("ball", "bottle"):
        pressures = rng.uniform(0, 100, (5, 12))
        for index in range(5):
            steps = (pressures * step + rng.normal(size=(5, 12)) for step in range(4))
            lines = (f"0\n0\n{'\n'.join(' '.join(map(str, row)) for row in step)}\n" for step in steps)
            (tmp_path / f"{name}_{index}.txt").write_text("header\n" + "".join(lines))
    run_python(code, monkeypatch, str(tmp_path))
    assert "thigmo's defaults: 100.0%" in capsys.readouterr().out


def test_controller_example_follows_edge_until_stopped(client):
    code = read_released_example("own_controller")
    command = [sys.executable, "-c", code, client.status()["endpoints"]["commands"]]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as controller:
        try:
            wait_until(lambda: controller.poll() is not None or client.status()["robot"]["x_mm"] > 298)
            assert controller.poll() is None, controller.stderr.read()
        finally:
            client.stop()
        assert controller.stderr.read().startswith("velocity: ")


def test_own_drivers_start_with_golden_state_and_keys(golden):
    """One daemon covers the plug-in drivers, the key files, fault.json and deployed.json."""
    code = read_released_example("own_drivers")
    Path("own_drivers.py").write_text(code)
    deployment = read_json("deployed.json")
    shutil.copytree("bundle", f"state/camera/{deployment['folder']}")
    shutil.copy("deployed.json", "state/camera")
    shutil.copy("fault.json", "state")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        endpoint = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    tables = {
        "camera": {"source": "none", "driver": "own_drivers:NoiseCamera"},
        "arm": {"address": "pretend", "driver": "own_drivers:PretendArm"},
        "arm.options": {"ceiling_mm": 21},
        "limits": LONG_TIMEOUTS,
        "endpoints": {
            "commands": endpoint,
            "secret_key": "keys/daemon.key_secret",
            "allowed_keys": ["keys/client.key"],
        },
    }
    Path("own.toml").write_text('sensor = "tactip"\nstate_dir = "state"\n' + format_toml_tables(tables))
    search_path = os.pathsep.join(filter(None, [str(golden), os.environ.get("PYTHONPATH")]))
    keys = {"key": "keys/client.key_secret", "server_key": "keys/daemon.key"}
    with run_daemon(golden / "own.toml", endpoint, {"PYTHONPATH": search_path}, **keys) as client:
        status, fault = client.status(), read_json("fault.json")
        assert_contains(status["fault"], {key: fault[key] for key in ("code", "message")})
        assert Path(status["bundle"]).name == deployment["folder"]
        assert status["arm_method"] == "jumps to each goal"

        client.reset()
        with pytest.raises(DaemonError, match="cannot go above 21"):
            client.retract(distance_mm=10)
            client.wait(60)
        wait_until(lambda: Path("state/fault.json").exists() and read_json("state/fault.json")["code"] == "arm")
        assert read_json("state/fault.json").keys() >= fault.keys()

        client.reset()
        os.kill(client.status()["loop_pid"], signal.SIGKILL)
        assert wait_until(lambda: client.status()["fault"])["code"] == "loop_lost"


def test_client_reports_missing_daemon():
    with Client("ipc://absent", 0.01) as client, pytest.raises(DaemonError) as error:
        client.status()
    assert error.value.code == "no_reply"


@pytest.mark.usefixtures("golden")
def test_deploy_writes_same_keys(client, shared_daemon):
    """This test is last, as it replaces the shared daemon's bundle."""
    run_and_compare_keys("ctl deploy", "bundle")
    actual = read_json(shared_daemon[1] / "state/camera/deployed.json")
    assert_contains(actual, read_json("deployed.json") | {"folder": Path(client.status()["bundle"]).name})
