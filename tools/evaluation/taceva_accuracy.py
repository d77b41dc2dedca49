"""The accuracy of TacEva's protocols: their results on a simulated sensor, against its ground truth."""

import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import Progress
from scipy.integrate import quad

from thigmo.models.io.csv_table import read_table
from thigmo.models.sim.elastomer.specs import PADS, PadName, PadSpec
from thigmo.models.sim.rigs.conditions import TABLE_MM
from thigmo.realtime.array_types import Float64Array
from thigmo.tools.taceva import metrics
from thigmo.tools.taceva.evaluation import MetricOptions, SensorEvaluator
from thigmo.tools.taceva.input_loader import read_report_input
from thigmo.tools.taceva.runner import SimulatedUnit, choose_plan, run_plan
from thigmo.tools.taceva.sample_table import TABLE_FILE_NAME
from thigmo.tools.taceva.variability import inter_sensor_variability


def compute_surface_errors_mm(run_directory: Path, pad: PadSpec) -> Float64Array:
    """Return the signed error of each surface height that the run in `run_directory` measured on `pad`."""
    source = read_report_input(run_directory)
    assert source.record
    rows = source.samples.tests["surface"]
    nominal_height_mm = TABLE_MM[2] - source.record.origin[2]
    x_mm, y_mm, height_mm = (source.samples[name][rows] for name in ("p_x", "p_y", "height_mm"))
    rises_mm = [pad.compute_rise_mm(*point_mm) for point_mm in zip(x_mm, y_mm, strict=True)]
    return np.asarray(height_mm - nominal_height_mm + rises_mm)


def compare_with_ground_truth(run_directory: Path, pad: PadSpec) -> dict[str, Any]:
    """Return the run's surface errors, and its sensitivity and hysteresis with their true values.

    The true values come from the noise-free force law of `pad`, at the plan's positions and depths.
    """
    source = read_report_input(run_directory)
    assert source.record
    samples = source.samples
    max_depth_mm = source.record.plan.depth_mm
    measured = SensorEvaluator(samples, MetricOptions()).evaluate()
    errors_mm = compute_surface_errors_mm(run_directory, pad)
    result = {"surface": {"points": len(errors_mm), **_summarize_surface_errors(errors_mm)}}
    if "sensitivity" in measured:
        x_mm, y_mm = (samples[name][samples.tests["calibration"]] for name in ("p_x", "p_y"))
        compliances = [_compute_compliance_mm_per_n(pad, x, y, max_depth_mm) for x, y in zip(x_mm, y_mm, strict=True)]
        true = metrics.sensitivity(x_mm, y_mm, compliances, np.ones(len(compliances))).mean_mm_per_n
        result["sensitivity_mm_per_n"] = _compare_values(measured["sensitivity"]["mean_mm_per_n"], true)
    if "hysteresis" in measured:
        areas = [_compute_hysteresis_n_mm(pad, x, y, max_depth_mm) for x, y, _ in measured["hysteresis"]["points"]]
        result["hysteresis_n_mm"] = _compare_values(measured["hysteresis"]["n_mm"], statistics.fmean(areas))
    return result


def evaluate_taceva_accuracy(name: PadName, preset: str, progress: Progress) -> dict[str, Any]:
    """Run the protocols of `preset` on the simulated sensor `name`, and compare the results with the ground truth.

    Unit 0 is probed by both methods. Unit 1 has a known warp, which is the true gap between the two surfaces.
    """
    pad = PADS[name]
    units_and_settings = {
        "coarse_to_fine": (0, ["tests=[calibration,hysteresis]"]),
        "fixed": (0, ["tests=[surface]", "probing=fixed"]),
        "second_unit": (1, ["tests=[surface]"]),
    }
    peak_force_n = 0.0
    probing = {}
    surfaces_mm = {}
    with tempfile.TemporaryDirectory(prefix="thigmo-") as directory:
        for label, (unit, settings) in units_and_settings.items():
            run_directory = Path(directory, label)
            plan = choose_plan(preset, None, settings, name)
            summary = run_plan(plan, run_directory, SimulatedUnit(name, unit, lock_step=True), None, print, progress)
            peak_force_n = max(peak_force_n, summary["strongest_force_n"])
            move_counts = read_table(run_directory / TABLE_FILE_NAME, ("moves",)).parse_numbers(
                "moves", may_be_empty=True
            )
            errors_mm = compute_surface_errors_mm(run_directory, pad.make_unit(unit))
            probing[label] = {"moves": int(np.nansum(move_counts)), **_summarize_surface_errors(errors_mm)}
            measured = SensorEvaluator(read_report_input(run_directory).samples, MetricOptions()).evaluate()
            surfaces_mm[label] = measured["surface"]["points_mm"]
        result = compare_with_ground_truth(Path(directory, "coarse_to_fine"), pad)
    gap = inter_sensor_variability(surfaces_mm["coarse_to_fine"], surfaces_mm["second_unit"])
    return result | {
        "gap_mm": _compare_values(gap.mean_mm, abs(pad.make_unit(1).surface_error.warp_mm)),
        "probing": {method: probing[method] for method in ("coarse_to_fine", "fixed")},
        "force_n": {"strongest": peak_force_n, "limit": pad.max_force_n},
    }


def _summarize_surface_errors(errors_mm: Float64Array) -> dict[str, float]:
    return {"mean_miss_mm": float(np.abs(errors_mm).mean()), "worst_miss_mm": float(np.abs(errors_mm).max())}


def _compare_values(measured: float, true: float) -> dict[str, float]:
    return {"measured": measured, "true": true, "off_percent": 100 * (measured / true - 1)}


def _compute_compliance_mm_per_n(pad: PadSpec, x_mm: float, y_mm: float, max_depth_mm: float) -> float:
    depths_mm = max_depth_mm * np.linspace(0.1, 1, 50)
    return float(np.mean([depth_mm / pad.compute_force_n(x_mm, y_mm, depth_mm, depth_mm) for depth_mm in depths_mm]))


def _compute_hysteresis_n_mm(pad: PadSpec, x_mm: float, y_mm: float, max_depth_mm: float) -> float:
    def compute_force_difference_n(depth_mm: float) -> float:
        loading_n = pad.compute_force_n(x_mm, y_mm, depth_mm, depth_mm)
        unloading_n = pad.compute_force_n(x_mm, y_mm, depth_mm, max_depth_mm)
        return loading_n - unloading_n

    return float(quad(compute_force_difference_n, 0, max_depth_mm)[0])
