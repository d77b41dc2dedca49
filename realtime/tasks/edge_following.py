"""Follow an edge: approach it, slide along it, unwind or search when necessary, and lift at the end."""

from collections import deque

from thigmo.realtime.config.limits import RETRACT_MM
from thigmo.realtime.context import ControlContext, StartContext
from thigmo.realtime.controllers.controller import Controller, EdgeTarget
from thigmo.realtime.controllers.edge_pid import EdgePidController
from thigmo.realtime.controllers.indentation import IndentationController
from thigmo.realtime.controllers.registry import CONTROLLERS
from thigmo.realtime.controllers.yaw import YawController
from thigmo.realtime.estimation.edge_estimator import EdgeEstimate, EdgeEstimator
from thigmo.realtime.estimation.loop_closure import LoopClosureDetector
from thigmo.realtime.faults import FaultCode
from thigmo.realtime.perception import MIN_CONTACT_DEPTH_MM
from thigmo.realtime.safety.skin_monitor import CONTACT_MM
from thigmo.realtime.state_machine import Event
from thigmo.realtime.tasks.edge_approach import EdgeApproach
from thigmo.realtime.tasks.edge_search import EdgeSearch
from thigmo.realtime.tasks.primitives import Done, LinearMove, Motion, MotionRequest, create_lift
from thigmo.realtime.tasks.reference_check import prepend_reference_check
from thigmo.realtime.tasks.task import Task, TaskStatus, require_depth_mm
from thigmo.realtime.types import ZERO_VELOCITY, Fault, Outcome, Phase, Pose, Velocity

# The time to continue with no usable frame, past the end of the observed edge and within it. The tip of a sharp corner
# beside a distractor can give no usable frame.
_MAX_EXTRAPOLATED_EDGE_AGE_S = 0.5
_MAX_OBSERVED_EDGE_AGE_S = 2.0
# It exceeds one frame period at 30 fps, so a contact fault takes two consecutive frames.
_CONTACT_DEBOUNCE_S = 0.04
# Any back end that suits the sensor detects a raw indentation of this depth.
_UNAMBIGUOUS_INDENTATION_MM = 2.0
# A lap has stalled if it makes no progress for this time, plus that of this travel at full speed.
_STALL_TIMEOUT_S = 3.0
_STALL_TRAVEL_MM = 5.0
# The number of searches that are allowed within one stretch of edge of this length.
_MAX_SEARCH_COUNT = 2
_SEARCH_STRETCH_MM = 20.0
_UNWIND_SPEED_MM_S = 20.0
# Added to the braking time when the workspace's boundary is predicted.
_BOUNDARY_MARGIN_S = 0.03


class EdgeFollowingTask(Task):
    """One lap, with the controller and the back end in the settings.

    It returns `Done` three times, at the end of each of the states `descending`, `following` and `retracting`.
    """

    start_event = Event.FOLLOW
    # `prepare` sets these.
    _estimator: EdgeEstimator
    _controller: Controller[EdgeTarget]
    _offset_controller: EdgePidController
    _yaw_controller: YawController
    _approach: EdgeApproach
    _descent: Motion

    def __init__(self) -> None:
        self.search_count = 0
        self.unwind_count = 0
        self._indentation_controller = IndentationController()
        # It is None until the tip has settled on the edge.
        self._lap: LoopClosureDetector | None = None
        self._lap_outcome: Outcome | None = None
        self._final_lift: LinearMove | None = None
        self._search: EdgeSearch | None = None
        self._unwind_moves: deque[LinearMove] = deque()
        # The lap's length at each of the latest searches.
        self._search_positions_mm: deque[float] = deque(maxlen=_MAX_SEARCH_COUNT + 1)
        self._elapsed_s = 0.0
        self._contact_fault_duration_s = 0.0

    @property
    def phase(self) -> Phase | None:
        if self._lap is None:
            return self._approach.phase
        if self._final_lift:
            return None
        if self._search:
            return Phase.SEARCH
        return Phase.UNWIND if self._unwind_moves else Phase.SLIDE

    def prepare(self, context: StartContext) -> None:
        following = context.following
        require_depth_mm(following.indentation_mm)
        rz_range_deg = context.sensors.require_edge_range_deg(following.backend_name)
        controller = self._controller = CONTROLLERS.load(following.controller_name)()
        controller.prepare(context)
        self._descent = prepend_reference_check(context, self._descend)
        # The approach always settles by PID. A PID lap continues with the same integrator.
        self._offset_controller = controller if isinstance(controller, EdgePidController) else EdgePidController()
        self._yaw_controller = YawController(rz_range_deg, context.mounting)
        self._estimator = context.estimator.edge_estimator
        self._estimator.reset()
        self._approach = EdgeApproach(
            self._estimator, self._offset_controller, self._indentation_controller, self._yaw_controller.facing_deg
        )

    def update(self, context: ControlContext) -> MotionRequest:
        if self._lap is None:
            return self._descent(context)
        if self._final_lift:
            return self._final_lift.update(context)
        request = self._slide(context, self._lap)
        if isinstance(request, Done):
            self._lap_outcome = request.outcome
            self._final_lift = create_lift(RETRACT_MM, request.outcome)
        return request

    def get_status(self) -> TaskStatus:
        pid_terms = {
            "offset": self._offset_controller.pid.terms,
            "angle": self._yaw_controller.pid.terms,
            "indentation": self._indentation_controller.pid.terms,
        }
        if (lap := self._lap) is None:
            return TaskStatus(self.phase, pid_terms)
        return TaskStatus(
            self.phase, pid_terms, lap.travelled_mm, lap.point_count, lap.recent_points[-1], self._lap_outcome
        )

    def _descend(self, context: ControlContext) -> MotionRequest:
        self._elapsed_s += context.dt_s
        if self._elapsed_s > (max_time_s := context.following.max_time_s):
            return Fault(FaultCode.NO_EDGE, f"no edge was found in {max_time_s:g} s (following.max_time_s)")
        request = self._check_contact(context, expects_contact=False) or self._approach.update(context)
        if isinstance(request, Done) and (edge := context.estimate.edge):
            self._lap = LoopClosureDetector(edge, self._estimator.direction_sign, context.now_s)
        if isinstance(request, Velocity):
            return _predict_workspace_violation(context) or request
        return request

    def _slide(self, context: ControlContext, lap: LoopClosureDetector) -> MotionRequest:
        following, edge = context.following, context.estimate.edge
        self._elapsed_s += context.dt_s
        if self._elapsed_s > following.max_time_s:
            return Done(Outcome.TIME_LIMIT)
        if self._search or self._unwind_moves:
            return self._continue_recovery(context, lap)
        if fault := self._check_contact(context, expects_contact=True):
            return fault
        if edge is None or _is_stale(edge, context.now_s):
            return self._start_search(context, lap, "the edge is no longer detected")
        lap.extend(self._estimator.edge_below_sensor or edge, context.now_s)
        if lap.is_closed(context.arm.pose):
            return Done(Outcome.LAP)
        if lap.is_circling:
            message = "the path has run into itself away from the start, as it does round a distractor"
            return Fault(FaultCode.EDGE_LOST, message)
        if lap.travelled_mm > following.max_distance_mm:
            return Done(Outcome.DISTANCE_LIMIT)
        if context.now_s - lap.advanced_s > _STALL_TIMEOUT_S + _STALL_TRAVEL_MM / following.top_speed_mm_s:
            return self._start_search(context, lap, "the tip makes no progress along the edge")
        if self._yaw_controller.is_unwind_required(context):
            return self._start_unwind(context)
        velocity = self._run_controller(context, lap, edge)
        return _predict_workspace_violation(context) or velocity

    def _check_contact(self, context: ControlContext, expects_contact: bool) -> Fault | None:
        """Return a debounced fault if the contact is lost or is not perceived. A search could not recover either."""
        indentation_mm, touch = context.raw_indentation_mm, context.touch
        is_perceived = touch is not None and not touch.deepest_mm < MIN_CONTACT_DEPTH_MM
        if expects_contact and indentation_mm < CONTACT_MM:
            message = "the tip no longer touches anything; the object or the sensor has come loose"
            fault = Fault(FaultCode.CONTACT_LOST, message)
        elif indentation_mm > _UNAMBIGUOUS_INDENTATION_MM and not is_perceived:
            message = f"the image shows an indentation of {indentation_mm:.1f} mm, and the back end detects none"
            fault = Fault(FaultCode.WRONG_BUNDLE, message)
        else:
            self._contact_fault_duration_s = 0.0
            return None
        self._contact_fault_duration_s += context.dt_s
        return fault if self._contact_fault_duration_s > _CONTACT_DEBOUNCE_S else None

    def _run_controller(self, context: ControlContext, lap: LoopClosureDetector, edge: EdgeEstimate) -> Velocity:
        yaw_controller = self._yaw_controller
        holds_yaw = self._controller.holds_yaw and yaw_controller.accepts_any_angle
        r_deg_s = 0.0 if holds_yaw else yaw_controller.compute_yaw_rate(context, edge)
        speed_mm_s = context.following.top_speed_mm_s * yaw_controller.compute_speed_scale(context.setpoint.r_deg)
        if self._search_positions_mm:
            speed_mm_s /= 1 + self._count_recent_searches(lap)
        z_mm_s = self._indentation_controller.compute_z_velocity(context, edge.surface_z_mm)
        target = EdgeTarget(edge, self._estimator.direction_sign, speed_mm_s, z_mm_s, r_deg_s)
        return self._controller.compute_velocity(context, target)

    def _start_unwind(self, context: ControlContext) -> MotionRequest:
        start, workspace = context.setpoint, context.limits.workspace
        if (yaw_deg := self._yaw_controller.plan_unwind(context)) is None:
            return Fault(
                FaultCode.YAW_LIMIT,
                f"limits.workspace.r_deg={list(workspace.r_deg)} and the back end's range of edge angles, "
                f"{self._yaw_controller.range_width_deg:g}°, make less than a full turn; about 380° is required",
            )
        lifted = context.approach_axis.translate(start, RETRACT_MM)
        if violation := workspace.find_violation(lifted, start):
            return Fault(FaultCode.YAW_LIMIT, f"there is no room to lift and unwind: {violation}")
        self.unwind_count += 1
        self._unwind_moves += [
            LinearMove(lifted, _UNWIND_SPEED_MM_S),
            LinearMove(lifted._replace(r_deg=yaw_deg), _UNWIND_SPEED_MM_S),
            LinearMove(start._replace(r_deg=yaw_deg), context.following.descent_mm_s),
        ]
        return ZERO_VELOCITY

    def _start_search(self, context: ControlContext, lap: LoopClosureDetector, cause: str) -> MotionRequest:
        if self._count_recent_searches(lap) >= _MAX_SEARCH_COUNT:
            message = f"{cause}, after {_MAX_SEARCH_COUNT} searches within {_SEARCH_STRETCH_MM:g} mm"
            return Fault(FaultCode.EDGE_LOST, message)
        self.search_count += 1
        self._search_positions_mm.append(lap.travelled_mm)
        # The oldest of the recent points is about 4 mm back.
        self._search = EdgeSearch(context, self._estimator, lap.recent_points[0], cause)
        return ZERO_VELOCITY

    def _continue_recovery(self, context: ControlContext, lap: LoopClosureDetector) -> MotionRequest:
        """Run one tick of the search or the unwind."""
        if self._search:
            if not isinstance(request := self._search.update(context), Done):
                return request
            self._search = None
        else:
            self._estimator.ignore_frames_before(context.now_s)
            if not isinstance(request := self._unwind_moves[0].update(context), Done):
                return request
            self._unwind_moves.popleft()
        # The time spent on a recovery is not a stall.
        lap.advanced_s = context.now_s
        return ZERO_VELOCITY

    def _count_recent_searches(self, lap: LoopClosureDetector) -> int:
        return len([mm for mm in self._search_positions_mm if lap.travelled_mm - mm < _SEARCH_STRETCH_MM])


def _is_stale(edge: EdgeEstimate, now_s: float) -> bool:
    max_age_s = _MAX_OBSERVED_EDGE_AGE_S if edge.ahead_mm > 0 else _MAX_EXTRAPOLATED_EDGE_AGE_S
    return now_s - edge.observed_s > max_age_s


def _predict_workspace_violation(context: ControlContext) -> Fault | None:
    """Return a fault while the arm can still brake. The gate would halt it too, but with the tip left in contact."""
    setpoint, applied, limits = context.setpoint, context.applied, context.limits
    lookahead_s = applied.linear_speed_mm_s / limits.max_acceleration_mm_s2 + _BOUNDARY_MARGIN_S
    predicted = Pose(
        setpoint.x_mm + applied.x_mm_s * lookahead_s,
        setpoint.y_mm + applied.y_mm_s * lookahead_s,
        setpoint.z_mm + applied.z_mm_s * lookahead_s,
        setpoint.r_deg,
    )
    violation = limits.workspace.find_violation(predicted, setpoint)
    return Fault(FaultCode.WORKSPACE, violation) if violation else None
