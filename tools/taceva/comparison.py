"""Compares several sensors' reports, and the surfaces of units of one design, as an HTML page and a JSON file."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from thigmo.models.io.outputs import Outputs
from thigmo.models.io.schema_validation import encode_readable_json
from thigmo.tools.reporting.figure_export import list_export_paths
from thigmo.tools.taceva.evaluation import Metrics
from thigmo.tools.taceva.plots import build_gap_plot
from thigmo.tools.taceva.published_results import PUBLISHED_METRICS
from thigmo.tools.taceva.report import FORMAT_VERSION, build_summary_page, to_json_value
from thigmo.tools.taceva.sample_table import normalize_label
from thigmo.tools.taceva.scorecard import build_scorecards
from thigmo.tools.taceva.variability import Gap, inter_sensor_variability

_GAP_HEADINGS = ["", "Mean gap in height (mm)", "To the nearest point (mm)", "Outliers removed"]


def write_comparison(
    reports: Sequence[Metrics], page_path: Path, export_directory: Path | None, outputs: Outputs
) -> Metrics:
    """Compare `reports` in a page at `page_path` and an adjacent JSON file, and return the JSON's content.

    With `export_directory`, each plot is also written there.
    """
    scorecards = build_scorecards(reports)
    reports_by_name = dict(zip(scorecards, reports, strict=True))
    metadata = {name: report.get("about") for name, report in reports_by_name.items()}
    gaps = _compute_gaps(reports_by_name)
    variability = {
        pair_name: to_json_value({"mean_mm": gap.mean_mm, "nearest_mm": gap.nearest_mm, "outliers": gap.outliers})
        for pair_name, gap in gaps.items()
    }
    plots = [
        build_gap_plot(number, pair_name, gap)
        for number, (pair_name, gap) in enumerate(gaps.items(), 1)
        if len(gap.grid)
    ]

    page = build_summary_page("TacEva: comparison", metadata, reports)
    page.add_heading("Inter-sensor variability")
    if gaps:
        page.add_table([_GAP_HEADINGS, *([pair_name, *values.values()] for pair_name, values in variability.items())])
    for note in _iterate_variability_notes(reports_by_name):
        page.add_text(note)
    for plot in plots:
        page.add_plot(plot)

    json_path = page_path.with_suffix(".json")
    outputs.check(page_path, json_path, *list_export_paths(export_directory, ["radar", *(plot.name for plot in plots)]))
    page.write(page_path, export_directory, outputs=outputs)
    comparison = {
        "format_version": FORMAT_VERSION,
        "sensors": {name: scorecard.values for name, scorecard in scorecards.items()},
        "not_ranked": {name: scorecard.partial_channels for name, scorecard in scorecards.items()},
        "published": PUBLISHED_METRICS,
        "variability": variability,
    }
    outputs.write(json_path, encode_readable_json(comparison))
    return comparison


def _compute_gaps(reports: dict[str, Metrics]) -> dict[str, Gap]:
    """Return the gap between each pair of `reports` that have surfaces, and declare the same design or none."""
    surfaces = {name: report["surface"]["points_mm"] for name, report in reports.items() if "surface" in report}
    return {
        f"{first} and {second}": inter_sensor_variability(surfaces[first], surfaces[second])
        for first, second in itertools.combinations(surfaces, 2)
        if _get_design(reports[first]) == _get_design(reports[second])
    }


def _get_design(report: Metrics) -> str:
    return normalize_label(str(report["intrinsics"].get("design") or ""))


def _iterate_variability_notes(reports: dict[str, Metrics]) -> Iterator[str]:
    """Yield the reasons why some pairs of `reports` have no gap, and any assumption behind those that do."""
    if len(reports) < 2:
        yield "Left out: it needs the reports of two units of one design."
        return
    if without_surface := [name for name, report in reports.items() if "surface" not in report]:
        yield f"Left out, as there is no surface map: {', '.join(without_surface)}."
    designs = {name: _get_design(report) for name, report in reports.items() if "surface" in report}
    if len(set(designs.values())) > 1:
        listing = ", ".join(f"{name} is {design or 'undeclared'}" for name, design in designs.items())
        yield f"Only units of one design are compared, and the designs differ: {listing}."
    undeclared = [name for name, design in designs.items() if not design]
    if len(undeclared) > 1:
        yield f"These declare no design, and are treated as units of one: {', '.join(undeclared)}."
