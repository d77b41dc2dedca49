"""The plots of a TacEva report and of a comparison. Each builder takes one section of report.json."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from thigmo.models.contact.channels import CHANNELS, UNITS
from thigmo.realtime.array_types import Float64Array
from thigmo.tools.reporting.figure_export import Plot
from thigmo.tools.taceva.evaluation import MAX_HYSTERESIS_CURVE_COUNT, Metrics
from thigmo.tools.taceva.sample_table import Mask, SampleTable
from thigmo.tools.taceva.scorecard import SCORECARD_ROWS, Scorecard, format_channel
from thigmo.tools.taceva.variability import Gap

# The names of all the plots that one sensor's report can have.
REPORT_PLOT_NAMES = (
    "radar",
    "calibration",
    "surface",
    "resolution",
    "sensitivity",
    "spatial-robustness",
    "lighting",
    "repeatability",
    "hysteresis",
)
_MAX_SCATTER_POINT_COUNT = 3000
_MAP_SIZE_IN = (5.4, 4.0)
_CHANNEL_PANEL_SIZE_IN = (3.1, 2.8)
_MAX_SCENE_LABEL_LENGTH = 24
_MAX_SENSOR_LABEL_LENGTH = 40
_PUBLISHED_STYLE = {"linewidth": 1, "marker": ".", "linestyle": "--"}
_MEASURED_STYLE = {"linewidth": 2.4, "marker": "o"}


def format_label(channel: str) -> str:
    """Return the display name of `channel` with its unit, such as "Pxy (mm)" for p_xy."""
    # A pair of channels has the unit of its first: p_xy that of p_x.
    return f"{format_channel(channel)} ({UNITS[channel[:3]]})"


def build_calibration_plot(calibration: Metrics, samples: SampleTable, scored_rows: Mask) -> Plot:
    """Return scatter plots of predicted against true values over `scored_rows`, for each channel in `calibration`."""
    values_by_channel = {}
    for name in CHANNELS:
        if name in calibration:
            indices = np.flatnonzero(scored_rows & samples.has(name, f"{name}_pred"))
            indices = indices[:: 1 + len(indices) // _MAX_SCATTER_POINT_COUNT]
            values_by_channel[name] = samples[name][indices], samples[f"{name}_pred"][indices]

    def draw() -> Figure:
        figure, panels = _create_channel_panels(len(values_by_channel))
        for axes, (name, (true, predicted)) in zip(panels, values_by_channel.items(), strict=True):
            limits = [true.min(), true.max()]
            axes.plot(limits, limits, color="0.6", linewidth=1)
            axes.scatter(true, predicted, s=7, alpha=0.6, linewidths=0, rasterized=True, zorder=3)
            axes.set(xlabel=f"true {format_label(name)}", ylabel="predicted")
        return figure

    def iterate_rows() -> Iterator[Sequence[object]]:
        yield "channel", "true", "predicted"
        for name, (true, predicted) in values_by_channel.items():
            yield from ((name, *pair) for pair in zip(true, predicted, strict=True))

    caption = (
        f"Each dot is a scored sample, up to {_MAX_SCATTER_POINT_COUNT} per panel. "
        "A perfect prediction lies on the grey line."
    )
    return Plot("calibration", "Predicted against true", caption, draw, iterate_rows)


def _build_surface_plot(surface: Metrics) -> Plot:
    def draw() -> Figure:
        figure, (axes,) = _create_panels(1, 1, _MAP_SIZE_IN)
        _draw_map(axes, _to_array(surface["points_mm"], column_count=3), "height (mm)")
        return figure

    caption = f"The height of first contact at {surface['points']} points. A higher point protrudes further."
    return Plot("surface", "Surface", caption, draw, lambda: [("x_mm", "y_mm", "height_mm"), *surface["points_mm"]])


def _build_resolution_plot(resolution: Metrics) -> Plot:
    tolerances_mm = resolution["tolerances_mm"]
    curves = resolution["patterns"] or {"all": resolution}

    def draw() -> Figure:
        figure, (axes,) = _create_panels(1, 1, (5.4, 3.2))
        lines = [axes.plot(tolerances_mm, curve["sr"], marker="o")[0] for curve in curves.values()]
        axes.set(xlabel="tolerance ε (mm)", ylabel="SR(ε)", ylim=(0, 1.04))
        axes.legend(lines, curves, frameon=False)
        return figure

    rows = [(name, *pair) for name, curve in curves.items() for pair in zip(tolerances_mm, curve["sr"], strict=True)]
    caption = f"The fraction of {resolution['presses']} scored indentations whose spacing is predicted to within ε."
    return Plot("resolution", "Spatial resolution", caption, draw, lambda: [("pattern", "tolerance_mm", "sr"), *rows])


def _build_sensitivity_plot(sensitivity: Metrics) -> Plot:
    def draw() -> Figure:
        figure, (axes,) = _create_panels(1, 1, _MAP_SIZE_IN)
        x_mm, y_mm, mm_per_n = _to_array(sensitivity["cells"], column_count=3).T
        angles_rad = np.radians(np.arange(30, 360, 60))
        corners_mm = np.column_stack([np.cos(angles_rad), np.sin(angles_rad)]) * sensitivity["cell_mm"] / math.sqrt(3)
        outlines_mm = [centre_mm + corners_mm for centre_mm in np.column_stack([x_mm, y_mm])]
        hexagons = PolyCollection(outlines_mm, array=mm_per_n, cmap="viridis")
        axes.add_collection(hexagons)
        axes.set(xlabel="x (mm)", ylabel="y (mm)", aspect="equal")
        axes.autoscale()
        figure.colorbar(hexagons, label="sensitivity (mm/N)")
        return figure

    caption = f"Depth divided by normal force, in cells that are {sensitivity['cell_mm']:.2f} mm across."
    rows = [("x_mm", "y_mm", "mm_per_n"), *sensitivity["cells"]]
    return Plot("sensitivity", "Sensitivity", caption, draw, lambda: rows)


def _build_robustness_plot(robustness: Metrics) -> Plot:
    return _build_channel_curves_plot(
        name="spatial-robustness",
        title="Spatial robustness",
        caption=f"A flatter curve is more robust. From {robustness['samples']} scored {robustness['from']} samples.",
        channels=robustness["channels"],
        curve_labels={"by_radius": "by radius", "by_depth": "by depth"},
        x_label="normalised radius or depth",
        statistic="MAE",
    )


def _build_repeatability_plot(repeatability: Metrics) -> Plot:
    return _build_channel_curves_plot(
        name="repeatability",
        title="Repeatability",
        caption="The standard deviation of the predictions over repeats of one indentation. It omits a constant bias.",
        channels=repeatability["channels"],
        curve_labels={"by_depth": ""},
        x_label="depth (mm)",
        statistic="STD",
    )


def _build_channel_curves_plot(
    *,
    name: str,
    title: str,
    caption: str,
    channels: Metrics,
    curve_labels: dict[str, str],
    x_label: str,
    statistic: str,
) -> Plot:
    """Return a panel for each of `channels`, with the curve of `statistic` under each key of `curve_labels`."""

    def draw() -> Figure:
        figure, panels = _create_channel_panels(len(channels))
        for axes, (channel, curves) in zip(panels, channels.items(), strict=True):
            for key, label in curve_labels.items():
                axes.plot(*_to_array(curves[key], column_count=2).T, marker=".", label=label)
            axes.set(xlabel=x_label, ylabel=f"{statistic} of {format_label(channel)}", ylim=(0, None))
        if len(curve_labels) > 1:
            panels[0].legend(frameon=False)
        return figure

    rows = [(channel, key, *row) for channel, curves in channels.items() for key in curve_labels for row in curves[key]]
    return Plot(name, title, caption, draw, lambda: [("channel", "curve", "at", statistic.lower()), *rows])


def _build_lighting_plot(lighting: Metrics) -> Plot:
    scenes = lighting["scenes"]
    y_labels = {"error_ratio": "error relative to the training light", "value": "robustness"}

    def draw() -> Figure:
        figure, panels = _create_panels(1, 2, (4.8, 3.3))
        for axes, (key, y_label) in zip(panels, y_labels.items(), strict=True):
            for index, channel in enumerate(lighting["mean"]):
                heights = [_to_number(channels.get(channel, {}).get(key)) for channels in scenes.values()]
                positions = np.arange(len(scenes)) + 0.2 * (index - 1.5)
                axes.bar(positions, heights, width=0.19, label=format_channel(channel))
            axes.set_xticks(range(len(scenes)), [scene[:_MAX_SCENE_LABEL_LENGTH] for scene in scenes], rotation=15)
            axes.set(ylabel=y_label)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper", frameon=False)
        return figure

    keys = "intensity_ratio", "error_ratio", "value"
    rows = [
        (scene, channel, *(result[key] for key in keys))
        for scene, channels in scenes.items()
        for channel, result in channels.items()
    ]
    caption = "Robustness is 0 whenever the error changes and the mean grey level does not, so read it with the errors."
    return Plot("lighting", "Lighting robustness", caption, draw, lambda: [("scene", "channel", *keys), *rows])


def _build_hysteresis_plot(hysteresis: Metrics) -> Plot:
    def draw() -> Figure:
        depth_mm, loading_n, unloading_n = _to_array(hysteresis["curve"], column_count=3).T
        points = _to_array(hysteresis["points"], column_count=3)
        points = points[~np.isnan(points).any(axis=1)]
        has_map = len(points) > 2
        figure, (curve_axes, *map_axes) = _create_panels(1, 2 if has_map else 1, (4.8, 3.5))
        curve_axes.fill_between(depth_mm, loading_n, unloading_n, color="0.9", linewidth=0)
        curve_axes.plot(depth_mm, np.column_stack([loading_n, unloading_n]), label=["loading", "unloading"])
        curve_axes.set(xlabel="depth (mm)", ylabel="normal force (N)")
        curve_axes.legend(frameon=False)
        if has_map:
            _draw_map(map_axes[0], points, "hysteresis (N·mm)")
        return figure

    defined_areas = [area for _, _, area in hysteresis["points"] if not isinstance(area, str)]
    point_count = min(len(defined_areas), MAX_HYSTERESIS_CURVE_COUNT)
    caption = f"The curves are means over {point_count} of the contact points. Hysteresis is the area between them."
    rows = [("depth_mm", "loading_n", "unloading_n"), *hysteresis["curve"]]
    return Plot("hysteresis", "Hysteresis", caption, draw, lambda: rows)


# The builder for each section of a report, in the page's order.
SECTION_PLOT_BUILDERS: dict[str, Callable[[Metrics], Plot]] = {
    "surface": _build_surface_plot,
    "resolution": _build_resolution_plot,
    "sensitivity": _build_sensitivity_plot,
    "spatial_robustness": _build_robustness_plot,
    "lighting_robustness": _build_lighting_plot,
    "repeatability": _build_repeatability_plot,
    "hysteresis": _build_hysteresis_plot,
}


def build_radar_plot(scorecards: Mapping[str, Scorecard]) -> Plot:
    """Return a radar chart of `scorecards`, with each metric scaled so that the best sensor has 1."""
    radar_axes = {key: row.radar_axis for key, row in SCORECARD_ROWS.items() if row.radar_axis}
    values = np.array([[_get_ranked_value(scorecard, key) for key in radar_axes] for scorecard in scorecards.values()])
    higher_is_better = [axis.higher_is_better for axis in radar_axes.values()]
    scores = np.where(higher_is_better, values, 1 / np.maximum(values, 1e-12))
    relative_scores = scores / np.maximum(np.nan_to_num(scores).max(axis=0), 1e-300)

    def draw() -> Figure:
        figure = Figure(figsize=(8.5, 5.6), layout="constrained")
        axes: Any = figure.add_subplot(projection="polar")
        # The last angle repeats the first, to close each polygon.
        angles_rad = np.arange(len(radar_axes) + 1) * math.tau / len(radar_axes)
        lines = []
        for scorecard, radii in zip(scorecards.values(), relative_scores, strict=True):
            style = _PUBLISHED_STYLE if scorecard.is_published else _MEASURED_STYLE
            lines += axes.plot(angles_rad, np.append(radii, radii[0]), **style)
        axes.set(
            theta_offset=math.pi / 2, theta_direction=-1, ylim=(0, 1.05), yticks=[0.25, 0.5, 0.75, 1], yticklabels=[]
        )
        axes.set_xticks(angles_rad[:-1], [axis.label for axis in radar_axes.values()])
        axes.tick_params(pad=16)
        axes.grid(color="0.88")
        labels = [name[:_MAX_SENSOR_LABEL_LENGTH] for name in scorecards]
        figure.legend(lines, labels, loc="outside right center", frameon=False)
        return figure

    rows = [[name, *radii] for name, radii in zip(scorecards, relative_scores.tolist(), strict=True)]
    caption = (
        "Further out is better, or for sensitivity, softer. Each axis is a fraction of the best sensor's value. A gap "
        "is a metric that is missing, undefined or covers only some channels. Dashed lines are the paper's sensors, "
        "measured on its own rig; a language model read their resolution, robustness and repeatability from plots."
    )
    return Plot("radar", "Side by side", caption, draw, lambda: [["sensor", *radar_axes], *rows])


def build_gap_plot(number: int, pair_name: str, gap: Gap) -> Plot:
    """Return the map of `gap` between two units' surfaces, named `gap-NUMBER` and titled `pair_name`."""

    def draw() -> Figure:
        figure, (axes,) = _create_panels(1, 1, _MAP_SIZE_IN)
        _, _, gaps_mm = gap.grid.T
        limit_mm = max(float(abs(gaps_mm).max()), 1e-3)
        _draw_map(
            axes, gap.grid, "gap (mm)", cmap="RdBu_r", vmin=-limit_mm, vmax=limit_mm, marker="s", s=14, rasterized=True
        )
        return figure

    caption = "The second unit's height minus the first's, after rigid alignment."
    return Plot(f"gap-{number}", pair_name, caption, draw, lambda: [("x_mm", "y_mm", "gap_mm"), *gap.grid.tolist()])


def _get_ranked_value(scorecard: Scorecard, key: str) -> float:
    return math.nan if key in scorecard.partial_channels else _to_number(scorecard.values.get(key))


def _to_number(value: float | str | None) -> float:
    """Return `value`, or NaN for an undefined or missing metric."""
    return math.nan if isinstance(value, str | None) else value


def _to_array(rows: Any, column_count: int) -> Float64Array:
    return np.array([[_to_number(cell) for cell in row] for row in rows]).reshape(-1, column_count)


def _create_panels(row_count: int, column_count: int, panel_size_in: tuple[float, float]) -> tuple[Figure, list[Axes]]:
    width_in, height_in = panel_size_in
    figure = Figure(figsize=(width_in * column_count, height_in * row_count), layout="constrained")
    return figure, [*figure.subplots(row_count, column_count, squeeze=False).flat]


def _create_channel_panels(channel_count: int) -> tuple[Figure, list[Axes]]:
    """Return one row of panels, or for all channels, a row for position and a row for force."""
    row_count = 2 if channel_count == len(CHANNELS) else 1
    return _create_panels(row_count, channel_count // row_count, _CHANNEL_PANEL_SIZE_IN)


def _draw_map(axes: Axes, points: Float64Array, value_label: str, **style: Any) -> None:
    """Draw `points`, which are rows of x in mm, y in mm and a value, coloured by the value."""
    x_mm, y_mm, values = points.T
    style = {"s": min(12000 / len(points), 160), "linewidths": 0} | style
    markers = axes.scatter(x_mm, y_mm, c=values, **style)
    axes.set(xlabel="x (mm)", ylabel="y (mm)", aspect="equal")
    axes.margins(0.08)
    axes.figure.colorbar(markers, label=value_label)
