"""Moves the sensor over a fixed indenter and measures it, in coordinates relative to the sensor."""

from contextlib import suppress
from typing import NamedTuple

from thigmo.daemon.client import Client, DaemonError
from thigmo.daemon.protocol.codec import Message
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.safety.force_monitor import AVERAGING_WINDOW_S
from thigmo.realtime.types import Pose
from thigmo.tools.motion_client import MotionClient, get_snapshot_time_s
from thigmo.tools.taceva.run_storage import Row

_SPEED_MM_S = 30.0
_MAX_YAW_DEG = 90
_YAW_MARGIN_DEG = 1
# Shorter moves, in mm or degrees, are skipped.
_MIN_MOVE = 1e-6
_MIN_RETRACT_MM = 0.01
_SAMPLE_SETTLING_S = AVERAGING_WINDOW_S / 4
# After a change of lighting or of indenter, the daemon rejects a tare until the readings have settled.
_TARE_ATTEMPT_COUNT = 8
_TARE_RETRY_INTERVAL_S = 0.5


class IndenterPose(NamedTuple):
    """x and y are the indenter's offset from the sensor's center. z and yaw are the tip's, relative to its origin."""

    x_mm: float
    y_mm: float
    z_mm: float
    yaw_deg: float = 0.0


class IndenterClient:
    def __init__(self, client: Client, origin: Pose, image_px: int) -> None:
        """`origin` is the tip's pose with its center above the indenter. Images are `image_px` pixels square."""
        status = client.status()
        workspace = status["limits"]["workspace"]
        min_r_deg, max_r_deg = workspace["r_deg"]
        _, max_z_mm = workspace["z_mm"]
        self._client = client
        self._motion = MotionClient(client, _SPEED_MM_S)
        self._origin = origin
        self._image_px = image_px
        self._ceiling_mm = max_z_mm - origin.z_mm
        self.limit_n: float = status["limits"]["max_force_n"]
        # The smallest force that counts as contact, which `tare` measures.
        self.threshold_n = 0.0
        self.move_count = 0
        self.yaw_range_deg = (
            max(min_r_deg - origin.r_deg + _YAW_MARGIN_DEG, -_MAX_YAW_DEG),
            min(max_r_deg - origin.r_deg - _YAW_MARGIN_DEG, _MAX_YAW_DEG),
        )
        self.position = self._to_indenter_pose(status["robot"])

    def move_to(self, **changes: float) -> None:
        """Move in a line to `position` with the `IndenterPose` fields in `changes` replaced, and wait."""
        goal = self.position._replace(**changes)
        if all(abs(end - start) <= _MIN_MOVE for end, start in zip(goal, self.position, strict=True)):
            return
        origin = self._origin
        self._motion.move(
            x_mm=origin.x_mm - goal.x_mm,
            y_mm=origin.y_mm - goal.y_mm,
            z_mm=origin.z_mm + goal.z_mm,
            r_deg=origin.r_deg + goal.yaw_deg,
        )
        self.position = goal
        self.move_count += 1

    def move_above(self, x_mm: float, y_mm: float, z_mm: float, yaw_deg: float = 0.0) -> None:
        """Rise to at least `z_mm`, limited by the workspace's ceiling, and then move to the given `IndenterPose`."""
        z_mm = min(z_mm, self._ceiling_mm)
        self.move_to(z_mm=max(z_mm, self.position.z_mm))
        self.move_to(x_mm=x_mm, y_mm=y_mm, z_mm=z_mm, yaw_deg=yaw_deg)

    def retract(self, to_the_top: bool) -> None:
        """Rise to the origin's height, or with `to_the_top` the ceiling. It needs neither a usable frame nor a tare."""
        distance_mm = (self._ceiling_mm if to_the_top else 0) - self.position.z_mm
        if distance_mm > _MIN_RETRACT_MM:
            self.position = self._to_indenter_pose(self._motion.retract(distance_mm)["robot"])

    def tare(self, relight: bool = False) -> None:
        """Zero the force sensor, and with `relight` also renew the lighting reference. Nothing may be in contact."""
        for attempt in range(1, _TARE_ATTEMPT_COUNT + 1):
            try:
                # The daemon needs a valid tare to accept new lighting, and a matching image to accept a new tare.
                # So `relight` is tried both before and after.
                if relight:
                    with suppress(DaemonError):
                        self._client.relight()
                self.threshold_n = self._client.tare()["threshold_n"]
                if relight:
                    self._client.relight()
                return
            except DaemonError as error:
                if error.code != "not_ready" or attempt == _TARE_ATTEMPT_COUNT:
                    raise
                self._client.sleep(_TARE_RETRY_INTERVAL_S)

    def measure_force(self) -> tuple[IndenterPose, float]:
        """Return the measured pose, and the magnitude in N of the normal force, averaged at rest."""
        self._client.sleep(AVERAGING_WINDOW_S + 0.01)
        status = self._client.status()
        self._client.require_uninterrupted()
        return self._to_indenter_pose(status["robot"]), abs(_require_force(status)["z_n"])

    def sample(self) -> tuple[IndenterPose, Row]:
        """Capture a frame at rest. Return the pose at its exposure, and a row of the image and the forces in N."""
        snapshot = self._client.snapshot(self._image_px)
        self._client.sleep(snapshot["delay_s"] + _SAMPLE_SETTLING_S)
        snapshot = self._motion.wait_for_snapshot(get_snapshot_time_s(snapshot) + _SAMPLE_SETTLING_S, self._image_px)
        force = _require_force(snapshot)
        row = {"image": snapshot["image"], "f_x": force["x_n"], "f_y": force["y_n"], "f_z": force["z_n"]}
        return self._to_indenter_pose(snapshot["robot"]), row

    def _to_indenter_pose(self, robot: Message) -> IndenterPose:
        pose, origin = Pose(**robot), self._origin
        return IndenterPose(
            x_mm=-(pose.x_mm - origin.x_mm),
            y_mm=-(pose.y_mm - origin.y_mm),
            z_mm=pose.z_mm - origin.z_mm,
            yaw_deg=pose.r_deg - origin.r_deg,
        )


def _require_force(message: Message) -> Message:
    force: Message | None = message["force"]
    if force is None:
        raise ThigmoError("the force sensor gives no reading; `thigmo doctor` reports the cause")
    return force
