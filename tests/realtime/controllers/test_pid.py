import pytest

from thigmo.realtime.controllers.pid import Pid, PidGains

DT_S = 0.01


def test_integral_removes_steady_disturbance():
    pid, position, output = Pid(), 0.0, 0.0
    for _ in range(2000):
        output = pid.update(1 - position, output, DT_S, PidGains(kp=4, ki=3), limit=10)
        position += (output - 2) * DT_S
    assert position == pytest.approx(1, abs=1e-3)
    assert pid.terms.i == pytest.approx(2, abs=1e-2)


@pytest.mark.parametrize("error", [1, -1])
def test_integral_does_not_wind_up_while_gate_reduces_output(error):
    pid = Pid()
    for _ in range(1000):
        pid.update(error, 0.1 * error, DT_S, PidGains(kp=2, ki=5), limit=10)
    assert pid.terms.i == 0


def test_output_is_clipped_to_limit():
    assert Pid().update(100, 0, DT_S, PidGains(kp=5), limit=3) == 3


def test_derivative_has_no_initial_kick_and_tracks_ramp():
    pid, gains = Pid(), PidGains(kp=0, kd=1)
    assert pid.update(5, 0, DT_S, gains, limit=99) == 0
    for step in range(1, 100):
        output = pid.update(5 + 0.02 * step, 0, DT_S, gains, limit=99)
    assert output == pytest.approx(2, rel=1e-3)
    assert pid.update(0, 0, 0, gains, limit=99) == output
