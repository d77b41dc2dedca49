"""Edge following on the lock-step rig, with the shipped networks."""

import numpy as np
import pytest
import shapely
from msgspec.structs import replace

from helpers.lockstep_harness import LockstepHarness
from helpers.rig import SQUARE
from thigmo.models.sim.contour import compute_errors_mm, score_contour
from thigmo.models.sim.course import lay_course
from thigmo.models.sim.geometry.solids import Solid
from thigmo.models.sim.lockstep import run_lap
from thigmo.models.sim.rigs.conditions import FOLLOWING, TABLE_MM, Conditions, build_rig_limits, choose_start_yaw_deg
from thigmo.models.sim.shapes import SHAPES, make_regular_polygon
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.errors import CommandRejectedError
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.state_machine import State
from thigmo.realtime.tasks.edge_following import EdgeFollowingTask
from thigmo.realtime.types import Phase

pytestmark = pytest.mark.slow

CENTRE_X_MM, CENTRE_Y_MM, SURFACE_Z_MM = TABLE_MM
DISC = lay_course(make_regular_polygon(90, 25), 0, "none")
SMALL_DISC = lay_course(make_regular_polygon(90, 15), 0, "none")
BARE_SQUARE = SQUARE._replace(distractors=[])
# A top with no edge within reach.
PLATE = [Solid(make_regular_polygon(8, 200) + np.array([CENTRE_X_MM, CENTRE_Y_MM]), SURFACE_Z_MM)]
NARROW_RANGE_DEG = (-45.0, 45.0)


def get_contact_path(harness):
    """Return the x and y in the shape's frame, and the yaw, of each tick at the following depth."""
    x_mm, y_mm, _, yaw_deg = np.array([pose for pose in harness.path if pose.z_mm < SURFACE_Z_MM - 2.5]).T
    return x_mm - CENTRE_X_MM, y_mm - CENTRE_Y_MM, yaw_deg


def get_travelled_mm(harness):
    return harness.control_loop.get_result().task.travelled_mm


def build_limits(course, **ranges):
    limits = build_rig_limits(course)
    return replace(limits, workspace=replace(limits.workspace, **ranges))


def build_narrow_range_harness(networks, course, controller="pid", **options):
    """Its networks detect an edge only within 45 degrees, plus a margin for their own error."""

    def run_posenet(saliency):
        _, sin, cos, *_ = output = networks.posenet(saliency)
        return output if cos > abs(sin) - 0.25 else np.array([0, 0, 1, 0, -9], np.float32)

    harness = LockstepHarness(None, replace(FOLLOWING, controller=controller), course=course, **options)
    harness.control_loop.sensors.set_networks(networks._replace(posenet=run_posenet), NARROW_RANGE_DEG)
    harness.move(r_deg=choose_start_yaw_deg(course, NARROW_RANGE_DEG))
    return harness


@pytest.fixture(scope="module")
def bare_square_trace(networks):
    return run_lap(BARE_SQUARE, networks, 0).trace


@pytest.mark.parametrize(("controller", "max_error_mm"), [("pid", 0.26), ("rl", 0.22)])
@pytest.mark.parametrize("direction", ["anticlockwise", "clockwise"])
def test_lap_with_convex_and_concave_corners(networks, controller, max_error_mm, direction):
    course = lay_course(SHAPES["volute"], 0)
    run = run_lap(course, networks, 0, replace(FOLLOWING, controller=controller, direction=direction))
    score = score_contour(course.outline_mm, run.trace)
    assert score.verify_outcome(run.ending) == "lap"
    assert score.mean_error_mm < max_error_mm
    assert shapely.LinearRing(run.trace[:, 1:]).is_ccw == (direction == "anticlockwise")


@pytest.mark.parametrize("r_deg", [0, 70])
def test_offset_and_depth_are_held_at_any_yaw(networks, r_deg):
    harness = LockstepHarness(networks)
    start = harness.rig.arm.pose
    harness.move(y_mm=start.y_mm + 3, r_deg=r_deg)
    harness.start_sliding()
    harness.run(0.7)
    pose = harness.rig.arm.pose
    assert pose.x_mm > start.x_mm + 8
    assert pose.y_mm == pytest.approx(start.y_mm, abs=0.6)
    assert SURFACE_Z_MM - pose.z_mm == pytest.approx(FOLLOWING.indentation_mm, abs=0.4)


@pytest.mark.parametrize("controller", ["pid", "rl"])
def test_mirrored_and_rotated_camera_preserves_direction(networks, controller):
    transposed = networks._replace(condepnet=lambda tactile: np.ascontiguousarray(networks.condepnet(tactile).T))
    following = replace(FOLLOWING, controller=controller)
    harness = LockstepHarness(
        transposed, following, course=SMALL_DISC, mounting=Mounting(camera_yaw_deg=90, mirrored=True)
    )
    assert harness.run_task(EdgeFollowingTask()) == "lap"
    x_mm, y_mm, _ = get_contact_path(harness)
    assert shapely.LinearRing(np.c_[x_mm, y_mm]).is_ccw


def test_delays_cost_little_accuracy(networks, bare_square_trace):
    undelayed_trace = run_lap(BARE_SQUARE, networks, 0, conditions=Conditions(camera_delay_s=0, arm_delay_s=0)).trace
    undelayed_error_mm = score_contour(BARE_SQUARE.outline_mm, undelayed_trace).mean_error_mm
    assert score_contour(BARE_SQUARE.outline_mm, bare_square_trace).mean_error_mm < undelayed_error_mm + 0.08


def test_speed_falls_at_corners(bare_square_trace):
    _, x_mm, y_mm = bare_square_trace.T
    steps_mm = np.hypot(np.diff(x_mm), np.diff(y_mm))
    corner_distances_mm = np.hypot(np.abs(x_mm) - 40, np.abs(y_mm) - 40)[1:]
    assert steps_mm[corner_distances_mm < 2.5].mean() < 0.8 * steps_mm[corner_distances_mm > 15].mean()


def test_yaw_tracks_edge_and_then_holds_with_full_range_bundle(networks):
    harness, task = LockstepHarness(networks, course=DISC), EdgeFollowingTask()
    assert harness.run_task(task) == "lap"
    x_mm, y_mm, yaw_deg = get_contact_path(harness)
    bearing_deg = np.degrees(np.unwrap(np.arctan2(y_mm, x_mm)))
    assert task.unwind_count == 0
    assert np.corrcoef(bearing_deg[yaw_deg < 140], yaw_deg[yaw_deg < 140])[0, 1] > 0.99
    assert yaw_deg[bearing_deg - bearing_deg[0] > 270] == pytest.approx(148, abs=0.5)


@pytest.mark.parametrize("controller", ["pid", "rl"])
def test_narrow_range_bundle_lifts_and_unwinds(networks, controller):
    harness, task = build_narrow_range_harness(networks, DISC, controller), EdgeFollowingTask()
    assert harness.run_task(task) == "lap"
    assert task.unwind_count == 1
    assert task.search_count == 0
    x_mm, y_mm, yaw_deg = get_contact_path(harness)
    assert np.abs(wrap_deg(np.degrees(np.arctan2(-y_mm, -x_mm)) + 90 - yaw_deg)).max() < 45
    _, _, all_z_mm, all_yaw_deg = np.array(harness.path).T
    is_unwinding = np.diff(all_yaw_deg, prepend=0) < -0.15
    assert is_unwinding.sum() > 500
    assert all_z_mm[is_unwinding].min() > SURFACE_Z_MM + 3


def test_narrow_range_bundle_passes_corners_among_bolts(networks):
    harness = build_narrow_range_harness(networks, SQUARE)
    assert harness.run_task(EdgeFollowingTask()) == "lap"
    x_mm, y_mm, _ = get_contact_path(harness)
    assert compute_errors_mm(SQUARE.outline_mm, np.c_[x_mm, y_mm]).mean() < 0.4


def test_insufficient_yaw_range_ends_lifted(networks):
    harness = build_narrow_range_harness(networks, SQUARE, limits=build_limits(SQUARE, r_deg=(100, 250)))
    assert harness.run_task(EdgeFollowingTask()) == "yaw_limit"
    assert "limits.workspace.r_deg=[100, 250]" in harness.control_loop.fault.message
    assert harness.is_lifted


def test_approach_finds_edge_from_middle_of_top(networks):
    harness = LockstepHarness(networks, course=DISC)
    harness.move(x_mm=CENTRE_X_MM, y_mm=CENTRE_Y_MM)
    assert harness.run_task(EdgeFollowingTask()) == "lap"
    assert get_travelled_mm(harness) == pytest.approx(DISC.perimeter_mm, rel=0.05)


@pytest.mark.parametrize("offset_mm", [-5, 5])
def test_approach_finds_edge_from_either_side(networks, offset_mm):
    harness = LockstepHarness(networks, replace(FOLLOWING, max_distance_mm=10))
    harness.move(y_mm=harness.rig.arm.pose.y_mm + offset_mm)
    assert harness.run_task(EdgeFollowingTask()) == "distance_limit"
    assert harness.rig.arm.pose.y_mm == pytest.approx(-40, abs=0.6)


OPTIONS_BY_OUTCOME = {
    "distance_limit": {"following": replace(FOLLOWING, max_distance_mm=15)},
    "time_limit": {"following": replace(FOLLOWING, max_time_s=4)},
    "workspace": {"limits": build_limits(SQUARE, x_mm=(250, 315))},
    "too_deep": {"limits": replace(build_rig_limits(SQUARE), max_indentation_mm=4.2)},
}


@pytest.mark.parametrize("expected", OPTIONS_BY_OUTCOME)
def test_limit_ends_lap_lifted_and_reports_reason(networks, expected):
    harness = LockstepHarness(networks, **OPTIONS_BY_OUTCOME[expected])
    assert harness.run_task(EdgeFollowingTask()) == expected
    assert harness.is_lifted
    assert get_travelled_mm(harness) > 5


@pytest.mark.parametrize(
    ("y_mm", "settings", "expected_message"),
    [(0, {"max_search_mm": 10}, "10 mm across"), (-68, {"max_descent_mm": 8}, "8 mm below"), (-68, {}, "z_mm")],
)
def test_approach_is_bounded(networks, y_mm, settings, expected_message):
    harness = LockstepHarness(networks, replace(FOLLOWING, **settings))
    harness.move(y_mm=y_mm)
    harness.run_task(EdgeFollowingTask())
    assert expected_message in harness.control_loop.fault.message
    assert harness.rig.arm.pose.z_mm > SURFACE_Z_MM + 4


def test_insufficient_indentation_aborts(networks):
    harness = LockstepHarness(networks, replace(FOLLOWING, indentation_mm=0.5, max_search_mm=20))
    assert harness.run_task(EdgeFollowingTask()) in ("no_edge", "edge_lost")
    assert harness.is_lifted
    assert harness.rig.time_s < 20


def test_lost_edge_is_searched_for_briefly_then_lifts_and_latches(networks):
    harness = LockstepHarness(networks)
    task = harness.start_sliding()
    harness.rig.set_solids(PLATE)
    lost_pose, lost_s = harness.rig.arm.pose, harness.rig.time_s
    harness.path.clear()
    harness.run_while()
    assert harness.control_loop.fault.code == "edge_lost"
    assert task.search_count == 1
    assert harness.is_lifted
    assert max(np.hypot(pose.x_mm - lost_pose.x_mm, pose.y_mm - lost_pose.y_mm) for pose in harness.path) < 10
    assert harness.rig.time_s - lost_s < 6
    with pytest.raises(CommandRejectedError, match="edge_lost"):
        harness.control_loop.start_task(EdgeFollowingTask())


def test_successful_search_completes_lap(networks):
    harness = LockstepHarness(networks, course=SMALL_DISC)
    task, solids = harness.start_sliding(), harness.rig.solids
    harness.rig.set_solids(PLATE)
    harness.run_until(lambda: task.phase is Phase.SEARCH)
    harness.rig.set_solids(solids)
    harness.run_while()
    assert harness.control_loop.outcome == "lap"
    assert task.search_count == 1
    assert get_travelled_mm(harness) == pytest.approx(SMALL_DISC.perimeter_mm, rel=0.05)


def test_sharp_tip_with_no_usable_frames_needs_no_search(networks):
    course = lay_course(SHAPES["foil"], 0)
    run = run_lap(course, networks, 0, replace(FOLLOWING, speed_mm_s=15))
    assert score_contour(course.outline_mm, run.trace).verify_outcome(run.ending) == "lap"
    assert run.searches == 0


def test_stop_during_back_out_latches_original_fault(networks):
    harness = LockstepHarness(networks, **OPTIONS_BY_OUTCOME["workspace"])
    harness.start_sliding()
    harness.run_while({State.FOLLOWING})
    harness.control_loop.stop()
    assert harness.control_loop.state is State.FAULT
    assert harness.control_loop.fault.code == "workspace"


def test_settings_changed_in_mid_lap_apply_at_once_except_controller_and_direction(networks):
    harness = LockstepHarness(networks, course=BARE_SQUARE)
    harness.start_sliding()
    changed = replace(FOLLOWING, speed_mm_s=5, indentation_mm=2.0, controller="pca", direction="clockwise")
    harness.control_loop.update_settings(changed)
    harness.run(1.5)
    result = harness.control_loop.get_result()
    assert result.state is State.FOLLOWING
    assert result.applied.x_mm_s == pytest.approx(5, abs=0.5)
    assert SURFACE_Z_MM - result.arm.pose.z_mm == pytest.approx(2, abs=0.4)
    assert result.sensors.percept.saliency is not None


def test_gate_rejects_nan_from_policy(networks):
    faulty_networks = networks._replace(policy=lambda _: np.full(2, np.nan, np.float32))
    harness = LockstepHarness(faulty_networks, replace(FOLLOWING, controller="rl"))
    assert harness.run_task(EdgeFollowingTask()) == "not_finite"
