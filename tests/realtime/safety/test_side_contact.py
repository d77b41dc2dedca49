"""Contact on the dome's side, an uncalibrated first frame, and the back-out, in lock-step."""

import math

import numpy as np
import pytest
from msgspec.structs import replace

from helpers.lockstep_harness import LockstepHarness
from helpers.rig import SQUARE
from thigmo.models.sim.geometry.solids import Solid
from thigmo.models.sim.rigs.arm import STEP_S, SimulatedArm
from thigmo.models.sim.rigs.conditions import FOLLOWING, TABLE_MM, Conditions, build_rig_limits
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.models.sim.shapes import make_regular_polygon
from thigmo.models.sim.tactip.skin_model import compute_indentation_map
from thigmo.models.sim.tactip.specs import SENSORS
from thigmo.realtime.config.limits import Limits
from thigmo.realtime.config.sensor_profiles import PROFILES
from thigmo.realtime.state_machine import MOTION_STATES, State
from thigmo.realtime.tasks.motion import JogTask, MoveTask
from thigmo.realtime.types import Velocity

pytestmark = pytest.mark.slow

REAL_LIMITS = replace(build_rig_limits(SQUARE), max_indentation_mm=PROFILES["tactip"].max_indentation_mm)


def build_box(min_x_mm, max_x_mm, min_y_mm, max_y_mm):
    return np.array([(min_x_mm, min_y_mm), (max_x_mm, min_y_mm), (max_x_mm, max_y_mm), (min_x_mm, max_y_mm)], float)


def add_obstacle(harness, name):
    """Add a wall or a bolt whose face is 26 mm along x from the tip."""
    if name == "wall":
        outline_mm, height_mm = build_box(26, 60, -60, 60), 40
    else:
        outline_mm, height_mm = make_regular_polygon(6, 5.77) + np.array((31.77, 0)), 10
    harness.rig.set_solids([*harness.rig.solids, Solid(outline_mm + harness.rig.arm.pose[:2], TABLE_MM[2] + height_mm)])


def run_and_measure_peak_mm(harness):
    peak_mm = 0.0
    while harness.control_loop.state in MOTION_STATES:
        assert harness.rig.time_s < 30
        harness.run(3 * STEP_S)
        peak_mm = max(peak_mm, harness.rig.penetration_mm)
    return peak_mm


def jog_down(harness, duration_s):
    peak_mm = 0.0
    for _ in range(round(duration_s / STEP_S)):
        harness.control_loop.start_task(JogTask(Velocity(z_mm_s=-10), b""))
        harness.run(STEP_S)
        peak_mm = max(peak_mm, harness.rig.penetration_mm)
        if harness.control_loop.state is not State.JOGGING:
            break
    return max(peak_mm, run_and_measure_peak_mm(harness))


def build_uncalibrated_harness(height_mm):
    rig = EdgeFollowingRig(SQUARE, Conditions(), 0)
    rig.arm = SimulatedArm(rig.arm.pose._replace(z_mm=TABLE_MM[2] + height_mm), 1000.0, 0.1)
    return LockstepHarness(None, limits=Limits(5), sensor=PROFILES["tactip"].sensor, rig=rig)


def test_simulator_measures_and_renders_a_wall_along_the_normal():
    rig = EdgeFollowingRig(SQUARE, Conditions(), 0)
    rig.set_solids([Solid(build_box(17, 60, -60, 60) + rig.arm.pose[:2], rig.arm.pose.z_mm + 20)])
    assert rig.penetration_mm == pytest.approx(3)
    assert compute_indentation_map([Solid(build_box(17, 60, -60, 60), 20.0)], 2.0).max() == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("obstacle", ["wall", "bolt"])
def test_fastest_move_into_an_obstacle_stays_within_tolerance_and_ends_clear(obstacle, sensor):
    harness = LockstepHarness(None, limits=REAL_LIMITS, rig=EdgeFollowingRig(SQUARE, Conditions(sensor), 21))
    harness.rig.set_solids([])
    harness.move(z_mm=TABLE_MM[2])
    add_obstacle(harness, obstacle)
    harness.control_loop.start_task(MoveTask({"x_mm": harness.rig.arm.pose.x_mm + 40}, 40))
    assert 2 < run_and_measure_peak_mm(harness) < 5.5
    assert harness.control_loop.fault.code == "too_deep"
    assert harness.rig.penetration_mm == 0


@pytest.mark.parametrize("obstacle", ["wall", "bolt"])
def test_lap_into_an_obstacle_stays_within_tolerance_and_ends_clear(networks, obstacle):
    harness = LockstepHarness(networks, limits=REAL_LIMITS)
    harness.start_sliding()
    add_obstacle(harness, obstacle)
    assert run_and_measure_peak_mm(harness) < 5.5
    assert harness.control_loop.fault.code == "too_deep"
    assert harness.rig.penetration_mm == 0


def test_back_out_retraces_a_corner_in_the_path():
    harness = LockstepHarness(None, limits=REAL_LIMITS)
    harness.rig.set_solids([])
    start = harness.rig.arm.pose
    harness.move(x_mm=start.x_mm + 1, y_mm=start.y_mm + 12)
    harness.rig.set_solids([Solid(build_box(21.5, 60, -60, 60) + start[:2], TABLE_MM[2] + 60)])
    harness.control_loop.start_task(MoveTask({"x_mm": start.x_mm + 20}, 10))
    harness.run_while({State.MOVING})
    harness.path.clear()
    harness.run_while()
    assert all(pose.x_mm < start.x_mm + 1.6 or pose.y_mm > start.y_mm + 11.4 for pose in harness.path)
    assert harness.rig.arm.pose.y_mm < start.y_mm + 11
    assert harness.rig.penetration_mm == 0


@pytest.mark.parametrize("sensor", SENSORS)
def test_deliberate_indentation_and_slide_arrives(sensor):
    harness = LockstepHarness(None, limits=REAL_LIMITS, rig=EdgeFollowingRig(SQUARE, Conditions(sensor), 21))
    start = harness.rig.arm.pose
    for axes in ({"z_mm": TABLE_MM[2] - 3}, {"x_mm": start.x_mm + 6}, {"y_mm": start.y_mm + 8}):
        assert harness.move(**axes) == "arrived"


def test_uncalibrated_descent_from_contact_stays_within_the_limit_and_recovers():
    harness = build_uncalibrated_harness(-3.4)
    assert jog_down(harness, 3) < 5.5
    assert harness.control_loop.fault.code == "too_deep"
    assert harness.rig.penetration_mm == 0
    harness.run(0.2)
    harness.control_loop.reset()
    assert harness.control_loop.sensors.raw_indentation_mm < 0.3
    jog_down(harness, 1.3)
    assert harness.control_loop.fault is None
    assert harness.control_loop.sensors.first_frame.is_verified


def test_uncalibrated_descent_from_the_air_reaches_the_surface():
    harness = build_uncalibrated_harness(2.5)
    assert 1 < jog_down(harness, 1.3) < 5
    assert harness.control_loop.fault is None


def test_controller_set_during_a_lap_does_not_change_its_speed(networks):
    harness = LockstepHarness(networks, replace(FOLLOWING, controller="rl"))
    harness.start_sliding()
    harness.control_loop.update_settings(replace(harness.control_loop.following, controller="pid"))
    harness.run(0.4)
    applied = harness.control_loop.get_result().applied
    assert 10 < math.hypot(applied.x_mm_s, applied.y_mm_s) < 15.5
