"""Drive the tip sideways into tall obstacles in lock-step, with a real TacTip's default limits."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from thigmo.models.sim.course import lay_course
from thigmo.models.sim.geometry.distractors import BOLT_RADIUS_MM
from thigmo.models.sim.geometry.solids import Solid
from thigmo.models.sim.lockstep import iterate_ticks
from thigmo.models.sim.rigs.conditions import FOLLOWING, TABLE_MM, Conditions, build_rig_limits
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.models.sim.shapes import SHAPES, make_regular_polygon
from thigmo.realtime.config.following import ControllerName
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.config.sensor_profiles import PROFILES
from thigmo.realtime.config.setup import Setup
from thigmo.realtime.control_loop import ControlLoop
from thigmo.realtime.geometry.rotation import make_rotation_matrix
from thigmo.realtime.perception import PerceptionNetworks
from thigmo.realtime.state_machine import MOTION_STATES, State
from thigmo.realtime.tasks.edge_following import EdgeFollowingTask
from thigmo.realtime.tasks.motion import MoveTask
from thigmo.realtime.tick import TickInputs

SAFE_DEPTH_MM = PROFILES["tactip"].max_indentation_mm
# The tip travels along x. Each height is measured from the tip's apex, or from the surface that it is pressed on.
SIDE_OBSTACLES = {
    "wall": Solid(np.array([(0.0, -60.0), (30.0, -60.0), (30.0, 60.0), (0.0, 60.0)]), 40.0),
    "bolt": Solid(make_regular_polygon(6, BOLT_RADIUS_MM) + np.array((BOLT_RADIUS_MM, 0.0)), 10.0),
}
_RUN_UP_MM = 28.0
_MOVE_MM = 45.0
_MAX_OBLIQUITY_DEG = 40.0
_TIMEOUT_S = 30.0
_STEPS_PER_SAMPLE = 3


class Impact(NamedTuple):
    """`overrun_mm` is the peak penetration less the safe depth, and `final_mm` the penetration at the end."""

    overrun_mm: float
    final_mm: float
    fault: str | None


def measure_move_impact(obstacle: Solid, sensor: str, seed: int, speed_mm_s: float, depth_mm: float = 0.0) -> Impact:
    """Move at `speed_mm_s` into `obstacle`, with no networks. `seed` selects the sensor unit and the heading.

    With a `depth_mm`, the tip slides on a flat surface at that indentation. Otherwise it starts out of contact.
    """
    rig, loop, ticks = start_rig(sensor, seed, "pid", None)
    rng = np.random.default_rng([seed, 3])
    z_mm = TABLE_MM[2]
    start_mm = np.array(rig.arm.pose[:2])
    heading_deg = rng.uniform(30, 150)
    rig.set_solids([Solid(make_regular_polygon(6, 200.0) + start_mm, z_mm)] if depth_mm else [])
    loop.start_task(MoveTask({"z_mm": z_mm - depth_mm}, speed_mm_s))
    while loop.state in MOTION_STATES:
        next(ticks)
    _add_obstacle(rig, obstacle, heading_deg, rng)
    goal_x_mm, goal_y_mm = (start_mm + make_rotation_matrix(heading_deg)[0] * _MOVE_MM).tolist()
    loop.start_task(MoveTask({"x_mm": goal_x_mm, "y_mm": goal_y_mm}, speed_mm_s))
    return _run_to_rest(rig, loop, ticks)


def measure_lap_impact(
    obstacle: Solid, networks: PerceptionNetworks, seed: int, controller: ControllerName = "pid"
) -> Impact:
    """Follow the square's first side into `obstacle`, at the `controller`'s default speed. `seed` selects the unit."""
    rig, loop, ticks = start_rig("tactip-331", seed, controller, networks)
    loop.start_task(EdgeFollowingTask())
    while loop.state is State.DESCENDING:
        next(ticks)
    _add_obstacle(rig, obstacle, 0.0, np.random.default_rng([seed, 3]))
    return _run_to_rest(rig, loop, ticks)


def start_rig(
    sensor: str, seed: int, controller: ControllerName, networks: PerceptionNetworks | None
) -> tuple[EdgeFollowingRig, ControlLoop, Iterator[TickInputs]]:
    """Return a rig with the default limits, its control loop, and an iterator that runs one tick per item."""
    course = lay_course(SHAPES["square"], 0, "none")
    rig = EdgeFollowingRig(course, Conditions(sensor), seed)
    limits = replace(build_rig_limits(course), max_indentation_mm=SAFE_DEPTH_MM)
    loop = ControlLoop(Setup(limits, Mounting(), rig.calibrate_sensor()), replace(FOLLOWING, controller=controller))
    if networks:
        loop.sensors.set_networks(networks)
    ticks = iterate_ticks(rig, loop)
    while next(ticks).frame is None:
        pass
    return rig, loop, ticks


def _add_obstacle(rig: EdgeFollowingRig, obstacle: Solid, heading_deg: float, rng: np.random.Generator) -> None:
    """Put `obstacle` ahead of the tip. In half of the samples it is rotated by up to 40° and offset by up to 4 mm."""
    obliquity_deg, lateral_offset_mm = rng.uniform(-1, 1, 2) * (_MAX_OBLIQUITY_DEG, 4.0) * rng.integers(2)
    position_mm = (_RUN_UP_MM / math.cos(math.radians(obliquity_deg)) + rng.random(), 0.0)
    rotated_mm = np.add(obstacle.outline_mm, (0.0, lateral_offset_mm)) @ make_rotation_matrix(obliquity_deg)
    outline_mm = (rotated_mm + position_mm) @ make_rotation_matrix(heading_deg) + rig.arm.pose[:2]
    rig.set_solids([*rig.solids, Solid(outline_mm, TABLE_MM[2] + obstacle.top_mm)])


def _run_to_rest(rig: EdgeFollowingRig, loop: ControlLoop, ticks: Iterator[TickInputs]) -> Impact:
    peak_mm = 0.0
    deadline_s = rig.time_s + _TIMEOUT_S
    while loop.state in MOTION_STATES and rig.time_s < deadline_s:
        for _ in range(_STEPS_PER_SAMPLE):
            next(ticks)
        peak_mm = max(peak_mm, rig.penetration_mm)
    return Impact(peak_mm - SAFE_DEPTH_MM, rig.penetration_mm, loop.fault and loop.fault.code)
