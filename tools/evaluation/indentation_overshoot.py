"""Drive the tip down onto obstacles and sideways into them, as fast as the gate allows, in lock-step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from rich.progress import Progress

from thigmo.models.bundle import read_bundle
from thigmo.models.runner import load_perception
from thigmo.models.sim.geometry.solids import Solid
from thigmo.models.sim.rigs.conditions import TABLE_MM
from thigmo.models.sim.shapes import make_regular_polygon
from thigmo.models.sim.tactip.specs import SENSORS
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.state_machine import MOTION_STATES
from thigmo.realtime.tasks.motion import MoveTask
from thigmo.tools.evaluation.side_overshoot import (
    SAFE_DEPTH_MM,
    SIDE_OBSTACLES,
    Impact,
    measure_lap_impact,
    measure_move_impact,
    start_rig,
)


def _make_hexagon(radius_mm: float, gap_mm: float | None = None) -> Float64Array:
    """Return a hexagon that is centred on the tip's axis, or whose nearest point is `gap_mm` from it along y."""
    outline_mm = make_regular_polygon(6, radius_mm)
    if gap_mm is not None:
        outline_mm[:, 1] += gap_mm - outline_mm[:, 1].min()
    return outline_mm


OBSTACLES = {
    "flat top": _make_hexagon(60.0),
    "edge": _make_hexagon(60.0, gap_mm=0.0),
    "bolt": _make_hexagon(5.8),
    "bolt, 6 mm aside": _make_hexagon(5.8, gap_mm=6.0),
    "pin": _make_hexagon(1.5),
}
_MAX_SPEED_MM_S = 40.0
_SLIDE_DEPTH_MM = 2.5
# The obstacles are so far above the table that the workspace's floor does not stop the tip.
_SURFACE_Z_MM = TABLE_MM[2] + 15
_DROP_MM = 12.0


def measure_overshoot_mm(obstacle: str, sensor: str, seed: int) -> float:
    """Descend onto `obstacle` with no networks. Return the peak penetration less the safe depth, in mm."""
    rig, loop, ticks = start_rig(sensor, seed, "pid", None)
    # The start height varies with the seed, so that first contact falls at different times between two frames.
    loop.start_task(MoveTask({"z_mm": _SURFACE_Z_MM + _DROP_MM + seed % 7 / 7}, _MAX_SPEED_MM_S))
    while loop.state in MOTION_STATES:
        next(ticks)
    rig.set_solids([Solid(OBSTACLES[obstacle] + rig.arm.pose[:2], _SURFACE_Z_MM)])
    assert loop.limits
    floor_z_mm, _ = loop.limits.workspace.z_mm
    loop.start_task(MoveTask({"z_mm": floor_z_mm}, _MAX_SPEED_MM_S))
    peak_mm = 0.0
    while loop.state in MOTION_STATES:
        next(ticks)
        peak_mm = max(peak_mm, rig.penetration_mm)
    return peak_mm - SAFE_DEPTH_MM


def evaluate_overshoot(unit_count: int, progress: Progress) -> dict[str, Any]:
    """Return the overruns in mm of descents and of sideways impacts, on `unit_count` instances of each sensor."""
    descents, impacts = {}, {}
    for obstacle in progress.track(OBSTACLES, description="driving down"):
        overruns_mm = [measure_overshoot_mm(obstacle, sensor, seed) for sensor in SENSORS for seed in range(unit_count)]
        descents[obstacle] = _summarize_overruns(overruns_mm)
    for name, measure_impact in progress.track(_list_side_cases().items(), description="driving sideways"):
        results = [measure_impact(seed) for seed in range(unit_count)]
        impacts[name] = _summarize_overruns([result.overrun_mm for result in results])
        impacts[name]["final_mm"] = max(result.final_mm for result in results)
    return {"simulated": True, "safe_depth_mm": SAFE_DEPTH_MM, "overrun": descents, "sideways_overrun": impacts}


def _list_side_cases() -> dict[str, Callable[[int], Impact]]:
    """Each case takes a seed. Laps need the shipped networks, which support only tactip-331."""
    cases: dict[str, Callable[[int], Impact]] = {}
    networks = load_perception(read_bundle())
    for name, obstacle in SIDE_OBSTACLES.items():
        for sensor in SENSORS:
            move = partial(measure_move_impact, obstacle, sensor, speed_mm_s=_MAX_SPEED_MM_S)
            cases[f"move, {name}, {sensor}"] = move
            cases[f"slide, {name}, {sensor}"] = partial(move, depth_mm=_SLIDE_DEPTH_MM)
        cases[f"lap, {name}, tactip-331"] = partial(measure_lap_impact, obstacle, networks)
    return cases


def _summarize_overruns(overruns_mm: list[float]) -> dict[str, float]:
    return {"least_mm": min(overruns_mm), "mean_mm": float(np.mean(overruns_mm)), "most_mm": max(overruns_mm)}
