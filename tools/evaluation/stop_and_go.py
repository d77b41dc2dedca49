"""The baseline controller, which stops for each frame as the TacTip servo-control code does (Lepora and Lloyd, 2021).

It uses the daemon's rig and networks, under more favourable conditions: it starts on the edge at the true indentation,
has no yaw limit, gate or computation time, and detects the end of the lap from the ground truth.
"""

import math

import numpy as np

from thigmo.models.sim.course import Course
from thigmo.models.sim.lockstep import ARM_SPEED_MM_S, LapRun
from thigmo.models.sim.rigs.arm import Waypoint
from thigmo.models.sim.rigs.conditions import TABLE_MM, Conditions, compute_shape_origin_mm
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.models.sim.run_monitor import RunMonitor
from thigmo.realtime.config.following import Following
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.geometry.sensor_frame import SensorFrame
from thigmo.realtime.perception import PerceptionNetworks, run_networks
from thigmo.realtime.types import Pose, Touch

_STEP_MM = 2.0
# The PI law's constants, in the tool's frame: along the edge, across it, and in yaw.
_KP = np.array([1.0, 0.5, 0.5])
_KI = np.array([0.0, 0.3, 0.1])
_INTEGRAL_CLIP = np.array([0.0, 5.0, 45.0])
_NOMINAL_SPEED_MM_S = 7.0
_CLOSURE_RADIUS_MM = 3.0


def run_stop_and_go(
    course: Course, networks: PerceptionNetworks, seed: int, following: Following, conditions: Conditions
) -> LapRun:
    """Run one lap of `course` in steps of 2 mm, on the sensor unit that `seed` selects. Return its true path."""
    rig = EdgeFollowingRig(course, conditions, seed, course.start_inward_deg + 90)
    monitor = RunMonitor(course, _NOMINAL_SPEED_MM_S)
    origin_mm = compute_shape_origin_mm(course)
    trace: list[tuple[float, ...]] = []

    def move_and_perceive(goal: Pose) -> Touch:
        rig.arm.queue.append(Waypoint(goal, ARM_SPEED_MM_S, blend=False))
        at_rest_since_s = math.inf
        frame = None
        while frame is None or frame.captured_s < at_rest_since_s:
            rig.step()
            trace.append((rig.time_s, *(rig.arm.pose[:2] - origin_mm)))
            at_rest_since_s = math.inf if rig.arm.moving else min(at_rest_since_s, rig.time_s)
            frame = rig.pop_frame() if rig.time_s >= at_rest_since_s + conditions.camera_delay_s else None
        return run_networks(networks, networks.preprocess(frame.pixels), following.saliency).touch

    pose = start = rig.arm.pose._replace(z_mm=TABLE_MM[2] - (following.indentation_mm or 0))
    touch = move_and_perceive(start)
    integral = np.zeros(3)
    travelled_mm = 0.0
    del trace[:-1]
    start_direction = np.multiply(SensorFrame.from_pose(start, Mounting()).to_robot(-1, 0), following.direction_sign)
    while not monitor.should_abort(*trace[-1]):
        from_start_mm = np.subtract(pose[:2], start[:2])
        has_passed_start = math.hypot(*from_start_mm) < _CLOSURE_RADIUS_MM and from_start_mm @ start_direction >= 0
        if has_passed_start and travelled_mm > course.perimeter_mm / 2:
            break
        # The error is the pose of the edge one step further on, in the sensor's frame.
        sin, cos = math.sin(math.radians(touch.rz_deg)), math.cos(math.radians(touch.rz_deg))
        step_mm = following.direction_sign * _STEP_MM
        error = np.array([-touch.y_mm * sin - step_mm * cos, -touch.y_mm * cos + step_mm * sin, touch.rz_deg])
        integral = (integral + error).clip(-_INTEGRAL_CLIP, _INTEGRAL_CLIP)
        right_mm, down_mm, yaw_change_deg = (_KP * error + _KI * integral).tolist()
        x_mm, y_mm = SensorFrame.from_pose(pose, Mounting()).to_robot(right_mm, down_mm)
        pose = Pose(pose.x_mm + x_mm, pose.y_mm + y_mm, pose.z_mm, pose.r_deg + yaw_change_deg)
        touch = move_and_perceive(pose)
        travelled_mm += math.hypot(x_mm, y_mm)
    return LapRun(np.array(trace), monitor.get_termination_reason(None, "lap"))
