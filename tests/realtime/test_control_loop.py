"""The control loop and its basic tasks on the lock-step rig, with the shipped networks and the default limits."""

import math

import numpy as np
import pytest
from msgspec.structs import replace

from helpers.lockstep_harness import LockstepHarness
from helpers.rig import SQUARE
from thigmo.models.sim.rigs.arm import STEP_S
from thigmo.models.sim.rigs.conditions import FOLLOWING, TABLE_MM, Conditions, Misalignment, build_rig_limits
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.realtime.config.following import Following
from thigmo.realtime.config.limits import Limits
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.errors import CommandRejectedError
from thigmo.realtime.faults import FaultCode
from thigmo.realtime.state_machine import Mode, State
from thigmo.realtime.tasks.edge_following import EdgeFollowingTask
from thigmo.realtime.tasks.motion import JogTask, MoveTask, RetractTask
from thigmo.realtime.tasks.touch_off import TouchOffTask
from thigmo.realtime.tick import LoopState
from thigmo.realtime.types import Fault, Velocity, Wrench

SURFACE_Z_MM = TABLE_MM[2]


@pytest.fixture
def harness(networks):
    return LockstepHarness(networks)


def start_expect_rejection(harness, task):
    """Return the error with which the loop rejects `task`, and check that it changed nothing."""
    mode = harness.control_loop.mode
    with pytest.raises(CommandRejectedError) as rejection:
        harness.control_loop.start_task(task)
    assert harness.control_loop.mode is mode
    return rejection.value


def filter_frames(rig, frame_filter):
    pop_frame = rig.pop_frame
    rig.pop_frame = lambda: (frame := pop_frame()) and frame._replace(pixels=frame_filter(frame.pixels))


def darken_frame(pixels):
    return (pixels * 0.8).astype(np.uint8)


def erase_pins(pixels):
    pixels[230:270, 280:330] = 20
    return pixels


def test_move_arrives_and_holds_other_axes(harness):
    start = harness.rig.arm.pose
    assert harness.move(x_mm=310, r_deg=40) == "arrived"
    assert harness.rig.arm.pose == pytest.approx(start._replace(x_mm=310, r_deg=40), abs=0.01)


def test_move_and_retract_may_reach_workspace_boundary_but_not_pass_it(harness):
    ceiling_mm = build_rig_limits(SQUARE).workspace.z_mm[1]
    assert start_expect_rejection(harness, MoveTask({"z_mm": ceiling_mm + 0.1}, 10)).code == "out_of_range"
    assert harness.move(z_mm=ceiling_mm) == "arrived"
    assert harness.run_task(RetractTask(10)) == "retracted"
    assert harness.rig.arm.pose.z_mm == pytest.approx(ceiling_mm, abs=0.01)


def test_jog_has_one_owner_and_expires(harness):
    start_mm = harness.rig.arm.pose.x_mm
    harness.control_loop.start_task(JogTask(Velocity(10), b"first"))
    assert start_expect_rejection(harness, JogTask(Velocity(-10), b"second")).code == "busy"
    harness.run_while()
    assert harness.control_loop.outcome == "velocity_expired"
    assert harness.rig.arm.pose.x_mm - start_mm == pytest.approx(1, abs=0.1)


def test_task_after_stop_starts_where_arm_came_to_rest(harness):
    harness.control_loop.start_task(MoveTask({"x_mm": 350}, 30))
    harness.run(0.5)
    harness.control_loop.stop()
    harness.path.clear()
    harness.run_task(RetractTask(5))
    x_mm = [pose.x_mm for pose in harness.path]
    assert x_mm[-1] < 320
    assert np.diff(x_mm).min() > -1e-3


def test_result_is_not_changed_by_later_ticks(harness):
    harness.start_sliding()
    result = harness.control_loop.get_result()
    expected = repr((result.setpoint, result.task, result.edge, result.sensors.touch))
    harness.run(0.2)
    assert harness.control_loop.get_result().task != result.task
    assert repr((result.setpoint, result.task, result.edge, result.sensors.touch)) == expected


def test_restore_state_sets_what_save_state_returns(harness):
    saved = LoopState(replace(FOLLOWING, kp=3.0), depth_offset_mm=0.25, force_offset=Wrench(z_n=1.0))
    harness.control_loop.restore_state(saved)
    assert harness.control_loop.save_state() == saved


@pytest.mark.parametrize("task_class", [EdgeFollowingTask, TouchOffTask])
def test_indentation_has_no_default(networks, task_class):
    error = start_expect_rejection(LockstepHarness(networks, Following()), task_class())
    assert error.code == "not_ready"
    assert "following.indentation_mm" in str(error)


@pytest.mark.slow
@pytest.mark.parametrize("code", ["stale_frame", "not_finite", "arm_lagging", "contact_lost", "bad_frame"])
def test_fault_while_sliding_halts_and_latches(networks, code):
    output_scale = np.ones(1, np.float32)
    harness = LockstepHarness(networks._replace(posenet=lambda saliency: networks.posenet(saliency) * output_scale))
    control_loop, rig = harness.control_loop, harness.rig
    harness.start_sliding()
    {
        "stale_frame": lambda: setattr(rig, "pop_frame", lambda: None),
        "not_finite": lambda: output_scale.fill(math.nan),
        "arm_lagging": lambda: setattr(rig.arm, "paused", True),
        "contact_lost": lambda: rig.set_solids([]),
        "bad_frame": lambda: filter_frames(rig, np.zeros_like),
    }[code]()
    harness.run_while()
    assert control_loop.fault.code == code
    assert not rig.arm.queue
    harness.run(0.2)
    rest_pose = rig.arm.pose
    control_loop.raise_fault(Fault(FaultCode.ARM, "a later fault"))
    control_loop.stop()
    assert start_expect_rejection(harness, EdgeFollowingTask()).code == "fault"
    assert start_expect_rejection(harness, RetractTask(5)).code == "fault"
    assert control_loop.fault.code == code
    control_loop.reset()
    harness.run(0.3)
    assert control_loop.state is State.IDLE
    assert rig.arm.pose == rest_pose


@pytest.mark.parametrize("has_networks", [True, False])
def test_overload_retracts_vertically_and_then_latches(networks, has_networks):
    limits = replace(build_rig_limits(SQUARE), max_indentation_mm=2)
    harness = LockstepHarness(networks if has_networks else None, limits=limits)
    harness.control_loop.start_task(MoveTask({"z_mm": SURFACE_Z_MM - 4}, 40))
    harness.run_while({State.MOVING})
    assert harness.control_loop.mode is Mode.STARTING_ABORT
    assert start_expect_rejection(harness, RetractTask(0.1)).code == "busy"
    harness.run_while()
    assert harness.control_loop.fault.code == "too_deep"
    assert harness.is_lifted
    x_range_mm, y_range_mm, _, yaw_range_deg = np.ptp(harness.path, axis=0)
    assert max(x_range_mm, y_range_mm, yaw_range_deg) < 1e-6


def test_only_retract_leaves_overload_and_needs_no_camera_or_bundle():
    harness = LockstepHarness(None, limits=replace(build_rig_limits(SQUARE), max_indentation_mm=5))
    harness.rig.set_solids([solid.transform(lambda points: points, 16) for solid in harness.rig.solids])
    harness.run(0.3)
    assert harness.control_loop.state is State.IDLE
    for task in (MoveTask({"x_mm": 310}, 5), JogTask(Velocity(1), b"")):
        assert str(start_expect_rejection(harness, task)).endswith("retract first")
    harness.rig.pop_frame = lambda: None
    harness.run(0.3)
    assert harness.run_task(RetractTask(10)) == "retracted"


@pytest.mark.slow
@pytest.mark.parametrize("depth_scale", [0.7, 1.3])
def test_touch_off_measures_depth_offset(networks, depth_scale):
    harness = LockstepHarness(networks._replace(condepnet=lambda tactile: depth_scale * networks.condepnet(tactile)))
    harness.control_loop.sensors.set_depth_offset(None)
    start = harness.rig.arm.pose
    assert "touch_off" in str(start_expect_rejection(harness, EdgeFollowingTask()))
    assert harness.run_task(TouchOffTask()) == "touched_off"
    assert harness.rig.arm.pose == pytest.approx(start, abs=0.2)
    harness.move(z_mm=SURFACE_Z_MM - 3)
    harness.run(0.2)
    assert harness.control_loop.sensors.touch.deepest_mm == pytest.approx(3, abs=0.35)


def test_touch_off_without_contact_faults(networks):
    harness = LockstepHarness(networks, replace(FOLLOWING, max_descent_mm=1))
    assert harness.run_task(TouchOffTask()) == "touch_off"
    assert "nothing was touched" in harness.control_loop.fault.message


def test_only_slow_jog_and_retract_run_without_workspace(networks):
    harness = LockstepHarness(networks, limits=Limits(5))
    for task in (EdgeFollowingTask(), TouchOffTask(), MoveTask({"x_mm": 301}, 1)):
        assert "thigmo calibrate" in str(start_expect_rejection(harness, task))
    for _ in range(100):
        harness.control_loop.start_task(JogTask(Velocity(x_mm_s=99, r_deg_s=99), b""))
        harness.run(STEP_S)
    assert harness.control_loop.get_result().applied == pytest.approx((10, 0, 0, 20))
    assert harness.run_task(RetractTask(1)) == "retracted"


@pytest.mark.parametrize(
    ("frame_filter", "expected_message"), [(darken_frame, "as bright as the reference"), (erase_pins, "torn")]
)
def test_changed_lighting_or_damaged_skin_rejects_tasks(harness, frame_filter, expected_message):
    filter_frames(harness.rig, frame_filter)
    harness.run(0.1)
    for task in (EdgeFollowingTask(), TouchOffTask()):
        assert expected_message in str(start_expect_rejection(harness, task))


@pytest.mark.slow
def test_follow_accepts_every_unit_of_same_design(networks):
    # Of the first 300 seeds, the pins of 104 are the furthest from the bundle's.
    for seed in range(100, 110):
        harness = LockstepHarness(networks, rig=EdgeFollowingRig(SQUARE, Conditions(), seed))
        harness.control_loop.start_task(EdgeFollowingTask())
        assert harness.control_loop.state is State.DESCENDING


def test_incompatible_bundle_rejects_follow_and_skips_inference(networks):
    harness = LockstepHarness(networks, rig=EdgeFollowingRig(SQUARE, Conditions("tactip-127"), 0))
    assert "another sensor" in str(start_expect_rejection(harness, EdgeFollowingTask()))
    assert harness.move(z_mm=SURFACE_Z_MM - 2) == "arrived"
    assert harness.control_loop.sensors.touch is None


@pytest.mark.parametrize(("is_changed", "expected_state"), [(False, State.FOLLOWING), (True, State.FAULT)])
def test_follow_that_starts_in_contact_lifts_to_check_reference(harness, is_changed, expected_state):
    harness.move(z_mm=SURFACE_Z_MM - 3)
    if is_changed:
        filter_frames(harness.rig, darken_frame)
    harness.path.clear()
    harness.control_loop.start_task(EdgeFollowingTask())
    harness.run_while({State.DESCENDING})
    assert max(pose.z_mm for pose in harness.path) > SURFACE_Z_MM + 1
    assert harness.control_loop.state is expected_state
    if is_changed:
        assert harness.control_loop.fault.code == "sensor_changed"


def test_eccentric_tip_holds_position_while_wrist_rotates():
    mounting = Mounting(tip_x_mm=2.0, tip_y_mm=-1.0)
    rig = EdgeFollowingRig(SQUARE, Conditions(misalignment=Misalignment(mounting)), 0)
    harness = LockstepHarness(None, mounting=mounting, rig=rig)
    start = rig.sensor_pose
    harness.move(r_deg=120)
    assert rig.sensor_pose == pytest.approx(start._replace(r_deg=120), abs=0.02)
