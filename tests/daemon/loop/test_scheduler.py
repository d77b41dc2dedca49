import pytest

from thigmo.daemon.loop.scheduler import Scheduler


def test_late_tick_skips_slots_without_drift():
    scheduler = Scheduler(250, 100.0)
    scheduler.advance(100.0039)
    assert scheduler.missed_count == 0
    assert scheduler.deadline_s == pytest.approx(100.004)
    scheduler.advance(100.0135)
    assert scheduler.tick_count == 2
    assert scheduler.missed_count == 2
    assert scheduler.deadline_s == pytest.approx(100.016)


def test_one_long_stall_adds_bounded_overrun_that_decays():
    scheduler = Scheduler(250, 0.0)
    scheduler.advance(10.0)
    assert scheduler.overrun_s == pytest.approx(0.04)
    for _ in range(11):
        scheduler.advance(scheduler.deadline_s)
    assert scheduler.overrun_s == 0
