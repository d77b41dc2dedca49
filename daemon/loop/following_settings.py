"""Applies `set` to the control loop's settings, and resolves the default lap speed against the driver's."""

from msgspec.structs import replace

from thigmo.daemon.config.loader import apply_driver_speed, check_following
from thigmo.daemon.protocol.codec import Message
from thigmo.realtime.config.following import Following
from thigmo.realtime.control_loop import ControlLoop
from thigmo.realtime.errors import CommandRejectedError, ThigmoError
from thigmo.realtime.state_machine import EDGE_FOLLOWING_STATES, MOTION_STATES, State


class FollowingUpdater:
    """`is_speed_default` is whether the lap speed is the controller's or the driver's default, and not the user's."""

    def __init__(self, control_loop: ControlLoop, driver_speed_mm_s: float | None) -> None:
        self._control_loop = control_loop
        self._driver_speed_mm_s = driver_speed_mm_s
        self.is_speed_default = control_loop.following.speed_mm_s is None
        # The settings at the start of the latest motion, whose controller and back end it keeps.
        self._motion_settings = control_loop.following
        control_loop.update_settings(apply_driver_speed(control_loop.following, driver_speed_mm_s))

    def prepare_lap(self) -> None:
        """Resolve the default speed again before a lap, as the controller may have changed during the previous one."""
        if self._control_loop.state is State.IDLE:
            if self._driver_speed_mm_s:
                self.apply_changes({})
            self._motion_settings = self._control_loop.following

    def apply_changes(self, changes: Message) -> None:
        """Change the fields in `changes`, or raise and change nothing. A value of None restores the default."""
        current, state = self._control_loop.following, self._control_loop.state
        is_speed_default = changes["speed_mm_s"] is None if "speed_mm_s" in changes else self.is_speed_default
        requested = replace(current, **changes)
        if is_speed_default and self._driver_speed_mm_s:
            requested = replace(requested, speed_mm_s=None)
        if state in MOTION_STATES and requested.indentation_mm is None and current.indentation_mm:
            raise CommandRejectedError("busy", f"cannot unset indentation_mm while {state.label}; send stop first")
        following = self._resolve_speed(requested)
        if state in EDGE_FOLLOWING_STATES:
            # The running lap keeps its controller and back end, and so their default speed.
            running = replace(
                requested, controller=self._motion_settings.controller, backend=self._motion_settings.backend
            )
            following = replace(following, speed_mm_s=self._resolve_speed(running).speed_mm_s)
        try:
            self._control_loop.update_settings(following)
        except CommandRejectedError as error:
            # An unknown controller or back end is an invalid field, as on the supervisor's side.
            raise CommandRejectedError("bad_argument", f"set: {error}") from None
        self.is_speed_default = is_speed_default

    def _resolve_speed(self, requested: Following) -> Following:
        following = apply_driver_speed(requested, self._driver_speed_mm_s)
        try:
            check_following(following, self._control_loop.limits)
        except ThigmoError as error:
            raise CommandRejectedError("out_of_range", str(error)) from None
        return following
