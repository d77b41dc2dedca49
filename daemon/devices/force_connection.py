"""Non-blocking wrapper around a `ForceDriver`. A worker thread connects, polls and reconnects."""

import math
import threading
from contextlib import closing

from thigmo.daemon.config.schema import ForceConfig
from thigmo.daemon.devices.drivers import DeviceError, ForceDriver, describe_error, find_force_driver
from thigmo.realtime.types import ForceReading, Wrench

_FIRST_CONNECTION_TIMEOUT_S = 4.0
_RECONNECT_INTERVAL_S = 1.0
_CLOSE_TIMEOUT_S = 0.5


class ForceConnection:
    """After a failure, readings carry a `problem` until a new driver instance delivers a reading."""

    def __init__(self, config: ForceConfig) -> None:
        self._config = config
        self._driver_class = find_force_driver(config)
        self._description = f"the {self._driver_class.device_name} at {config.address}"
        self._reading = ForceReading(-math.inf, None, problem=f"{self._description} has given no reading")
        self._driver: ForceDriver | None = None
        # Held during `read`, so that the worker never closes a driver that the control loop is using.
        self._driver_lock = threading.Lock()
        self._first_attempt_done = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        self._first_attempt_done.wait(_FIRST_CONNECTION_TIMEOUT_S)

    def read(self, now_s: float) -> ForceReading:
        """Return the latest reading at the monotonic time `now_s`. Without a new one, the previous one is repeated."""
        with self._driver_lock:
            try:
                if self._driver and (reading := self._driver.read(now_s)):
                    self._reading = _validate_reading(reading, now_s)
            except Exception as error:
                self._driver = None
                self._record_failure(error)
        return self._reading

    def close(self) -> None:
        """Make the worker thread close the driver and exit."""
        self._closing.set()
        self._thread.join(_CLOSE_TIMEOUT_S)

    def _run(self) -> None:
        while not self._closing.is_set():
            try:
                with closing(self._driver_class(self._config)) as driver:
                    self._poll_until_failure(driver)
            except Exception as error:
                self._record_failure(error)
            self._first_attempt_done.set()
            self._closing.wait(_RECONNECT_INTERVAL_S)

    def _poll_until_failure(self, driver: ForceDriver) -> None:
        self._driver = driver
        self._first_attempt_done.set()
        try:
            while self._driver and not self._closing.is_set():
                driver.poll()
        finally:
            with self._driver_lock:
                self._driver = None

    def _record_failure(self, error: Exception) -> None:
        self._reading = self._reading._replace(problem=f"{self._description}: {describe_error(error)}")


def _validate_reading(reading: ForceReading, now_s: float) -> ForceReading:
    """Convert a driver's values to plain Python types. A NaN or a future timestamp would defeat the force limits."""
    wrench = None if reading.wrench is None else Wrench(*map(float, reading.wrench))
    if math.isnan(reading.time_s) or not math.isfinite(sum(wrench or ())):
        raise DeviceError(f"a reading must be finite, but it is {wrench} at time_s = {reading.time_s}")
    return ForceReading(min(float(reading.time_s), now_s), wrench, bool(reading.saturated), reading.problem)
