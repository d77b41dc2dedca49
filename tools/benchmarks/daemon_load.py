"""The daemon's latency and missed slots on the emulated rig: idle, under a flood of requests, and in a soak test."""

import subprocess
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import zmq
from rich.progress import Progress

from thigmo.daemon.client import Client, DaemonError
from thigmo.daemon.config.schema import Config
from thigmo.daemon.launcher import launch_daemon
from thigmo.daemon.system import processes
from thigmo.tools.benchmarks.control_loop import measure_memory_mb, summarize_timings
from thigmo.tools.emulators.rig_process import start_default_rig

_STALLED_SUBSCRIBER_COUNT = 10
_IDLE_REQUEST_COUNT = 3000


def check_load(flood_s: float, soak_minutes: float, progress: Progress) -> dict[str, Any]:
    """Time `status` on an idle daemon, flood it for `flood_s`, and run laps for `soak_minutes`. 0 skips either."""
    with ExitStack() as cleanup:
        client, pid = cleanup.enter_context(launch_daemon(start_default_rig(Config(), cleanup)))
        status = client.status()
        result: dict[str, Any] = {"simulated": True, "realtime": status["realtime"]}
        result["status"] = summarize_timings(np.array([_time_ms(client.status) for _ in range(_IDLE_REQUEST_COUNT)]))
        if flood_s:
            result["flood"] = run_flood(client, flood_s)
        if soak_minutes:
            result["soak"] = _run_soak(client, pid, 60 * soak_minutes, progress)
    return result


def run_flood(client: Client, seconds: float) -> dict[str, Any]:
    """Flood the `client`'s daemon for `seconds`. Return the load, the latency of `stop` and the missed slots."""
    with ExitStack() as cleanup:
        for index in range(_STALLED_SUBSCRIBER_COUNT):
            stalled: zmq.Socket[bytes] = cleanup.enter_context(zmq.Context.instance().socket(zmq.SUB))
            stalled.linger, stalled.rcvhwm = 0, 1
            stalled.connect(client.status()["endpoints"]["images" if index % 2 else "telemetry"])
            stalled.subscribe(b"")
        before = client.status()
        stops_ms = []
        generator = processes.spawn(
            "thigmo.tools.benchmarks.load_generator", client.endpoint, str(seconds), stdout=subprocess.PIPE
        )
        cleanup.enter_context(generator)
        while generator.poll() is None:
            stops_ms.append(_time_ms(client.stop))
            time.sleep(0.02)
        assert generator.stdout
        commands, malformed, replies = map(int, generator.stdout.read().split())
    sent = {"commands_per_s": commands / seconds, "malformed": malformed, "replies": replies, "stops": len(stops_ms)}
    return {**sent, "stop": summarize_timings(np.array(stops_ms)), **_count_slots(before, client.status())}


def _run_soak(client: Client, pid: int, seconds: float, progress: Progress) -> dict[str, Any]:
    """Measure memory after each lap. A client reads every tick, and requests a snapshot each second."""
    task = progress.add_task("soak test", total=seconds)
    before = client.status()
    start_s = time.monotonic()
    start = before["robot"]
    outcome_counts = Counter[str]()
    sizes_mb = []
    while time.monotonic() < start_s + seconds:
        client.reset()
        with suppress(DaemonError):
            client.retract(distance_mm=max(start["z_mm"] + 3 - client.status()["robot"]["z_mm"], 0.1))
            client.wait()
            client.move(**start, speed_mm_s=30)
            client.wait()
            client.follow()
            for tick in client.ticks(every_tick=True):
                if tick["state"] in ("idle", "fault"):
                    break
                if tick["seq"] % round(before["rate_hz"]) == 0:
                    client.snapshot()
        status = client.status()
        outcome_counts[status["fault"]["code"] if status["fault"] else status["outcome"]] += 1
        sizes_mb.append(measure_memory_mb([process_id for process_id in (pid, status["loop_pid"]) if process_id]))
        progress.update(task, completed=time.monotonic() - start_s)
    memory = {
        "first_lap_mb": sizes_mb[0],
        "halfway_mb": sizes_mb[len(sizes_mb) // 2],
        "end_mb": sizes_mb[-1],
        "most_mb": max(sizes_mb),
    }
    return {
        "minutes": (time.monotonic() - start_s) / 60,
        "endings": dict(outcome_counts),
        "memory": memory,
        **_count_slots(before, client.status()),
    }


def _count_slots(before: dict[str, Any], after: dict[str, Any]) -> dict[str, float]:
    ticks, missed = (after[key] - before[key] for key in ("ticks", "missed"))
    return {"slots": ticks + missed, "missed": missed, "missed_percent": 100 * missed / (ticks + missed)}


def _time_ms(request: Callable[[], object]) -> float:
    start_s = time.perf_counter()
    request()
    return (time.perf_counter() - start_s) * 1e3
