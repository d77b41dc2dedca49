"""The paper's Figure 3: the first three components, as a point cloud that the reader can rotate."""

import html
import json
from collections.abc import Iterator, Sequence
from importlib.resources import files

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from thigmo.realtime.array_types import Float64Array
from thigmo.tools.pca.class_names import format_class_labels, measure_class_labels
from thigmo.tools.pca.study import Study
from thigmo.tools.reporting.figure_export import Plot
from thigmo.tools.reporting.html_report import format_value

_MAX_POINT_COUNT = 8000
_COLOR_COUNT = 64
_PALETTE = [to_hex(color) for color in colormaps["turbo"](np.linspace(0.04, 0.96, _COLOR_COUNT))]


def build_manifold_plot(studies: Sequence[Study]) -> Plot:
    """Return the figure, with an interactive canvas for the page and a static drawing for export."""
    script = files("thigmo.tools.pca").joinpath("manifold.js").read_text()
    return Plot(
        "figure-3-components",
        "Figure 3. Principal components",
        "Each point is a training tap, and all axes have one scale. Drag a cloud, or use the arrow keys, to rotate it.",
        lambda: _draw_figure(studies),
        lambda: _iterate_rows(studies),
        f"<div class=clouds>{''.join(map(_render_cloud, studies))}</div><script>{script}</script>",
    )


def _get_points_3d(study: Study) -> Float64Array:
    points = study.evaluation.model.points[:, :3]
    return np.pad(points, ((0, 0), (0, 3 - points.shape[1])))


def _get_colorings(study: Study) -> list[tuple[str, Float64Array]]:
    labels = study.labels
    colorings = [(study.identity_label, labels.identity)]
    if labels.has_locations:
        colorings.append((study.location_label, labels.location))
    return colorings


def _compute_color_indices(values: Float64Array) -> list[int]:
    return list(np.round((values - values.min()) / (np.ptp(values) or 1) * (_COLOR_COUNT - 1)).astype(int).tolist())


def _compute_class_centers(study: Study, points: Float64Array) -> Float64Array:
    """Return the mean of `points` in each named class, where its number is drawn."""
    centers = [points[study.labels.identity == index].mean(axis=0) for index in range(len(study.labels.names))]
    return np.reshape(centers, (-1, 3))


def _render_cloud(study: Study) -> str:
    points = _get_points_3d(study)
    rows = np.random.default_rng(0).permutation(len(points))[:_MAX_POINT_COUNT]
    points = points - (points.min(axis=0) + points.max(axis=0)) / 2
    points /= np.linalg.norm(points, axis=1).max()
    data = {
        "points": points[rows].round(3).tolist(),
        "classCentres": _compute_class_centers(study, points).round(3).tolist(),
        "colourings": [
            {"palette": _PALETTE, "shades": np.take(_compute_color_indices(values), rows).tolist()}
            for _, values in _get_colorings(study)
        ],
        "axes": [f"PC{number + 1}" for number in range(min(study.evaluation.model.points.shape[1], 3))],
    }
    figures = ""
    for number, (name, values) in enumerate(_get_colorings(study)):
        caption = html.escape(f"{study.title}, by {name}")
        has_names = number == 0 and study.labels.names
        legend = (
            _render_legend(study.labels.names)
            if has_names
            else _render_color_scale(float(values.min()), float(values.max()))
        )
        canvas = f'<canvas tabindex=0 role=img aria-label="{caption}"></canvas>'
        figures += f"<figure>{caption}{canvas}{legend}</figure>"
    return f'<div><script type="application/json">{json.dumps(data, separators=(",", ":"))}</script>{figures}</div>'


def _render_legend(names: list[str]) -> str:
    color_indices = _compute_color_indices(np.arange(len(names), dtype=float))
    return "".join(
        f'<span class=key><i style="background:{_PALETTE[index]}"></i>{number}. {html.escape(name)}</span>'
        for number, (name, index) in enumerate(zip(names, color_indices, strict=True), 1)
    )


def _render_color_scale(minimum: float, maximum: float) -> str:
    low, high = (html.escape(format_value(value)) for value in (minimum, maximum))
    return f'<div class=scale>{low}<i style="background:linear-gradient(90deg,{",".join(_PALETTE)})"></i>{high}</div>'


def _draw_figure(studies: Sequence[Study]) -> Figure:
    legend_width_in, legend_height_in = np.max([measure_class_labels(study.labels.names) for study in studies], axis=0)
    row_count = max(len(_get_colorings(study)) for study in studies)
    size = (4.2 + legend_width_in) * len(studies), max(3.5 * row_count, legend_height_in + 0.5)
    figure = Figure(figsize=size, layout="constrained")
    for column, study in enumerate(studies):
        for row, (name, values) in enumerate(_get_colorings(study)):
            axes = figure.add_subplot(row_count, len(studies), row * len(studies) + column + 1, projection="3d")
            scatter = axes.scatter(*_get_points_3d(study).T, c=values, cmap="turbo", s=4, linewidths=0, rasterized=True)
            axes.set(xlabel="PC1", ylabel="PC2", zlabel="PC3", title=study.title)
            if row or not study.labels.names:
                figure.colorbar(scatter, label=name, shrink=0.6, pad=0.1)
                continue
            for number, (x, y, z) in enumerate(_compute_class_centers(study, _get_points_3d(study)).tolist(), 1):
                axes.text(x, y, z, str(number), zorder=10)
            labels = format_class_labels(study.labels.names)
            patches = [Patch(color=color) for color in scatter.to_rgba(np.arange(len(labels)))]
            figure.legend(patches, labels, loc="outside right upper", frameon=False, labelspacing=0.1, title=name)
    return figure


def _iterate_rows(studies: Sequence[Study]) -> Iterator[Sequence[object]]:
    yield "study", "what", "where", "pc1", "pc2", "pc3"
    for study in studies:
        labels = study.labels
        identities = labels.decode(labels.identity).tolist()
        for identity, location, point in zip(identities, labels.location, _get_points_3d(study), strict=True):
            yield study.title, identity, location, *point
