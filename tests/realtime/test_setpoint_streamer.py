import pytest

from thigmo.realtime.setpoint_streamer import SetpointStreamer, UnreachableSetpointError
from thigmo.realtime.types import Pose

START, FIRST, SECOND = (Pose(x_mm, 0.0, 0.0, 0.0) for x_mm in (0.0, 1.0, 2.0))


def test_each_setpoint_is_sent_once_until_a_halt():
    sent = []
    streamer = SetpointStreamer(lambda goal: sent.append(goal) or True)
    for setpoint in (FIRST, FIRST, SECOND, None, SECOND):
        streamer.setpoint = setpoint
        streamer.send_latest(START)
        assert not streamer.is_pending
    assert sent == [FIRST, SECOND, SECOND]


def test_setpoint_stays_pending_while_the_queue_is_full():
    is_accepted = iter([False, True])
    streamer = SetpointStreamer(lambda _: next(is_accepted))
    streamer.setpoint = FIRST
    streamer.send_latest(START)
    assert streamer.is_pending
    streamer.send_latest(START)
    assert not streamer.is_pending


def test_reach_is_checked_from_the_previous_setpoint_before_sending():
    sent, starts = [], []
    streamer = SetpointStreamer(
        lambda goal: sent.append(goal) or True,
        lambda goal, start: starts.append(start) or ("too far" if goal == SECOND else None),
    )
    streamer.setpoint = FIRST
    streamer.send_latest(START)
    streamer.setpoint = SECOND
    with pytest.raises(UnreachableSetpointError, match="too far"):
        streamer.send_latest(START)
    assert sent == [FIRST]
    assert starts == [START, FIRST]
