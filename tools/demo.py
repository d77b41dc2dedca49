"""Follow one lap of a cluttered shape on the simulated rig, through the real daemon, sockets and arm driver."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.progress import Progress

from thigmo.daemon.client import Client, DaemonError
from thigmo.daemon.config.loader import check_following
from thigmo.daemon.config.schema import Config
from thigmo.daemon.launcher import launch_daemon
from thigmo.daemon.supervisor.contour_recorder import render_contour_files
from thigmo.models.bundle import read_bundle
from thigmo.models.io.outputs import Outputs
from thigmo.models.pca import SHIPPED_PCA
from thigmo.models.pca.runtime_loader import load_runtime_model
from thigmo.models.sim.contour import score_contour
from thigmo.models.sim.course import Course
from thigmo.models.sim.rigs.conditions import (
    TABLE_Z_MM,
    Conditions,
    build_rig_limits,
    choose_start_yaw_deg,
    compute_shape_origin_mm,
)
from thigmo.models.sim.run_monitor import RunMonitor
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.config.following import Following
from thigmo.tools.emulators.defaults import ArmName
from thigmo.tools.emulators.rig_process import (
    SHARED_CPU_LOOP_CONFIG,
    TIMEOUT_MARGIN_S,
    add_timeout_margin,
    build_rig_config,
    launch_rig,
)
from thigmo.tools.reporting.figure_export import check_figure_paths
from thigmo.tools.reporting.lap_plots import draw_lap

_POLL_INTERVAL_S = 0.02
_BROWSER_START_S = 2.0


class _DemoLap(NamedTuple):
    # The tip's true path while following. Its columns are t_s, x_mm and y_mm.
    trace: Float64Array
    termination_reason: str
    final_status: dict[str, Any]


def run_demo(
    course: Course,
    following: Following,
    *,
    conditions: Conditions,
    arm: ArmName,
    seed: int,
    bundle_directory: Path | None,
    pca_path: Path | None,
    output_directory: Path,
    outputs: Outputs,
    open_monitor: bool,
    progress: Progress,
) -> dict[str, Any]:
    """Follow `course` with the settings `following`, and return the result as `--json` prints it.

    The trace, the measured contour and a figure are written to `output_directory`. `bundle_directory` and `pca_path`
    default to the shipped models. With `open_monitor`, the monitor page is opened in a browser first.
    """
    check_following(following, build_rig_limits(course))
    uses_pca = following.backend_name == "pca"
    rz_range_deg = None
    if uses_pca:
        pca_path = pca_path or SHIPPED_PCA
        rz_range_deg = load_runtime_model(pca_path).rz_range_deg
    yaw_deg = choose_start_yaw_deg(course, rz_range_deg or read_bundle(bundle_directory).manifest.ranges.rz_deg)
    trace_path = output_directory / "trace.csv"
    contour_path = output_directory / "contour.csv"
    figure_path = output_directory / "path.png"
    outputs.check(trace_path, contour_path, contour_path.with_suffix(".svg"))
    check_figure_paths(figure_path)
    base_config = Config(
        bundle=str(bundle_directory) if bundle_directory else None,
        pca=str(pca_path) if pca_path else None,
        loop=SHARED_CPU_LOOP_CONFIG,
        following=following,
    )

    ground_truth: list[list[float]] = []
    start_task = progress.add_task("starting the rig and the daemon", total=1)
    with launch_rig(course, conditions, seed, yaw_deg, ground_truth, arm) as hardware:
        config = add_timeout_margin(build_rig_config(base_config, hardware, course, conditions), TIMEOUT_MARGIN_S)
        with launch_daemon(config) as (client, _), _open_monitor(client) if open_monitor else nullcontext():
            if client.status()["depth_offset_mm"] is None and not uses_pca:
                client.touch_off()
                client.wait()
            progress.advance(start_task)
            trace, ending, status = _follow_lap(client, course, following.top_speed_mm_s, ground_truth, progress)
            contour = client.contour() if len(trace) else {"points_mm": [], "ending": ending}

    score = score_contour(course.outline_mm, trace)
    ending = score.verify_outcome(ending)
    with outputs.open(trace_path) as file:
        np.savetxt(file, trace, fmt="%.4f", delimiter=",", header="t_s,x_mm,y_mm", comments="")
    # Convert the contour from the arm's frame to the shape's.
    shape_origin_mm = (*compute_shape_origin_mm(course), TABLE_Z_MM)
    contour["points_mm"] = np.reshape(contour["points_mm"], (-1, 3)) - shape_origin_mm + (hardware.base_x_mm, 0, 0)
    for path, text in render_contour_files(contour, contour_path.with_suffix("")).items():
        outputs.write(path, text)
    saliency = following.saliency and not uses_pca
    title = f"Simulated, {following.controller.upper()} {'with' if saliency else 'without'} saliency"
    draw_lap(course, trace, score, ending, title, figure_path)
    return {
        "simulated": True,
        **score._asdict(),
        "lap": ending == "lap",
        "ending": ending,
        "fault": status["fault"],
        "arm": arm,
        "controller": following.controller,
        "saliency": saliency,
        "distractors": len(course.distractors),
        "ticks": status["ticks"],
        "missed": status["missed"],
        "trace": str(trace_path),
        "contour": str(contour_path),
        "picture": str(figure_path),
    }


@contextmanager
def _open_monitor(client: Client) -> Iterator[None]:
    import webbrowser

    from thigmo.tools.monitor.server import serve_monitor

    with serve_monitor(client.endpoint, 0) as url:
        print(f"Watch at {url}", file=sys.stderr, flush=True)
        webbrowser.open(url)
        time.sleep(_BROWSER_START_S)
        yield


def _follow_lap(
    client: Client, course: Course, speed_mm_s: float, ground_truth: list[list[float]], progress: Progress
) -> _DemoLap:
    """Run `follow` until it ends or is aborted. The rig appends rows of time, x and y to `ground_truth`."""
    task = progress.add_task("following the edge", total=course.perimeter_mm)
    monitor = RunMonitor(course, speed_mm_s)
    started_s = time.monotonic()
    following_times_s: list[float] = []
    client.follow()
    while (status := client.status())["state"] not in ("idle", "fault"):
        if status["state"] == "following":
            following_times_s.append(time.monotonic())
            progress.update(task, completed=status["travelled_mm"])
            _, x_mm, y_mm = ground_truth[-1]
            if monitor.should_abort(time.monotonic() - started_s, x_mm, y_mm):
                with suppress(DaemonError):  # The lap may have ended since the status was read.
                    client.retract()
        time.sleep(_POLL_INTERVAL_S)
    if status["outcome"] == "lap":
        progress.update(task, completed=course.perimeter_mm)
    trace = np.empty((0, 3))
    if following_times_s:
        first_s, last_s = following_times_s[0], following_times_s[-1]
        rows = [(time_s - first_s, x_mm, y_mm) for time_s, x_mm, y_mm in ground_truth if first_s <= time_s <= last_s]
        trace = np.reshape(rows, (-1, 3))
    fault_code = status["fault"]["code"] if status["fault"] else None
    return _DemoLap(trace, monitor.get_termination_reason(fault_code, status["outcome"]), status)
