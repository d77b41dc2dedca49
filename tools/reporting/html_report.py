"""Builds a report as one self-contained HTML file."""

import base64
import html
import math
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Any

from thigmo.models.io.outputs import Outputs
from thigmo.models.io.schema_validation import encode_readable_json
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.reporting.figure_export import Plot, Rows, export_plot, list_export_paths, render_plot

_PREAMBLE = '<!doctype html>\n<meta charset="utf-8"><meta name="generator" content="thigmo">'
_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


class HtmlReport:
    """A page of headings, text, tables and plots, in the order that they are added. All text is escaped."""

    def __init__(self, title: str, metadata: dict[str, Any]) -> None:
        """`metadata` records how the report was made. It is shown in the footer, and stored with exported plots."""
        self._title = title
        self._metadata = metadata
        self._parts: list[str | Plot] = [f"<h1>{html.escape(title)}</h1>"]

    def add_heading(self, text: str) -> None:
        self._parts.append(f"<h2>{html.escape(text)}</h2>")

    def add_text(self, text: str, notice: bool = False) -> None:
        """Add a paragraph, which is highlighted if `notice` is set."""
        start_tag = "<p class=notice>" if notice else "<p>"
        self._parts.append(f"{start_tag}{html.escape(text)}</p>")

    def add_table(self, rows: Rows) -> None:
        """Add a table. The first of `rows` and the first cell of each row are headings."""
        html_rows = []
        for row_index, row in enumerate(rows):
            cells = []
            for column_index, value in enumerate(row):
                tag = "th" if row_index == 0 or column_index == 0 else "td"
                cells.append(f"<{tag}>{html.escape(format_value(value))}</{tag}>")
            html_rows.append(f"<tr>{''.join(cells)}</tr>")
        self._parts.append(f"<div class=wide><table>{''.join(html_rows)}</table></div>")

    def add_plot(self, plot: Plot) -> None:
        """Add `plot` with its title and caption. It is drawn when the page is written."""
        self.add_heading(plot.title)
        self._parts.append(plot)
        self.add_text(plot.caption)

    def write(self, path: Path, export: Path | None = None, *, outputs: Outputs | None = None) -> None:
        """Write the page to `path`, and each plot's files to the directory `export`. All paths are checked first."""
        outputs = outputs or Outputs("report")
        plots = [part for part in self._parts if isinstance(part, Plot)]
        outputs.check(path, *list_export_paths(export, [plot.name for plot in plots]))
        style_sheet = files(__package__).joinpath("page.css").read_text()
        head = (
            f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_SECURITY_POLICY}">'
            f'<meta name="viewport" content="width=device-width"><title>{html.escape(self._title)}</title>'
            f"<style>{style_sheet}</style>"
        )
        body = "\n".join(part if isinstance(part, str) else _render_plot_html(part) for part in self._parts)
        metadata = html.escape(encode_readable_json(self._metadata).decode())
        footer = f"<details><summary>How this was made</summary><pre>{metadata}</pre></details>"
        outputs.write(path, f"{_PREAMBLE}{head}\n<main>{body}\n{footer}</main>\n".encode(errors="replace"))
        if export:
            for plot in plots:
                export_plot(plot, export, self._metadata, outputs)


def check_page_outputs(outputs: Outputs, path: Path, export: Path | None, plot_names: Iterable[str]) -> None:
    """Raise unless a page may be written to `path`, and `plot_names` exported to `export`. Call it before long work."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise ThigmoError(f"--out must end in .html, and {path} does not")
    outputs.check(path, *list_export_paths(export, plot_names))


def format_value(value: object) -> str:
    """Return `value` as a table cell: a float to four significant digits or as an integer, and None as a dash."""
    if value is None:
        return "\N{EN DASH}"
    if not isinstance(value, float):
        return str(value)
    if math.isnan(value):
        return "undefined"
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _render_plot_html(plot: Plot) -> str:
    if plot.interactive_html:
        return plot.interactive_html
    (svg,) = render_plot(plot, "svg")
    return f'<img alt="{html.escape(plot.title)}" src="data:image/svg+xml;base64,{base64.b64encode(svg).decode()}">'
