import os
from types import SimpleNamespace

import pytest

from thigmo.daemon.system.heartbeat import Heartbeat, HeartbeatSide, create_heartbeat_file


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now_s=100.0)
    monkeypatch.setattr("thigmo.daemon.system.heartbeat.time", SimpleNamespace(monotonic=lambda: clock.now_s))
    return clock


@pytest.fixture
def sides(clock):
    descriptor = create_heartbeat_file()
    yield Heartbeat(descriptor, HeartbeatSide.SUPERVISOR), Heartbeat(descriptor, HeartbeatSide.LOOP)
    os.close(descriptor)


def test_silence_of_peer_is_reported_while_this_side_runs(clock, sides):
    supervisor, loop = sides
    clock.now_s += 0.01
    loop.update()
    for _ in range(20):
        last_alive_s = supervisor.update()
        clock.now_s += 0.01
    assert last_alive_s == pytest.approx(100.01)


@pytest.mark.parametrize(("pause_s", "expected_silence_s"), [(0.02, 0.02), (0.1, 0), (0.25, 0), (1, 0.75)])
def test_pause_of_both_sides_is_excused_up_to_limit(clock, sides, pause_s, expected_silence_s):
    supervisor, _ = sides
    clock.now_s += pause_s
    assert clock.now_s - supervisor.update() == pytest.approx(expected_silence_s)


def test_silence_counts_from_end_of_pause(clock, sides):
    supervisor, _ = sides
    clock.now_s += 0.1
    for _ in range(7):
        last_alive_s = supervisor.update()
        clock.now_s += 0.01
    assert last_alive_s == pytest.approx(100.1)
