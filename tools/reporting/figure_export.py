"""Saves figures as PNG, and on request exports them for a paper: as SVG and PDF, with their data and settings.

The command line imports this module at start-up, so it imports matplotlib and NumPy only inside functions.
"""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from thigmo.models.io.outputs import Outputs

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Rows = Iterable[Sequence[object]]

_EXPORT_SUFFIXES = ("svg", "pdf", "csv", "json")
_PNG_DPI = 110
# The resolution of the rasterised parts of a vector figure.
_VECTOR_DPI = 160
# Math parsing is off, so that a dollar sign in a user's label stays text.
_STYLE: Any = {"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}


class Plot(NamedTuple):
    """A figure that is drawn on demand."""

    # The stem of its exported files.
    name: str
    title: str
    caption: str
    draw: Callable[[], Figure]
    # Returns the plotted data, below a row of column names.
    get_rows: Callable[[], Rows]
    # Interactive HTML that a page shows instead of the figure.
    interactive_html: str = ""


class _FigureOutputs(NamedTuple):
    png_outputs: Outputs
    export_outputs: Outputs
    export_directory: Path | None
    metadata: dict[str, Any]


_FIGURE_OUTPUTS: ContextVar[_FigureOutputs] = ContextVar("figure_outputs")


def list_export_paths(directory: Path | None, figure_names: Iterable[str]) -> list[Path]:
    """Return the files that exporting `figure_names` writes to `directory`; none if it is None."""
    if directory is None:
        return []
    return [directory / f"{name}.{suffix}" for name in figure_names for suffix in _EXPORT_SUFFIXES]


@contextmanager
def enable_figure_export(
    command: str, directory: Path | None, options: dict[str, Any], *, force: bool, inputs: Sequence[Path | None]
) -> Iterator[Outputs]:
    """Enable `save_figure` for `command`, and yield the `Outputs` for its other files.

    Each figure is also exported to `directory`, if given, with the command's `options`. Without `force`, a rerun
    replaces its own earlier PNG files, but its exports only if `inputs` are the same.
    """
    metadata: dict[str, Any] = {}
    if directory:
        import msgspec

        from thigmo.models.bundle import read_bundle

        metadata["options"] = msgspec.to_builtins(options, enc_hook=str)
        if "bundle" in options:
            metadata["bundle_sha256"] = read_bundle(options["bundle"]).checksum
    png_outputs = Outputs(command, force=force, inputs=inputs, replace_own="always")
    export_outputs = Outputs(command, force=force, inputs=inputs, replace_own="same_inputs")
    with _FIGURE_OUTPUTS.set(_FigureOutputs(png_outputs, export_outputs, directory, metadata)):
        yield png_outputs


def check_figure_paths(*paths: Path) -> None:
    """Raise `OutputError` unless figures may be saved at `paths`, and exported. Call it before long work."""
    outputs = _FIGURE_OUTPUTS.get()
    outputs.png_outputs.check(*paths)
    outputs.export_outputs.check(*list_export_paths(outputs.export_directory, [path.stem for path in paths]))


def save_figure(figure: Figure, path: Path, dpi: int = 100) -> None:
    """Write `figure` as a PNG file at `path`, and export it if enabled. Call it within `enable_figure_export`."""
    outputs = _FIGURE_OUTPUTS.get()
    check_figure_paths(path)
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=dpi)
    outputs.png_outputs.write(path, png.getvalue())
    if outputs.export_directory:
        plot = Plot(path.stem, figure.get_suptitle(), "", lambda: figure, lambda: _extract_rows(figure))
        export_plot(plot, outputs.export_directory, outputs.metadata, outputs.export_outputs)


def export_plot(plot: Plot, directory: Path, metadata: dict[str, Any], outputs: Outputs) -> None:
    """Write `plot` to `directory` as SVG and PDF, its data as CSV, and its caption and `metadata` as JSON."""
    from thigmo.models.io.csv_table import format_csv
    from thigmo.models.io.schema_validation import encode_readable_json

    svg, pdf = render_plot(plot, "svg", "pdf")
    outputs.write(directory / f"{plot.name}.svg", svg)
    outputs.write(directory / f"{plot.name}.pdf", pdf)
    outputs.write(directory / f"{plot.name}.csv", format_csv(plot.get_rows()).encode(errors="replace"))
    description = {"title": plot.title, "caption": plot.caption, **metadata}
    outputs.write(directory / f"{plot.name}.json", encode_readable_json(description))


def render_plot(plot: Plot, *formats: Literal["svg", "pdf", "png"]) -> list[bytes]:
    """Draw `plot` once, and return its encoding in each of `formats`."""
    import matplotlib

    contents = []
    with matplotlib.rc_context(_STYLE):
        figure = plot.draw()
        for file_format in formats:
            buffer = io.BytesIO()
            figure.savefig(buffer, format=file_format, dpi=_PNG_DPI if file_format == "png" else _VECTOR_DPI)
            contents.append(buffer.getvalue())
    return contents


def _extract_rows(figure: Figure) -> Iterator[Sequence[object]]:
    """Yield a header, and a row for each vertex, marker, bar and non-zero pixel of `figure`."""
    import numpy as np

    yield "panel", "title", "series", "x", "y", "value"
    panels = (axes for axes in figure.axes if axes.get_label() != "<colorbar>")
    for panel_number, axes in enumerate(panels, 1):
        title = axes.get_title() or axes.get_ylabel()
        for series_number, (artist, points) in enumerate(_extract_series(axes), 1):
            label = artist.get_label()
            # Matplotlib's automatic labels start with an underscore.
            name = label if label and not label.startswith("_") else str(series_number)
            for x, y, *value in np.asarray(points, float).tolist():
                yield panel_number, title, name, x, y, value[0] if value else ""


def _extract_series(axes: Axes) -> Iterator[tuple[Any, Any]]:
    """Yield each artist of `axes`, with its points as rows of x, y and optionally a colour-mapped value."""
    import numpy as np
    from matplotlib.collections import LineCollection

    for line in axes.lines:
        yield line, line.get_xydata()
    for collection in axes.collections:
        points: Any
        if isinstance(collection, LineCollection):
            points = [segment[0] for segment in collection.get_segments()]
        else:
            points = collection.get_offsets()
        values = collection.get_array()
        if values is not None and len(values) == len(points):
            points = np.column_stack([points, np.asarray(values)])
        yield collection, points
    for bars in axes.containers:
        yield bars, [(bar.get_center()[0], bar.get_height()) for bar in bars]
    for image in axes.images:
        pixels = np.atleast_3d(np.asarray(image.get_array())).mean(axis=2)
        rows, columns = np.nonzero(pixels)
        yield image, np.column_stack([columns, rows, pixels[rows, columns]])
