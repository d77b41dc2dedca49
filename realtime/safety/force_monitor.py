"""Tare and average a six-axis force sensor's readings, and match them to a frame's capture time."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.types import ForceReading, Pose, Wrench

MIN_CONTACT_FORCE_N = 0.02
AVERAGING_WINDOW_S = 0.08
_TARE_WINDOW_S = 0.4
_HISTORY_DURATION_S = 1.5
_MAX_MEASUREMENT_AGE_S = 0.2
# The contact threshold, in standard deviations of the noise.
_NOISE_MARGIN = 5.0
# A force that remains after the tip has risen this far from where it began is drift, and not a contact.
_CLEARANCE_MM = 0.5


class ForceStatus(NamedTuple):
    """The gate's input. `force_n` is the magnitude of the latest reading, and None before the first tare."""

    time_s: float
    force_n: float | None
    saturated: bool
    problem: str | None


class ForceMeasurement(NamedTuple):
    """A tared, averaged wrench. `touching` is whether the latest force exceeds `threshold_n`."""

    wrench: Wrench
    threshold_n: float
    touching: bool


class _Sample(NamedTuple):
    time_s: float
    wrench: Wrench


class ForceMonitor:
    """`offset` is the tare, and `wrench` the latest tared average. Both are None before the first tare."""

    def __init__(self) -> None:
        self.status = ForceStatus(time_s=-math.inf, force_n=None, saturated=False, problem=None)
        self.offset: Wrench | None = None
        self.wrench: Wrench | None = None
        # The standard deviation of the averaged normal force, as measured by the last tare.
        self.noise_n = 0.0
        self._history: deque[_Sample] = deque()
        self._window: deque[_Sample] = deque()
        self._window_sum = np.zeros(len(Wrench._fields))
        # The tip's height when a force arose during a motion, for as long as that contact may persist.
        self._contact_z_mm: float | None = None
        self._last_motion_s = -math.inf

    @property
    def threshold_n(self) -> float:
        return max(MIN_CONTACT_FORCE_N, _NOISE_MARGIN * self.noise_n)

    @property
    def touching(self) -> bool:
        return self.wrench is not None and math.hypot(*self.wrench.force_n) > self.threshold_n

    def update(self, reading: ForceReading, tip_pose: Pose | None, is_moving: bool) -> None:
        """Process `reading`, which may repeat the previous one. `is_moving` is whether the arm is in motion."""
        time_s, raw, saturated, problem = reading
        self.status = self.status._replace(saturated=saturated, problem=problem)
        if is_moving:
            self._last_motion_s = time_s
        if raw is None or time_s <= self.status.time_s:
            return
        self._append_sample(_Sample(time_s, raw))
        self.status = ForceStatus(time_s, self._compute_force_n(raw), saturated, problem)
        was_touching = self.touching
        self.wrench = self._subtract_offset(self._window_sum / len(self._window))
        if not self.touching:
            self._contact_z_mm = None
        elif tip_pose and is_moving and not was_touching:
            self._contact_z_mm = tip_pose.z_mm
        elif tip_pose and self._contact_z_mm is not None and tip_pose.z_mm > self._contact_z_mm + _CLEARANCE_MM:
            self._contact_z_mm = None

    def restore_offset(self, offset: Wrench | None) -> None:
        """Apply a tare that was measured earlier, to the latest reading too."""
        self.offset = offset
        if self._history:
            self.status = self.status._replace(force_n=self._compute_force_n(self._history[-1].wrench))

    def get_wrench_at(self, time_s: float) -> Wrench | None:
        """Return the tared mean over the averaging window centred on `time_s`, or None if it has no readings."""
        samples = [sample.wrench for sample in self._history if abs(sample.time_s - time_s) <= AVERAGING_WINDOW_S / 2]
        return self._subtract_offset(np.mean(samples, axis=0)) if samples else None

    def get_measurement(self, now_s: float, at_s: float | None = None) -> ForceMeasurement | None:
        """Return the latest measurement, or that of the time `at_s`. It is None if the sensor is stale or unusable."""
        wrench = self.wrench if at_s is None else self.get_wrench_at(at_s)
        status = self.status
        if wrench is None or status.saturated or status.problem or now_s - status.time_s > _MAX_MEASUREMENT_AGE_S:
            return None
        return ForceMeasurement(wrench, self.threshold_n, self.touching)

    def tare(self, now_s: float) -> str | None:
        """Set `offset` to the mean wrench of the last 0.4 s, and measure the noise. Return None, or an error message.

        The caller must verify that the image shows no contact.
        """
        window_start_s = now_s - _TARE_WINDOW_S
        if self.status.problem or self.status.saturated:
            return self.status.problem or "the force sensor is saturated"
        if self._last_motion_s > window_start_s:
            return f"the arm must have been still for {_TARE_WINDOW_S:g} s"
        covers_window = self._history and self._history[0].time_s <= window_start_s
        if not covers_window or self.status.time_s < now_s - AVERAGING_WINDOW_S:
            return f"the force sensor has not given enough readings; a tare needs the last {_TARE_WINDOW_S:g} s"
        if self._contact_z_mm is not None:
            return "the force rose as the tip moved, so it touches something; retract first"
        recent = np.array([sample.wrench for sample in self._history if sample.time_s > window_start_s])
        self.offset = Wrench(*recent.mean(axis=0).tolist())
        self.wrench = Wrench()
        self.noise_n = _estimate_noise_n(recent[:, Wrench._fields.index("z_n")])
        self.status = self.status._replace(force_n=0.0)
        return None

    def _append_sample(self, sample: _Sample) -> None:
        self._history.append(sample)
        self._window.append(sample)
        self._window_sum += sample.wrench
        while self._history[0].time_s < sample.time_s - _HISTORY_DURATION_S:
            self._history.popleft()
        while self._window[0].time_s <= sample.time_s - AVERAGING_WINDOW_S:
            self._window_sum -= self._window.popleft().wrench

    def _compute_force_n(self, raw: Wrench) -> float | None:
        return math.dist(raw.force_n, self.offset.force_n) if self.offset else None

    def _subtract_offset(self, raw: Float64Array) -> Wrench | None:
        return Wrench(*(raw - self.offset).tolist()) if self.offset else None


def _estimate_noise_n(forces_n: Float64Array) -> float:
    """Return the standard deviation of a moving average of `forces_n`, the readings of one tare."""
    window_length = max(round(len(forces_n) * AVERAGING_WINDOW_S / _TARE_WINDOW_S), 1)
    # Mains hum and vibration do not average out as white noise does, so the average's own deviation may be greater.
    moving_average_n = np.convolve(forces_n, np.full(window_length, 1 / window_length), "valid")
    return float(max(moving_average_n.std(), forces_n.std() / math.sqrt(window_length)))
