"""Non-blocking wrapper around an `ArmDriver`. Worker threads perform all blocking I/O."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from thigmo.daemon.config.schema import ArmConfig
from thigmo.daemon.devices.drivers import DeviceError, describe_error, find_arm_driver, stop_arm
from thigmo.realtime.setpoint_streamer import SetpointStreamer
from thigmo.realtime.types import ArmReading, Pose

_REACH_CHECK_POINT_COUNT = 16
_THREAD_JOIN_TIMEOUT_S = 2.0
_RETRY_INTERVAL_S = 0.01


class ArmConnection:
    """If the arm cannot be reached or has failed, `error_message` gives the cause until `recover` succeeds."""

    def __init__(self, config: ArmConfig) -> None:
        self._config = config
        self._session: _ArmSession | None = None
        self._connect_error_message: str | None = None
        self._recovery_thread: threading.Thread | None = None
        self._connect(clear_alarm=False)

    @property
    def recovering(self) -> bool:
        return self._recovery_thread is not None and self._recovery_thread.is_alive()

    @property
    def error_message(self) -> str | None:
        return self._session.error_message if self._session else self._connect_error_message

    @property
    def method(self) -> str | None:
        return self._session.driver.method if self._session else None

    def read(self) -> ArmReading | None:
        """Return the latest measurement, or None if the arm is not connected."""
        return self._session.read() if self._session else None

    def set_target(self, setpoint: Pose) -> None:
        """Schedule a move to `setpoint`. It replaces any setpoint that has not been sent yet."""
        if self._session:
            self._session.streamer.setpoint = setpoint

    def halt(self) -> None:
        """Discard the setpoint, and make a worker thread stop the arm."""
        if self._session:
            self._session.request_halt()

    def check_reach(self, goal: Pose) -> str | None:
        """Return the reason that the arm cannot move in a line to `goal`, or None.

        Points along the line are checked too, because it can cross the unreachable region around the base.
        """
        if not (session := self._session):
            return None
        start = session.read().pose
        for index in range(_REACH_CHECK_POINT_COUNT, 0, -1):
            fraction = index / _REACH_CHECK_POINT_COUNT
            pose = Pose(*(begin + fraction * (end - begin) for begin, end in zip(start, goal, strict=True)))
            if reason := session.driver.out_of_reach(pose, start):
                return reason
        return None

    def recover(self) -> None:
        """Reconnect, clear alarms and enable the arm, in the background. Queued moves are discarded."""
        if not self.recovering:
            self._recovery_thread = threading.Thread(target=self._connect, kwargs={"clear_alarm": True}, daemon=True)
            self._recovery_thread.start()

    def close(self) -> None:
        """Stop the arm and disconnect. Raise `DeviceError` if it cannot be stopped."""
        if self._session:
            self._session.close()

    def _connect(self, clear_alarm: bool) -> None:
        with suppress(DeviceError):
            self.close()
        try:
            self._session = _ArmSession(self._config, clear_alarm)
        except Exception as error:
            self._connect_error_message = describe_error(error)
            self._session = None


class _ArmSession:
    """One driver instance and its three worker threads. The first error is latched, and ends all streaming."""

    def __init__(self, config: ArmConfig, clear_alarm: bool) -> None:
        self.error_message: str | None = None
        self._config = config
        self._send_lock = threading.Lock()
        self._requested_halt_count = 0
        self._completed_halt_count = 0
        self._halt_requested = threading.Event()
        self._closing = threading.Event()
        self.driver = find_arm_driver(config)(config)
        self.streamer = SetpointStreamer(self.driver.send, self.driver.out_of_reach)
        try:
            self.driver.prepare(clear_alarm)
            self._read_feedback()
        except BaseException:
            self.driver.close()
            raise
        steps = (self._read_feedback, self._send_setpoint, self._serve_halt_request)
        self._threads = [self._start_worker(step) for step in steps]

    def read(self) -> ArmReading:
        feedback = self._latest_feedback
        is_pending = self._requested_halt_count != self._completed_halt_count or self.streamer.is_pending
        return ArmReading(feedback.time_s, feedback.pose, is_pending or feedback.moving, self.error_message)

    def request_halt(self) -> None:
        self.streamer.setpoint = None
        self._requested_halt_count += 1
        self._halt_requested.set()

    def close(self) -> None:
        if self._closing.is_set():
            return
        self.streamer.setpoint = None
        self._closing.set()
        self._halt_requested.set()
        try:
            self._stop()
        finally:
            for thread in self._threads:
                thread.join(_THREAD_JOIN_TIMEOUT_S)
            self.driver.close()

    def _start_worker(self, step: Callable[[], None]) -> threading.Thread:
        def run() -> None:
            while not self._closing.is_set():
                try:
                    step()
                except Exception as error:
                    self._latch_error(describe_error(error))
                    self._closing.wait(_RETRY_INTERVAL_S)

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def _latch_error(self, message: str) -> None:
        self.error_message = self.error_message or message

    def _read_feedback(self) -> None:
        pose, is_moving, error_message = self.driver.listen()
        self._latest_feedback = ArmReading(time.monotonic(), Pose(*map(float, pose)), bool(is_moving))
        if error_message:
            self._latch_error(error_message)

    def _send_setpoint(self) -> None:
        period_s = 1 / self._config.move_rate_hz
        time.sleep(period_s - math.fmod(time.monotonic(), period_s))
        with self._send_lock:
            if not self.error_message:
                self.streamer.send_latest(self._latest_feedback.pose)

    def _serve_halt_request(self) -> None:
        self._halt_requested.wait()
        self._halt_requested.clear()
        requested_count = self._requested_halt_count
        if requested_count != self._completed_halt_count and not self._closing.is_set():
            try:
                self._stop()
            finally:
                self._completed_halt_count = requested_count

    def _stop(self) -> None:
        is_move_in_flight = self._send_lock.locked()
        self._halt_driver()
        if is_move_in_flight:
            # That move may have reached the arm's queue after the first halt.
            with self._send_lock:
                self._halt_driver()

    def _halt_driver(self) -> None:
        try:
            self.driver.halt()
        except Exception as error:
            self._latch_error(describe_error(error))
            stop_arm(self._config)
