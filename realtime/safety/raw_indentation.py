"""Estimate the indentation from the skin's deformation and the tip's descent, with no perception back end."""

import math
from collections import deque

from thigmo.realtime.types import Pose

# A broad contact deforms the skin less than a sharp one. So the descent since the last frame with no contact also
# counts, until the tip has moved `_MAX_LATERAL_TRAVEL_MM`, and as far as the image confirms this fraction of it.
_MIN_CONFIRMED_FRACTION = 0.35
_MAX_LATERAL_TRAVEL_MM = 3.0
# The pins' density changes slowly at first, so their skin can be indented this far before it reads as contact.
_UNDETECTED_PIN_DEPTH_MM = 0.75
# A flickering reflection can fake or hide a light contact in any one frame.
_RECENT_FRAME_COUNT = 3


class RawIndentationEstimator:
    """A reading of `contact_mm` or more is a contact. `last_clear_pose` is the tip's in the last frame with none."""

    def __init__(self, contact_mm: float) -> None:
        self.indentation_mm = 0.0
        self.last_clear_pose: Pose | None = None
        self._contact_mm = contact_mm
        self._recent_readings_mm: deque[float] = deque(maxlen=_RECENT_FRAME_COUNT)

    @property
    def sustained_reading_mm(self) -> float:
        """The smallest reading of the last three frames."""
        return min(self._recent_readings_mm, default=0.0)

    def update(self, reading_mm: float, pose: Pose | None, has_pins: bool) -> None:
        """Process a frame whose deformation alone gives `reading_mm`, and which was captured with the tip at `pose`."""
        recent_mm = self._recent_readings_mm
        was_touching = len(recent_mm) >= 2 and min(recent_mm[-2], recent_mm[-1]) >= self._contact_mm
        recent_mm.append(reading_mm)
        self.indentation_mm = reading_mm
        clear_pose = self.last_clear_pose
        if reading_mm < self._contact_mm and not was_touching:
            self.last_clear_pose = pose
        elif pose and clear_pose and _measure_lateral_travel_mm(clear_pose, pose) < _MAX_LATERAL_TRAVEL_MM:
            undetected_mm = _UNDETECTED_PIN_DEPTH_MM if has_pins else self._contact_mm
            descent_mm = undetected_mm + clear_pose.z_mm - pose.z_mm
            self.indentation_mm = max(reading_mm, min(descent_mm, reading_mm / _MIN_CONFIRMED_FRACTION))

    def clear_readings(self) -> None:
        """Discard the recent readings, after the reference that they were measured against has changed."""
        self._recent_readings_mm.clear()

    def reset(self) -> None:
        """Discard the recent readings, and report no indentation until the next frame."""
        self.clear_readings()
        self.indentation_mm = 0.0


def _measure_lateral_travel_mm(start: Pose, end: Pose) -> float:
    return math.dist((start.x_mm, start.y_mm), (end.x_mm, end.y_mm))
