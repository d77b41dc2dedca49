import numpy as np
import pytest

from thigmo.realtime.safety.force_monitor import MIN_CONTACT_FORCE_N, ForceMonitor
from thigmo.realtime.types import ForceReading, Pose, Wrench

PERIOD_S = 0.004
BIAS_N = 1.5


def feed_forces(monitor, forces_n, z_mm=0.0, is_moving=False):
    """Give `monitor` one reading for each normal force, and return the time of the last."""
    for force_n in forces_n:
        time_s = max(monitor.status.time_s, 0.0) + PERIOD_S
        monitor.update(ForceReading(time_s, Wrench(z_n=BIAS_N + force_n)), Pose(0, 0, z_mm, 0), is_moving)
    return time_s


@pytest.fixture
def monitor():
    monitor = ForceMonitor()
    assert monitor.tare(feed_forces(monitor, [0] * 120)) is None
    return monitor


def test_tare_needs_full_window():
    monitor = ForceMonitor()
    now_s = feed_forces(monitor, [0] * 90)
    assert "enough readings" in monitor.tare(now_s)
    assert monitor.get_measurement(now_s) is None


def test_gate_sees_latest_force_and_telemetry_sees_average(monitor):
    now_s = feed_forces(monitor, [2])
    assert monitor.status.force_n == pytest.approx(2)
    assert monitor.get_measurement(now_s).wrench.z_n == pytest.approx(0.1, abs=0.01)
    assert monitor.get_measurement(now_s, at_s=now_s - 0.1).wrench.z_n == pytest.approx(0)
    assert monitor.get_measurement(now_s + 0.21) is None


def test_contact_threshold_rises_with_noise(monitor):
    assert monitor.threshold_n == MIN_CONTACT_FORCE_N
    monitor.tare(feed_forces(monitor, np.random.default_rng(0).normal(0, 0.1, 120)))
    assert monitor.threshold_n == pytest.approx(5 * 0.1 / np.sqrt(20), rel=0.3)


def test_tare_is_rejected_until_tip_rises_from_contact(monitor):
    assert "still" in monitor.tare(feed_forces(monitor, [0.5] * 30, is_moving=True))
    assert "retract first" in monitor.tare(feed_forces(monitor, [0.5] * 120))
    assert monitor.tare(feed_forces(monitor, [0.5] * 120, z_mm=1)) is None
    assert monitor.offset.z_n == pytest.approx(BIAS_N + 0.5)
