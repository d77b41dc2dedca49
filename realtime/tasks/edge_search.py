"""Recover a lost edge: return to a measured point, and probe there and to each side of it."""

import math
from collections import deque

from thigmo.realtime.context import ControlContext
from thigmo.realtime.estimation.edge_estimator import EdgeEstimate, EdgeEstimator
from thigmo.realtime.faults import FaultCode
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.tasks.primitives import Done, LinearMove, MotionRequest
from thigmo.realtime.types import ZERO_VELOCITY, Fault

# The probe positions across the edge, positive over the object.
_PROBE_OFFSETS_MM = (0.0, 3.0, -3.0)
_SPEED_MM_S = 10.0
_PROBE_DURATION_S = 0.25
_MATCH_TOLERANCE_MM = 2.5
_MATCH_TOLERANCE_DEG = 60.0


class EdgeSearch:
    """At each probe position in the workspace, reset `estimator` and compare its new estimate with `reference_edge`.

    `cause` says why the search began, for the fault's message.
    """

    def __init__(
        self, context: ControlContext, estimator: EdgeEstimator, reference_edge: EdgeEstimate, cause: str
    ) -> None:
        self._estimator = estimator
        self._reference_edge = reference_edge
        self._cause = cause
        self._moves: deque[LinearMove] = deque()
        self._has_arrived = False
        self._probe_started_s: float | None = None
        inward_x, inward_y = reference_edge.inward
        for offset_mm in _PROBE_OFFSETS_MM:
            goal = context.setpoint._replace(
                x_mm=reference_edge.x_mm + offset_mm * inward_x, y_mm=reference_edge.y_mm + offset_mm * inward_y
            )
            if not context.limits.workspace.find_violation(goal, context.setpoint):
                self._moves.append(LinearMove(goal, _SPEED_MM_S))

    def update(self, context: ControlContext) -> MotionRequest:
        """Return this tick's velocity, `Done` once the edge is found, or `edge_lost` after the last probe."""
        if not self._moves:
            return Fault(FaultCode.EDGE_LOST, f"{self._cause}, and a search did not find it")
        if self._has_arrived:
            return self._probe(context)
        if not isinstance(request := self._moves[0].update(context), Done):
            return request
        self._has_arrived = True
        return ZERO_VELOCITY

    def _probe(self, context: ControlContext) -> MotionRequest:
        if self._probe_started_s is None:
            self._probe_started_s = context.now_s
            self._estimator.reset()
        if context.now_s - self._probe_started_s < _PROBE_DURATION_S:
            return ZERO_VELOCITY
        if (edge := context.estimate.edge) and self._matches_reference(edge):
            return Done()
        self._moves.popleft()
        self._has_arrived, self._probe_started_s = False, None
        return ZERO_VELOCITY

    def _matches_reference(self, edge: EdgeEstimate) -> bool:
        reference = self._reference_edge
        angle_deg = abs(wrap_deg(edge.inward_deg - reference.inward_deg))
        distance_mm = math.hypot(
            edge.x_mm - reference.x_mm, edge.y_mm - reference.y_mm, edge.surface_z_mm - reference.surface_z_mm
        )
        return angle_deg < _MATCH_TOLERANCE_DEG and distance_mm < _MATCH_TOLERANCE_MM
