"""The `tap` command, whose reply is sent once the tip has lifted."""

from collections.abc import Callable

import numpy as np

from thigmo.daemon.config.calibration import ReferenceEdge
from thigmo.daemon.protocol.arrays import encode_array
from thigmo.daemon.protocol.codec import Message, to_message
from thigmo.daemon.protocol.command_fields import TapFields
from thigmo.daemon.protocol.messages import PoseFields
from thigmo.daemon.protocol.replies import PendingResult, TapMeasurement, TapSummary
from thigmo.realtime.control_loop import ControlLoop
from thigmo.realtime.errors import CommandRejectedError
from thigmo.realtime.sensing.pin_reader import PinReader
from thigmo.realtime.state_machine import Event, State
from thigmo.realtime.tasks.tap import TapResult, TapTask
from thigmo.realtime.types import Outcome, Pose


def start_tap(control_loop: ControlLoop, reference_edge: ReferenceEdge | None, fields: TapFields) -> PendingResult:
    """Start a tap, and return the function to poll for its result. `reference_edge` gives the default `top_mm`."""
    max_tap_count = fields.max_taps if fields.active else 1
    task = TapTask(_build_surface_function(fields.top_mm, reference_edge), fields.depth_mm, max_tap_count)
    control_loop.start_task(task)

    def poll_result() -> Message | None:
        if control_loop.task is task or control_loop.state is State.RETRACTING:
            return None
        if control_loop.fault:
            control_loop.check_transition(Event.MOVE)  # This raises the `fault` error, with the cause.
        if control_loop.outcome is Outcome.PINS_LOST:
            raise CommandRejectedError(
                "not_ready", "too few pins could be tracked at the bottom of the tap; reduce depth_mm"
            )
        if control_loop.outcome is not Outcome.TAPPED:
            raise CommandRejectedError("stale_epoch", "the tap was stopped, or interrupted by a retract")
        return _build_result(task, control_loop.sensors.pins, fields.raw)

    return poll_result


def _build_surface_function(top_mm: float | None, reference_edge: ReferenceEdge | None) -> Callable[[Pose], float]:
    """Return a function from the tip's pose to the height in mm of the surface below it."""
    if top_mm is not None:
        return lambda _: top_mm
    if reference_edge is None:
        raise CommandRejectedError(
            "not_ready", "there is no reference edge to take the object's height from; give top_mm"
        )
    return lambda pose: reference_edge.compute_height_mm(complex(pose.x_mm, pose.y_mm))


def _build_result(task: TapTask, pins: PinReader, includes_raw_data: bool) -> Message:
    *earlier_taps, last_tap = task.taps
    summary = TapSummary(
        depth_mm=task.depth_mm,
        fixation=pins.model.fixation if pins.model else None,
        fixated=task.fixated,
        earlier=[_build_measurement(tap, pins) for tap in earlier_taps],
    )
    if includes_raw_data:
        summary.series = encode_array(last_tap.series.astype(np.float32))
        summary.pins = pins.pins
    return to_message(_build_measurement(last_tap, pins), summary)


def _build_measurement(tap: TapResult, pins: PinReader) -> TapMeasurement:
    return TapMeasurement(
        identity=pins.model.decode_identity(tap.what) if pins.model and tap.what is not None else None,
        location=tap.where,
        novelty=tap.novelty,
        touched=tap.touched,
        robot=PoseFields(*tap.pose),
    )
