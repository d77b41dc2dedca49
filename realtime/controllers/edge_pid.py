"""The pose-based edge controller: PID on the offset across the edge, with feed-forward along it."""

import math

from thigmo.realtime.context import ControlContext
from thigmo.realtime.controllers.controller import Controller, EdgeTarget
from thigmo.realtime.controllers.pid import Pid, PidGains
from thigmo.realtime.estimation.edge_estimator import EdgeEstimate
from thigmo.realtime.jit import compile_kernel
from thigmo.realtime.types import Velocity

# The fraction of full speed that remains at the sharpest corner, or with no confidence.
_MIN_SPEED_SCALE = 0.15
# The offset from the edge that halves the speed.
_HALF_SPEED_OFFSET_MM = 0.6
# The heading change ahead at which slowing for a corner sets in.
_CORNER_DEG = 25.0
_FULL_SPEED_CONFIDENCE = 0.8
# The setpoint stops this far past the end of the observed edge, after slowing over the braking distance.
_MAX_EXTRAPOLATION_MM = 3.5
_BRAKING_DISTANCE_MM = 4.0


class EdgePidController(Controller[EdgeTarget]):
    """Its gains are `following.kp`, `ki` and `kd`."""

    def __init__(self) -> None:
        self.pid = Pid()
        # These calls compile the kernels.
        Pid().update(0.0, 0.0, 0.0, PidGains(kp=1.0), 1.0)
        _compute_speed_scale(0.0, 0.0, 0.0, 0.0)

    def compute_velocity(self, context: ControlContext, target: EdgeTarget) -> Velocity:
        x_mm_s, y_mm_s = self.compute_planar_velocity(context, target.edge, target.direction_sign * target.speed_mm_s)
        return Velocity(x_mm_s, y_mm_s, target.z_mm_s, target.r_deg_s)

    def compute_planar_velocity(
        self, context: ControlContext, edge: EdgeEstimate, speed_mm_s: float
    ) -> tuple[float, float]:
        """Return the x and y velocity in mm/s along `edge`. A positive `speed_mm_s` keeps the object on the left."""
        following, setpoint, applied = context.following, context.setpoint, context.applied
        # Controlling the setpoint, and not the lagging arm, takes the arm's delay out of the feedback loop.
        error_mm = -edge.compute_offset_mm(setpoint.x_mm, setpoint.y_mm)
        inward_x, inward_y = edge.inward
        applied_mm_s = applied.x_mm_s * inward_x + applied.y_mm_s * inward_y
        gains = PidGains(following.kp, following.ki, following.kd)
        across_mm_s = self.pid.update(error_mm, applied_mm_s, context.dt_s, gains, following.top_speed_mm_s)
        along_mm_s = speed_mm_s * _compute_speed_scale(
            error_mm, edge.heading_change_deg, edge.ahead_mm, edge.confidence
        )
        return across_mm_s * inward_x + along_mm_s * inward_y, across_mm_s * inward_y - along_mm_s * inward_x


@compile_kernel
def _compute_speed_scale(error_mm: float, turn_deg: float, ahead_mm: float, confidence: float) -> float:
    """Return the fraction of full speed: less off the edge, before a corner, at low confidence and past the data."""
    offset_scale = 1 / (1 + (error_mm / _HALF_SPEED_OFFSET_MM) ** 2)
    corner_scale = _MIN_SPEED_SCALE + (1 - _MIN_SPEED_SCALE) / math.hypot(1, turn_deg / _CORNER_DEG)
    confidence_scale = _MIN_SPEED_SCALE + (1 - _MIN_SPEED_SCALE) * min(confidence / _FULL_SPEED_CONFIDENCE, 1.0)
    extrapolation_scale = min(max((ahead_mm + _MAX_EXTRAPOLATION_MM) / _BRAKING_DISTANCE_MM, 0.0), 1.0)
    return offset_scale * min(corner_scale, confidence_scale, extrapolation_scale)
