"""The telemetry that a monitor has received from one run of the control loop."""

import bisect
import math
from collections import deque

from thigmo.daemon.protocol.codec import Message
from thigmo.tools.monitor.diagnosis import RESTING_STATES

# The upper end of each bin but the last.
LATENCY_BINS_MS = (1, 2, 5, 10, 20, 40, 60, 80, 100, 125, 150, 200)
_PLOT_SAMPLE_COUNT = 200
_PLOT_PERIOD_S = 0.05
_LATENCY_SAMPLE_COUNT = 2500
_MAX_CONTOUR_POINT_COUNT = 2000


class History:
    """A monitor creates a new one when the loop or the daemon restarts, so it never shows old data as current."""

    def __init__(self, contour_mm: list[list[float]]) -> None:
        """`contour_mm` has the (x, y) points that the daemon measured before the monitor connected."""
        self.tick: Message | None = None
        self.preview: Message = {}
        self.last_tick_s = -math.inf
        self.last_frame_s = -math.inf
        self.motion_count = 0
        self._contour_mm = contour_mm
        self._samples: deque[Message] = deque(maxlen=_PLOT_SAMPLE_COUNT)
        self._latency_bins: deque[int] = deque(maxlen=_LATENCY_SAMPLE_COUNT)

    def add_tick(self, tick: Message, received_s: float) -> None:
        """Record `tick`, which arrived at the monotonic time `received_s`."""
        previous = self.tick
        self.tick = tick
        self.last_tick_s = received_s
        if tick["frame"] is not None and (previous is None or tick["frame"] != previous["frame"]):
            self.last_frame_s = received_s
        # A stop renews the epoch, which separates two motions even if no idle tick came between them.
        if tick["state"] not in RESTING_STATES and (
            previous is None or previous["state"] in RESTING_STATES or previous["epoch"] != tick["epoch"]
        ):
            self.motion_count += 1
        if tick["latency_ms"] is not None:
            self._latency_bins.append(bisect.bisect(LATENCY_BINS_MS, tick["latency_ms"]))
        if not self._samples or abs(tick["time"] - self._samples[-1]["time"]) >= _PLOT_PERIOD_S:
            self._samples.append({"time": tick["time"], "force": tick["force"], "pid": tick["pid"]["offset"]})
        point = tick["contour"]
        if tick["state"] == "descending":
            self._contour_mm = []
        elif previous and tick["state"] == "following" and point not in (None, previous["contour"]):
            self._contour_mm.append([round(point["x_mm"], 2), round(point["y_mm"], 2)])

    def get_plot_data(self) -> Message:
        """Return the last 10 s of samples as `history`, the `latency` histogram, and the `contour` in mm."""
        counts = [self._latency_bins.count(index) for index in range(len(LATENCY_BINS_MS) + 1)]
        stride = 1 + len(self._contour_mm) // _MAX_CONTOUR_POINT_COUNT
        return {
            "history": [*self._samples],
            "latency": {"bins_ms": LATENCY_BINS_MS, "counts": counts},
            "contour": self._contour_mm[::stride],
        }
