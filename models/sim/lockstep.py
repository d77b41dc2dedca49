"""Run the daemon's control loop on a simulated rig in lock-step: one tick for each simulation step, with no waiting."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from thigmo.models.sim.course import Course
from thigmo.models.sim.rigs.arm import STEP_S, Waypoint
from thigmo.models.sim.rigs.base import SimulatedRig
from thigmo.models.sim.rigs.conditions import (
    FOLLOWING,
    Conditions,
    build_rig_limits,
    choose_start_yaw_deg,
    compute_shape_origin_mm,
)
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.models.sim.run_monitor import RunMonitor
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.config.following import FULL_CIRCLE_DEG, Following
from thigmo.realtime.config.limits import RETRACT_MM
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.config.setup import Setup
from thigmo.realtime.control_loop import ControlLoop
from thigmo.realtime.errors import CommandRejectedError, ThigmoError
from thigmo.realtime.perception import PerceptionNetworks
from thigmo.realtime.sensing.pca.runtime_model import PcaRuntimeModel
from thigmo.realtime.setpoint_streamer import SetpointStreamer
from thigmo.realtime.state_machine import MOTION_STATES, State
from thigmo.realtime.tasks.edge_following import EdgeFollowingTask
from thigmo.realtime.tasks.motion import RetractTask
from thigmo.realtime.tick import TickInputs
from thigmo.realtime.types import ArmReading, ForceReading, Pose

# These match the MG400 driver's defaults on the emulator: a blended move every 40 ms, and feedback every 8 ms.
_STEPS_PER_MOVE = 10
_STEPS_PER_FEEDBACK = 2
ARM_SPEED_MM_S = 50.0
_STEPS_PER_MONITOR_CHECK = 25


class LapRun(NamedTuple):
    """The result of `run_lap`."""

    # The tip's true path while following, in the shape's frame. Its columns are t_s, x_mm and y_mm.
    trace: Float64Array
    # The lap's outcome or fault code, or "derailed" or "stuck" if the simulator aborted it.
    ending: str
    searches: int = 0
    unwinds: int = 0


def iterate_ticks(
    rig: SimulatedRig, control_loop: ControlLoop, arm_speed_mm_s: float = ARM_SPEED_MM_S
) -> Iterator[TickInputs]:
    """Advance `rig` and `control_loop` by one tick for each item taken, without end, and yield that tick's inputs."""

    def queue_move(goal: Pose) -> bool:
        rig.arm.queue.append(Waypoint(goal, arm_speed_mm_s, blend=True))
        return True

    streamer = SetpointStreamer(queue_move)
    inputs = TickInputs(None, ArmReading(rig.time_s, rig.arm.pose, moving=False), heartbeat_s=rig.time_s)
    while True:
        rig.step()
        step_count = round(rig.time_s / STEP_S)
        has_feedback = step_count % _STEPS_PER_FEEDBACK == 0
        arm = ArmReading(rig.time_s, rig.arm.pose, rig.arm.moving) if has_feedback else inputs.arm
        force = ForceReading(rig.time_s, wrench) if (wrench := rig.read_wrench()) else None
        inputs = TickInputs(rig.pop_frame() or inputs.frame, arm, heartbeat_s=rig.time_s, force=force)
        result = control_loop.step(rig.time_s, inputs)
        if result.halt:
            rig.arm.queue.clear()
        streamer.setpoint = result.wrist_setpoint
        if step_count % _STEPS_PER_MOVE == 0:
            streamer.send_latest(rig.arm.pose)
        yield inputs


def run_lap(
    course: Course,
    stages: PerceptionNetworks | None,
    seed: int,
    following: Following = FOLLOWING,
    conditions: Conditions | None = None,
    rz_range_deg: tuple[float, float] = FULL_CIRCLE_DEG,
    pin_model: PcaRuntimeModel | None = None,
) -> LapRun:
    """Follow the edge of `course` on a rig with the random seed `seed`. Raise `ThigmoError` if the lap cannot start.

    `stages` are the networks, trained on the edge angles `rz_range_deg`, and `pin_model` is the PCA back end's model.
    `following` selects the back end and the controller, and may name a class of your own as "package.module:Class".
    For a speed past the rig's default limit, the limits and the arm's speed are raised in proportion.
    """
    rig = EdgeFollowingRig(course, conditions or Conditions(), seed, choose_start_yaw_deg(course, rz_range_deg))
    limits = build_rig_limits(course, following.top_speed_mm_s)
    speed_ratio = limits.max_speed_mm_s / build_rig_limits(course).max_speed_mm_s
    control_loop = ControlLoop(Setup(limits, Mounting(), rig.calibrate_sensor()), following)
    if stages:
        control_loop.sensors.set_networks(stages, rz_range_deg)
    control_loop.sensors.set_pca_model(pin_model)
    ticks = iterate_ticks(rig, control_loop, ARM_SPEED_MM_S * speed_ratio)
    while next(ticks).frame is None:
        pass
    task = EdgeFollowingTask()
    try:
        control_loop.start_task(task)
    except CommandRejectedError as error:
        raise ThigmoError(str(error)) from None

    monitor = RunMonitor(course, following.top_speed_mm_s)
    origin_x_mm, origin_y_mm = compute_shape_origin_mm(course).tolist()
    trace: list[tuple[float, float, float]] = []
    while control_loop.state in MOTION_STATES:
        next(ticks)
        if control_loop.state is State.FOLLOWING:
            trace.append((rig.time_s, rig.arm.pose.x_mm - origin_x_mm, rig.arm.pose.y_mm - origin_y_mm))
            if len(trace) % _STEPS_PER_MONITOR_CHECK == 0 and monitor.should_abort(*trace[-1]):
                control_loop.start_task(RetractTask(RETRACT_MM))
    fault_code = control_loop.fault.code if control_loop.fault else None
    ending = str(monitor.get_termination_reason(fault_code, control_loop.outcome))
    return LapRun(np.array(trace).reshape(-1, 3), ending, task.search_count, task.unwind_count)
