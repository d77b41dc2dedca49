"""A force sensor driver with no hardware behind it. docs/drivers.md describes each method."""

import random
import time

from thigmo.daemon.devices.drivers import ForceDriver
from thigmo.realtime.types import ForceReading, Wrench


class PretendLoadCell(ForceDriver):
    device_name = "load cell"

    def __init__(self, config):
        self.noise_n = config.options.get("noise_n", 0.001)
        self.latest_reading = None

    def poll(self):
        time.sleep(0.01)  # A real driver would block here until its device sends a sample.
        self.latest_reading = ForceReading(time.monotonic(), Wrench(z_n=random.gauss(0, self.noise_n)))

    def read(self, now_s):
        return self.latest_reading

    def close(self):
        pass
