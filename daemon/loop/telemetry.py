"""Converts the control loop's inputs and results into the messages of the wire protocol."""

import math
import time
from typing import cast

from msgspec.structs import asdict, replace

from thigmo.daemon.config.calibration import ReferenceEdge
from thigmo.daemon.loop.model_registry import ModelRegistry
from thigmo.daemon.loop.ownership import MotionOwnership
from thigmo.daemon.protocol.arrays import encode_array
from thigmo.daemon.protocol.messages import (
    AdjustableSettings,
    ArmInput,
    ContactFields,
    ContourProgress,
    EdgeFields,
    ExecutedCommand,
    FaultFields,
    ForceFields,
    ForceInput,
    FrameSummaryFields,
    Input,
    PidFields,
    PidTermFields,
    PinFields,
    PoseFields,
    Preview,
    SetupMessage,
    Tick,
    TouchFields,
    VelocityTelemetry,
)
from thigmo.daemon.protocol.replies import SnapshotResult
from thigmo.models.contact.regressor import resize_frame
from thigmo.realtime.config.setup import Setup
from thigmo.realtime.control_loop import ControlLoop
from thigmo.realtime.errors import CommandRejectedError
from thigmo.realtime.estimation.edge_estimator import EdgeEstimate
from thigmo.realtime.safety.force_monitor import ForceMeasurement
from thigmo.realtime.sensing.pipeline import SensorSnapshot
from thigmo.realtime.sensing.preprocessing import check_frame_size
from thigmo.realtime.tasks.task import TaskStatus
from thigmo.realtime.tick import TickInputs, TickResult

_MAX_PREVIEW_WIDTH_PX = 160


def build_tick(result: TickResult, seq: int, ownership: MotionOwnership) -> Tick:
    """Return the `tick` message numbered `seq`. Its timing fields are left for the caller to fill in."""
    sensors, task = result.sensors, result.task
    frame, terms = sensors.frame, task.pid_terms
    touch = build_touch_fields(sensors)
    return Tick(
        seq=seq,
        time=time.time(),
        state=result.state.label,
        state_id=result.state.value,
        fault=FaultFields(*result.fault) if result.fault else None,
        pending_fault=FaultFields(*result.pending_fault) if result.pending_fault else None,
        outcome=result.outcome,
        epoch=ownership.epoch,
        motion_id=ownership.motion_id,
        motion_command=ownership.motion_command,
        frame=frame.seq if frame else None,
        image=frame.name if frame else None,
        frame_error=sensors.frame_error,
        y_mm=touch.y_mm,
        rz_deg=touch.rz_deg,
        indentation_mm=touch.indentation_mm,
        confidence=touch.confidence,
        max_depth_mm=touch.max_depth_mm,
        raw_indentation_mm=touch.raw_indentation_mm,
        pins=touch.pins,
        contact=touch.contact,
        depth_offset_mm=sensors.depth_offset_mm,
        force=_build_force_fields(result.force),
        robot=PoseFields(*result.arm.pose) if result.arm else None,
        setpoint=PoseFields(*result.setpoint) if result.setpoint else None,
        requested=VelocityTelemetry(*result.requested),
        applied=VelocityTelemetry(*result.applied) if result.applied else None,
        edge=_build_edge_fields(result.edge, result.now_s) if result.edge else None,
        phase=task.phase,
        pid=PidFields(
            PidTermFields(*terms["offset"]), PidTermFields(*terms["angle"]), PidTermFields(*terms["indentation"])
        ),
        travelled_mm=task.travelled_mm,
        contour=_build_contour_progress(task),
        lap_outcome=task.lap_outcome,
    )


def build_touch_fields(sensors: SensorSnapshot) -> TouchFields:
    """Return the latest frame's measurements. The edge pose is None unless the frame shows an edge."""
    contact = cast("ContactFields | None", sensors.contact)
    fields = TouchFields(raw_indentation_mm=sensors.raw_indentation_mm, contact=contact)
    if pins := sensors.pins:
        fields.pins = PinFields(pins.matched_count, pins.identity, pins.location, pins.novelty, pins.components)
    if touch := sensors.touch:
        fields.confidence = touch.confidence
        fields.max_depth_mm = touch.deepest_mm
        if touch.has_edge:
            fields.y_mm = touch.y_mm
            fields.rz_deg = touch.rz_deg
            fields.indentation_mm = touch.indentation_mm
    return fields


def build_input(
    inputs: TickInputs,
    result: TickResult,
    seq: int,
    is_new_frame: bool,
    commands: list[ExecutedCommand],
    settings_before_commands: AdjustableSettings | None,
) -> Input:
    """Return the `input` message numbered `seq`, for the tick that turned `inputs` into `result`.

    A new frame is sent as its summary and its binarised image, from which the networks compute the same outputs.
    """
    frame, arm, force, sensors = inputs.frame, inputs.arm, inputs.force, result.sensors
    tactile = sensors.percept.tactile if is_new_frame and sensors.percept and not sensors.frame_error else None
    summary_fields = None
    if is_new_frame and (summary := sensors.frame_summary):
        summary_fields = FrameSummaryFields(
            fingerprint=summary.fingerprint,
            size_px=summary.size_px,
            cell_intensities=encode_array(summary.shades),
            tactile=None if summary.tactile is tactile else encode_array(summary.tactile),
        )
    return Input(
        seq=seq,
        time=time.time(),
        now_s=result.now_s,
        heartbeat_s=inputs.heartbeat_s,
        overrun_s=inputs.overrun_s,
        frame=frame.seq if frame else None,
        captured_s=frame.captured_s if frame else None,
        delay_s=frame.delay_s if frame else None,
        new_frame=is_new_frame,
        arm=ArmInput(arm.time_s, PoseFields(*arm.pose), arm.moving, arm.problem) if arm else None,
        force=ForceInput(*force) if force else None,
        tactile=encode_array(tactile),
        frame_summary=summary_fields,
        commands=commands,
        settings_before_commands=settings_before_commands,
    )


def build_adjustable_settings(control_loop: ControlLoop) -> AdjustableSettings:
    """Return the settings of `control_loop` that commands can change."""
    state = control_loop.save_state()
    return AdjustableSettings(state.depth_offset_mm, state.following, state.force_offset)


def build_setup(
    control_loop: ControlLoop, setup: Setup | None, models: ModelRegistry, reference_edge: ReferenceEdge | None
) -> SetupMessage:
    """Return the `setup` message. It has the reference frame in use, which with no calibration is the first frame."""
    sensors = control_loop.sensors
    if setup and sensors.skin:
        setup = setup._replace(sensor=replace(setup.sensor, reference=sensors.skin.reference))
    return SetupMessage(
        **models.paths,
        **models.checksums,
        setup=setup,
        reference_edge=reference_edge,
        bundle_preprocessing=models.networks.view if models.networks else None,
        following=control_loop.following,
        depth_offset_mm=sensors.depth_offset_mm,
        guard_version=control_loop.guard_version,
        unverified_reference_z_mm=sensors.first_frame.unverified_z_mm,
    )


def build_preview(sensors: SensorSnapshot, seq: int) -> Preview:
    """Return the `preview` message for the tick numbered `seq`."""
    frame, percept = sensors.frame, sensors.percept
    camera = None
    if frame:
        stride = math.ceil(frame.pixels.shape[1] / _MAX_PREVIEW_WIDTH_PX)
        camera = frame.pixels[::stride, ::stride]
    return Preview(
        seq=seq,
        time=time.time(),
        frame=frame.seq if frame else None,
        camera=encode_array(camera),
        tactile=encode_array(percept.tactile) if percept else None,
        depth_mm=encode_array(percept.depth_mm) if percept else None,
        saliency=encode_array(percept.saliency) if percept else None,
    )


def build_snapshot(control_loop: ControlLoop, size_px: int | None) -> SnapshotResult:
    """Return the result of `snapshot`: the latest frame, or with `size_px` its crop as a square of that size."""
    sensors = control_loop.sensors
    frame, skin = sensors.frame, sensors.skin
    if frame is None:
        raise CommandRejectedError("not_ready", "the camera has given no frame")
    pixels = frame.pixels
    if size_px:
        has_crop = skin and not check_frame_size(pixels, skin.sensor.preprocessing)
        pixels = resize_frame(pixels, size_px, skin.sensor.preprocessing.crop_px if skin and has_crop else None)
    pose = sensors.pose_history.interpolate_pose(frame.captured_s)
    return SnapshotResult(
        **asdict(build_touch_fields(sensors.get_snapshot())),
        frame=frame.seq,
        captured_s=frame.captured_s,
        delay_s=frame.delay_s,
        frame_error=sensors.frame_error,
        reference_difference=(sensors.frame_error or skin.compare_with_reference()) if skin else None,
        age_ms=(control_loop.now_s - frame.captured_s) * 1e3,
        image=encode_array(pixels),
        robot=PoseFields(*pose) if pose else None,
        force=_build_force_fields(sensors.force.get_measurement(control_loop.now_s, at_s=frame.captured_s)),
    )


def _build_force_fields(force: ForceMeasurement | None) -> ForceFields | None:
    return ForceFields(*force.wrench, force.threshold_n, force.touching) if force else None


def _build_edge_fields(edge: EdgeEstimate, now_s: float) -> EdgeFields:
    return EdgeFields(
        x_mm=edge.x_mm,
        y_mm=edge.y_mm,
        z_mm=edge.surface_z_mm,
        inward_deg=edge.inward_deg,
        turn_deg=edge.heading_change_deg,
        ahead_mm=edge.ahead_mm,
        confidence=edge.confidence,
        age_s=now_s - edge.observed_s,
    )


def _build_contour_progress(task: TaskStatus) -> ContourProgress | None:
    point = task.contour_point
    return ContourProgress(task.contour_point_count, point.x_mm, point.y_mm, point.surface_z_mm) if point else None
