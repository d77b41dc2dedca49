"""The safety gate. Every pose that reaches the arm is a setpoint computed here."""

import math

from thigmo.realtime.config.limits import Limits
from thigmo.realtime.faults import FaultCode
from thigmo.realtime.geometry.approach_axis import VERTICAL_AXIS, ApproachAxis
from thigmo.realtime.safety.force_monitor import ForceStatus
from thigmo.realtime.types import ZERO_VELOCITY, ArmReading, Fault, Pose, SideContact, Touch, Velocity

UNCALIBRATED_SPEED_MM_S = 10.0
UNCALIBRATED_YAW_SPEED_DEG_S = 20.0
# Past this fraction of max_indentation_mm, the approach speed is limited to max_press_mm_s.
_SLOW_APPROACH_FRACTION = 0.7
# The time constant with which the approach speed falls to max_press_mm_s.
_APPROACH_SLOWING_S = 0.25
# The travel at max_press_mm_s from a frame's capture to rest. Their ratio is the rig's stopping time.
_STOPPING_TRAVEL_MM = 0.5
# The time constant with which the lateral speed falls as the margin is used up.
_LATERAL_SLOWING_S = 0.04
# The mean penetration that a contact within 23° of the apex gains for each mm of lateral travel toward it.
_INDENTATION_PER_LATERAL_MM = 0.2
# Past this fraction of the allowed lead, the setpoint slows down for a lagging arm.
_LEAD_SLOWING_FRACTION = 0.75
# An arm that lags by either of these must keep moving, or it is stalled.
_STALL_LEAD_MM = 1.0
_STALL_LEAD_DEG = 1.0
# The least motion that shows no stall: the norm over all four axes, with a degree weighted as a millimetre.
_MIN_STALL_TRAVEL = 0.05


class Gate:
    """Clips speed and acceleration. Every other violation of `limits` is a fault, and leaves the setpoint unchanged.

    Each check returns a fault, or None if it passes. Comparisons are written so that a NaN fails them. `setpoint` is
    None while the gate is closed, and `applied` is the velocity of its latest step.
    """

    def __init__(self, limits: Limits, approach_axis: ApproachAxis = VERTICAL_AXIS) -> None:
        self.limits = limits
        self.approach_axis = approach_axis
        self.setpoint: Pose | None = None
        self.applied = ZERO_VELOCITY
        self._has_workspace = limits.has_workspace
        self._stall_pose = Pose(0.0, 0.0, 0.0, 0.0)
        self._stall_duration_s = 0.0

    def open(self, start: Pose) -> None:
        """Allow motion, from rest at the pose `start`."""
        self.setpoint, self.applied = start, ZERO_VELOCITY
        self._stall_pose, self._stall_duration_s = start, 0.0

    def close(self) -> None:
        """Forbid motion until the next `open`."""
        self.setpoint, self.applied = None, ZERO_VELOCITY

    def restore(self, setpoint: Pose, applied: Velocity) -> None:
        """For a replay: continue from a recorded setpoint and velocity."""
        self.setpoint, self.applied = setpoint, applied

    def check_links(self, now_s: float, arm: ArmReading, heartbeat_s: float, overrun_s: float) -> Fault | None:
        """Check the arm's feedback, the loop's schedule, and the supervisor's heartbeat of the time `heartbeat_s`."""
        limits = self.limits
        if not all(map(math.isfinite, arm.pose)):
            return Fault(FaultCode.NOT_FINITE, f"the arm reports {arm.pose}")
        if not overrun_s <= limits.max_overrun_s:
            return Fault(
                FaultCode.OVERRUN,
                f"the loop's missed slots exceed limits.max_overrun_s, {limits.max_overrun_s:g}; "
                "`thigmo doctor` checks its real-time settings",
            )
        feedback_age_s = now_s - arm.time_s
        if fault := _check_age(FaultCode.STALE_FEEDBACK, "arm's feedback", feedback_age_s, limits.max_feedback_age_s):
            return fault
        heartbeat_age_s = now_s - heartbeat_s
        return _check_age(FaultCode.NO_HEARTBEAT, "supervisor's heartbeat", heartbeat_age_s, limits.max_heartbeat_age_s)

    def check_frame(self, age_s: float, frame_error: str | None) -> Fault | None:
        """Check `age_s`, the age of the last usable frame. `frame_error` is the defect of any frame since."""
        fault = _check_age(FaultCode.STALE_FRAME, "latest frame", age_s, self.limits.max_frame_age_s)
        return Fault(FaultCode.BAD_FRAME, frame_error) if fault and frame_error else fault

    def check_touch(self, touch: Touch | None, raw_indentation_mm: float) -> Fault | None:
        """Check the depth in `touch` and in the raw image. The latter holds with a wrong back end, or with none."""
        limit_mm = self.limits.max_indentation_mm
        if not raw_indentation_mm <= limit_mm:
            return _build_depth_fault(f"the image shows an indentation of {raw_indentation_mm:.1f} mm", limit_mm)
        if touch and not all(map(math.isfinite, touch)):
            return Fault(FaultCode.NOT_FINITE, f"the perception back end returned {touch}")
        if touch and touch.deepest_mm > limit_mm:
            return _build_depth_fault(f"the perception back end estimates {touch.deepest_mm:.1f} mm", limit_mm)
        return None

    def check_side(self, side: SideContact | None) -> Fault | None:
        """Check the depth of the contact `side` on the dome's side."""
        limit_mm = self.limits.max_indentation_mm
        if side is None or side.confirmed_mm <= limit_mm:
            return None
        return _build_depth_fault(f"the image shows {side.confirmed_mm:.1f} mm on the tip's side", limit_mm)

    def check_force(self, now_s: float, status: ForceStatus) -> Fault | None:
        """Check the force sensor's `status`, if the limits include a force."""
        limits = self.limits
        if limits.max_force_n is None:
            return None
        if status.saturated:
            return Fault(FaultCode.TOO_HARD, "the force sensor is saturated")
        if status.problem or status.force_n is None:
            message = status.problem or "the force sensor is not tared; lift the tip, and send tare"
            return Fault(FaultCode.FORCE_SENSOR, message)
        if not status.force_n <= limits.max_force_n:
            message = f"the force is {status.force_n:.2f} N, and limits.max_force_n is {limits.max_force_n:g}"
            return Fault(FaultCode.TOO_HARD, message)
        return _check_age(FaultCode.STALE_FORCE, "force reading", now_s - status.time_s, limits.max_force_age_s)

    def advance(
        self,
        request: Velocity,
        dt_s: float,
        measured: Pose,
        surface_height_mm: float,
        side: SideContact | None = None,
        raw_indentation_mm: float = 0.0,
    ) -> Fault | None:
        """Advance the setpoint by the limited `request` for `dt_s`, or return a fault. `measured` is the arm's pose.

        `surface_height_mm`, an upper bound on the surface's height along the approach axis, limits the approach speed.
        `side` and `raw_indentation_mm`, the raw image's estimates beside and under the tip, limit the lateral speed.
        `side` is None where no such limit applies: for a sensor that cannot see its sides, and during a retraction.
        """
        if self.setpoint is None:
            return None
        if not all(map(math.isfinite, request)):
            return Fault(FaultCode.NOT_FINITE, f"the controller requested {request}")
        limits = self.limits
        lead_mm = self.setpoint.compute_distance_mm(measured)
        lead_deg = self.setpoint.compute_rotation_deg(measured)
        lead_fraction = max(lead_mm / limits.max_lead_mm, lead_deg / limits.max_lead_deg)
        if lead_fraction > 1 or self._update_stall_duration_s(measured, lead_mm, lead_deg, dt_s) > limits.max_stall_s:
            message = f"the arm is {lead_mm:.1f} mm and {lead_deg:.1f} degrees behind its commands"
            return Fault(FaultCode.ARM_LAGGING, message)
        lateral_limit_mm_s = self._compute_lateral_limit_mm_s(self.setpoint, side, raw_indentation_mm)
        depth_mm = surface_height_mm - self.approach_axis.compute_height_mm(self.setpoint)
        applied = self._limit_acceleration(
            self._limit_speed(request, depth_mm, lead_fraction, lateral_limit_mm_s), dt_s
        )
        setpoint = self.setpoint.integrate(applied, dt_s)
        if violation := limits.workspace.find_violation(setpoint, self.setpoint):
            return Fault(FaultCode.WORKSPACE, violation)
        self.setpoint, self.applied = setpoint, applied
        return None

    def _compute_lateral_limit_mm_s(self, setpoint: Pose, side: SideContact | None, raw_indentation_mm: float) -> float:
        """Return the speed from which the tip stops at the depth limit, in a detected or a still undetected contact."""
        if side is None:
            return math.inf
        limit_mm, min_speed_mm_s = self.limits.max_indentation_mm, self.limits.max_press_mm_s
        undetected_mm_s = (limit_mm - side.threshold_mm) * min_speed_mm_s / _STOPPING_TRAVEL_MM
        margin_mm = (limit_mm - raw_indentation_mm) / _INDENTATION_PER_LATERAL_MM
        if side.is_detected:
            margin_mm = min(margin_mm, (limit_mm - side.latest_mm) / side.closing_ratio)
        # The travel that has been commanded since the frame's capture will happen whatever is commanded now.
        margin_mm -= self.approach_axis.compute_lateral_distance_mm(setpoint, side.pose)
        return min_speed_mm_s + max(min(undetected_mm_s, margin_mm / _LATERAL_SLOWING_S), 0.0)

    def _limit_speed(
        self, request: Velocity, depth_mm: float, lead_fraction: float, lateral_limit_mm_s: float
    ) -> Velocity:
        limits, axis = self.limits, self.approach_axis
        velocity = _clip_velocity(request, limits.max_speed_mm_s, limits.max_yaw_speed_deg_s)
        if not self._has_workspace:
            velocity = _clip_velocity(velocity, UNCALIBRATED_SPEED_MM_S, UNCALIBRATED_YAW_SPEED_DEG_S)
        fast_travel_mm = max(_SLOW_APPROACH_FRACTION * limits.max_indentation_mm - depth_mm, 0)
        approach_limit_mm_s = limits.max_press_mm_s + fast_travel_mm / _APPROACH_SLOWING_S
        approach_scale = approach_limit_mm_s / max(axis.compute_approach_speed_mm_s(velocity), approach_limit_mm_s)
        lead_scale = (1 - lead_fraction) / (1 - _LEAD_SLOWING_FRACTION)
        scale = min(approach_scale, lead_scale)
        if (lateral_mm_s := axis.compute_lateral_speed_mm_s(velocity)) > lateral_limit_mm_s:
            scale = min(scale, lateral_limit_mm_s / lateral_mm_s)
        return velocity if scale == 1 else velocity.scale(scale)

    def _limit_acceleration(self, velocity: Velocity, dt_s: float) -> Velocity:
        limits = self.limits
        change = velocity.add(self.applied, sign=-1)
        change = _clip_velocity(change, limits.max_acceleration_mm_s2 * dt_s, limits.max_yaw_acceleration_deg_s2 * dt_s)
        return self.applied.add(change)

    def _update_stall_duration_s(self, measured: Pose, lead_mm: float, lead_deg: float, dt_s: float) -> float:
        self._stall_duration_s += dt_s
        is_near_setpoint = lead_mm < _STALL_LEAD_MM and lead_deg < _STALL_LEAD_DEG
        if is_near_setpoint or math.dist(measured, self._stall_pose) > _MIN_STALL_TRAVEL:
            self._stall_pose, self._stall_duration_s = measured, 0.0
        return self._stall_duration_s


def _check_age(code: FaultCode, subject: str, age_s: float, limit_s: float) -> Fault | None:
    if age_s <= limit_s:
        return None
    return Fault(code, f"the {subject} is {age_s * 1e3:.0f} ms old, and the limit is {limit_s * 1e3:.0f} ms")


def _build_depth_fault(measurement: str, limit_mm: float) -> Fault:
    return Fault(FaultCode.TOO_DEEP, f"{measurement}, and limits.max_indentation_mm is {limit_mm:g}")


def _clip_velocity(velocity: Velocity, max_linear: float, max_angular: float) -> Velocity:
    """Clip the linear and the angular part separately. The direction of travel is preserved."""
    x, y, z, yaw_rate = velocity
    length = math.hypot(x, y, z)
    if length <= max_linear and abs(yaw_rate) <= max_angular:
        return velocity
    scale = max_linear / length if length > max_linear else 1.0
    return Velocity(x * scale, y * scale, z * scale, min(max(yaw_rate, -max_angular), max_angular))
