"""Reach an edge: descend until contact, slide across a flat top if necessary, and settle on the edge."""

import math

from thigmo.realtime.context import ControlContext
from thigmo.realtime.controllers.edge_pid import EdgePidController
from thigmo.realtime.controllers.indentation import IndentationController, compute_height_error_mm
from thigmo.realtime.estimation.edge_estimator import EdgeEstimate, EdgeEstimator
from thigmo.realtime.faults import FaultCode
from thigmo.realtime.tasks.primitives import Done, MotionRequest
from thigmo.realtime.types import Fault, Phase, Pose, Touch, Velocity

_MAX_EDGE_AGE_S = 0.3
_MAX_SPEED_MM_S = 10.0
_SETTLED_TOLERANCE_MM = 0.3
# The time that an error must spend within the tolerance.
_SETTLED_DURATION_S = 0.25
# Settling times out after this time, plus that of a descent of this length.
_SETTLE_TIMEOUT_S = 6.0
_SETTLE_DESCENT_MM = 10.0
_SURFACE_SMOOTHING_S = 0.3


class EdgeApproach:
    """The phases `descend`, `find` and `settle`.

    `facing_deg` is the direction of the object, less the yaw, for an edge in the middle of the back end's range.
    """

    def __init__(
        self,
        estimator: EdgeEstimator,
        offset_controller: EdgePidController,
        indentation_controller: IndentationController,
        facing_deg: float,
    ) -> None:
        self.phase = Phase.DESCEND
        self._estimator = estimator
        self._offset_controller = offset_controller
        self._indentation_controller = indentation_controller
        self._facing_deg = facing_deg
        self._start: Pose | None = None
        self._surface_z_mm: float | None = None
        # The total time at the requested depth, with an edge in view, and within the tolerance.
        self._at_depth_s = 0.0
        self._edge_in_view_s = 0.0
        self._settled_s = 0.0

    def update(self, context: ControlContext) -> MotionRequest:
        """Return this tick's velocity, `Done` once the tip has settled on the edge, or a `no_edge` fault."""
        edge, touch = context.estimate.edge, context.touch
        if edge or (touch and touch.has_edge):
            self._edge_in_view_s += context.dt_s
        if message := self._find_exceeded_limit(context):
            return Fault(FaultCode.NO_EDGE, message)
        half_depth_mm = (context.following.indentation_mm or 0) / 2
        if edge and context.now_s - edge.observed_s < _MAX_EDGE_AGE_S:
            if edge.surface_z_mm - context.setpoint.z_mm > half_depth_mm:
                return self._settle(context, edge)
        elif touch and touch.deepest_mm > (half_depth_mm / 2 if touch.has_edge else half_depth_mm):
            return self._find_edge(context, touch)
        self.phase = Phase.DESCEND
        return Velocity(z_mm_s=-context.following.descent_mm_s)

    def _find_exceeded_limit(self, context: ControlContext) -> str | None:
        following, setpoint = context.following, context.setpoint
        start = self._start = self._start or setpoint
        if start.z_mm - setpoint.z_mm > following.max_descent_mm:
            return f"no edge within {following.max_descent_mm:g} mm below the start (following.max_descent_mm)"
        if context.approach_axis.compute_lateral_distance_mm(start, setpoint) > following.max_search_mm:
            return (
                f"no edge within {following.max_search_mm:g} mm across the top (following.max_search_mm); "
                "start nearer one"
            )
        if self._edge_in_view_s > _SETTLE_TIMEOUT_S + _SETTLE_DESCENT_MM / following.descent_mm_s:
            return (
                "the tip does not settle on the edge; increase following.indentation_mm, "
                "or check the mounting and the bundle"
            )
        return None

    def _find_edge(self, context: ControlContext, touch: Touch) -> MotionRequest:
        """Move toward an edge that is detected far off the axis.

        On a flat top, move toward an edge in the middle of the back end's range, which is usually up the image.
        """
        self.phase = Phase.FIND
        depth_mm = touch.indentation_mm if touch.has_edge else touch.deepest_mm
        measured_z_mm = self._estimator.latest_pose.z_mm + depth_mm
        if self._surface_z_mm is None:
            self._surface_z_mm = measured_z_mm
        self._surface_z_mm += (measured_z_mm - self._surface_z_mm) * context.dt_s / _SURFACE_SMOOTHING_S
        if abs(compute_height_error_mm(context, self._surface_z_mm, context.arm.pose)) < _SETTLED_TOLERANCE_MM:
            self._at_depth_s += context.dt_s
        if touch.has_edge:
            inward_x, inward_y = self._estimator.latest_sensor_frame.compute_inward_direction(touch.rz_deg)
            # A proportional gain of 1 per second.
            inward_mm_s = -touch.y_mm
        else:
            inward_rad = math.radians(context.setpoint.r_deg + self._facing_deg)
            inward_x, inward_y = math.cos(inward_rad), math.sin(inward_rad)
            inward_mm_s = -_MAX_SPEED_MM_S if self._at_depth_s > _SETTLED_DURATION_S else 0.0
        return self._build_velocity(context, inward_mm_s * inward_x, inward_mm_s * inward_y, self._surface_z_mm)

    def _settle(self, context: ControlContext, edge: EdgeEstimate) -> MotionRequest:
        self.phase = Phase.SETTLE
        pose = context.arm.pose
        offset_mm = edge.compute_offset_mm(pose.x_mm, pose.y_mm)
        height_error_mm = compute_height_error_mm(context, edge.surface_z_mm, pose)
        if max(abs(offset_mm), abs(height_error_mm)) < _SETTLED_TOLERANCE_MM:
            self._settled_s += context.dt_s
            if self._settled_s > _SETTLED_DURATION_S:
                return Done()
        x_mm_s, y_mm_s = self._offset_controller.compute_planar_velocity(context, edge, speed_mm_s=0.0)
        return self._build_velocity(context, x_mm_s, y_mm_s, edge.surface_z_mm)

    def _build_velocity(self, context: ControlContext, x_mm_s: float, y_mm_s: float, surface_z_mm: float) -> Velocity:
        """Limit the planar speed, and add the z velocity that holds the indentation."""
        max_speed_mm_s = min(_MAX_SPEED_MM_S, context.following.top_speed_mm_s)
        scale = max_speed_mm_s / max(math.hypot(x_mm_s, y_mm_s), max_speed_mm_s)
        z_mm_s = self._indentation_controller.compute_z_velocity(context, surface_z_mm)
        return Velocity(x_mm_s * scale, y_mm_s * scale, z_mm_s)
