"""Absolute deadlines at a fixed rate."""

# Cap one stall's contribution to `overrun_s`; the heartbeat and staleness timeouts detect long stalls.
_MAX_OVERRUN_PER_TICK_S = 0.04
_MAX_OVERRUN_S = 2.5


class Scheduler:
    """Divides time into slots. A slot whose deadline passes during an earlier tick is skipped and counted."""

    def __init__(self, rate_hz: float, start_s: float) -> None:
        self._period_s = 1 / rate_hz
        self._start_s = start_s
        self.tick_count = 0
        self.missed_count = 0
        # Grows for as long as more slots are missed than run, and otherwise decays to 0.
        self.overrun_s = 0.0

    @property
    def deadline_s(self) -> float:
        """The monotonic time at which the next tick is due."""
        return self._start_s + (self.tick_count + self.missed_count) * self._period_s

    def advance(self, finished_s: float) -> None:
        """Move to the first slot that is still ahead, after a tick that ended at the monotonic time `finished_s`."""
        missed_count = max(int((finished_s - self.deadline_s) / self._period_s), 0)
        overrun_change_s = min((missed_count - 1) * self._period_s, _MAX_OVERRUN_PER_TICK_S)
        self.overrun_s = min(max(self.overrun_s + overrun_change_s, 0.0), _MAX_OVERRUN_S)
        self.missed_count += missed_count
        self.tick_count += 1
