"""Control the yaw during a lap. It follows the edge as far as the wrist and the camera's cable allow."""

import math

from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.context import ControlContext
from thigmo.realtime.controllers.pid import Pid, PidGains
from thigmo.realtime.estimation.contour_tracer import PREVIEW_MM
from thigmo.realtime.estimation.edge_estimator import EdgeEstimate
from thigmo.realtime.geometry.angles import wrap_deg

# A range of edge angles that is at least this wide counts as the full circle.
_MIN_FULL_RANGE_DEG = 330.0
_GAINS = PidGains(kp=4.0)
_MAX_RATE_DEG_S = 40.0
_WORKSPACE_MARGIN_DEG = 2.0
# The proportional gain of the last part of the approach to a workspace limit.
_LIMIT_APPROACH_PER_S = 10
# The margins to the end of the back end's range at which the lap slows, unwinds and stops.
_SLOWING_MARGIN_DEG = 20.0
_UNWIND_MARGIN_DEG = 8.0
_STOPPING_MARGIN_DEG = 3.0
# For a narrower half range than this, the margins shrink in proportion.
_NOMINAL_HALF_RANGE_DEG = 45


class YawController:
    """Keeps the edge's angle in the image within `rz_range_deg`, the range that the back end was trained on."""

    def __init__(self, rz_range_deg: tuple[float, float], mounting: Mounting) -> None:
        low_deg, high_deg = rz_range_deg
        self.pid = Pid()
        self.range_width_deg = high_deg - low_deg
        self.accepts_any_angle = self.range_width_deg >= _MIN_FULL_RANGE_DEG
        middle_deg = 0.0 if self.accepts_any_angle else (low_deg + high_deg) / 2
        # The object's direction less the yaw, for an edge in the middle of the range.
        self.facing_deg = mounting.camera_yaw_deg + (-middle_deg if mounting.mirrored else middle_deg) - 90
        # The yaw that would keep the edge at one angle in the image. It is not wrapped, so it counts full turns.
        self._desired_deg: float | None = None

    def compute_yaw_rate(self, context: ControlContext, edge: EdgeEstimate) -> float:
        """Return the yaw rate in degrees per second that tracks `edge`, and brakes for the workspace's limits."""
        yaw_deg, applied, limits = context.setpoint.r_deg, context.applied, context.limits
        if self._desired_deg is None:
            self._desired_deg = yaw_deg
            if self.accepts_any_angle:
                self.facing_deg = edge.inward_deg - yaw_deg
        self._desired_deg += wrap_deg(edge.inward_deg - self.facing_deg - self._desired_deg)
        error_deg = _clip_to_workspace(self._desired_deg, context) - yaw_deg
        max_rate_deg_s = min(_MAX_RATE_DEG_S, limits.max_yaw_speed_deg_s)
        rate_deg_s = self.pid.update(error_deg, applied.r_deg_s, context.dt_s, _GAINS, max_rate_deg_s)
        # Feed-forward: the curvature ahead times the speed.
        rate_deg_s += edge.heading_change_deg / PREVIEW_MM * math.hypot(applied.x_mm_s, applied.y_mm_s)
        remaining_deg = abs(_clip_to_workspace(math.copysign(math.inf, rate_deg_s), context) - yaw_deg)
        # Braking uses a quarter of the acceleration that the gate allows.
        braking_rate_deg_s = math.sqrt(limits.max_yaw_acceleration_deg_s2 * remaining_deg / 2)
        max_rate_deg_s = min(max_rate_deg_s, braking_rate_deg_s, _LIMIT_APPROACH_PER_S * remaining_deg)
        return min(max(rate_deg_s, -max_rate_deg_s), max_rate_deg_s)

    def compute_speed_scale(self, yaw_deg: float) -> float:
        """Return the fraction of full speed at which a wrist at `yaw_deg` can keep the edge within the range."""
        margin_deg = self._compute_margin_deg(yaw_deg)
        return min(max((margin_deg - _STOPPING_MARGIN_DEG) / (_SLOWING_MARGIN_DEG - _STOPPING_MARGIN_DEG), 0.0), 1.0)

    def is_unwind_required(self, context: ControlContext) -> bool:
        """Return whether the edge is about to leave the range even with the wrist at the workspace's limit."""
        if self._desired_deg is None:
            return False
        return self._compute_margin_deg(_clip_to_workspace(self._desired_deg, context)) < _UNWIND_MARGIN_DEG

    def plan_unwind(self, context: ControlContext) -> float | None:
        """Turn the desired yaw back by 360°. Return the yaw to continue from, or None if the workspace has none."""
        if self._desired_deg is None:
            return None
        self._desired_deg -= math.copysign(360, self._desired_deg - _clip_to_workspace(self._desired_deg, context))
        return None if self.is_unwind_required(context) else _clip_to_workspace(self._desired_deg, context)

    def _compute_margin_deg(self, yaw_deg: float) -> float:
        if self.accepts_any_angle or self._desired_deg is None:
            return math.inf
        half_range_deg = self.range_width_deg / 2
        scale = max(_NOMINAL_HALF_RANGE_DEG / max(half_range_deg, 1), 1)
        return (half_range_deg - abs(self._desired_deg - yaw_deg)) * scale


def _clip_to_workspace(yaw_deg: float, context: ControlContext) -> float:
    """Clip `yaw_deg` to the workspace less a margin, or to the setpoint's yaw if that is already outside."""
    low_deg, high_deg = context.limits.workspace.r_deg
    margin_deg = min(_WORKSPACE_MARGIN_DEG, (high_deg - low_deg) / 2)
    min_deg = min(low_deg + margin_deg, context.setpoint.r_deg)
    max_deg = max(high_deg - margin_deg, context.setpoint.r_deg)
    return min(max(yaw_deg, min_deg), max_deg)
