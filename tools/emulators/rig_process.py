"""Launches the emulated rig as a process, and builds a daemon config that points at it."""

import cmath
import math
import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

import msgspec
import numpy as np
from msgspec.structs import replace

from thigmo.daemon.config.calibration import Calibration, ReferenceEdge
from thigmo.daemon.config.schema import ArmConfig, CameraConfig, Config, ForceConfig, LoopConfig
from thigmo.daemon.devices.dobot.kinematics import MG400
from thigmo.daemon.system import processes
from thigmo.models.pca import SHIPPED_PCA
from thigmo.models.sim.course import Course, lay_course
from thigmo.models.sim.geometry.solids import Relief, Solid
from thigmo.models.sim.rigs.conditions import (
    FOLLOWING,
    TABLE_MM,
    YAW_LIMIT_DEG,
    Conditions,
    build_rig_limits,
    compute_shape_origin_mm,
)
from thigmo.models.sim.shapes import SHAPES
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.config.sensor import Sensor
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.emulators.defaults import DEMO_SEED, ArmName, get_default_clutter

# For `add_timeout_margin`. Unlike real hardware, the rig competes for the CPU with the daemon and other programs.
TIMEOUT_MARGIN_S = 0.4
# Leaves a real daemon on this machine its default core, and a higher priority on any other core.
SHARED_CPU_LOOP_CONFIG = LoopConfig(priority=20, cpu=min(os.sched_getaffinity(0)))
_REFERENCE_EDGE_HALF_LENGTH_MM = 5.0
_J4_MARGIN_DEG = 1.0
_TERMINATE_TIMEOUT_S = 1.0

_Points = list[list[float]]


class _SolidSpec(msgspec.Struct):
    outline_mm: _Points
    top_mm: float
    relief: Relief


class RigSpec(msgspec.Struct):
    """The arguments of the rig's process, which it reads as JSON."""

    outline_mm: _Points
    distractors: list[list[_SolidSpec]]
    start_mm: list[float]
    conditions: Conditions
    seed: int
    yaw_deg: float
    trace: bool
    arm: ArmName

    @property
    def course(self) -> Course:
        distractors = [
            [Solid(np.array(solid.outline_mm), solid.top_mm, solid.relief) for solid in solids]
            for solids in self.distractors
        ]
        return Course(np.array(self.outline_mm), distractors, np.array(self.start_mm))


class EmulatedHardware(msgspec.Struct):
    """The config tables that point at a running rig, and what calibrating it needs."""

    arm: ArmConfig
    camera: CameraConfig
    sensor: Sensor
    # The x of the arm's origin in the rig's frame.
    base_x_mm: float = 0.0
    yaw_limit_deg: float = YAW_LIMIT_DEG
    force: ForceConfig | None = None

    def build_calibration(self, course: Course, conditions: Conditions) -> Calibration:
        """Return what `thigmo calibrate` would measure on a rig with `course`, `conditions` and no misalignment."""
        workspace = build_rig_limits(course).workspace
        min_x_mm, max_x_mm = workspace.x_mm
        yaw_limit_deg = self._compute_yaw_limit_deg(course)
        workspace = replace(
            workspace,
            x_mm=(min_x_mm - self.base_x_mm, max_x_mm - self.base_x_mm),
            r_deg=(-yaw_limit_deg, yaw_limit_deg),
        )
        midpoint = complex(*(course.start_mm + compute_shape_origin_mm(course))) - self.base_x_mm
        half_edge = cmath.rect(_REFERENCE_EDGE_HALF_LENGTH_MM, math.radians(course.start_inward_deg - 90))
        start, end = midpoint - half_edge, midpoint + half_edge
        edge = ReferenceEdge((start.real, start.imag), (end.real, end.imag), TABLE_MM[2])
        return Calibration(1, "tactip", workspace, Mounting(), conditions.camera_delay_s, edge, self.sensor)

    def _compute_yaw_limit_deg(self, course: Course) -> float:
        """On an MG400, J4 is the yaw minus J1, and must stay in its range all around the outline."""
        if self.arm.driver != "mg400":
            return self.yaw_limit_deg
        x_mm, y_mm = (course.outline_mm + compute_shape_origin_mm(course)).T
        max_j1_deg = float(np.degrees(np.abs(np.arctan2(y_mm, x_mm))).max())
        _, max_j4_deg = MG400.joint_ranges.j4_deg
        return min(self.yaw_limit_deg, max_j4_deg - _J4_MARGIN_DEG - max_j1_deg)


def build_rig_config(base: Config, hardware: EmulatedHardware, course: Course, conditions: Conditions) -> Config:
    """Return `base` with every hardware setting replaced by the rig's, so that a configured arm is never opened."""
    indentation_mm = base.following.indentation_mm or FOLLOWING.indentation_mm
    calibration = hardware.build_calibration(course, conditions)
    return replace(
        base,
        sensor=calibration.profile,
        calibration=calibration,
        arm=hardware.arm,
        camera=replace(hardware.camera, delay_s=calibration.delay_s),
        force=hardware.force,
        replay=None,
        mounting=calibration.mounting,
        limits=replace(build_rig_limits(course), workspace=calibration.workspace),
        following=replace(base.following, indentation_mm=indentation_mm),
    )


def add_timeout_margin(config: Config, margin_s: float) -> Config:
    """Return `config` with `margin_s` seconds added to each deadline in its limits."""
    limits = config.limits
    assert limits
    extended_limits = replace(
        limits,
        max_frame_age_s=limits.max_frame_age_s + margin_s,
        max_feedback_age_s=limits.max_feedback_age_s + margin_s,
        max_heartbeat_age_s=limits.max_heartbeat_age_s + margin_s,
        max_force_age_s=limits.max_force_age_s + margin_s,
        max_overrun_s=limits.max_overrun_s + margin_s,
    )
    return replace(config, limits=extended_limits)


@contextmanager
def launch_rig(
    course: Course,
    conditions: Conditions,
    seed: int,
    yaw_deg: float = 0.0,
    ground_truth: list[list[float]] | None = None,
    arm: ArmName = "mg400",
) -> Iterator[EmulatedHardware]:
    """Run the rig's process for the duration of the block, with the wrist starting at `yaw_deg`.

    If `ground_truth` is given, rows of monotonic time in s, and x and y in mm in the shape's frame, are appended to it.
    """
    spec = RigSpec(
        outline_mm=course.outline_mm.tolist(),
        distractors=[
            [_SolidSpec(solid.outline_mm.tolist(), solid.top_mm, solid.relief) for solid in solids]
            for solids in course.distractors
        ],
        start_mm=course.start_mm.tolist(),
        conditions=conditions,
        seed=seed,
        yaw_deg=yaw_deg,
        trace=ground_truth is not None,
        arm=arm,
    )
    module = "thigmo.tools.emulators.rig_server"
    process = processes.spawn(module, job=msgspec.json.encode(spec), stdout=subprocess.PIPE)
    assert process.stdout
    try:
        if not (line := process.stdout.readline()):
            raise ThigmoError("the simulated rig did not start")
        rows = [] if ground_truth is None else ground_truth
        threading.Thread(target=_read_trace, args=(process.stdout, rows), daemon=True).start()
        yield msgspec.json.decode(line, type=EmulatedHardware)
    finally:
        processes.terminate(process, _TERMINATE_TIMEOUT_S)


def start_default_rig(base: Config, cleanup: ExitStack) -> Config:
    """Launch the demo's scene, with the tip above the edge, until `cleanup` exits. Return `base` pointed at it."""
    course = lay_course(SHAPES["square"], DEMO_SEED, get_default_clutter(base.following.controller))
    conditions = Conditions()
    hardware = cleanup.enter_context(launch_rig(course, conditions, DEMO_SEED))
    return build_rig_config(replace(base, pca=base.pca or str(SHIPPED_PCA)), hardware, course, conditions)


def _read_trace(stream: IO[bytes], rows: list[list[float]]) -> None:
    with stream:
        for line in stream:
            rows.append([float(value) for value in line.split()])
