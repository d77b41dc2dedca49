"""A custom arm driver and camera driver, with no hardware behind them. docs/drivers.md specifies each method."""

import time

import numpy as np

from thigmo.daemon.devices.drivers import ArmDriver, CameraDriver, Report
from thigmo.realtime.types import Pose


class PretendArm(ArmDriver):
    method = "jumps to each goal"

    def __init__(self, config):
        self.ceiling_mm = config.options.get("ceiling_mm", 100)
        self.pose = self.goal = Pose(0.0, 0.0, 20.0, 0.0)

    def prepare(self, clear_alarm):
        self.halt()

    def listen(self):
        time.sleep(0.01)
        moving = self.pose != self.goal
        self.pose = self.goal
        return Report(self.pose, moving)

    def send(self, goal):
        self.goal = goal
        return True

    def halt(self):
        self.goal = self.pose

    def out_of_reach(self, goal, start):
        return f"the arm cannot go above {self.ceiling_mm} mm" if goal.z_mm > self.ceiling_mm else None

    def close(self):
        pass


class NoiseCamera(CameraDriver):
    def __init__(self, config, size_px):
        width_px, height_px = size_px
        self.shape = (height_px, width_px, 3)
        self.rng = np.random.default_rng()

    def read(self):
        time.sleep(1 / 30)
        return self.rng.integers(100, 110, self.shape, np.uint8), time.monotonic()

    def close(self):
        pass
