"""Track the progress of a lap, and detect that it has closed or has entered a loop that excludes its start."""

import math
from collections import deque
from typing import NamedTuple

from thigmo.realtime.estimation.edge_estimator import EdgeEstimate
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.types import Pose

_POINT_SPACING_MM = 0.5
_RECENT_POINT_COUNT = 8
_MIN_LAP_LENGTH_MM = 30.0
# A lap closes within this distance of its start, and this angle of the start's normal.
_CLOSURE_RADIUS_MM = 3.0
_CLOSURE_ANGLE_DEG = 135.0
# The lap is circling if it re-enters a cell of this size within this angle of its first heading there.
_CELL_MM = 1.5
_SAME_HEADING_DEG = 45.0


class _CellEntry(NamedTuple):
    travelled_mm: float
    inward_deg: float


class LoopClosureDetector:
    """A lap that begins at the edge point `start` at the time `now_s`. `direction_sign` is as for `EdgeEstimator`.

    `points` counts the contour's points, `recent` holds the last eight, and `advanced_s` is when the last was added.
    """

    def __init__(self, start: EdgeEstimate, direction_sign: int, now_s: float) -> None:
        self.travelled_mm = 0.0
        self.point_count = 1
        self.recent_points = deque([start], maxlen=_RECENT_POINT_COUNT)
        self.advanced_s = now_s
        self.is_circling = False
        self._start = start
        self._direction_sign = direction_sign
        self._first_entries: dict[tuple[int, int], _CellEntry] = {}

    def extend(self, edge: EdgeEstimate, now_s: float) -> None:
        """Add `edge` if it is at least 0.5 mm ahead of the last point, so that a retraced span is counted once."""
        last = self.recent_points[-1]
        step_mm = math.hypot(edge.x_mm - last.x_mm, edge.y_mm - last.y_mm)
        if step_mm < _POINT_SPACING_MM:
            return
        if self._measure_ahead_mm(last, edge.x_mm, edge.y_mm) < self._measure_ahead_mm(edge, last.x_mm, last.y_mm):
            return
        self.travelled_mm += step_mm
        self.point_count += 1
        self.advanced_s = now_s
        self.recent_points.append(edge)
        if self.travelled_mm < 2 * _CLOSURE_RADIUS_MM:
            return  # A return to these cells closes the lap.
        cell = round(edge.x_mm / _CELL_MM), round(edge.y_mm / _CELL_MM)
        first_entry = self._first_entries.setdefault(cell, _CellEntry(self.travelled_mm, edge.inward_deg))
        is_reentry = self.travelled_mm - first_entry.travelled_mm > _MIN_LAP_LENGTH_MM
        self.is_circling = is_reentry and abs(wrap_deg(edge.inward_deg - first_entry.inward_deg)) < _SAME_HEADING_DEG

    def is_closed(self, pose: Pose) -> bool:
        """Return whether the tip at `pose` has returned to the start, on the same side of the object, and passed it."""
        start = self._start
        return (
            self.travelled_mm > _MIN_LAP_LENGTH_MM
            and math.hypot(pose.x_mm - start.x_mm, pose.y_mm - start.y_mm) < _CLOSURE_RADIUS_MM
            and abs(wrap_deg(self.recent_points[-1].inward_deg - start.inward_deg)) < _CLOSURE_ANGLE_DEG
            and self._measure_ahead_mm(start, pose.x_mm, pose.y_mm) >= 0
        )

    def _measure_ahead_mm(self, edge: EdgeEstimate, x_mm: float, y_mm: float) -> float:
        """Return the distance from `edge` to (`x_mm`, `y_mm`) along the direction of travel there."""
        inward_x, inward_y = edge.inward
        return self._direction_sign * ((x_mm - edge.x_mm) * inward_y - (y_mm - edge.y_mm) * inward_x)
