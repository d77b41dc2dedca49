"""Score the tip's true path against the object's true contour."""

from typing import NamedTuple

import numpy as np
import shapely

from thigmo.realtime.array_types import Float64Array

LAP_TOLERANCE_MM = 3.0
DERAILED_MM = 10.0
_SAMPLE_SPACING_MM = 0.1


class ContourScore(NamedTuple):
    # Whether the path came within `LAP_TOLERANCE_MM` of every point of the contour.
    lap: bool
    # The fraction of the contour's points for which it did.
    coverage: float
    # The errors are None for a path of zero length.
    mean_error_mm: float | None
    worst_error_mm: float | None
    # The contour's length divided by the path's duration, or None without a lap.
    speed_mm_s: float | None

    def verify_outcome(self, outcome: str) -> str:
        """Return the daemon's `outcome`, or "missed_part" if it reported a lap that the true path does not confirm."""
        return "missed_part" if outcome == "lap" and not self.lap else outcome


def compute_errors_mm(outline_mm: Float64Array, points_mm: Float64Array) -> Float64Array:
    """Return the distance in mm from each (x, y) row of `points_mm` to the closed outline `outline_mm`."""
    return np.asarray(shapely.distance(shapely.LinearRing(outline_mm), shapely.points(points_mm)))


def score_contour(outline_mm: Float64Array, trace: Float64Array) -> ContourScore:
    """Score `trace`, whose columns are t_s, x_mm and y_mm, against the closed outline `outline_mm`.

    The mean error is weighted by the path's arc length, so time spent stationary does not affect it.
    """
    times_s, path_mm = trace[:, 0], trace[:, 1:]
    path = shapely.LineString(path_mm if len(trace) > 1 else None)
    if path.length == 0:
        return ContourScore(lap=False, coverage=0.0, mean_error_mm=None, worst_error_mm=None, speed_mm_s=None)
    points_mm = shapely.get_coordinates(path.segmentize(_SAMPLE_SPACING_MM))
    errors_mm = compute_errors_mm(outline_mm, points_mm)
    segment_lengths_mm = np.hypot(*np.diff(points_mm, axis=0).T)

    contour = shapely.LinearRing(outline_mm)
    contour_points = shapely.points(contour.segmentize(_SAMPLE_SPACING_MM).coords)
    shapely.prepare(path)
    is_covered = shapely.dwithin(path, contour_points, LAP_TOLERANCE_MM)
    is_lap = bool(is_covered.all())
    return ContourScore(
        lap=is_lap,
        coverage=float(is_covered.mean()),
        mean_error_mm=float(np.average((errors_mm[1:] + errors_mm[:-1]) / 2, weights=segment_lengths_mm)),
        worst_error_mm=float(errors_mm.max()),
        speed_mm_s=float(contour.length / (times_s[-1] - times_s[0])) if is_lap else None,
    )
