"""Run many lock-step laps in a pool of worker processes."""

import multiprocessing
import os
import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from msgspec.structs import replace
from rich.progress import Progress
from threadpoolctl import threadpool_limits

from thigmo.models.bundle import Bundle
from thigmo.models.pca.runtime_loader import load_runtime_model
from thigmo.models.runner import load_perception
from thigmo.models.sim.contour import ContourScore, score_contour
from thigmo.models.sim.course import Course
from thigmo.models.sim.lockstep import LapRun, run_lap
from thigmo.models.sim.rigs.conditions import Conditions
from thigmo.realtime.config.following import Following
from thigmo.tools.evaluation.stop_and_go import run_stop_and_go

BASELINE = "stop-and-go"
_MAX_WORKER_COUNT = 8


class LapTrial(NamedTuple):
    """One lap to run. `controller` is a value of `following.controller`, or `BASELINE`."""

    controller: str
    course: Course
    seed: int
    following: Following


class LapResult(NamedTuple):
    trial: LapTrial
    run: LapRun
    score: ContourScore

    @property
    def ending(self) -> str:
        """The run's termination reason. It is "lap" only if the true path confirms that."""
        return self.score.verify_outcome(self.run.ending)


class LapRunner:
    """Distributes laps among the workers of `pool`. `open_lap_runner` creates one."""

    def __init__(self, pool: ProcessPoolExecutor, progress: Progress) -> None:
        self._pool = pool
        self._progress = progress

    def run(self, trials: Sequence[LapTrial], description: str) -> list[LapResult]:
        """Return the result of each of `trials`, in order. `description` labels the progress bar."""
        return list(self._progress.track(self._pool.map(_run_trial, trials), len(trials), description=description))


@contextmanager
def open_lap_runner(bundle: Bundle, pca_path: Path, conditions: Conditions, progress: Progress) -> Iterator[LapRunner]:
    """Yield a runner with one worker per core. Each loads `bundle` and the PCA model at `pca_path`."""
    bundle.require_edge_target("following an edge")
    # Load both here first, so that an invalid file gives its own error and not a broken pool.
    load_perception(bundle)
    load_runtime_model(pca_path)
    pool = ProcessPoolExecutor(
        max_workers=min(os.process_cpu_count() or 1, _MAX_WORKER_COUNT),
        mp_context=multiprocessing.get_context("spawn"),
        initializer=_initialize_worker,
        initargs=(bundle, pca_path, conditions),
    )
    try:
        yield LapRunner(pool, progress)
    finally:
        pool.shutdown(cancel_futures=True)


def summarize_laps(results: Sequence[LapResult]) -> dict[str, Any]:
    """Return the counts of `results` by termination reason, and the errors and mean speed of the finished laps."""
    scores = [result.score for result in results if result.ending == "lap"]
    summary: dict[str, Any] = {"runs": len(results), "laps": len(scores)}
    if scores:
        mean_errors_mm = np.array([score.mean_error_mm for score in scores])
        summary |= {
            "mean_error_mm": float(mean_errors_mm.mean()),
            "worst_lap_mean_error_mm": float(mean_errors_mm.max()),
            "worst_error_mm": float(np.array([score.worst_error_mm for score in scores]).max()),
            "speed_mm_s": float(np.array([score.speed_mm_s for score in scores]).mean()),
        }
    return summary | {
        "searches": sum(result.run.searches for result in results),
        "unwinds": sum(result.run.unwinds for result in results),
        "failures": dict(Counter(result.ending for result in results if result.ending != "lap")),
    }


class _LapWorker:
    """The models that one worker process keeps loaded."""

    def __init__(self, bundle: Bundle, pca_path: Path, conditions: Conditions) -> None:
        self._networks = load_perception(bundle)
        self._pca_model = load_runtime_model(pca_path)
        self._conditions = conditions
        self._rz_range_deg = bundle.manifest.ranges.rz_deg

    def run(self, trial: LapTrial) -> LapRun:
        if trial.controller == BASELINE:
            return run_stop_and_go(trial.course, self._networks, trial.seed, trial.following, self._conditions)
        following = replace(trial.following, controller=trial.controller)
        if trial.controller == "pca":
            rz_range_deg = self._pca_model.rz_range_deg or self._rz_range_deg
            return run_lap(trial.course, None, trial.seed, following, self._conditions, rz_range_deg, self._pca_model)
        return run_lap(trial.course, self._networks, trial.seed, following, self._conditions, self._rz_range_deg)


_worker: _LapWorker


def _initialize_worker(bundle: Bundle, pca_path: Path, conditions: Conditions) -> None:
    global _worker
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    cv2.setNumThreads(0)
    _worker = _LapWorker(bundle, pca_path, conditions)
    # Each core already has a worker, so BLAS threads would only contend with them.
    threadpool_limits(1)


def _run_trial(trial: LapTrial) -> LapResult:
    run = _worker.run(trial)
    return LapResult(trial, run, score_contour(trial.course.outline_mm, run.trace))
