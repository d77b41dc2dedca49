"""The arm's recent poses, from which the pose at a frame's capture is interpolated."""

from collections import deque

from thigmo.realtime.types import ArmReading, Pose

_MAX_READING_COUNT = 512


class PoseHistory:
    """Holds the latest 512 readings, in order of time."""

    def __init__(self) -> None:
        self._readings: deque[ArmReading] = deque(maxlen=_MAX_READING_COUNT)

    def record(self, reading: ArmReading) -> None:
        """Append `reading` if it is later than the last one."""
        if not self._readings or reading.time_s > self._readings[-1].time_s:
            self._readings.append(reading)

    def interpolate_pose(self, time_s: float) -> Pose | None:
        """Return the pose at `time_s`, or None if there is no reading. Outside the history, return its nearer end."""
        if not self._readings:
            return None
        after = self._readings[-1]
        for before in reversed(self._readings):
            if before.time_s <= time_s:
                if before is after:
                    break
                fraction = (time_s - before.time_s) / (after.time_s - before.time_s)
                axes = zip(before.pose, after.pose, strict=True)
                return Pose(*(start + fraction * (end - start) for start, end in axes))
            after = before
        return after.pose
