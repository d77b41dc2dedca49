"""Measure the offset of a bundle's depths against the arm's own travel from first contact."""

import math
import statistics
from enum import Enum, auto

from thigmo.realtime.context import ControlContext, StartContext
from thigmo.realtime.faults import FaultCode
from thigmo.realtime.sensing.contact_detector import SPEED_MM_S, ContactDetector
from thigmo.realtime.sensing.pipeline import Observation, SensorPipeline
from thigmo.realtime.state_machine import Event
from thigmo.realtime.tasks.primitives import Done, LinearMove, Motion, MotionRequest
from thigmo.realtime.tasks.reference_check import prepend_reference_check
from thigmo.realtime.tasks.task import Task, require_depth_mm
from thigmo.realtime.types import ZERO_VELOCITY, Fault, Outcome, Pose, Velocity

MAX_OFFSET_MM = 2.0
_RETURN_SPEED_MM_S = 10.0
_MEASUREMENT_FRAME_COUNT = 8
_MIN_ESTIMATED_DEPTH_MM = 0.4


class _TouchOffPhase(Enum):
    # Wait while the detector measures the camera's noise, then descend slowly until the image changes.
    DETECT = auto()
    INDENT = auto()
    MEASURE = auto()
    RETURN = auto()


class TouchOffTask(Task):
    """Descend to first contact, indent by `following.indentation_mm`, set the depth offset, and return to the start."""

    start_event = Event.TOUCH_OFF
    # `prepare` sets the first two, and the end of a phase sets the move of the next one.
    _sensors: SensorPipeline
    _motion: Motion
    _move: LinearMove

    def __init__(self) -> None:
        self._phase = _TouchOffPhase.DETECT
        self._detector = ContactDetector()
        self._estimated_depths_mm: list[float] = []
        self._start_z_mm = math.nan
        self._started_s = math.inf
        self._indented_s = math.inf

    def prepare(self, context: StartContext) -> None:
        require_depth_mm(context.following.indentation_mm)
        context.sensors.require_depth_backend(context.following.backend_name)
        self._sensors = context.sensors
        self._motion = prepend_reference_check(context, self._run_phase)

    def on_frame(self, observation: Observation, pose: Pose) -> None:
        result = observation.raw
        if result is None or result.tactile is None or result.touch is None:
            return
        if observation.captured_s > self._indented_s:
            self._estimated_depths_mm.append(result.touch.deepest_mm)
        elif observation.captured_s > self._started_s:
            self._detector.add_frame(result.tactile, pose.z_mm)

    def update(self, context: ControlContext) -> MotionRequest:
        return self._motion(context)

    def _run_phase(self, context: ControlContext) -> MotionRequest:
        match self._phase:
            case _TouchOffPhase.DETECT:
                return self._detect_contact(context)
            case _TouchOffPhase.INDENT:
                return self._indent(context)
            case _TouchOffPhase.MEASURE:
                return self._measure_offset(context)
            case _TouchOffPhase.RETURN:
                return self._move.update(context)

    def _detect_contact(self, context: ControlContext) -> MotionRequest:
        following = context.following
        if self._started_s == math.inf:
            self._started_s = context.now_s
            self._start_z_mm = context.setpoint.z_mm
        if (contact_z_mm := self._detector.coarse_z_mm) is not None:
            self._move = _create_vertical_move(contact_z_mm - (following.indentation_mm or 0.0), SPEED_MM_S)
            self._phase = _TouchOffPhase.INDENT
        elif self._start_z_mm - context.setpoint.z_mm > following.max_descent_mm:
            message = f"nothing was touched within following.max_descent_mm, {following.max_descent_mm:g}, of the start"
            return Fault(FaultCode.TOUCH_OFF, message)
        if not self._detector.is_ready:
            return ZERO_VELOCITY
        return Velocity(z_mm_s=-min(SPEED_MM_S, following.descent_mm_s))

    def _indent(self, context: ControlContext) -> MotionRequest:
        if not isinstance(request := self._move.update(context), Done):
            return request
        self._indented_s = context.now_s
        self._phase = _TouchOffPhase.MEASURE
        return ZERO_VELOCITY

    def _measure_offset(self, context: ControlContext) -> MotionRequest:
        if len(self._estimated_depths_mm) < _MEASUREMENT_FRAME_COUNT:
            return ZERO_VELOCITY
        travel_mm = self._detector.estimate_contact_z_mm() - context.arm.pose.z_mm
        estimated_mm = statistics.median(self._estimated_depths_mm)
        if estimated_mm < _MIN_ESTIMATED_DEPTH_MM or abs(travel_mm - estimated_mm) > MAX_OFFSET_MM:
            message = f"an indentation of {travel_mm:.1f} mm is estimated as {estimated_mm:.1f} mm; check the bundle"
            return Fault(FaultCode.TOUCH_OFF, message)
        self._sensors.set_depth_offset(travel_mm - estimated_mm)
        self._move = _create_vertical_move(self._start_z_mm, _RETURN_SPEED_MM_S)
        self._phase = _TouchOffPhase.RETURN
        return ZERO_VELOCITY


def _create_vertical_move(z_mm: float, speed_mm_s: float) -> LinearMove:
    return LinearMove(lambda context: context.setpoint._replace(z_mm=z_mm), speed_mm_s, Outcome.TOUCHED_OFF)
