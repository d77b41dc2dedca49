import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from thigmo.realtime.config.limits import Limits, Workspace
from thigmo.realtime.geometry.approach_axis import VERTICAL_AXIS, ApproachAxis
from thigmo.realtime.safety.force_monitor import ForceStatus
from thigmo.realtime.safety.gate import Gate
from thigmo.realtime.types import ArmReading, Pose, SideContact, Touch, Velocity

LIMITS = Limits(5, Workspace((-2, 2), (-2, 2), (-2, 2), (-5, 5)))
WIDE_LIMITS = Limits(5, Workspace(*[(-999, 999)] * 4))
ORIGIN = Pose(0, 0, 0, 0)
TOUCH = Touch(y_mm=0, rz_deg=0, indentation_mm=3, confidence=1, deepest_mm=3)
DT_S = 0.004
FAR_BELOW_MM = -9999
ROUNDING = 1e-9


def open_gate(start=ORIGIN, limits=LIMITS, axis=VERTICAL_AXIS):
    gate = Gate(limits, axis)
    gate.open(start)
    return gate


def get_code(fault):
    return fault and fault.code


def tilt_floor(slope):
    return replace(LIMITS, workspace=replace(LIMITS.workspace, floor_slope=slope))


def measure_steady_velocity(request, limits=WIDE_LIMITS, depth_mm=FAR_BELOW_MM, lag=ORIGIN, axis=VERTICAL_AXIS):
    """Return the velocity that the gate converges to, with the arm `lag` behind the setpoint."""
    gate = open_gate(limits=limits, axis=axis)
    for _ in range(100):
        measured = Pose(*(value - offset for value, offset in zip(gate.setpoint, lag, strict=True)))
        assert gate.advance(request, DT_S, measured, axis.compute_height_mm(gate.setpoint) + depth_mm) is None
    return gate.applied


def measure_lateral_speed(side_mm=0.0, raw_indentation_mm=0.0, in_flight_mm=0.0, closing_ratio=1.0, limits=WIDE_LIMITS):
    """Return the speed that the gate converges to, with the setpoint `in_flight_mm` past the latest frame's pose."""
    gate = open_gate(limits=limits)
    for _ in range(40):
        frame_pose = gate.setpoint._replace(y_mm=gate.setpoint.y_mm - in_flight_mm)
        side = SideContact(side_mm, side_mm, 1.25, closing_ratio, frame_pose)
        assert gate.advance(Velocity(0, 32, 24), DT_S, gate.setpoint, FAR_BELOW_MM, side, raw_indentation_mm) is None
    assert gate.applied.z_mm_s == pytest.approx(0.75 * gate.applied.y_mm_s)
    return gate.applied.y_mm_s


def test_speed_is_clipped_along_request():
    assert measure_steady_velocity(Velocity(300, 400, 0, -999)) == pytest.approx((24, 32, 0, -45))


def test_acceleration_is_clipped():
    gate = open_gate()
    gate.advance(Velocity(30, 0, 0, 30), DT_S, ORIGIN, FAR_BELOW_MM)
    assert gate.applied == pytest.approx((1.6, 0, 0, 2.4))


def test_speed_is_low_without_workspace():
    assert measure_steady_velocity(Velocity(0, 99, 0, 99), Limits(5)) == pytest.approx((0, 10, 0, 20))


@pytest.mark.parametrize(("depth_mm", "expected_mm_s"), [(0, 16), (2.5, 6), (3.5, 2), (9, 2)])
def test_approach_slows_near_depth_limit_and_preserves_direction(depth_mm, expected_mm_s):
    approach = measure_steady_velocity(Velocity(10, 0, -20), depth_mm=depth_mm)
    assert approach == pytest.approx((expected_mm_s / 2, 0, -expected_mm_s, 0))
    assert measure_steady_velocity(Velocity(0, 0, 20), depth_mm=depth_mm) == pytest.approx((0, 0, 20, 0))


@pytest.mark.parametrize(
    ("request_mm_s", "expected_mm_s"),
    [((-12, -16, 0), (-1.2, -1.6, 0)), ((12, 16, 0), (12, 16, 0)), ((0, 0, -20), (0, 0, -20))],
)
def test_approach_limit_follows_approach_axis(request_mm_s, expected_mm_s):
    velocity = measure_steady_velocity(Velocity(*request_mm_s), depth_mm=4, axis=ApproachAxis(0.6, 0.8, 0))
    assert velocity == pytest.approx(Velocity(*expected_mm_s))


@pytest.mark.parametrize(
    ("conditions", "expected_mm_s"),
    [
        ({}, 17),
        ({"limits": replace(WIDE_LIMITS, max_indentation_mm=7)}, 25),
        ({"limits": replace(WIDE_LIMITS, max_press_mm_s=1)}, 8.5),
        ({"side_mm": 1.2, "in_flight_mm": 4}, 17),
        ({"side_mm": 2, "in_flight_mm": 2.8}, 7),
        ({"side_mm": 4.8}, 7),
        ({"side_mm": 4.8, "closing_ratio": 0.5}, 12),
        ({"side_mm": 4, "in_flight_mm": 3}, 2),
        ({"raw_indentation_mm": 4.96}, 7),
    ],
)
def test_lateral_speed_falls_with_margin(conditions, expected_mm_s):
    assert measure_lateral_speed(**conditions) == pytest.approx(expected_mm_s)


@pytest.mark.parametrize("lag", [Pose(9, 0, 0, 0), Pose(0, 0, 0, 18)])
def test_setpoint_slows_for_lagging_arm(lag):
    assert measure_steady_velocity(Velocity(20), lag=lag) == pytest.approx((8, 0, 0, 0))


@pytest.mark.parametrize("speed", [10, -10])
@pytest.mark.parametrize("axis_name", Pose._fields)
def test_each_workspace_boundary_faults(axis_name, speed):
    gate, request = open_gate(), Velocity(**{f"{axis_name}_s": speed})
    faults = (gate.advance(request, DT_S, gate.setpoint, FAR_BELOW_MM) for _ in range(500))
    fault = next(filter(None, faults))
    assert fault.code == "workspace"
    assert axis_name in fault.message


@pytest.mark.parametrize(
    ("z_mm", "velocity", "expected_code"),
    [
        (-3, Velocity(z_mm_s=1), None),
        (-3, Velocity(z_mm_s=-1), "workspace"),
        (-2, Velocity(-1), None),
        (-2, Velocity(1), "workspace"),
        (-3, Velocity(1), "workspace"),
        (3, Velocity(1), None),
    ],
)
def test_arm_outside_tilted_workspace_may_only_return(z_mm, velocity, expected_code):
    start = Pose(0, 0, z_mm, 0)
    assert (
        get_code(open_gate(start, tilt_floor((0.1, 0))).advance(velocity, DT_S, start, FAR_BELOW_MM)) == expected_code
    )


@pytest.mark.parametrize("measured", [Pose(10.5, 0, 0, 0), Pose(0, 0, 0, 21)])
def test_excessive_lead_faults(measured):
    assert get_code(open_gate().advance(Velocity(), DT_S, measured, FAR_BELOW_MM)) == "arm_lagging"


@pytest.mark.parametrize(
    ("lead_mm", "lead_deg", "speed_mm_s", "expected_code"),
    [(1.5, 0, 0, "arm_lagging"), (0, 1.5, 0, "arm_lagging"), (0.5, 0.5, 0, None), (1.5, 0, 0.2, None)],
)
def test_lagging_arm_that_does_not_move_faults(lead_mm, lead_deg, speed_mm_s, expected_code):
    gate = open_gate()
    poses = (Pose(speed_mm_s * tick * DT_S - lead_mm, 0, 0, lead_deg) for tick in range(130))
    faults = [gate.advance(Velocity(), DT_S, pose, FAR_BELOW_MM) for pose in poses]
    assert not any(faults[:120])
    assert get_code(faults[-1]) == expected_code


def test_nan_request_faults():
    assert get_code(open_gate().advance(Velocity(math.nan), DT_S, ORIGIN, FAR_BELOW_MM)) == "not_finite"


def test_closed_gate_computes_no_setpoint():
    gate = open_gate()
    gate.close()
    gate.advance(Velocity(1), DT_S, ORIGIN, FAR_BELOW_MM)
    assert gate.setpoint is None


def test_restored_gate_continues_from_recorded_state():
    gate, recorded = open_gate(), Pose(1, 0, 0, 0)
    gate.restore(recorded, Velocity(10))
    gate.advance(Velocity(10), DT_S, recorded, FAR_BELOW_MM)
    assert gate.setpoint == pytest.approx((1.04, 0, 0, 0))


@pytest.mark.parametrize(
    ("status", "expected_code"),
    [
        (ForceStatus(9.96, 2.9, False, None), None),
        (ForceStatus(9.96, 3.1, False, None), "too_hard"),
        (ForceStatus(9.96, math.nan, False, None), "too_hard"),
        (ForceStatus(9.96, 1.0, True, None), "too_hard"),
        (ForceStatus(9.94, 1.0, False, None), "stale_force"),
        (ForceStatus(9.96, None, False, None), "force_sensor"),
        (ForceStatus(9.96, 1.0, False, "unplugged"), "force_sensor"),
    ],
)
def test_check_force(status, expected_code):
    assert get_code(Gate(replace(LIMITS, max_force_n=3)).check_force(10, status)) == expected_code
    assert Gate(LIMITS).check_force(10, status) is None


@pytest.mark.parametrize(("confirmed_mm", "expected_code"), [(5, None), (5.01, "too_deep"), (math.nan, "too_deep")])
def test_check_side(confirmed_mm, expected_code):
    assert get_code(open_gate().check_side(SideContact(9, confirmed_mm, 1.25, 1, ORIGIN))) == expected_code
    assert open_gate().check_side(None) is None


@pytest.mark.parametrize(
    ("touch", "raw_indentation_mm", "expected_code"),
    [
        (TOUCH._replace(deepest_mm=5), 5, None),
        (None, 5, None),
        (TOUCH._replace(deepest_mm=5.01), 0, "too_deep"),
        (TOUCH, 5.01, "too_deep"),
        (None, 5.01, "too_deep"),
        (None, math.nan, "too_deep"),
        *((TOUCH._replace(**{name: math.nan}), 0, "not_finite") for name in Touch._fields),
    ],
)
def test_check_touch(touch, raw_indentation_mm, expected_code):
    assert get_code(open_gate().check_touch(touch, raw_indentation_mm)) == expected_code


@pytest.mark.parametrize(
    ("age_s", "frame_error", "expected_code"),
    [
        (0.15, None, None),
        (0.15, "dark", None),
        (0.151, None, "stale_frame"),
        (math.nan, None, "stale_frame"),
        (0.151, "dark", "bad_frame"),
    ],
)
def test_check_frame(age_s, frame_error, expected_code):
    assert get_code(open_gate().check_frame(age_s, frame_error)) == expected_code


@pytest.mark.parametrize(
    ("arm", "heartbeat_s", "overrun_s", "expected_code"),
    [
        (ArmReading(-0.1, ORIGIN, False), -0.05, 0.1, None),
        (ArmReading(-0.101, ORIGIN, False), 0, 0, "stale_feedback"),
        (ArmReading(0, ORIGIN, False), -0.051, 0, "no_heartbeat"),
        (ArmReading(0, ORIGIN, False), 0, 0.101, "overrun"),
        (ArmReading(0, Pose(0, math.inf, 0, 0), False), 0, 0, "not_finite"),
    ],
)
def test_check_links(arm, heartbeat_s, overrun_s, expected_code):
    assert get_code(open_gate().check_links(0, arm, heartbeat_s, overrun_s)) == expected_code


@given(
    st.lists(st.tuples(st.builds(Velocity, *[st.floats()] * 4), st.integers(1, 60)), max_size=8),
    st.tuples(*[st.floats(-0.2, 0.2)] * 2),
    st.floats(-10, 10),
)
def test_no_request_sequence_violates_limits(requests, slope, surface_z_mm):
    gate = open_gate(limits=tilt_floor(slope))
    for request, tick_count in requests:
        for _ in range(tick_count):
            previous_velocity, previous_setpoint = gate.applied, gate.setpoint
            if gate.advance(request, DT_S, previous_setpoint, surface_z_mm):
                assert gate.setpoint == previous_setpoint
                return
            change = Velocity(*(new - old for new, old in zip(gate.applied, previous_velocity, strict=True)))
            assert gate.setpoint.compute_distance_mm(previous_setpoint) <= LIMITS.max_speed_mm_s * DT_S + ROUNDING
            assert change.linear_speed_mm_s <= LIMITS.max_acceleration_mm_s2 * DT_S + ROUNDING
            assert abs(gate.applied.r_deg_s) <= LIMITS.max_yaw_speed_deg_s + ROUNDING
            assert abs(change.r_deg_s) <= LIMITS.max_yaw_acceleration_deg_s2 * DT_S + ROUNDING
            x_mm, y_mm, z_mm, r_deg = gate.setpoint
            assert max(abs(x_mm), abs(y_mm), z_mm) <= 2
            assert abs(r_deg) <= 5
            assert z_mm >= slope[0] * x_mm + slope[1] * y_mm - 2
