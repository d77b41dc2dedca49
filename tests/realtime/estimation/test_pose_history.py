import pytest

from thigmo.realtime.estimation.pose_history import PoseHistory
from thigmo.realtime.types import ArmReading, Pose


def test_empty_history_has_no_pose():
    assert PoseHistory().interpolate_pose(0) is None


@pytest.mark.parametrize(("time_s", "expected_x_mm"), [(0.25, 2.5), (0.3, 3), (-1, 0), (5, 9)])
def test_pose_is_interpolated_and_clamped_to_history(time_s, expected_x_mm):
    history = PoseHistory()
    for step in range(10):
        history.record(ArmReading(step / 10, Pose(step, 2 * step, -3, 0), True))
    history.record(ArmReading(0.5, Pose(99, 99, 99, 99), True))  # Out of order, and so ignored.
    assert history.interpolate_pose(time_s) == pytest.approx(Pose(expected_x_mm, 2 * expected_x_mm, -3, 0))
