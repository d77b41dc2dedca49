"""Scores the laps in recordings against a reference outline, as in the saliency paper's Table II."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from scipy.spatial import KDTree

from thigmo.daemon.recording.reader import read_messages
from thigmo.models.sim.contour import score_contour
from thigmo.models.sim.course import Course
from thigmo.models.sim.shapes import load_shape
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.geometry.rotation import make_rotation_matrix
from thigmo.tools.reporting.lap_plots import draw_lap

# Alignment runs a coarse ICP from each of several initial angles, and then a fine one from the best result.
_INITIAL_ANGLE_COUNT = 36
_COARSE_POINT_COUNT = 150
_COARSE_ITERATION_COUNT = 12
_FINE_POINT_COUNT = 1500
_FINE_ITERATION_COUNT = 60
_OUTLINE_SPACING_MM = 0.05


class RecordedLap(NamedTuple):
    times_s: Float64Array
    # The tip's measured (x, y) in the robot's frame.
    points_mm: Float64Array
    # The motion's outcome or fault code, or "cut_short" if the recording ends first.
    outcome: str


class _RigidAlignment(NamedTuple):
    """Maps row vectors by `points_mm @ rotation + translation_mm`."""

    rotation: Float64Array
    translation_mm: Float64Array
    mean_squared_error_mm2: float = math.inf

    def apply(self, points_mm: Float64Array) -> Float64Array:
        return points_mm @ self.rotation + self.translation_mm


def read_laps(recording: Path) -> Iterator[RecordedLap]:
    """Yield each period of edge following in the MCAP file `recording`."""
    times_s: list[float] = []
    points_mm: list[tuple[float, float]] = []
    for _, tick in read_messages(recording, {"/tick"}):
        if tick["state"] == "following":
            times_s.append(tick["time"])
            points_mm.append((tick["robot"]["x_mm"], tick["robot"]["y_mm"]))
        elif times_s and tick["state"] in ("idle", "fault"):
            outcome = tick["fault"]["code"] if tick["fault"] else tick["outcome"]
            yield RecordedLap(np.array(times_s), np.array(points_mm), outcome)
            times_s, points_mm = [], []
    if times_s:
        yield RecordedLap(np.array(times_s), np.array(points_mm), "cut_short")


def align_to_outline(points_mm: Float64Array, outline_mm: Float64Array) -> Float64Array:
    """Return the path `points_mm`, rotated and translated to fit `outline_mm` best. It is not scaled or mirrored."""
    ring = shapely.LinearRing(outline_mm)
    outline_tree = KDTree(shapely.get_coordinates(ring.segmentize(_OUTLINE_SPACING_MM)))
    centroid_mm = np.array(ring.centroid.coords[0])
    coarse_points_mm = _resample_path(points_mm, _COARSE_POINT_COUNT)
    candidates = []
    for index in range(_INITIAL_ANGLE_COUNT):
        rotation = make_rotation_matrix(360 * index / _INITIAL_ANGLE_COUNT)
        initial = _RigidAlignment(rotation, centroid_mm - coarse_points_mm.mean(axis=0) @ rotation)
        candidates.append(_run_icp(coarse_points_mm, outline_tree, initial, _COARSE_ITERATION_COUNT))
    best = min(candidates, key=lambda candidate: candidate.mean_squared_error_mm2)
    fine_points_mm = _resample_path(points_mm, _FINE_POINT_COUNT)
    return _run_icp(fine_points_mm, outline_tree, best, _FINE_ITERATION_COUNT).apply(points_mm)


def read_setups(recordings: Sequence[Path]) -> dict[str, Any]:
    """Return the following settings and the bundle's checksum of each of `recordings`, by path."""
    setups = {str(path): next((setup for _, setup in read_messages(path, {"/setup"})), {}) for path in recordings}
    return {path: {key: setup.get(key) for key in ("bundle_sha256", "following")} for path, setup in setups.items()}


def score_recordings(recordings: Sequence[Path], shape: str, output_directory: Path) -> dict[str, Any]:
    """Score each lap in `recordings` against `shape`, plot it in `output_directory`, and return the results.

    The means are over the finished laps. An unfinished lap is not scored, because its alignment is ambiguous.
    """
    outline_mm = load_shape(shape)
    stems = [path.stem for path in recordings]
    # Recordings with the same name in different directories must not overwrite each other's plots.
    if len(set(stems)) < len(stems):
        stems = [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]
    runs, finished_scores = [], []
    for path, stem in zip(recordings, stems, strict=True):
        for number, lap in enumerate(read_laps(path), 1):
            run: dict[str, Any] = {"recording": str(path), "ending": lap.outcome}
            if lap.outcome == "lap":
                points_mm = align_to_outline(lap.points_mm, outline_mm)
                trace = np.column_stack([lap.times_s - lap.times_s[0], points_mm])
                score = score_contour(outline_mm, trace)
                outcome = score.verify_outcome(lap.outcome)
                plot_path = output_directory / f"{stem}-lap-{number}.png"
                scene = Course(outline_mm, distractors=[], start_mm=points_mm[0])
                draw_lap(scene, trace, score, outcome, f"Recorded lap {number}", plot_path)
                run |= score._asdict() | {"ending": outcome, "picture": str(plot_path)}
                if score.lap:
                    finished_scores.append(score)
            runs.append(run)
    if not runs:
        raise ThigmoError(f"no edge is followed in {', '.join(map(str, recordings)) or 'the recordings given'}")
    result: dict[str, Any] = {"laps": len(finished_scores)}
    if finished_scores:
        result["mean_error_mm"] = float(np.mean([score.mean_error_mm for score in finished_scores]))
        result["speed_mm_s"] = float(np.mean([score.speed_mm_s for score in finished_scores]))
    return result | {"runs": runs}


def _resample_path(points_mm: Float64Array, count: int) -> Float64Array:
    """Return `count` points evenly spaced along the path, so that a pause adds no weight to the fit."""
    # Each point is doubled, because a LineString needs at least two.
    path = shapely.LineString(np.repeat(points_mm, 2, axis=0))
    samples = shapely.line_interpolate_point(path, np.linspace(0, 1, count), normalized=True)
    return np.asarray(shapely.get_coordinates(samples))


def _run_icp(
    points_mm: Float64Array, outline_tree: KDTree, alignment: _RigidAlignment, iteration_count: int
) -> _RigidAlignment:
    """Refine `alignment` of `points_mm` by the iterative closest point algorithm."""
    source = points_mm @ (1, 1j)
    for _ in range(iteration_count):
        distances_mm, nearest_indices = outline_tree.query(alignment.apply(points_mm))
        nearest_mm = outline_tree.data[nearest_indices]
        target = nearest_mm @ (1, 1j)
        # With points as complex numbers, the least-squares rotation is the argument of their covariance.
        angle_rad = np.angle(np.vdot(source - source.mean(), target - target.mean()))
        rotation = make_rotation_matrix(math.degrees(angle_rad))
        translation_mm = nearest_mm.mean(axis=0) - points_mm.mean(axis=0) @ rotation
        alignment = _RigidAlignment(rotation, translation_mm, float((distances_mm**2).mean()))
    return alignment
