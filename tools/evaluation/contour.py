"""Edge-following accuracy: the saliency paper's Table II and Figure 6, and contour error against speed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from thigmo.models.sim.course import Course
from thigmo.realtime.config.following import Following
from thigmo.tools.evaluation.lap_runner import BASELINE, LapResult, LapRunner, LapTrial, summarize_laps
from thigmo.tools.reporting.figure_export import check_figure_paths
from thigmo.tools.reporting.lap_plots import draw_laps, draw_sweep

SWEEP_MM_S = (10.0, 15.0, 20.0, 25.0, 30.0, 40.0, 50.0, 60.0, 80.0, 100.0, 140.0, 200.0)
_ALL_SHAPES = "all"
_ROW_FORMAT = "{:<14}{:<10}{:>9}{:>12}{:>12}{:>14}{:>19}"
_METRIC_HEADINGS = ("laps", "error (mm)", "worst (mm)", "speed (mm/s)")
_METRIC_DECIMALS = {"mean_error_mm": 3, "worst_error_mm": 2, "speed_mm_s": 1}

# Indexed by the shape's name, and then by seed.
type Courses = Mapping[str, Mapping[int, Course]]


def compare_controllers(
    runner: LapRunner, courses: Courses, controllers: Sequence[str], following: Following, output_directory: Path
) -> dict[str, Any]:
    """Run each controller on every course, with and without saliency. Return the summaries, and write paths.png."""
    picture_path = output_directory / "paths.png"
    check_figure_paths(picture_path)
    table: dict[str, Any] = {}
    panels: dict[str, dict[str, tuple[LapResult, LapResult]]] = {}
    for controller in controllers:
        unfiltered = _run_courses(runner, courses, controller, replace(following, saliency=False))
        # The PCA back end runs no network, so `saliency` does not change its laps.
        filtered = unfiltered if controller == "pca" else _run_courses(runner, courses, controller, following)
        panels[controller] = {shape: (filtered[shape][0], unfiltered[shape][0]) for shape in courses}
        table[controller] = {
            shape: {"with_saliency": summarize_laps(results), "without_saliency": summarize_laps(unfiltered[shape])}
            for shape, results in filtered.items()
        }
    draw_laps(panels, picture_path)
    return {"simulated": True, "controllers": table, "picture": str(picture_path)}


def run_speed_sweep(
    runner: LapRunner, courses: Courses, controllers: Sequence[str], following: Following, output_directory: Path
) -> dict[str, Any]:
    """Raise each controller's speed until it finishes under half of its laps. Return the curves, and write speeds.png.

    The baseline has no speed setting, so it runs once.
    """
    picture_path = output_directory / "speeds.png"
    check_figure_paths(picture_path)
    curves: dict[str, dict[str, Any]] = {controller: {} for controller in controllers}
    for controller, curve in curves.items():
        is_baseline = controller == BASELINE
        for speed_mm_s in SWEEP_MM_S[:1] if is_baseline else SWEEP_MM_S:
            results = _run_courses(runner, courses, controller, replace(following, speed_mm_s=speed_mm_s))
            summary = summarize_laps(results[_ALL_SHAPES])
            curve["its own" if is_baseline else f"{speed_mm_s:g}"] = summary
            if summary["laps"] < summary["runs"] / 2:
                break
    draw_sweep(curves, picture_path)
    return {"simulated": True, "speeds": curves, "picture": str(picture_path)}


def format_comparison(result: Mapping[str, Any]) -> str:
    """Return the `result` of `compare_controllers` as a text table."""
    rows = [["simulated", "shape", *_METRIC_HEADINGS, "without saliency"]]
    for controller, shapes in result["controllers"].items():
        for shape, summaries in shapes.items():
            metrics = _format_metrics(summaries["with_saliency"])
            rows.append([controller, shape[:9], *metrics, _format_lap_count(summaries["without_saliency"])])
    return _format_table(rows, result["picture"])


def format_speed_sweep(result: Mapping[str, Any]) -> str:
    """Return the `result` of `run_speed_sweep` as a text table."""
    rows = [["simulated", "set mm/s", *_METRIC_HEADINGS, ""]]
    for controller, curve in result["speeds"].items():
        rows += [[controller, speed, *_format_metrics(summary), ""] for speed, summary in curve.items()]
    return _format_table(rows, result["picture"])


def _format_table(rows: list[list[str]], picture_path: str) -> str:
    lines = [_ROW_FORMAT.format(*row).rstrip() for row in rows]
    return "\n".join([*lines, f"picture: {picture_path}"])


def _format_metrics(summary: Mapping[str, Any]) -> list[str]:
    values = [f"{summary[key]:.{decimals}f}" if summary["laps"] else "-" for key, decimals in _METRIC_DECIMALS.items()]
    return [_format_lap_count(summary), *values]


def _format_lap_count(summary: Mapping[str, Any]) -> str:
    return f"{summary['laps']} of {summary['runs']}"


def _run_courses(
    runner: LapRunner, courses: Courses, controller: str, following: Following
) -> dict[str, list[LapResult]]:
    """Return the results for each shape, and for all shapes together."""
    trials = [
        LapTrial(controller, course, seed, following) for seeds in courses.values() for seed, course in seeds.items()
    ]
    description = controller
    if controller != BASELINE and following.speed_mm_s:
        description += f" at {following.speed_mm_s:g} mm/s"
    description += ", with saliency" if following.saliency else ", without saliency"
    results = runner.run(trials, description)
    remaining = iter(results)
    return {shape: [next(remaining) for _ in seeds] for shape, seeds in courses.items()} | {_ALL_SHAPES: results}
