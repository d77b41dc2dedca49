"""A report's headline metrics, and the table that compares those of several sensors."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from thigmo.tools.reporting.html_report import format_value
from thigmo.tools.taceva.evaluation import CHANNEL_GROUPS
from thigmo.tools.taceva.published_results import METRICS_FROM_THIRD_PARTY, METRICS_READ_FROM_PLOTS, PUBLISHED_METRICS

_PLOT_MARK = "\N{DAGGER}"
_THIRD_PARTY_MARK = "\N{DOUBLE DAGGER}"
PUBLISHED_NOTE = (
    f"The values of {', '.join(PUBLISHED_METRICS)} were measured on the authors' rig, and a language model transcribed "
    f"them from the project's page. {_PLOT_MARK} marks those that it read from plots, which are approximate, and "
    f"{_THIRD_PARTY_MARK} those from a third party's notes. The published spatial robustness appears to be the "
    "standard deviation within bins, so it is shown in those rows. The paper finds clear hysteresis only in ViTacTip, "
    "and has no lighting results for the opaque GelSights."
)


class RadarAxis(NamedTuple):
    label: str
    higher_is_better: bool


class ScorecardRow(NamedTuple):
    label: str
    # The metric is the mean of the values at these paths in a report, by channel. The key is "" if it has no channel.
    paths: dict[str, str]
    # None if the metric is not on the radar chart.
    radar_axis: RadarAxis | None = None


class Scorecard(NamedTuple):
    """One sensor's metrics, by the keys of `SCORECARD_ROWS`."""

    # A number, the text that says why the metric is undefined, or None if it was left out.
    values: dict[str, float | str | None]
    # The channels that are present, for each mean that lacks some of its channels and so cannot be ranked.
    partial_channels: dict[str, list[str]]
    # Why each metric that is not a number is missing or undefined.
    reasons: dict[str, str]
    is_published: bool = False


class _Quantity(NamedTuple):
    # The first letter of its channels' names.
    prefix: str
    name: str
    unit: str


_QUANTITIES = (_Quantity("p", "position", "mm"), _Quantity("f", "force", "N"))


def format_channel(channel: str) -> str:
    """Return the display name of `channel`, such as Pxy for p_xy."""
    prefix, axes = channel.split("_")
    return prefix.upper() + axes


def _build_rows() -> dict[str, ScorecardRow]:
    rows = {
        "camera_mp": ScorecardRow("Camera (MP)", {"": "intrinsics/camera_mp"}),
        "field_of_view_mm2": ScorecardRow("Field of view (mm²)", {"": "intrinsics/field_of_view_mm2"}),
        "gel_thickness_mm": ScorecardRow("Gel thickness (mm)", {"": "intrinsics/gel_thickness_mm"}),
        "frame_rate_hz": ScorecardRow("Frame rate (Hz)", {"": "intrinsics/frame_rate_hz"}),
    }
    for prefix, _, unit in _QUANTITIES:
        for group in (f"{prefix}_xy", f"{prefix}_z"):
            rows[f"{group}_mae"] = ScorecardRow(
                f"{format_channel(group)} MAE ({unit})",
                {group: f"calibration/{group}/mae"},
                RadarAxis(f"{format_channel(group)} error", higher_is_better=False),
            )
    for group in CHANNEL_GROUPS:
        rows[f"{group}_r2"] = ScorecardRow(f"{format_channel(group)} R²", {group: f"calibration/{group}/r2"})
    rows["sr"] = ScorecardRow(
        "Spatial resolution, SR(0.05 mm)", {"": "resolution/sr/1"}, RadarAxis("Resolution", higher_is_better=True)
    )
    rows["sensitivity"] = ScorecardRow(
        "Sensitivity (mm/N)", {"": "sensitivity/mean_mm_per_n"}, RadarAxis("Sensitivity", higher_is_better=True)
    )
    rows["uniformity"] = ScorecardRow(
        "Uniformity", {"": "sensitivity/uniformity"}, RadarAxis("Uniformity", higher_is_better=True)
    )
    for prefix, name, unit in _QUANTITIES:
        rows[f"robustness_{prefix}"] = ScorecardRow(
            f"Spatial robustness of {name} ({unit})", _list_robustness_paths(prefix, "value")
        )
    for prefix, name, unit in _QUANTITIES:
        rows[f"within_bins_{prefix}"] = ScorecardRow(
            f"Spatial robustness of {name}, within bins ({unit})",
            _list_robustness_paths(prefix, "within_bins"),
            RadarAxis(f"Robustness\nof {name}", higher_is_better=False),
        )
    rows["lighting"] = ScorecardRow(
        "Lighting robustness",
        {group: f"lighting_robustness/mean/{group}" for group in CHANNEL_GROUPS},
        RadarAxis("Lighting", higher_is_better=True),
    )
    for prefix, name, unit in _QUANTITIES:
        rows[f"repeatability_{prefix}"] = ScorecardRow(
            f"Repeatability of {name} ({unit})",
            {f"{prefix}_{axis}": f"repeatability/channels/{prefix}_{axis}/value" for axis in "xyz"},
            RadarAxis(f"Repeatability\nof {name}", higher_is_better=False),
        )
    rows["hysteresis"] = ScorecardRow("Hysteresis (N·mm)", {"": "hysteresis/n_mm"})
    return rows


def _list_robustness_paths(prefix: str, field: str) -> dict[str, str]:
    return {group: f"spatial_robustness/channels/{group}/{field}" for group in (f"{prefix}_xy", f"{prefix}_z")}


SCORECARD_ROWS = _build_rows()
PUBLISHED_SCORECARDS = {
    name: Scorecard(values, partial_channels={}, reasons={}, is_published=True)
    for name, values in PUBLISHED_METRICS.items()
}


def build_scorecard(report: Mapping[str, Any]) -> Scorecard:
    """Return the headline metrics of `report`, which is the content of a report.json."""
    scorecard = Scorecard(values={}, partial_channels={}, reasons={})
    for key, row in SCORECARD_ROWS.items():
        values = {channel: _get_by_path(report, path) for channel, path in row.paths.items()}
        numbers = {channel: value for channel, value in values.items() if not isinstance(value, str | None)}
        if numbers:
            scorecard.values[key] = float(np.mean([*numbers.values()]))
            if len(numbers) < len(row.paths):
                scorecard.partial_channels[key] = [*numbers]
        else:
            text = next((value for value in values.values() if value is not None), None)
            scorecard.values[key] = text
            scorecard.reasons[key] = text.removeprefix("undefined: ") if text else _describe_omission(report, row)
    return scorecard


def build_scorecards(reports: Sequence[Mapping[str, Any]]) -> dict[str, Scorecard]:
    """Return the scorecard of each of `reports`, under a name that no other report or published sensor has."""
    scorecards: dict[str, Scorecard] = {}
    for number, report in enumerate(reports, 1):
        name = report["name"]
        if report["simulated"]:
            name += " (simulated)"
        if report.get("unfinished"):
            name += " (unfinished run)"
        while name in scorecards or name in PUBLISHED_METRICS:
            name += f" {number}"
        scorecards[name] = build_scorecard(report)
    return scorecards


def format_scorecards(scorecards: Mapping[str, Scorecard]) -> list[list[str]]:
    """Return a table of text with a column for each sensor, and a row for each metric that any of them has."""
    rows = (
        [row.label, *(_format_cell(scorecard, key) for scorecard in scorecards.values())]
        for key, row in SCORECARD_ROWS.items()
        if any(scorecard.values.get(key) is not None for scorecard in scorecards.values())
    )
    return [["", *scorecards], *rows]


def list_missing_metrics(scorecard: Scorecard) -> list[tuple[str, str]]:
    """Return (labels, reason) pairs for the metrics that are missing, undefined or not ranked, grouped by reason."""
    reasons = scorecard.reasons | {
        key: f"not ranked, as it covers only {', '.join(map(format_channel, channels))}"
        for key, channels in scorecard.partial_channels.items()
    }
    labels_by_reason: dict[str, list[str]] = {}
    for key, row in SCORECARD_ROWS.items():
        if key in reasons:
            label_without_unit = row.label.rpartition(" (")[0] or row.label
            labels_by_reason.setdefault(reasons[key], []).append(label_without_unit)
    return [("; ".join(labels), reason) for reason, labels in labels_by_reason.items()]


def _describe_omission(report: Mapping[str, Any], row: ScorecardRow) -> str:
    """Return why `report` has no value for `row`."""
    section, _, _ = next(iter(row.paths.values())).partition("/")
    omission_reasons: dict[str, str] = report.get("left_out", {})
    if section == "intrinsics":
        return "not declared; give it with --intrinsics"
    if section in omission_reasons:
        return str(omission_reasons[section])
    channels = [channel for group in row.paths for channel in CHANNEL_GROUPS.get(group, (group,))]
    reasons = [omission_reasons[channel] for channel in channels if channel in omission_reasons]
    if section == "calibration" and reasons:
        is_same_for_y = reasons[1:] == [reasons[0].replace("_x", "_y")]
        return f"{reasons[0]}, and likewise for {channels[1]}" if is_same_for_y else "; ".join(reasons)
    return f"it needs predictions of {', '.join(channels)} in the rows of that test"


def _format_cell(scorecard: Scorecard, key: str) -> str:
    value = scorecard.values.get(key)
    if value is None:
        return "not published" if scorecard.is_published else "no data"
    if isinstance(value, str):
        return "undefined"
    text = format_value(value)
    if channels := scorecard.partial_channels.get(key):
        return f"{text} ({', '.join(map(format_channel, channels))} only)"
    if scorecard.is_published and key in METRICS_READ_FROM_PLOTS:
        return text + _PLOT_MARK
    if scorecard.is_published and key in METRICS_FROM_THIRD_PARTY:
        return text + _THIRD_PARTY_MARK
    return text


def _get_by_path(node: Any, path: str) -> Any:
    """Return the value at the slash-separated `path` in the JSON value `node`, or None if a key is absent."""
    for key in path.split("/"):
        if isinstance(node, list):
            node = node[int(key)]
        elif node:
            node = node.get(key)
        else:
            return None
    return node
