"""The Net F/T's driver against its emulator, without a daemon."""

import asyncio
import threading
import time
from contextlib import closing

import pytest

from helpers.polling import wait_until
from thigmo.daemon.config.schema import ForceConfig
from thigmo.daemon.devices.drivers import DeviceError
from thigmo.daemon.devices.force.netft import NetFt
from thigmo.realtime.types import Wrench
from thigmo.tools.emulators.netft import NetFtEmulator


class EmulatorThread:
    """Serves a `NetFtEmulator`, and keeps the simulated time at which the driver is read."""

    def __init__(self):
        self.emulator = NetFtEmulator()
        self._now_s = time.monotonic()
        self._loop = loop = asyncio.new_event_loop()
        transport, _ = loop.run_until_complete(loop.create_datagram_endpoint(lambda: self.emulator, ("127.0.0.1", 0)))
        self._server = loop.run_until_complete(asyncio.start_server(self.emulator.serve_settings, "127.0.0.1", 0))
        _, rdt_port = transport.get_extra_info("sockname")
        _, http_port = self._server.sockets[0].getsockname()
        self.config = ForceConfig("127.0.0.1", rdt_port=rdt_port, http_port=http_port)
        self._thread = threading.Thread(target=loop.run_forever)
        self._thread.start()

    def send_and_read(self, driver, wrenches, interval_s=0.02):
        async def send_wrenches():
            for wrench in wrenches:
                self.emulator.send(wrench)

        asyncio.run_coroutine_threadsafe(send_wrenches(), self._loop).result()
        self._now_s += interval_s
        return driver.read(self._now_s)

    def close(self):
        for callback in (self._server.close, self.emulator.close, self._loop.stop):
            self._loop.call_soon_threadsafe(callback)
        self._thread.join()
        self._loop.run_until_complete(asyncio.sleep(0))
        self._loop.close()


@pytest.fixture
def device():
    with closing(EmulatorThread()) as device:
        yield device


@pytest.fixture
def driver(device):
    with closing(NetFt(device.config)) as driver:
        wait_until(lambda: device.send_and_read(driver, [Wrench()]))
        yield driver


def test_counts_are_converted_with_the_devices_units(device, driver):
    wrench = Wrench(0.4, -0.7, -2.3, 0.021, -0.03, 0.5)
    assert device.send_and_read(driver, [wrench]).wrench == pytest.approx(wrench, abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"scfgfu": "stone"}, "unit 'stone'"),
        ({"cfgcpf": "0"}, "cfgcpf is '0'"),
        ({"comrdte": "Disabled"}, "RDT is off"),
        ({"scfgfu": "<unclosed>"}, "cannot read /netftapi2.xml"),
    ],
)
def test_unusable_settings_are_rejected(device, settings, expected_message):
    device.emulator.settings |= settings
    with pytest.raises(DeviceError, match=expected_message):
        NetFt(device.config)


def test_lost_request_is_repeated_and_closing_stops_the_stream(device, monkeypatch):
    monkeypatch.setattr("thigmo.daemon.devices.force.netft._SILENCE_TIMEOUT_S", 60.0)
    device.emulator.ignored_request_count = 2
    with closing(NetFt(device.config)) as driver:
        wait_until(lambda: driver.poll() or device.emulator.subscriber)
    wait_until(lambda: device.emulator.subscriber is None)


def test_silence_is_an_error(device, monkeypatch):
    monkeypatch.setattr("thigmo.daemon.devices.force.netft._SILENCE_TIMEOUT_S", 0.05)
    with closing(NetFt(device.config)) as driver, pytest.raises(DeviceError, match="no readings"):
        driver.poll()


def test_frozen_sensor_gives_no_reading_even_on_a_new_connection(device):
    device.emulator.frozen = True
    with closing(NetFt(device.config)) as driver:
        wait_until(lambda: device.emulator.subscriber)
        assert driver.read(time.monotonic()) is None
        assert device.send_and_read(driver, [Wrench(z_n=1.0)] * 3, interval_s=0) is None


@pytest.mark.parametrize("status", [0x80020000, 0xC0000000, 0x88000000])
def test_overload_status_is_saturation(device, driver, status):
    device.emulator.overload_status = status
    reading = device.send_and_read(driver, [Wrench(z_n=1.0), Wrench(z_n=2 * device.emulator.range_n)])
    assert reading.saturated
    assert reading.wrench is None
    assert reading.problem is None


@pytest.mark.parametrize(
    ("status", "is_error"),
    [(0x00010000, False), (0x80010000, False), (0x80000008, False), (0x80000004, True), (0x80000000, True)],
)
def test_only_an_error_status_withholds_the_reading(device, driver, status, is_error):
    device.emulator.status = status
    reading = device.send_and_read(driver, [Wrench(z_n=1.0)])
    assert (reading.wrench is None) == is_error
    assert bool(reading.problem) == is_error
    assert not reading.saturated


def test_no_backlog_forms_at_the_lowest_loop_rate(device, driver):
    for force_n in (1.0, 2.0, 3.0):
        reading = device.send_and_read(driver, [Wrench(z_n=force_n)] * (7912 // 50))
        assert reading.wrench.z_n == pytest.approx(force_n, abs=1e-3)


def test_records_queued_during_a_pause_are_discarded(device, driver):
    assert device.send_and_read(driver, [Wrench(z_n=2.0)] * 100, interval_s=0.5) is None
    assert device.send_and_read(driver, [Wrench(z_n=3.0)]).wrench.z_n == pytest.approx(3.0, abs=1e-3)
