"""A user's `ForceDriver` behind a `ForceConnection`."""

import math
import time
from contextlib import closing
from unittest.mock import Mock

import numpy as np
import pytest

from helpers.polling import wait_until
from thigmo.daemon.config.schema import ForceConfig
from thigmo.daemon.devices.drivers import ForceDriver
from thigmo.daemon.devices.force_connection import ForceConnection
from thigmo.realtime.types import ForceReading, Wrench


class MockForceDriver(ForceDriver):
    """Forwards every call to the mock in the config's options."""

    def __init__(self, config):
        self._device = config.options["device"]
        self._device.connect()

    def read(self, now_s):
        return self._device.read(now_s)

    def poll(self):
        time.sleep(0.001)
        self._device.poll()

    def close(self):
        self._device.close()


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr("thigmo.daemon.devices.force_connection._RECONNECT_INTERVAL_S", 0.001)
    return Mock(read=Mock(side_effect=lambda now_s: ForceReading(now_s, Wrench(z_n=1.0))))


def open_connection(device):
    config = ForceConfig("cell", driver=f"{__name__}:MockForceDriver", options={"device": device})
    return closing(ForceConnection(config))


def test_last_reading_is_repeated_with_its_own_timestamp(device):
    device.read.side_effect = [None, ForceReading(1.5, np.arange(6, dtype=np.float32)), None]
    with open_connection(device) as connection:
        assert "has given no reading" in connection.read(1.0).problem
        reading = connection.read(2.0)
        assert connection.read(3.0) == reading == ForceReading(1.5, Wrench(0, 1, 2, 3, 4, 5))
    assert type(reading.wrench.z_n) is float
    wait_until(lambda: device.close.call_count == 1)


def test_future_timestamp_is_clamped(device):
    device.read.side_effect = [ForceReading(time.time(), Wrench())]
    with open_connection(device) as connection:
        assert connection.read(2.0).time_s == 2.0


@pytest.mark.parametrize("reading", [ForceReading(0.0, Wrench(z_n=math.nan)), ForceReading(math.nan, Wrench())])
def test_non_finite_reading_is_an_error(device, reading):
    device.read.side_effect = [reading]
    with open_connection(device) as connection:
        assert "must be finite" in connection.read(1.0).problem


@pytest.mark.parametrize("method_name", ["connect", "read", "poll"])
def test_driver_is_recreated_after_an_exception(device, method_name):
    method = getattr(device, method_name)
    normal_effect, method.side_effect = method.side_effect, OSError("unplugged")
    with open_connection(device) as connection:
        error_message = wait_until(lambda: "unplugged" in (message := connection.read(1.0).problem or "") and message)
        assert error_message.startswith("the force sensor at cell")
        wait_until(lambda: device.connect.call_count > 1)
        method.side_effect = normal_effect
        wait_until(lambda: connection.read(2.0) == ForceReading(2.0, Wrench(z_n=1.0)))
