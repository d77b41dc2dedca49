import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.rig import SQUARE
from thigmo.models.sim.rigs.arm import STEP_S, SimulatedArm, Waypoint
from thigmo.models.sim.rigs.conditions import Conditions
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.realtime.types import Pose


def simulate_path(waypoints):
    arm = SimulatedArm(Pose(0, 0, 0, 0), 1000, 0.1)
    arm.queue.extend(waypoints)
    path = []
    while arm.moving:
        assert len(path) < 5000
        arm.step()
        path.append(arm.pose)
    return np.array(path)


@pytest.mark.slow
@given(st.lists(st.tuples(st.builds(Pose, *[st.floats(-10, 10)] * 4), st.booleans()), min_size=1, max_size=4))
def test_arm_arrives_after_its_delay_within_speed_and_acceleration_limits(moves):
    path = np.vstack([np.zeros((2, 4)), simulate_path(Waypoint(pose, 50, blend) for pose, blend in moves)])
    assert not path[:27].any()
    assert np.linalg.norm(np.diff(path, axis=0), axis=1).max() <= 50 * STEP_S + 1e-9
    assert np.linalg.norm(np.diff(path, 2, axis=0), axis=1).max() <= 1000 * STEP_S**2 + 1e-9
    assert path[-1] == pytest.approx(moves[-1][0], abs=1e-3)


def test_blended_moves_do_not_stop_in_between():
    blended, separate = (
        simulate_path(Waypoint(Pose(x, 0, 0, 0), 50, blend) for x in range(1, 21)) for blend in (True, False)
    )
    assert len(blended) < len(separate) / 2


def test_frames_arrive_at_the_frame_rate_after_the_camera_delay():
    rig, frames = EdgeFollowingRig(SQUARE, Conditions(), 0), []
    while rig.time_s < 1.05:
        rig.step()
        if frame := rig.pop_frame():
            frames.append(frame.seq)
            assert rig.time_s - frame.captured_s == pytest.approx(0.06)
    assert frames == list(range(30))
