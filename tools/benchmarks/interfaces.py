"""Time every feature through the CLI, Python and ZeroMQ, at a typical input size and at ten times that."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgpack
import numpy as np
import zmq
from rich.progress import Progress

from thigmo.daemon.client import Client
from thigmo.daemon.config.schema import Config
from thigmo.daemon.launcher import launch_daemon
from thigmo.daemon.protocol.codec import Message
from thigmo.daemon.transport.endpoints import Socket
from thigmo.models.contact.channels import CHANNELS
from thigmo.models.images import write_image
from thigmo.models.io.outputs import Outputs
from thigmo.models.pca import SHIPPED_PCA
from thigmo.models.pca.tap_io import write_taps
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.benchmarks.control_loop import measure_memory_mb
from thigmo.tools.benchmarks.pca import simulate_frames
from thigmo.tools.emulators.rig_process import start_default_rig
from thigmo.tools.pca.paper_experiments import EXPERIMENTS, simulate
from thigmo.tools.recording.recorder import record

_IMAGE_COUNT = 200
_TAP_COUNT = 15_000
_ROW_COUNT = 100_000
_RECORDING_S = 3.0
# The multiples of those sizes, by their keys in the result.
_SCALES = {"usual": 1, "ten_times": 10}
_COMMANDS: dict[str, Message] = {"status": {}, "stop": {}, "set": {"kp": 20.0}, "snapshot": {}}
_REQUEST_COUNT = 100
_CONCURRENT_CLIENT_COUNT = 10

_CLI_COMMAND = [sys.executable, "-P", "-c", "from thigmo.tools.cli import main; main()"]
# A child's peak memory starts from its parent's, so a small intermediate process starts the command.
_MEASURE_PROCESS = """
import os, subprocess, sys, time
start_s = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start_s, usage.ru_maxrss / 1e3)
sys.exit(1 if status else 0)
"""
# The first call pays for the imports, which a Python program does only once.
_MEASURE_SECOND_CALL = """
import contextlib, io, sys, time
from thigmo.tools.cli import app
with contextlib.redirect_stdout(io.StringIO()):
    app(sys.argv[1:])
    start_s = time.perf_counter()
    app(sys.argv[1:])
print(time.perf_counter() - start_s)
"""

type _Arguments = list[str | Path]


class _BenchmarkCase(NamedTuple):
    title: str
    size: int
    arguments: _Arguments


def benchmark_interfaces(progress: Progress) -> Message:
    """Return the time and peak memory of each command. `cli_s` includes Python's start-up, and `python_s` does not."""
    features: Message = {}
    with tempfile.TemporaryDirectory(prefix="thigmo-") as name:
        directory = Path(name)
        with contextlib.ExitStack() as cleanup:
            client, pid = cleanup.enter_context(launch_daemon(start_default_rig(Config(), cleanup)))
            commands = _time_daemon_commands(client)
            commands["daemon_mb"] = measure_memory_mb([pid, client.status()["loop_pid"]])
            for scale in progress.track(_SCALES.values(), description="recording"):
                record(client, directory / f"{scale}.mcap", Outputs("bench"), scale * _RECORDING_S, lambda: True)
        for key, scale in _SCALES.items():
            cases = list(_prepare_cases(directory, scale))
            for case in progress.track(cases, description=f"timing at {scale} times the typical size"):
                timings = {**_time_cli(case.arguments), "python_s": _time_python_call(case.arguments)}
                features.setdefault(case.title, {})[key] = {"size": case.size, **timings}
    fastest_help = min((_time_cli(["--help"]) for _ in range(5)), key=lambda timings: timings["cli_s"])
    return {"help": fastest_help, "commands": commands, "features": features}


def _prepare_cases(directory: Path, scale: int) -> Iterator[_BenchmarkCase]:
    """Write each case's inputs to `directory`, at `scale` times the typical size."""

    def build_case(title: str, size: int, arguments: _Arguments, output_name: str) -> _BenchmarkCase:
        return _BenchmarkCase(title, size, [*arguments, "--force", "--out", directory / output_name])

    image_count = scale * _IMAGE_COUNT
    images = directory / f"images-{scale}"
    _write_frames(images, image_count)
    yield build_case("predict", image_count, ["predict", images], "poses.csv")
    yield build_case("pca classify, images", image_count, ["pca", "classify", SHIPPED_PCA, images], "pins.csv")

    tap_count = scale * _TAP_COUNT
    train_path, test_path = _write_tap_files(directory, tap_count)
    model_path = directory / "model.npz"
    yield build_case("pca fit", tap_count, ["pca", "fit", train_path], model_path.name)
    yield build_case("pca classify", tap_count, ["pca", "classify", model_path, test_path], "predictions.csv")
    yield build_case("pca report", tap_count, ["pca", "report", model_path, test_path], "pca.html")

    row_count = scale * _ROW_COUNT
    table_path = directory / "rows.csv"
    _write_prediction_table(table_path, row_count)
    yield build_case("taceva report", row_count, ["taceva", "report", table_path], "taceva")

    duration_s = round(scale * _RECORDING_S)
    recording_path = directory / f"{scale}.mcap"
    yield build_case("export", duration_s, ["export", recording_path], "ticks.csv")
    yield _BenchmarkCase("replay", duration_s, ["replay", recording_path])


def _write_frames(directory: Path, count: int) -> None:
    frames, _ = simulate_frames("tactip-331")
    for index in range(count):
        if index < len(frames):
            write_image(directory / f"{index}.png", frames[index])
        else:
            shutil.copy(directory / f"{index % len(frames)}.png", directory / f"{index}.png")


def _write_tap_files(directory: Path, tap_count: int) -> tuple[Path, Path]:
    icub = EXPERIMENTS["icub"]
    experiment = icub._replace(locations_mm=np.linspace(0.001, 30, tap_count // len(icub.identities)))
    paths = directory / "train.npz", directory / "test.npz"
    for taps, path in zip(simulate(experiment, 0), paths, strict=True):
        write_taps(taps, path)
    return paths


def _write_prediction_table(path: Path, row_count: int) -> None:
    rng = np.random.default_rng(0)
    true = rng.uniform((-8, -8, 0.1, -1, -1, 0.1), (8, 8, 1, 1, 1, 2), (row_count, len(CHANNELS)))
    header = ",".join([*CHANNELS, *(f"{name}_pred" for name in CHANNELS)])
    np.savetxt(path, np.hstack([true, rng.normal(true, 0.05)]), fmt="%.4f", delimiter=",", header=header, comments="")


def _time_daemon_commands(client: Client) -> Message:
    """Return each command's median latency through each interface, from one client and from ten at once."""

    def time_python_client(name: str) -> list[float]:
        with Client(client.endpoint) as own_client:
            return _time_requests_ms(lambda: own_client.request(name, **_COMMANDS[name]))

    def time_zeromq_client(name: str) -> list[float]:
        socket: Socket = zmq.Context.instance().socket(zmq.REQ)
        with socket, socket.connect(client.endpoint):
            request = msgpack.packb({"cmd": name, **_COMMANDS[name]})
            return _time_requests_ms(lambda: (socket.send(request), socket.recv()))

    result: Message = {}
    with ThreadPoolExecutor(_CONCURRENT_CLIENT_COUNT) as pool:
        for name, fields in _COMMANDS.items():
            settings = [f"{key}={value}" for key, value in fields.items()]
            arguments: _Arguments = ["ctl", name, *settings, "--commands", client.endpoint]
            timings = {"cli_s": min(_time_cli(arguments)["cli_s"] for _ in range(3))}
            for interface, time_client in (("python", time_python_client), ("zeromq", time_zeromq_client)):
                for suffix, client_count in (("", 1), ("_ten_clients", _CONCURRENT_CLIENT_COUNT)):
                    latencies_ms = list(pool.map(time_client, [name] * client_count))
                    timings[f"{interface}_ms{suffix}"] = float(np.median(latencies_ms))
            result[name] = timings
    return result


def _time_requests_ms(send_request: Callable[[], object]) -> list[float]:
    latencies_ms = []
    for _ in range(_REQUEST_COUNT):
        start_s = time.perf_counter()
        send_request()
        latencies_ms.append((time.perf_counter() - start_s) * 1e3)
    return latencies_ms


def _time_cli(arguments: _Arguments) -> dict[str, float]:
    duration_s, peak_mb = _run_measurement(["-S", "-c", _MEASURE_PROCESS, *_CLI_COMMAND], arguments)
    return {"cli_s": duration_s, "peak_mb": peak_mb}


def _time_python_call(arguments: _Arguments) -> float:
    (duration_s,) = _run_measurement(["-P", "-c", _MEASURE_SECOND_CALL], arguments)
    return duration_s


def _run_measurement(python_options: list[str], arguments: _Arguments) -> list[float]:
    command = [sys.executable, *python_options, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise ThigmoError(f"`thigmo {arguments[0]}` failed: {process.stderr.strip().splitlines()[-1]}")
    return [float(value) for value in process.stdout.split()]
