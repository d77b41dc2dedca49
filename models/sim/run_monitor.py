"""Abort a simulated lap that has left the object or has stalled."""

import shapely

from thigmo.models.sim.contour import DERAILED_MM
from thigmo.models.sim.course import Course

# The timeout is a multiple of the lap's nominal duration, plus time to unwind the wrist.
_TIMEOUT_FACTOR = 3
_TIMEOUT_MARGIN_S = 40


class RunMonitor:
    """Checks a lap of `course` at `speed_mm_s` against the ground truth, which the daemon does not have."""

    def __init__(self, course: Course, speed_mm_s: float) -> None:
        self._contour = shapely.LinearRing(course.outline_mm)
        self._timeout_s = _TIMEOUT_MARGIN_S + _TIMEOUT_FACTOR * self._contour.length / speed_mm_s
        self._abort_reason: str | None = None

    def should_abort(self, elapsed_s: float, x_mm: float, y_mm: float) -> bool:
        """Return whether the tip, at (`x_mm`, `y_mm`) in the shape's frame, has ever derailed or timed out."""
        if self._contour.distance(shapely.Point(x_mm, y_mm)) > DERAILED_MM:
            self._abort_reason = "derailed"
        elif elapsed_s > self._timeout_s:
            self._abort_reason = "stuck"
        return self._abort_reason is not None

    def get_termination_reason(self, fault_code: str | None, outcome: str | None) -> str:
        """Return the reason for the abort if there was one, otherwise the daemon's `fault_code` or `outcome`."""
        return self._abort_reason or fault_code or str(outcome)
