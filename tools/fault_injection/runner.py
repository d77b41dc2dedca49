"""Injects each fault in mid-lap, and measures the arm's response from the rig's ground truth."""

import itertools
import math
import time
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from rich.progress import Progress

from thigmo.models.sim.contour import compute_errors_mm
from thigmo.models.sim.rigs.conditions import TABLE_MM
from thigmo.realtime.types import Pose
from thigmo.tools.emulators.defaults import ArmName
from thigmo.tools.fault_injection.cases import NO_FAULT, FaultCase, StopDeadline
from thigmo.tools.fault_injection.harness import COURSE, FaultTestHarness, wait_until

_MAX_STOP_LATENESS_MS = 20.0
# After a harmless fault, the lap must continue for this distance, and within this error of the edge.
_CONTINUATION_MM = 15.0
_MAX_EDGE_ERROR_MM = 2.5
# The arm is at rest once it has not moved for this long.
_REST_WINDOW_S = 0.4
_SPEED_WINDOW_S = 0.2
_MIN_RETRACT_MM = 5.0


class FaultCaseResult(NamedTuple):
    """`passed` means that the `outcome` was an expected one, and did not change once the cause was removed."""

    outcome: str
    passed: bool
    # The speed just before the onset.
    speed_mm_s: float
    # The arrival of the stop request at the arm, from the onset and from the case's deadline.
    stop_ms: float | None = None
    past_deadline_ms: float | None = None
    # The horizontal distance to rest, from the onset and from the stop request.
    travel_mm: float | None = None
    travel_after_stop_mm: float | None = None
    lifted_mm: float | None = None
    max_depth_mm: float | None = None


def run_matrix(cases: Sequence[FaultCase], arm: ArmName, repeats: int, progress: Progress) -> dict[str, Any]:
    """Run each of `cases` `repeats` times with the default deadlines, and return the worst metrics of each."""
    rows = {}
    with ExitStack() as cleanup:
        harness = FaultTestHarness(arm, 0.0, cleanup)
        for case in progress.track(cases, description="injecting faults"):
            results = []
            for _ in range(repeats):
                harness.start_lap()
                results.append(run_case(harness, case))
            rows[case.name] = _summarize_results(case, results)
    return {"simulated": True, "arm": arm, "repeats": repeats, "cases": rows}


def run_case(harness: FaultTestHarness, case: FaultCase) -> FaultCaseResult:
    """Inject the fault of `case` while the arm of `harness` moves, measure the response, and remove the cause."""
    injected_s = time.monotonic()
    onset_s = case.inject(harness) or injected_s
    try:
        run_up = _get_path(harness, injected_s - _SPEED_WINDOW_S, injected_s)
        speed_mm_s = _compute_horizontal_length_mm(run_up) / _SPEED_WINDOW_S
        if NO_FAULT in case.expected_outcomes:
            return _measure_continuation(harness, speed_mm_s)
        return _measure_stop(harness, case, onset_s, speed_mm_s)
    finally:
        harness.clear_faults()


def compute_travel_mm(path: Sequence[Pose]) -> float:
    """Return the horizontal length of `path` up to its farthest point in its initial direction.

    That excludes backing out of a contact, which retraces the path and can end far behind its start.
    """
    offsets_mm = np.array([(pose.x_mm - path[0].x_mm, pose.y_mm - path[0].y_mm) for pose in path])
    initial_direction = offsets_mm[offsets_mm.any(axis=1).argmax()]
    farthest_index = int((offsets_mm @ initial_direction).argmax())
    return _compute_horizontal_length_mm(path[: farthest_index + 1])


def format_table(results: Mapping[str, Any]) -> str:
    """Return the `results` of `run_matrix` as a text table."""
    lines = [f"{'simulated fault':<31}{'ending':<20}{'stop (ms)':>10}{'past deadline':>15}{'travel (mm)':>13}"]
    for name, row in results["cases"].items():
        stop, past_deadline, travel = (
            "-" if row[key] is None else f"{row[key]:.1f}" for key in ("stop_ms", "past_deadline_ms", "travel_mm")
        )
        verdict = "" if row["passed"] else "  FAILED"
        lines.append(f"{name:<31}{row['ending']:<20}{stop:>10}{past_deadline:>15}{travel:>13}{verdict}")
    return "\n".join(lines)


def _summarize_results(case: FaultCase, results: list[FaultCaseResult]) -> dict[str, Any]:
    def find_max(metric: str) -> float | None:
        return max((value for value in map(attrgetter(metric), results) if value is not None), default=None)

    past_deadline_ms = find_max("past_deadline_ms")
    travel_mm = find_max("travel_mm")
    is_within_bounds = (past_deadline_ms or 0) < _MAX_STOP_LATENESS_MS and (travel_mm or 0) < case.max_travel_mm
    return {
        "ending": " or ".join(sorted({result.outcome for result in results})),
        "speed_mm_s": find_max("speed_mm_s"),
        "stop_ms": find_max("stop_ms"),
        "past_deadline_ms": past_deadline_ms,
        "travel_mm": travel_mm,
        "lifted_mm": find_max("lifted_mm"),
        "deepest_mm": find_max("max_depth_mm"),
        "passed": is_within_bounds and all(result.passed for result in results),
    }


def _measure_continuation(harness: FaultTestHarness, speed_mm_s: float) -> FaultCaseResult:
    client = harness.client
    start_s = time.monotonic()
    goal_mm = client.status()["travelled_mm"] + _CONTINUATION_MM
    wait_until(lambda: (status := client.status())["fault"] or status["travelled_mm"] > goal_mm, 10)
    status = client.status()
    if status["fault"]:
        return FaultCaseResult(status["fault"]["code"], False, speed_mm_s)
    if status["state"] != "following":
        return FaultCaseResult(status["state"], False, speed_mm_s)
    points_mm = np.array([(pose.x_mm, pose.y_mm) for pose in _get_path(harness, start_s)]) - TABLE_MM[:2]
    is_on_edge = compute_errors_mm(COURSE.outline_mm, points_mm).max() < _MAX_EDGE_ERROR_MM
    return FaultCaseResult(NO_FAULT, bool(is_on_edge and status["travelled_mm"] > goal_mm), speed_mm_s)


def _measure_stop(harness: FaultTestHarness, case: FaultCase, onset_s: float, speed_mm_s: float) -> FaultCaseResult:
    server, client = harness.server, harness.client
    depths_mm = [0.0]

    def find_stop_time_s() -> float | None:
        return min((time_s for time_s in server.emulator.stop_times_s.copy() if time_s > onset_s), default=None)

    def is_at_rest() -> bool:
        depths_mm.append(server.rig.penetration_mm)
        window_start_s = time.monotonic() - _REST_WINDOW_S
        return window_start_s > onset_s and len(set(_get_path(harness, window_start_s))) == 1

    has_come_to_rest = wait_until(is_at_rest, 10)
    if case.expects_stop_request:
        wait_until(find_stop_time_s, 3)
    stop_s = find_stop_time_s()
    deadline_s = _compute_deadline_s(harness, case, onset_s)
    path = _get_path(harness, onset_s)
    travel_after_stop_mm = None if stop_s is None else compute_travel_mm(_get_path(harness, stop_s))

    harness.clear_faults()
    wait_until(lambda: client.status()["fault"], 5)
    fault = client.status()["fault"]
    time.sleep(_REST_WINDOW_S)
    is_latched = client.status()["fault"] == fault and math.dist(server.rig.sensor_pose, path[-1]) < 1e-6

    outcome = fault["code"] if fault else "no fault"
    lifted_mm = path[-1].z_mm - min(pose.z_mm for pose in path)
    passed = (
        outcome in case.expected_outcomes
        and has_come_to_rest
        and is_latched
        and (stop_s is not None or not case.expects_stop_request)
        # The arm retracts only from an over-indentation.
        and (lifted_mm > _MIN_RETRACT_MM) == (outcome == "too_deep")
    )
    return FaultCaseResult(
        outcome=outcome,
        passed=passed,
        speed_mm_s=speed_mm_s,
        stop_ms=_compute_interval_ms(onset_s, stop_s),
        past_deadline_ms=_compute_interval_ms(deadline_s, stop_s),
        travel_mm=compute_travel_mm(path),
        travel_after_stop_mm=travel_after_stop_mm,
        lifted_mm=lifted_mm,
        max_depth_mm=max(depths_mm),
    )


def _compute_deadline_s(harness: FaultTestHarness, case: FaultCase, onset_s: float) -> float | None:
    limits, frames = harness.limits, harness.sent_frames.copy()
    match case.deadline:
        case StopDeadline.FRAME_TIMEOUT:
            return max(frame.time_s for frame in frames if not frame.is_faulty) + limits.max_frame_age_s
        case StopDeadline.FIRST_FAULTY_FRAME:
            return min(frame.time_s for frame in frames if frame.is_faulty and frame.time_s > onset_s)
        case StopDeadline.FEEDBACK_TIMEOUT:
            last_feedback_s = max(sample.time_s for sample in harness.server.trace.copy() if sample.time_s < onset_s)
            return last_feedback_s + limits.max_feedback_age_s
        case StopDeadline.HEARTBEAT_TIMEOUT:
            return onset_s + limits.max_heartbeat_age_s
        case StopDeadline.ONSET:
            return onset_s
    return None


def _compute_interval_ms(start_s: float | None, end_s: float | None) -> float | None:
    return None if start_s is None or end_s is None else (end_s - start_s) * 1e3


def _get_path(harness: FaultTestHarness, start_s: float, end_s: float = math.inf) -> list[Pose]:
    """Return the sensor's true poses, from the last one before `start_s` until `end_s`."""
    trace = list(harness.server.trace.copy())
    start_index, end_index = (bisect_left(trace, time_s, key=attrgetter("time_s")) for time_s in (start_s, end_s))
    return [sample.pose for sample in trace[max(start_index - 1, 0) : end_index]]


def _compute_horizontal_length_mm(path: Sequence[Pose]) -> float:
    return sum(math.hypot(end.x_mm - start.x_mm, end.y_mm - start.y_mm) for start, end in itertools.pairwise(path))
