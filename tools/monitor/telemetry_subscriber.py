"""Receives a daemon's telemetry and status on a background thread, and reconnects whenever the daemon restarts."""

import base64
import math
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import msgpack
import zmq

from thigmo.daemon.client import Client, DaemonError
from thigmo.daemon.protocol.codec import Message
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.monitor.diagnosis import RESTING_STATES, diagnose_state
from thigmo.tools.monitor.history import History

_STALE_AFTER_S = 0.5
_POLL_PERIOD_S = 0.04
_RECONNECT_DELAY_S = 0.5
_STATUS_PERIOD_S = 0.25
_STATUS_TIMEOUT_S = 1.0
_JOIN_TIMEOUT_S = 3.0
_UNKNOWN_DIAGNOSIS = {"state": "unknown", "fault_code": None, "cause": "", "next_step": ""}


class _AcceptedStop(NamedTuple):
    """A stop that the daemon accepted. It applies only while `history` is current and still has this `motion_count`."""

    clock_time: str
    history: History
    motion_count: int


class TelemetrySubscriber:
    def __init__(self, endpoint: str | None, *, include_images: bool) -> None:
        """Subscribe to the daemon whose command endpoint is `endpoint`, or to the default daemon if it is None."""
        self._requested_endpoint = endpoint
        self._connected_endpoint: str | None = None
        self._include_images = include_images
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._history = History([])
        # None while the daemon does not reply, and `_connection_error` then has the cause.
        self._status: Message | None = None
        self._connection_error: str | None = "connecting"
        # The preview message that `_encoded_images` was encoded from.
        self._encoded_preview: Message = {}
        self._encoded_images: Message = {}
        self._accepted_stop: _AcceptedStop | None = None
        self._stop_failed_s = -math.inf
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_JOIN_TIMEOUT_S)

    def stop_arm(self) -> None:
        """Send `stop` on a new connection, so that no other request delays it. Raise `ThigmoError` without a reply."""
        self._accepted_stop = None
        history = self._history
        motion_count = history.motion_count
        try:
            with Client(self._connected_endpoint or self._requested_endpoint) as client:
                client.stop()
        except ThigmoError:
            self._stop_failed_s = time.monotonic()
            raise
        self._accepted_stop = _AcceptedStop(time.strftime("%X"), history, motion_count)

    def get_state(self) -> Message:
        """Return everything that a monitor shows, except the images.

        `stopped_at` is the clock time of the last accepted stop, until the arm moves again or the daemon is lost.
        `at_rest` is true if a current tick, newer than any failed stop, shows that no motion is running.
        """
        with self._lock:
            history, status, stop = self._history, self._status, self._accepted_stop
            now_s = time.monotonic()
            age_s = now_s - history.last_tick_s
            current_tick = history.tick if age_s <= _STALE_AFTER_S else None
            # A loop that has died sends no ticks, and only the status reports its fault.
            source = current_tick or (status if status and status["fault"] else None)
            stop_applies = source and stop and stop.history is history and stop.motion_count == history.motion_count
            is_resting = current_tick is not None and current_tick["state"] in RESTING_STATES
            return {
                "tick": history.tick,
                "diagnosis": diagnose_state(source) if source else _UNKNOWN_DIAGNOSIS,
                "stale": current_tick is None,
                "age_s": age_s if history.tick else None,
                "frames_stale": now_s - history.last_frame_s > _STALE_AFTER_S,
                "connection_error": self._connection_error,
                "problems": [
                    f"{part}: {text}" for part, text in (status["problems"] if status else {}).items() if text
                ],
                "stopped_at": stop.clock_time if stop and stop_applies else None,
                "at_rest": is_resting and history.last_tick_s > self._stop_failed_s,
                **history.get_plot_data(),
            }

    def encode_images(self) -> Message:
        """Return the latest previews as base64 PNG files, which are encoded only on request."""
        from thigmo.daemon.recording.preview_encoder import PREVIEWS, encode_preview_png

        preview = self._history.preview
        if preview is not self._encoded_preview:
            pngs = {name: encode_preview_png(name, preview.get(name)) for name in PREVIEWS}
            self._encoded_images = {name: png and base64.b64encode(png).decode() for name, png in pngs.items()}
            self._encoded_preview = preview
        return self._encoded_images

    def _run(self) -> None:
        while not self._closing.is_set():
            try:
                with Client(self._requested_endpoint, timeout_s=_STATUS_TIMEOUT_S) as client:
                    self._receive_until_restart(client)
            except ThigmoError as error:
                self._status = None
                self._connection_error = error.message if isinstance(error, DaemonError) else str(error)
                self._closing.wait(_RECONNECT_DELAY_S)

    def _receive_until_restart(self, client: Client) -> None:
        topic = b"preview" if self._include_images else b"none"
        with client.subscribe("telemetry") as ticks, client.subscribe("images", topic) as images:
            initial_status = client.status()
            contour_mm = []
            with suppress(ThigmoError):
                contour_mm = [[x_mm, y_mm] for x_mm, y_mm, *_ in client.contour()["points_mm"]]
            self._history = History(contour_mm)
            self._connected_endpoint = client.endpoint
            self._status = initial_status
            self._connection_error = None
            status_due_s = 0.0
            while not self._closing.wait(_POLL_PERIOD_S):
                if time.monotonic() >= status_due_s:
                    self._status = client.status()
                    status_due_s = time.monotonic() + _STATUS_PERIOD_S
                    if self._status["loop_pid"] not in (None, initial_status["loop_pid"]):
                        return
                while ticks.poll(0):
                    tick = _receive_message(ticks)
                    if self._history.tick and tick["seq"] < self._history.tick["seq"]:
                        return
                    with self._lock:
                        self._history.add_tick(tick, time.monotonic())
                while images.poll(0):
                    self._history.preview = _receive_message(images)


def _receive_message(socket: zmq.Socket[bytes]) -> Message:
    _topic, payload = socket.recv_multipart(zmq.NOBLOCK)
    message: Message = msgpack.unpackb(payload)
    return message
