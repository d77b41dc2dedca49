"""Moves the arm with `velocity` commands alone, because an uncalibrated daemon rejects `move`."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from thigmo.daemon.client import Client, DaemonError
from thigmo.daemon.protocol.codec import Message
from thigmo.realtime.array_types import Image
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.safety.gate import UNCALIBRATED_SPEED_MM_S, UNCALIBRATED_YAW_SPEED_DEG_S
from thigmo.realtime.types import ZERO_VELOCITY, Pose, Velocity

_PROPORTIONAL_GAIN_PER_S = 15.0
# Distances from the goal, in mm or degrees, at which the setpoint and the measured pose have arrived.
_SETPOINT_TOLERANCE = 0.01
_ARRIVAL_TOLERANCE = 0.1
_ARRIVAL_TIMEOUT_S = 3.0
# The longest camera delay that is expected. Before calibration the daemon does not know the true one.
_SETTLING_TIME_S = 0.3


class FrameSample(NamedTuple):
    """`pose` and `captured_s` are the daemon's values, which assume its configured camera delay."""

    pixels: Image
    pose: Pose
    captured_s: float


class JogClient:
    """If this program exits or stalls, its last velocity command expires and the arm stops."""

    def __init__(self, client: Client) -> None:
        self._client = client
        # The daemon's status after the latest `step`.
        self.status: Message = client.status()
        # The camera delay that the daemon assumes, from the latest snapshot.
        self.delay_s = 0.0
        if self.status["arm"] is None:
            raise ThigmoError("this daemon has no arm")
        self.step(ZERO_VELOCITY)

    @property
    def pose(self) -> Pose:
        return Pose(**self.status["robot"])

    @property
    def setpoint(self) -> Pose:
        return Pose(**(self.status["setpoint"] or self.status["robot"]))

    @property
    def time_s(self) -> float:
        """The time since the control loop started."""
        return float((self.status["ticks"] + self.status["missed"]) / self.status["rate_hz"])

    def step(self, velocity: Velocity) -> None:
        """Send `velocity`, which takes one tick, and refresh `status`."""
        try:
            self._client.velocity(**velocity._asdict())
        except DaemonError as error:
            if error.code in ("stale_epoch", "busy"):
                self._client.wait(_ARRIVAL_TIMEOUT_S)  # Raises an error that names the underlying fault or stop.
            raise
        self.status = self._client.status()

    def move_to(self, goal: Pose) -> None:
        """Jog in a line to `goal`, and return once the measured pose is there."""
        while math.dist(goal, self.setpoint) > _SETPOINT_TOLERANCE:
            self.step(self.compute_velocity_to(goal))
        deadline_s = self.time_s + _ARRIVAL_TIMEOUT_S
        while (distance := math.dist(goal, self.pose)) > _ARRIVAL_TOLERANCE:
            if self.time_s > deadline_s:
                raise ThigmoError(
                    f"after {_ARRIVAL_TIMEOUT_S:g} s the arm is still {distance:.2f} mm or degrees from its goal; "
                    f"the tolerance is {_ARRIVAL_TOLERANCE:g}"
                )
            self.step(self.compute_velocity_to(goal))

    def move_over(self, goal: Pose, travel_z_mm: float) -> None:
        """Move vertically to `travel_z_mm`, or the goal's height if that is higher, then across, and down to `goal`."""
        z_mm = max(travel_z_mm, goal.z_mm)
        for waypoint in (self.setpoint._replace(z_mm=z_mm), goal._replace(z_mm=z_mm), goal):
            self.move_to(waypoint)

    def compute_velocity_to(self, goal: Pose) -> Velocity:
        """Return a velocity proportional to the setpoint's error from `goal`, within the uncalibrated speed limits."""
        setpoint = self.setpoint
        x_mm = goal.x_mm - setpoint.x_mm
        y_mm = goal.y_mm - setpoint.y_mm
        z_mm = goal.z_mm - setpoint.z_mm
        r_deg = goal.r_deg - setpoint.r_deg
        rate_per_s = 1 / max(
            1 / _PROPORTIONAL_GAIN_PER_S,
            math.hypot(x_mm, y_mm, z_mm) / UNCALIBRATED_SPEED_MM_S,
            abs(r_deg) / UNCALIBRATED_YAW_SPEED_DEG_S,
        )
        return Velocity(x_mm * rate_per_s, y_mm * rate_per_s, z_mm * rate_per_s, r_deg * rate_per_s)

    def stream_frames(self, compute_velocity: Callable[[], Velocity] = lambda: ZERO_VELOCITY) -> Iterator[FrameSample]:
        """Yield each new usable frame, without end, while sending the result of `compute_velocity` on every tick."""
        frame_number = self.status["frame"]
        while True:
            self.step(compute_velocity())
            if self.status["frame"] != frame_number:
                snapshot = self._client.snapshot()
                frame_number = snapshot["frame"]
                self.delay_s = snapshot["delay_s"]
                if not snapshot["problem"]:
                    yield FrameSample(snapshot["image"], Pose(**snapshot["robot"]), snapshot["captured_s"])

    def stream_settled_frames(self) -> Iterator[FrameSample]:
        """Hold still, and yield frames that were exposed after this call."""
        settled_s = self.time_s + _SETTLING_TIME_S
        return (sample for sample in self.stream_frames() if self.time_s > settled_s)
