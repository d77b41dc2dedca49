"""Plots of laps. A trace has a row for each sample: the time in s, and the tip's x and y in mm."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from thigmo.models.sim.contour import ContourScore, compute_errors_mm
from thigmo.models.sim.course import Course
from thigmo.realtime.array_types import Float64Array
from thigmo.tools.reporting.figure_export import save_figure

if TYPE_CHECKING:
    from thigmo.tools.evaluation.lap_runner import LapResult

_ERROR_LABEL = "distance from the edge (mm)"
_MAX_COLOURED_ERROR_MM = 1.5
_DISTRACTOR_COLOUR = "0.4"
_START_STYLE: dict[str, Any] = {"marker": "o", "color": "tab:green", "linestyle": "none"}
_FAILURE_STYLE: dict[str, Any] = {"marker": "X", "color": "tab:red", "markersize": 10, "linestyle": "none"}
_NO_SALIENCY_FAILURE_STYLE: dict[str, Any] = {**_FAILURE_STYLE, "color": "darkviolet"}


def draw_lap(scene: Course, trace: Float64Array, score: ContourScore, outcome: str, title: str, path: Path) -> None:
    """Save to `path` a plot of `trace` over `scene`, coloured by its error. Unless `outcome` is "lap", mark its end."""
    figure = Figure(figsize=(6.6, 5.8), layout="constrained")
    axes = figure.subplots()
    line = _draw_trace(axes, scene, trace, outcome, label_size=7)
    axes.set(xlabel="x (mm)", ylabel="y (mm)", title=f"{title}: {_format_result(score, outcome)}")
    figure.colorbar(line, label=_ERROR_LABEL, extend="max", shrink=0.8)
    _add_legend(figure, {} if outcome == "lap" else {"end": _FAILURE_STYLE})
    save_figure(figure, path, dpi=110)


def draw_laps(panels: Mapping[str, Mapping[str, tuple[LapResult, LapResult]]], path: Path) -> None:
    """Save to `path` a grid of laps. `panels[controller][shape]` is a lap with saliency and the same one without."""
    column_count = len(next(iter(panels.values())))
    figure = Figure(figsize=(max(3.5 * column_count + 1.2, 8), 3.4 * len(panels) + 0.8), layout="constrained")
    grid = figure.subplots(len(panels), column_count, squeeze=False)
    for row_axes, (controller, shapes) in zip(grid, panels.items(), strict=True):
        for axes, (shape, (lap, lap_without_saliency)) in zip(row_axes, shapes.items(), strict=True):
            line = _draw_trace(axes, lap.trial.course, lap.run.trace, lap.ending, label_size=5)
            if lap_without_saliency.ending != "lap" and len(lap_without_saliency.run.trace):
                _, end_x_mm, end_y_mm = lap_without_saliency.run.trace[-1]
                axes.plot(end_x_mm, end_y_mm, **_NO_SALIENCY_FAILURE_STYLE)
            axes.set_title(f"{shape}: {_format_result(lap.score, lap.ending)}", size=10, parse_math=False)
            axes.tick_params(labelsize=8)
        row_axes[0].set_ylabel(controller, size=12, weight="bold")
    figure.suptitle("Simulated laps, on each shape's first seed (axes in mm)")
    figure.colorbar(line, ax=grid, label=_ERROR_LABEL, extend="max", shrink=0.6)
    _add_legend(
        figure, {"end, if no lap": _FAILURE_STYLE, "where it failed without saliency": _NO_SALIENCY_FAILURE_STYLE}
    )
    save_figure(figure, path)


def draw_sweep(curves: Mapping[str, Mapping[str, Mapping[str, Any]]], path: Path) -> None:
    """Save to `path` the error and the completion rate against speed.

    `curves[controller][speed setting]` has the keys `runs`, `laps`, `speed_mm_s` and `mean_error_mm`.
    """
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    error_axes, completion_axes = figure.subplots(1, 2)
    for index, (controller, results) in enumerate(curves.items()):
        style: dict[str, Any] = {"color": f"C{index}", "marker": "o", "label": controller}
        points = {
            setting: (result["speed_mm_s"], result["mean_error_mm"])
            for setting, result in results.items()
            if result["laps"]
        }
        error_axes.plot(*np.reshape([*points.values()], (-1, 2)).T, **style)
        if len(results) > 1:
            # Alternate curves are labelled on opposite sides, to avoid overlap.
            offset_pt = (-12, 5) if index % 2 else (4, -10)
            for setting, point in points.items():
                error_axes.annotate(setting, point, offset_pt, textcoords="offset points", size=7, color=style["color"])
            completed_percent = [100 * result["laps"] / result["runs"] for result in results.values()]
            completion_axes.plot([float(setting) for setting in results], completed_percent, **style)
    error_axes.set(xlabel="lap speed (mm/s), each point marked with its setting", ylabel="mean error (mm)")
    error_axes.set(xlim=(0, None), ylim=(0, None))
    completion_axes.set(xlabel="speed setting (mm/s)", ylabel="laps finished (%)", xlim=(0, None), ylim=(-3, 103))
    for axes in (error_axes, completion_axes):
        axes.grid(alpha=0.3)
    error_axes.legend(frameon=False)
    figure.suptitle("Error against speed, with saliency (simulated)")
    save_figure(figure, path)


def _draw_trace(axes: Axes, scene: Course, trace: Float64Array, outcome: str, label_size: int) -> LineCollection:
    """Draw `scene` and `trace`, and return the trace's artist for a colour bar."""
    axes.fill(*scene.outline_mm.T, facecolor="0.92", edgecolor="0.55", linewidth=0.8)
    for parts in scene.distractors:
        for part in parts:
            axes.fill(*part.outline_mm.T, color=_DISTRACTOR_COLOUR, linewidth=0)
        centre_mm = parts[0].outline_mm.mean(axis=0)
        height_mm = max(part.top_mm for part in parts)
        axes.annotate(f"+{height_mm:.1f}", tuple(centre_mm), ha="center", va="center", color="w", size=label_size)
    _, x_mm, y_mm = trace[::2].T
    points_mm = np.column_stack([x_mm, y_mm])
    segments_mm = list(np.stack([points_mm[:-1], points_mm[1:]], axis=1))
    line = LineCollection(segments_mm, cmap="turbo", linewidth=2.5, capstyle="round")
    line.set(array=compute_errors_mm(scene.outline_mm, points_mm[1:]), clim=(0, _MAX_COLOURED_ERROR_MM))
    axes.add_collection(line)
    axes.plot(*scene.start_mm, **_START_STYLE)
    if outcome != "lap" and len(trace):
        axes.plot(*points_mm[-1], **_FAILURE_STYLE)
    axes.set_aspect("equal", adjustable="datalim")
    return line


def _format_result(score: ContourScore, outcome: str) -> str:
    if outcome != "lap":
        return f"no lap ({outcome.replace('_', ' ')})"
    return f"{score.mean_error_mm:.2f} mm at {score.speed_mm_s:.1f} mm/s"


def _add_legend(figure: Figure, marker_styles: Mapping[str, Mapping[str, Any]]) -> None:
    handles = [
        Patch(color=_DISTRACTOR_COLOUR, label="distractors, with mm above the object"),
        *(Line2D([], [], label=label, **style) for label, style in {"start": _START_STYLE, **marker_styles}.items()),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False, fontsize=9)
