"""The calibrated reference edge, and a client that positions the tip relative to it."""

import math
import time
from collections.abc import Callable
from operator import itemgetter
from typing import NamedTuple

import msgspec

from thigmo.daemon.client import Client
from thigmo.daemon.config.calibration import ReferenceEdge
from thigmo.daemon.protocol.codec import Message
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.geometry.sensor_frame import SensorFrame
from thigmo.realtime.types import Pose
from thigmo.tools.commissioning.point_teaching import to_planar
from thigmo.tools.motion_client import MotionClient, get_snapshot_time_s

_CLEARANCE_MM = 2.0
_SPEED_MM_S = 25.0
_SETTLING_TIME_S = 0.05
# How long the skin may take to return to its reference after a contact.
_RECOVERY_TIMEOUT_S = 3.0
# The daemon ends a retract at the workspace's ceiling.
_RETRACT_TO_CEILING_MM = 1000.0


class ReferenceFixture(NamedTuple):
    """The calibration that a collection uses. For a new tip it differs from the one that the daemon has loaded."""

    edge: ReferenceEdge
    mounting: Mounting
    preprocessing: Preprocessing
    # Returns how a snapshot with no contact differs from the reference image, or None if it matches.
    compare_with_reference: Callable[[Message], str | None]
    # The maximum indentation as a fraction of the limit. The remainder is a margin for the depth guard's error.
    max_depth_fraction: float = 0.75

    @classmethod
    def from_status(cls, status: Message) -> ReferenceFixture:
        """Return the calibration in a daemon's `status`. Raise `ThigmoError` if it has none."""
        if status["reference_edge"] is None or status["sensor"] is None:
            raise ThigmoError(
                "the daemon has no reference edge; run `thigmo calibrate`, and restart it with the result"
            )
        return cls(
            edge=msgspec.convert(status["reference_edge"], ReferenceEdge),
            mounting=msgspec.convert(status["mounting"], Mounting),
            preprocessing=msgspec.convert(status["sensor"]["preprocessing"], Preprocessing),
            compare_with_reference=itemgetter("difference"),
        )

    def compute_rz_deg(self, yaw_deg: float) -> float:
        """Return the edge's angle in the sensor's image, with the wrist at `yaw_deg`."""
        direction = self.edge.direction_vector
        sensor_frame = SensorFrame.from_pose(Pose(0, 0, 0, yaw_deg), self.mounting)
        right, down = sensor_frame.to_image(-direction.imag, direction.real)
        return math.degrees(math.atan2(right, down))


class FixtureClient:
    """Its poses are those of the tip in `fixture`, whichever tip offset the daemon applies."""

    def __init__(self, client: Client, fixture: ReferenceFixture) -> None:
        status = client.wait()  # A killed command may have left a move running.
        self.limits = status["limits"]
        self._client = client
        self._motion = MotionClient(client, _SPEED_MM_S)
        self._fixture = fixture
        self._daemon_mounting = msgspec.convert(status["mounting"], Mounting)
        self._is_at_fixture = False

    def get_tip_pose(self, snapshot: Message) -> Pose:
        """Return the tip's pose at the exposure of `snapshot`."""
        wrist_pose = self._daemon_mounting.to_wrist_pose(Pose(**snapshot["robot"]))
        return self._fixture.mounting.to_tip_pose(wrist_pose)

    def retract(self, to_ceiling: bool = False) -> None:
        """Lift the tip off the fixture, or with `to_ceiling` to the top of the workspace."""
        if to_ceiling:
            self._motion.retract(_RETRACT_TO_CEILING_MM)
        elif self._is_at_fixture:
            self._motion.retract()
        self._is_at_fixture = False

    def move_above(self, goal: Pose) -> Message:
        """Move to 2 mm above the surface at the x, y and yaw of `goal`. Return a snapshot that matches the reference.

        Raise `ThigmoError` if the image still differs from the reference after 3 s.
        """
        approach = goal._replace(z_mm=self._fixture.edge.compute_height_mm(to_planar(goal)) + _CLEARANCE_MM)
        _, ceiling_mm = self.limits["workspace"]["z_mm"]
        # The first approach may cross any obstacle, so it travels at the top of the workspace.
        travel_z_mm = approach.z_mm if self._is_at_fixture else ceiling_mm
        self._motion.move(z_mm=travel_z_mm)
        self.move(approach._replace(z_mm=travel_z_mm))
        if not self._is_at_fixture:
            self.move(approach)
        self._is_at_fixture = True
        deadline_s = time.monotonic() + _RECOVERY_TIMEOUT_S
        while difference := self._fixture.compare_with_reference(snapshot := self.capture_settled_snapshot()):
            if time.monotonic() > deadline_s:
                raise ThigmoError(difference)
        return snapshot

    def move(self, tip_pose: Pose) -> None:
        """Move in a line to `tip_pose`, and wait until the arm is at rest."""
        goal = self._daemon_mounting.to_tip_pose(self._fixture.mounting.to_wrist_pose(tip_pose))
        self._motion.move(x_mm=goal.x_mm, y_mm=goal.y_mm, z_mm=goal.z_mm, r_deg=goal.r_deg)

    def capture_settled_snapshot(self) -> Message:
        """Return a snapshot exposed at least 50 ms from now. The latest frame predates the end of the last move."""
        return self._motion.wait_for_snapshot(get_snapshot_time_s(self._client.snapshot()) + _SETTLING_TIME_S)
