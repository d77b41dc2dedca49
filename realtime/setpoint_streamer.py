"""Sends the control loop's latest setpoint to an arm, in the daemon and in lock-step simulation."""

from collections.abc import Callable

from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.types import Pose


class UnreachableSetpointError(ThigmoError):
    """The setpoint failed the arm's reach check and was not sent."""


class SetpointStreamer:
    """Sends each setpoint at most once. A setpoint that has not been sent yet is replaced by the next one.

    The control loop assigns `setpoint` on every tick, or None after a halt. The owner calls `send_latest` at the
    arm's move rate, possibly from another thread.

    `send(goal)` starts a move, or returns False if the arm's queue is full; the latest setpoint is then offered on
    the next call. `check_reach(goal, start)` returns the reason that `goal` is unreachable, or None.
    """

    def __init__(
        self, send: Callable[[Pose], bool], check_reach: Callable[[Pose, Pose], str | None] | None = None
    ) -> None:
        self.setpoint: Pose | None = None
        self._send = send
        self._check_reach = check_reach
        self._sent: Pose | None = None

    @property
    def is_pending(self) -> bool:
        """Whether the latest setpoint has yet to be accepted by the arm."""
        return self.setpoint not in (None, self._sent)

    def send_latest(self, measured_pose: Pose) -> None:
        """Send `setpoint` if it is new. Raise `UnreachableSetpointError` if it fails the reach check.

        The move starts at the previous setpoint, or at `measured_pose` if none has been sent since the last halt.
        """
        setpoint = self.setpoint
        if setpoint is None:
            self._sent = None
        elif setpoint != self._sent:
            if self._check_reach and (reason := self._check_reach(setpoint, self._sent or measured_pose)):
                raise UnreachableSetpointError(reason)
            if self._send(setpoint):
                self._sent = setpoint
