"""`thigmo bench`: time a complete tick against the paper's two generators, and the running daemon's scheduling."""

import itertools
import os
import platform
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import Progress

from thigmo.daemon.config.schema import Config, LoopConfig, ReplayConfig
from thigmo.daemon.launcher import launch_daemon
from thigmo.daemon.system.realtime_features import set_cpu_affinity
from thigmo.models.bundle import read_bundle
from thigmo.models.images import write_image
from thigmo.models.runner import OnnxSession, load_perception
from thigmo.models.sim.course import Course, lay_course
from thigmo.models.sim.lockstep import iterate_ticks
from thigmo.models.sim.rigs.conditions import FOLLOWING, Conditions, build_rig_limits
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.models.sim.shapes import SHAPES
from thigmo.realtime.array_types import Image
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.config.sensor import TACTILE_PX
from thigmo.realtime.config.setup import Setup
from thigmo.realtime.control_loop import ControlLoop
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.perception import PerceptionNetworks
from thigmo.realtime.state_machine import EDGE_FOLLOWING_STATES
from thigmo.realtime.tasks.edge_following import EdgeFollowingTask
from thigmo.realtime.tick import TickInputs
from thigmo.tools.benchmarks.pix2pix_baseline import build_paper_generator

_STAGE_NAMES = ("preprocess", "condepnet", "tacsalnet", "posenet")
_RECORDED_TICK_COUNT = 700
_REPLAYED_FRAME_COUNT = 100
_BASELINE_RUNS_PER_ROUND = 3


def run_benchmark(
    bundle: Path | None, round_count: int, loop_duration_s: float, rate_hz: float, progress: Progress
) -> dict[str, Any]:
    """Return the timings, in ms, of the bundle at `bundle`, or of the shipped one if that is None.

    A recording of 700 ticks is timed `round_count` times. If `loop_duration_s` is positive, a daemon then replays
    frames at `rate_hz` for that long.
    """
    setup, recording = _record_inputs(lay_course(SHAPES["square"], 0), progress)
    report: dict[str, Any] = {"cpu": _read_cpu_name(), "input": "simulated 640x480 colour frames"}
    original_affinity = os.sched_getaffinity(0)
    set_cpu_affinity(None)
    try:
        report |= _time_ticks(setup, recording, load_perception(read_bundle(bundle)), round_count, progress)
    finally:
        os.sched_setaffinity(0, original_affinity)
    if loop_duration_s > 0:
        report["loop"] = _time_daemon(recording[-_REPLAYED_FRAME_COUNT:], bundle, loop_duration_s, rate_hz, progress)
    return report


def summarize_timings(durations_ms: np.ndarray) -> dict[str, float]:
    """Return the median, the 99th percentile and the maximum of `durations_ms`."""
    median_ms, p99_ms, max_ms = np.percentile(durations_ms, [50, 99, 100]).tolist()
    return {"p50_ms": median_ms, "p99_ms": p99_ms, "worst_ms": max_ms}


def measure_memory_mb(pids: Sequence[int]) -> float:
    """Return the total resident memory of the processes `pids`, in MB."""
    page_count = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    return page_count * os.sysconf("SC_PAGE_SIZE") / 1e6


class _CallTimer:
    """Records the duration of each call of the functions that it wraps."""

    def __init__(self) -> None:
        self._durations_s: dict[str, list[float]] = defaultdict(list)

    def wrap_function(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        durations_s = self._durations_s[name]

        def run_timed(*arguments: object) -> Any:
            start_s = time.perf_counter()
            result = function(*arguments)
            durations_s.append(time.perf_counter() - start_s)
            return result

        return run_timed

    def get_durations_ms(self, name: str) -> np.ndarray:
        return np.array([duration_s * 1e3 for duration_s in self._durations_s[name]])


def _record_inputs(course: Course, progress: Progress) -> tuple[Setup, list[TickInputs]]:
    """Return the inputs of a descent and a slide on `course`, with a new frame in every tick."""
    rig = EdgeFollowingRig(course, Conditions(frame_rate_hz=251, camera_delay_s=0), seed=0)
    setup = Setup(build_rig_limits(course), Mounting(), rig.calibrate_sensor())
    loop = ControlLoop(setup, FOLLOWING)
    loop.sensors.set_networks(load_perception(read_bundle()))
    ticks = iterate_ticks(rig, loop)
    recording = [next(ticks)]
    loop.start_task(EdgeFollowingTask())
    recording += (next(ticks) for _ in progress.track(range(_RECORDED_TICK_COUNT), description="rendering frames"))
    return setup, recording


def _time_ticks(
    setup: Setup, recording: list[TickInputs], networks: PerceptionNetworks, round_count: int, progress: Progress
) -> dict[str, Any]:
    """Alternate between the ticks and the baseline, so that both are measured under the same load."""
    timer = _CallTimer()
    condepnet, tacsalnet = OnnxSession(build_paper_generator(0)), OnnxSession(build_paper_generator(1))
    image = np.random.default_rng(0).random((TACTILE_PX, TACTILE_PX), np.float32)
    tacsalnet(condepnet(image))
    run_baseline = timer.wrap_function("baseline", lambda: tacsalnet(condepnet(image)))
    shipped = load_perception(read_bundle())
    timed_stages: dict[str, Any] = {name: timer.wrap_function(name, getattr(networks, name)) for name in _STAGE_NAMES}
    first_inputs, *later_inputs = recording
    frames = [inputs.frame.pixels for inputs in later_inputs if inputs.frame]
    timed_networks = _substitute_shipped_outputs(networks._replace(**timed_stages), shipped, frames)
    for _ in progress.track(range(round_count), description="timing"):
        loop = ControlLoop(setup, FOLLOWING)
        loop.sensors.set_networks(shipped)
        loop.step(first_inputs.heartbeat_s, first_inputs)
        loop.sensors.set_networks(timed_networks)
        if skin := loop.sensors.skin:  # The raw checks binarise each frame, and the networks read their image.
            skin.summarizer.preprocess = timed_networks.preprocess
        loop.start_task(EdgeFollowingTask())
        step = timer.wrap_function("tick", loop.step)
        for inputs in later_inputs:
            step(inputs.heartbeat_s, inputs)
        if loop.state not in EDGE_FOLLOWING_STATES:
            raise ThigmoError(f"the timed ticks are incomplete, because following stopped: {loop.fault}")
        for _ in range(_BASELINE_RUNS_PER_ROUND):
            run_baseline()
    tick_ms, baseline_ms = timer.get_durations_ms("tick"), timer.get_durations_ms("baseline")
    stage_ms = {name: timer.get_durations_ms(name) for name in _STAGE_NAMES}
    stage_ms["control_and_gate"] = tick_ms - sum(stage_ms.values())
    return {
        "stages": {name: summarize_timings(durations_ms) for name, durations_ms in stage_ms.items()},
        "tick": summarize_timings(tick_ms),
        "baseline": summarize_timings(baseline_ms),
        "speedup": float(np.median(baseline_ms) / np.median(tick_ms)),
    }


def _substitute_shipped_outputs(
    networks: PerceptionNetworks, shipped: PerceptionNetworks, frames: list[Image]
) -> PerceptionNetworks:
    """Return stages that run `networks`, but return the `shipped` networks' precomputed outputs for `frames`.

    A bundle for another sensor cannot follow the simulated edge, but it can be timed while the shipped one steers.
    """
    tactile_images = [shipped.preprocess(frame).copy() for frame in frames]
    depth_maps = [shipped.condepnet(tactile).copy() for tactile in tactile_images]
    saliency_maps = [shipped.tacsalnet(depth_mm).copy() for depth_mm in depth_maps]
    poses = [shipped.posenet(saliency).copy() for saliency in saliency_maps]
    has_same_preprocessing = networks.view == shipped.view
    return shipped._replace(
        preprocess=networks.preprocess
        if has_same_preprocessing
        else _substitute_outputs(networks.preprocess, tactile_images),
        condepnet=_substitute_outputs(networks.condepnet, depth_maps),
        tacsalnet=_substitute_outputs(networks.tacsalnet, saliency_maps),
        posenet=_substitute_outputs(networks.posenet, poses),
    )


def _substitute_outputs[T](stage: Callable[[Any], T], outputs: list[T]) -> Callable[[Any], T]:
    cycled_outputs = itertools.cycle(outputs)

    def run_stage(values: Any) -> T:
        stage(values)
        return next(cycled_outputs)

    return run_stage


def _time_daemon(
    recording: list[TickInputs], bundle: Path | None, duration_s: float, rate_hz: float, progress: Progress
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="thigmo-") as frame_directory:
        for frame in filter(None, (inputs.frame for inputs in recording)):
            write_image(Path(frame_directory, f"{frame.seq}.bmp"), frame.pixels)
        started_s = time.monotonic()
        config = Config(
            bundle=str(bundle) if bundle else None, loop=LoopConfig(rate_hz), replay=ReplayConfig(frame_directory)
        )
        with launch_daemon(config) as (client, pid):
            ready_s = time.monotonic() - started_s
            status = client.status()
            pids = (pid, status["loop_pid"])
            tick_count = max(round(duration_s * status["rate_hz"]), 2)
            memory_start_mb = measure_memory_mb(pids)
            ticks = itertools.islice(client.ticks(every_tick=True), tick_count)
            rows = [
                [tick[key] for key in ("seq", "frame", "missed", "lateness_ms", "compute_ms")]
                for tick in progress.track(ticks, tick_count, description="running the daemon")
            ]
            memory_end_mb = measure_memory_mb(pids)
    tick_numbers, frame_numbers, missed_totals, lateness_ms, compute_ms = np.transpose(rows)
    run_count = int(tick_numbers[-1] - tick_numbers[0])
    missed_count = int(missed_totals[-1] - missed_totals[0])
    return {
        "rate_hz": status["rate_hz"],
        "realtime": status["realtime"],
        "ready_s": ready_s,
        "ticks": run_count,
        "new_frames": int(frame_numbers[-1] - frame_numbers[0]),
        "missed": missed_count,
        "missed_percent": 100 * missed_count / (run_count + missed_count),
        "lateness": summarize_timings(lateness_ms),
        "compute": summarize_timings(compute_ms),
        "memory_start_mb": memory_start_mb,
        "memory_end_mb": memory_end_mb,
    }


def _read_cpu_name() -> str:
    match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return match[1] if match else platform.machine()
