"""Non-blocking wrapper around a `CameraDriver`. A worker thread reads continuously, so no stale frame is queued."""

import re
import threading
import time
from collections import deque
from contextlib import closing
from pathlib import Path

import numpy as np

from thigmo.daemon.config.schema import CameraConfig
from thigmo.daemon.devices.drivers import CameraDriver, DeviceError, describe_error, find_camera_driver
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.types import Frame

_FIRST_FRAME_TIMEOUT_S = 10.0
_REOPEN_INTERVAL_S = 0.5
_CLOSE_TIMEOUT_S = 0.5
# A camera's first frames are dark or partly exposed.
_WARM_UP_FRAME_COUNT = 5
# The rate and the latency are measured over this many frames.
_TIMING_WINDOW_FRAME_COUNT = 60


class CameraCapture:
    """If the camera is absent or has failed, `error_message` gives the cause until it has been reopened."""

    def __init__(self, config: CameraConfig, size_px: tuple[int, int]) -> None:
        if config.driver == "opencv" and isinstance(config.source, str) and Path(config.source).is_file():
            raise ThigmoError(f"{config.source} is a file, not a camera; use --replay for recordings")
        self.description = f"camera {_remove_credentials(str(config.source))}"
        self.error_message: str | None = f"{self.description} has given no frame"
        self._config = config
        self._size_px = size_px
        self._driver_class = find_camera_driver(config)
        self._latest_frame: Frame | None = None
        self._settings: dict[str, float | str] = {}
        self._arrival_times_s: deque[float] = deque(maxlen=_TIMING_WINDOW_FRAME_COUNT)
        self._latencies_s: deque[float] = deque(maxlen=_TIMING_WINDOW_FRAME_COUNT)
        self._first_attempt_done = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        self._first_attempt_done.wait(_FIRST_FRAME_TIMEOUT_S)

    def get_latest_frame(self, now_s: float) -> Frame | None:
        """Return the same frame until a newer one arrives, or None before the first. `now_s` is unused."""
        return self._latest_frame

    def get_health(self, now_s: float) -> dict[str, object]:
        """Return the `fps` measured up to the monotonic time `now_s`, the camera's own `settings`, and `latency_s`.

        The latency is the median time from a frame's timestamp to its arrival, which covers transfer and decoding.
        """
        times_s = self._arrival_times_s.copy()
        latencies_s = sorted(self._latencies_s.copy())
        span_s = max(times_s[-1], now_s - _REOPEN_INTERVAL_S) - times_s[0] if times_s else 0.0
        return {
            "fps": (len(times_s) - 1) / span_s if span_s > 0 else 0.0,
            "latency_s": latencies_s[len(latencies_s) // 2] if latencies_s else 0.0,
            "settings": self._settings,
        }

    def close(self) -> None:
        """Make the worker thread close the driver and exit."""
        self._closing.set()
        self._thread.join(_CLOSE_TIMEOUT_S)

    def _run(self) -> None:
        while not self._closing.is_set():
            try:
                with closing(self._driver_class(self._config, self._size_px)) as driver:
                    self._read_frames(driver)
            except Exception as error:
                self.error_message = f"{self.description}: {describe_error(error)}"
                self._arrival_times_s.clear()
                self._first_attempt_done.set()
                self._closing.wait(_REOPEN_INTERVAL_S)

    def _read_frames(self, driver: CameraDriver) -> None:
        self._settings = driver.settings()
        delay_s = self._config.delay_s
        for _ in range(_WARM_UP_FRAME_COUNT):
            driver.read()
            self._arrival_times_s.append(time.monotonic())
        while not self._closing.is_set():
            pixels, timestamp_s = driver.read()
            arrival_s = time.monotonic()
            self._arrival_times_s.append(arrival_s)
            if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)):
                raise DeviceError(f"frames must be grayscale or BGR uint8, not {pixels.dtype} of shape {pixels.shape}")
            timestamp_s = min(timestamp_s or arrival_s, arrival_s)
            self._latencies_s.append(arrival_s - timestamp_s)
            seq = self._latest_frame.seq + 1 if self._latest_frame else 0
            self._latest_frame = Frame(seq, timestamp_s - delay_s, np.ascontiguousarray(pixels), delay_s=delay_s)
            self.error_message = None
            self._first_attempt_done.set()


def _remove_credentials(source: str) -> str:
    """Remove a URL's user name, password and query, which must not reach the log or `status`."""
    return re.sub(r"//.*@|\?.*", lambda match: "//" if match[0].startswith("//") else "", source)
