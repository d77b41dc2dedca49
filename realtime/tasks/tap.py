"""A tap, and active perception: tap, move toward the fixation point, and tap again."""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.config.limits import Limits
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.context import ControlContext, StartContext
from thigmo.realtime.errors import CommandRejectedError
from thigmo.realtime.geometry.sensor_frame import SensorFrame
from thigmo.realtime.safety.skin_monitor import CONTACT_MM
from thigmo.realtime.sensing.pin_reader import PinReader
from thigmo.realtime.sensing.pipeline import Observation
from thigmo.realtime.state_machine import Event
from thigmo.realtime.tasks.primitives import Done, LinearMove, Motion, MotionRequest
from thigmo.realtime.tasks.reference_check import prepend_reference_check
from thigmo.realtime.tasks.task import Task, require_depth_mm
from thigmo.realtime.types import ZERO_VELOCITY, Outcome, Pose

TAP_SAMPLE_COUNT = 12
# The height above the surface at which a stroke starts and ends.
HOVER_MM = 2.0
_TRAVEL_SPEED_MM_S = 20.0
_DWELL_FRAME_COUNT = 3
_DWELL_TIMEOUT_S = 1.0
_FIXATION_TOLERANCE_MM = 0.5


class TapResult(NamedTuple):
    """One tap. `what` and `where`, its identity and location, are None with no model or no contact."""

    pose: Pose
    # The pins' displacements in camera pixels, with one row for each of `TAP_SAMPLE_COUNT` depths.
    series: Float64Array
    touched: bool
    what: float | None = None
    where: float | None = None
    novelty: float | None = None


class _Stroke(NamedTuple):
    top: Pose
    bottom: Pose


class _TapPhase(Enum):
    START = auto()
    APPROACH = auto()
    INDENT = auto()
    DWELL = auto()
    LIFT = auto()
    # Move laterally toward the fixation point, for the next tap.
    REPOSITION = auto()


class TapTask(Task):
    """Tap `depth_mm` into the surface, up to `max_tap_count` times, until the location is at the fixation point.

    `get_surface_z_mm` returns the surface's height under a pose. The default depth is that of the model's own taps, or
    else `following.indentation_mm`. Samples are taken at even steps of depth, so that a tap depends on neither the
    frame rate nor the arm's speed.
    """

    start_event = Event.TAP
    tracks_pins = True
    # `prepare` sets these.
    _pins: PinReader
    _mounting: Mounting
    _motion: Motion

    def __init__(self, get_surface_z_mm: Callable[[Pose], float], depth_mm: float | None, max_tap_count: int) -> None:
        self.taps: list[TapResult] = []
        self.depth_mm = depth_mm or 0.0
        self._get_surface_z_mm = get_surface_z_mm
        self._max_tap_count = max_tap_count
        self._phase = _TapPhase.START
        self._motions: dict[_TapPhase, Motion] = {_TapPhase.START: lambda _: Done(), _TapPhase.DWELL: self._dwell}
        # The pins' displacements on the way down, each with its depth in mm, and at the bottom.
        self._descent_samples: list[tuple[float, Float64Array]] = []
        self._dwell_samples: list[Float64Array] = []
        self._indent_started_s = math.inf
        self._dwell_started_s = math.inf

    @property
    def fixation_error_mm(self) -> float | None:
        """The fixation point less the latest tap's location, if both are known."""
        model, location = self._pins.model, self.taps[-1].where
        if location is None or model is None or model.fixation is None:
            return None
        return model.fixation - location

    @property
    def fixated(self) -> bool:
        return self.fixation_error_mm is not None and abs(self.fixation_error_mm) <= _FIXATION_TOLERANCE_MM

    def prepare(self, context: StartContext) -> None:
        self._pins = context.sensors.pins
        self._mounting = context.mounting
        model_depth_mm = self._pins.model.pins.tap_depth_mm if self._pins.model else None
        self.depth_mm = require_depth_mm(self.depth_mm or model_depth_mm or context.following.indentation_mm)
        self._pins.validate_tap(active=self._max_tap_count > 1)
        if violation := self._find_violation(context.arm.pose, context.limits):
            raise CommandRejectedError("out_of_range", violation)
        self._motion = prepend_reference_check(context, self._run_phases)

    def on_frame(self, observation: Observation, pose: Pose) -> None:
        if (shift_px := self._pins.shift_px) is None:
            return
        if observation.captured_s > self._dwell_started_s:
            self._dwell_samples.append(shift_px)
        elif observation.captured_s > self._indent_started_s:
            self._descent_samples.append((self._get_surface_z_mm(pose) - pose.z_mm, shift_px))

    def update(self, context: ControlContext) -> MotionRequest:
        return self._motion(context)

    def _run_phases(self, context: ControlContext) -> MotionRequest:
        while isinstance(request := self._motions[self._phase](context), Done):
            if outcome := self._start_next_phase(context):
                return Done(outcome)
        return request

    def _start_next_phase(self, context: ControlContext) -> Outcome | None:
        """Leave the phase that has just ended. Return the outcome if it was the last."""
        match self._phase:
            case _TapPhase.START | _TapPhase.REPOSITION:
                self._plan_stroke(context)
                self._phase = _TapPhase.APPROACH
            case _TapPhase.APPROACH:
                self._descent_samples, self._dwell_samples = [], []
                self._indent_started_s = context.now_s
                self._phase = _TapPhase.INDENT
            case _TapPhase.INDENT:
                self._dwell_started_s = context.now_s
                self._phase = _TapPhase.DWELL
            case _TapPhase.DWELL:
                self._indent_started_s = self._dwell_started_s = math.inf
                if self._dwell_samples:
                    self.taps.append(self._evaluate_tap(context.arm.pose, context.raw_indentation_mm >= CONTACT_MM))
                self._phase = _TapPhase.LIFT
            case _TapPhase.LIFT:
                if not self._dwell_samples:
                    return Outcome.PINS_LOST
                if (goal := self._choose_next_pose(context)) is None:
                    return Outcome.TAPPED
                self._motions[_TapPhase.REPOSITION] = LinearMove(goal, _TRAVEL_SPEED_MM_S).update
                self._phase = _TapPhase.REPOSITION
        return None

    def _compute_stroke(self, pose: Pose) -> _Stroke:
        surface_z_mm = self._get_surface_z_mm(pose)
        return _Stroke(pose._replace(z_mm=surface_z_mm + HOVER_MM), pose._replace(z_mm=surface_z_mm - self.depth_mm))

    def _find_violation(self, start: Pose, limits: Limits) -> str | None:
        """Return the limit that a tap from `start` would violate, as a message, or None."""
        if self.depth_mm >= limits.max_indentation_mm:
            return (
                f"the depth must be below limits.max_indentation_mm, {limits.max_indentation_mm:g}, "
                f"but it is {self.depth_mm:g}"
            )
        stroke, workspace = self._compute_stroke(start), limits.workspace
        return workspace.find_violation(stroke.top, start) or workspace.find_violation(stroke.bottom, start)

    def _plan_stroke(self, context: ControlContext) -> None:
        start = context.setpoint
        stroke = self._compute_stroke(start)
        end = start._replace(z_mm=max(start.z_mm, stroke.top.z_mm))
        self._motions |= {
            _TapPhase.APPROACH: LinearMove(stroke.top, _TRAVEL_SPEED_MM_S).update,
            _TapPhase.INDENT: LinearMove(stroke.bottom, context.following.descent_mm_s).update,
            _TapPhase.LIFT: LinearMove(end, _TRAVEL_SPEED_MM_S).update,
        }

    def _dwell(self, context: ControlContext) -> MotionRequest:
        has_timed_out = context.now_s - self._dwell_started_s >= _DWELL_TIMEOUT_S
        return Done() if len(self._dwell_samples) >= _DWELL_FRAME_COUNT or has_timed_out else ZERO_VELOCITY

    def _resample_by_depth(self) -> Float64Array:
        """Return the pins' displacements at `TAP_SAMPLE_COUNT` even steps from 0 to `depth_mm`."""
        samples = [(depth_mm, shift_px) for depth_mm, shift_px in self._descent_samples if depth_mm < self.depth_mm]
        samples.append((self.depth_mm, np.mean(self._dwell_samples, axis=0)))
        depths_mm, shifts_px = zip(*samples, strict=True)
        even_depths_mm = np.linspace(0, self.depth_mm, TAP_SAMPLE_COUNT)
        indices = np.interp(even_depths_mm, np.maximum.accumulate(depths_mm), range(len(samples)))
        return np.array(
            [shifts_px[int(index)] * (1 - index % 1) + shifts_px[math.ceil(index)] * (index % 1) for index in indices]
        )

    def _evaluate_tap(self, pose: Pose, touched: bool) -> TapResult:
        series, model = self._resample_by_depth(), self._pins.model
        if not touched or model is None:
            return TapResult(pose, series, touched)
        sample_count = model.tap.axes.temporal.shape[1]
        predictions = model.tap(series[None, -sample_count:])
        location = float(predictions.location[0])
        return TapResult(
            pose,
            series,
            touched,
            what=float(predictions.identity[0]),
            where=None if math.isnan(location) else location,
            novelty=float(predictions.novelty[0]),
        )

    def _choose_next_pose(self, context: ControlContext) -> Pose | None:
        """Return the start of the next tap, or None if there is to be none."""
        model, identity, step_mm = self._pins.model, self.taps[-1].what, self.fixation_error_mm
        if len(self.taps) >= self._max_tap_count or self.fixated:
            return None
        if model is None or identity is None or step_mm is None:
            return None
        start = context.setpoint
        rz_deg = identity if model.pins.across_deg is None else model.pins.across_deg
        inward_x, inward_y = SensorFrame.from_pose(start, self._mounting).compute_inward_direction(rz_deg)
        goal = start._replace(x_mm=start.x_mm + step_mm * inward_x, y_mm=start.y_mm + step_mm * inward_y)
        if context.limits.workspace.find_violation(goal, start) or self._find_violation(goal, context.limits):
            return None
        return goal
