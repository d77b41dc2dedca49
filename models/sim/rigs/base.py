"""The base class of the simulated rigs. A rig reads no clock, so it can run in real time or in lock-step."""

from abc import ABC, abstractmethod
from collections import deque
from typing import NamedTuple

from thigmo.models.sim.rigs.arm import STEP_S, SimulatedArm
from thigmo.models.sim.rigs.conditions import Conditions
from thigmo.realtime.array_types import Image
from thigmo.realtime.config.sensor import Sensor
from thigmo.realtime.types import Frame, Pose, Wrench


class Exposure(NamedTuple):
    """A frame that has been captured and not yet delivered. It is rendered on delivery."""

    sequence_number: int
    captured_s: float
    sensor_pose: Pose


class SimulatedRig(ABC):
    """An arm that starts at the pose `start`, and a camera whose frames arrive after a delay."""

    def __init__(self, start: Pose, conditions: Conditions) -> None:
        self.conditions = conditions
        self.arm = SimulatedArm(start, conditions.acceleration_mm_s2, conditions.arm_delay_s)
        self.time_s = 0.0
        self._exposures: deque[Exposure] = deque()
        self._exposure_count = 0

    @property
    def sensor_pose(self) -> Pose:
        return self.conditions.misalignment.compute_sensor_pose(self.arm.pose)

    def step(self) -> None:
        """Advance by `STEP_S`, and capture a frame if one is due."""
        self.arm.step()
        self.time_s += STEP_S
        if self.time_s * self.conditions.frame_rate_hz >= self._exposure_count:
            self._exposures.append(Exposure(self._exposure_count, self.time_s, self.sensor_pose))
            self._exposure_count += 1

    def pop_frame(self) -> Frame | None:
        """Return the latest frame whose delay has elapsed since the previous call, or None."""
        min_age_s = self.conditions.camera_delay_s - STEP_S / 2
        latest = None
        while self._exposures and self.time_s - self._exposures[0].captured_s > min_age_s:
            latest = self._exposures.popleft()
        if latest is None:
            return None
        pixels = self._render_frame(latest.sensor_pose)
        return Frame(latest.sequence_number, latest.captured_s, pixels, None, self.time_s - latest.captured_s)

    def read_wrench(self) -> Wrench | None:
        """Return the force sensor's reading, or None if the rig has no force sensor."""
        return None

    @abstractmethod
    def calibrate_sensor(self) -> Sensor:
        """Return the sensor's reference and deformation scale, as `thigmo calibrate` would measure them."""

    @abstractmethod
    def _render_frame(self, pose: Pose) -> Image: ...
