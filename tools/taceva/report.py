"""Writes and reads one sensor's report, which is an HTML page and a JSON file."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from thigmo.models.io.column_roles import format_headings
from thigmo.models.io.files import read_settings
from thigmo.models.io.outputs import Outputs
from thigmo.models.io.schema_validation import encode_readable_json
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.reporting.html_report import HtmlReport
from thigmo.tools.taceva.evaluation import MetricOptions, Metrics, SensorEvaluator
from thigmo.tools.taceva.input_loader import ReportInput
from thigmo.tools.taceva.metrics import Undefined
from thigmo.tools.taceva.plan import Intrinsics
from thigmo.tools.taceva.plots import SECTION_PLOT_BUILDERS, build_calibration_plot, build_radar_plot, format_label
from thigmo.tools.taceva.scorecard import (
    PUBLISHED_NOTE,
    PUBLISHED_SCORECARDS,
    build_scorecard,
    build_scorecards,
    format_scorecards,
    list_missing_metrics,
)

FORMAT_VERSION = 1
REPORT_HTML = "report.html"
REPORT_JSON = "report.json"
_MAX_REPORT_BYTES = 2**26
_CREDIT = "The metrics are TacEva's, and the paper's sensors are from Cong, Oh, Fan, Luo, Althoefer and Zhang, 2025."
_CALIBRATION_HEADINGS = {"mae": "MAE", "r2": "R²", "smape_percent": "sMAPE (%)", "samples": "Samples"}
# The metrics that each field of `MetricOptions` affects.
_AFFECTED_METRICS = {"ddof": "every standard deviation", "cells_across": "uniformity", "bins": "spatial robustness"}


def write_report(
    source: ReportInput,
    intrinsics: Intrinsics,
    training_metadata: Metrics | None,
    options: MetricOptions,
    output_directory: Path,
    export_directory: Path | None,
    outputs: Outputs,
) -> Metrics:
    """Grade `source`, write the page and its JSON to `output_directory`, and return the JSON's content.

    `training_metadata` is None if no network was trained. With `export_directory`, each plot is also written there.
    """
    samples, record = source.samples, source.record
    evaluator = SensorEvaluator(samples, options)
    sections = to_json_value(evaluator.evaluate())
    if sections.keys() == {"left_out"}:
        raise ThigmoError(
            f"nothing can be graded. For calibration, {sections['left_out']['calibration']}. The columns were read as "
            f"{format_headings(samples.headings)}; map others with --column ROLE=HEADING"
        )
    metadata: Metrics = {"method": options._asdict()}
    if training_metadata:
        metadata["training"] = training_metadata
    metadata["run"] = msgspec.to_builtins(record)
    report: Metrics = {
        "format_version": FORMAT_VERSION,
        "name": source.name,
        "simulated": bool(record and record.simulated),
        "unfinished": source.is_unfinished,
        "intrinsics": msgspec.to_builtins(intrinsics),
        **sections,
        "columns": samples.headings,
        "ignored_columns": samples.unused_headings,
        "about": metadata,
    }
    page = build_summary_page(f"TacEva: {source.name}", metadata, [report])
    if calibration := report.get("calibration"):
        page.add_heading("Calibration")
        page.add_table(_build_calibration_table(calibration))
        page.add_plot(build_calibration_plot(calibration, samples, evaluator.scored_rows))
    for key, build_plot in SECTION_PLOT_BUILDERS.items():
        # A sensitivity map of one cell shows nothing.
        if key in report and (key != "sensitivity" or len(report[key]["cells"]) > 1):
            page.add_plot(build_plot(report[key]))
    page.add_heading("Columns")
    for line in describe_columns(report):
        page.add_text(f"{line}.")
    page.write(output_directory / REPORT_HTML, export_directory, outputs=outputs)
    outputs.write(output_directory / REPORT_JSON, encode_readable_json(report))
    return report


def find_report(path: Path) -> Path:
    """Return the report.json that `path` names: the file itself, its directory, or the directory of its run."""
    report_path = next(filter(Path.is_file, (path, path / REPORT_JSON, path / "report" / REPORT_JSON)), None)
    if report_path is None:
        raise ThigmoError(f"{path} has no {REPORT_JSON}; run `thigmo taceva report` on it first")
    return report_path


def read_report(path: Path) -> Metrics:
    """Return the content of the report that `find_report` finds at `path`."""
    return read_settings(find_report(path), _parse_report, _MAX_REPORT_BYTES)


def build_summary_page(title: str, metadata: Metrics, reports: Sequence[Metrics]) -> HtmlReport:
    """Return a page that compares the headline metrics of `reports` with each other and with the paper's sensors."""
    page = HtmlReport(title, metadata)
    scorecards = build_scorecards(reports)
    if any(report["simulated"] for report in reports):
        page.add_text(
            "Results that are marked as simulated come from a model of a sensor, not a real one.", notice=True
        )
    for sentence in describe_option_differences(reports):
        page.add_text(sentence, notice=True)
    page.add_heading("Summary")
    page.add_table(format_scorecards(scorecards | PUBLISHED_SCORECARDS))
    page.add_text(f"{_CREDIT} {PUBLISHED_NOTE}")
    page.add_plot(build_radar_plot(scorecards | PUBLISHED_SCORECARDS))
    for name, scorecard in scorecards.items():
        if missing_metrics := list_missing_metrics(scorecard):
            page.add_heading(f"Left out or not ranked: {name}")
            for labels, reason in missing_metrics:
                page.add_text(f"{labels}: {reason}.")
    return page


def describe_columns(report: Metrics) -> list[str]:
    """Return lines of text that name the heading that `report` used for each role, and the unused headings."""
    lines = [f"Columns used: {format_headings(report['columns'])}"]
    if report["ignored_columns"]:
        lines.append(f"Columns not used: {', '.join(report['ignored_columns'])}")
    return lines


def describe_option_differences(reports: Sequence[Metrics]) -> list[str]:
    """Return a sentence for each grading option that differs between `reports`."""
    sentences = []
    for option, metrics in _AFFECTED_METRICS.items():
        values = [str((report.get("about") or {}).get("method", {}).get(option)) for report in reports]
        if len(set(values)) > 1:
            flag = "--" + option.replace("_", "-")
            sentences.append(f"These reports were graded with {flag} {', '.join(values)}, which affects {metrics}.")
    return sentences


def to_json_value(value: Any) -> Any:
    """Return `value` with each NaN in it replaced by the text "undefined", followed by its reason if it has one."""
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(to_json_value, value)]
    if isinstance(value, Undefined):
        return repr(value)
    if isinstance(value, float):
        return "undefined" if math.isnan(value) else float(value)
    return value


def _build_calibration_table(calibration: Metrics) -> list[list[object]]:
    rows: list[list[object]] = [["", *_CALIBRATION_HEADINGS.values()]]
    for channel, scores in calibration.items():
        rows.append([format_label(channel), *(scores.get(key, "mean of x and y") for key in _CALIBRATION_HEADINGS)])
    return rows


def _parse_report(text: str) -> Metrics:
    try:
        report: Metrics = json.loads(text)
        if (version := report["format_version"]) != FORMAT_VERSION:
            raise ThigmoError(f"its format_version is {version!r}, and this thigmo reads {FORMAT_VERSION}")
        # Access everything that a comparison reads, so that a malformed file fails here, where its path is known.
        build_scorecard(report)
        describe_option_differences([report])
        return report | {
            "name": str(report["name"]),
            "simulated": report["simulated"],
            "intrinsics": {**report["intrinsics"]},
        }
    except (KeyError, TypeError, AttributeError, IndexError, ValueError) as error:
        raise ThigmoError(f"it is not a {REPORT_JSON} from `thigmo taceva report`") from error
