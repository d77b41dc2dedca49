"""The settings that the control loop needs before it can move an arm."""

from typing import NamedTuple

from thigmo.realtime.config.limits import Limits
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.config.sensor import Sensor


class Setup(NamedTuple):
    """No command changes these. A recording stores them as an array, so their order is part of its format."""

    limits: Limits
    mounting: Mounting
    sensor: Sensor
