"""Blocking moves and settled camera snapshots, for tools that collect data through the daemon and its safety gate."""

from thigmo.daemon.client import Client
from thigmo.daemon.protocol.codec import Message
from thigmo.realtime.errors import ThigmoError

_FRAME_POLL_INTERVAL_S = 0.015
# A timeout of 3 s, counted in polls because a lock-step rig does not run on this computer's clock.
_MAX_FRAME_POLL_COUNT = 200


class MotionClient:
    """Each method raises `DaemonError` after a fault, a stop or another client's motion."""

    def __init__(self, client: Client, speed_mm_s: float) -> None:
        self._client = client
        self._speed_mm_s = speed_mm_s

    def move(self, **axes: float) -> None:
        """Move in a line to the given `x_mm`, `y_mm`, `z_mm` and `r_deg`, and wait until the arm is at rest."""
        self._client.move(**axes, speed_mm_s=self._speed_mm_s)
        self._client.wait()

    def retract(self, distance_mm: float | None = None) -> Message:
        """Lift the tip by `distance_mm`, or by the daemon's default. Return the status once the arm is at rest."""
        if distance_mm is None:
            self._client.retract()
        else:
            self._client.retract(distance_mm=distance_mm)
        return self._client.wait()

    def wait_for_snapshot(self, captured_after_s: float, size_px: int | None = None) -> Message:
        """Return the first usable snapshot exposed at or after `captured_after_s`, on the daemon's clock.

        `size_px` is that of `Client.snapshot`. Raise `ThigmoError` if there is no such frame within 3 s.
        """
        for _ in range(_MAX_FRAME_POLL_COUNT):
            snapshot = self._client.snapshot(size_px)
            if snapshot["captured_s"] >= captured_after_s and not snapshot["problem"]:
                self._client.require_uninterrupted()
                return snapshot
            self._client.sleep(_FRAME_POLL_INTERVAL_S)
        self._client.require_uninterrupted()
        timeout_s = _MAX_FRAME_POLL_COUNT * _FRAME_POLL_INTERVAL_S
        raise ThigmoError(snapshot["problem"] or f"the camera has given no new frame for {timeout_s:g} s")


def get_snapshot_time_s(snapshot: Message) -> float:
    """Return the time on the daemon's clock at which it replied with `snapshot`."""
    return float(snapshot["captured_s"] + snapshot["age_ms"] / 1e3)
