"""Computes every metric that a table of samples has the data for."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from thigmo.models.contact.channels import CHANNELS
from thigmo.realtime.array_types import Float64Array
from thigmo.tools.taceva import metrics
from thigmo.tools.taceva.sample_table import TRAINING_SCENE, Mask, SampleTable

# A section of report.json, or all of it.
Metrics = dict[str, Any]
# The reported quantities and their channels. x and y are reported together.
CHANNEL_GROUPS = {"p_xy": ("p_x", "p_y"), "p_z": ("p_z",), "f_xy": ("f_x", "f_y"), "f_z": ("f_z",)}
MAX_HYSTERESIS_CURVE_COUNT = 200

_RESOLUTION_TOLERANCES_MM = [round(0.05 * index, 2) for index in range(10)]
_HYSTERESIS_CURVE_POINT_COUNT = 40
# These bound the size of a report.
_MAX_DEPTH_COUNT = 60
_MAX_SCENE_COUNT = 40
_MAX_PATTERN_COUNT = 40
_MAX_MAP_POINT_COUNT = 5000


class MetricOptions(NamedTuple):
    """The field names are keys of report.json."""

    # Standard deviations divide by n - ddof.
    ddof: Literal[0, 1] = 0
    # The width of the sensitivity map, in cells.
    cells_across: int = 14
    # The number of bins of radius and of depth, for spatial robustness.
    bins: int = 10


class _MissingDataError(Exception):
    """The table lacks the data for a metric. The message completes the sentence "it needs ..."."""


class SensorEvaluator:
    def __init__(self, samples: SampleTable, options: MetricOptions) -> None:
        self._samples = samples
        self._options = options
        self._tests = samples.tests
        self._omission_reasons: dict[str, str] = {}
        calibration, split = self._tests["calibration"], samples["split"]
        has_split = (split[calibration] != "").any()
        # The calibration rows on which predictions are scored: the test split, or all of them if there is no split.
        self.scored_rows: Mask = calibration & (split == "test") if has_split else calibration

    def evaluate(self) -> Metrics:
        """Return the sections of report.json that can be computed, and under `left_out` the reason for each other."""
        evaluators: dict[str, Callable[[], Metrics]] = {
            "surface": self._evaluate_surface,
            "calibration": self._evaluate_calibration,
            "resolution": self._evaluate_resolution,
            "sensitivity": self._evaluate_sensitivity,
            "spatial_robustness": self._evaluate_spatial_robustness,
            "lighting_robustness": self._evaluate_lighting_robustness,
            "repeatability": self._evaluate_repeatability,
            "hysteresis": self._evaluate_hysteresis,
        }
        sections: Metrics = {}
        for name, evaluate_section in evaluators.items():
            try:
                sections[name] = evaluate_section()
            except _MissingDataError as error:
                self._omission_reasons[name] = f"it needs {error}"
        return sections | {"left_out": self._omission_reasons}

    def _require_rows(self, rows: Mask, description: str, *names: str) -> Mask:
        """Return those of `rows` that have values for all `names`. If there are none, raise with `description`."""
        if not rows.any():
            raise _MissingDataError(f"{description} with {', '.join(names)}" if names else description)
        if not names:
            return rows
        if missing := [name for name in names if not (rows & self._samples.has(name)).any()]:
            raise _MissingDataError(f"values of {', '.join(missing)} in the {description}")
        complete_rows = rows & self._samples.has(*names)
        if not complete_rows.any():
            raise _MissingDataError(f"{description} in which {', '.join(names)} all have a value")
        return complete_rows

    def _require_scored_rows(self) -> Mask:
        self._require_rows(self._tests["calibration"], "calibration rows")
        return self._require_rows(self.scored_rows, "calibration rows whose split is test")

    def _get_columns(self, rows: Mask, *names: str) -> list[Float64Array]:
        return [self._samples[name][rows] for name in names]

    def _evaluate_surface(self) -> Metrics:
        names = "p_x", "p_y", "height_mm"
        x_mm, y_mm, height_mm = self._get_columns(
            self._require_rows(self._tests["surface"], "surface rows", *names), *names
        )
        stride = 1 + (len(height_mm) - 1) // _MAX_MAP_POINT_COUNT
        return {
            "points": len(height_mm),
            "relief_mm": float(np.ptp(height_mm)),
            "points_mm": np.column_stack([x_mm, y_mm, height_mm])[::stride].tolist(),
        }

    def _evaluate_calibration(self) -> Metrics:
        scored_rows = self._require_scored_rows()
        channels: Metrics = {}
        for name in CHANNELS:
            rows = scored_rows & self._samples.has(name, f"{name}_pred")
            if not rows.any():
                self._omission_reasons[name] = self._describe_missing_channel(name)
                continue
            true, predicted = self._get_columns(rows, name, f"{name}_pred")
            channels[name] = {
                "mae": metrics.mae(true, predicted),
                "r2": metrics.r2(true, predicted),
                "smape_percent": metrics.smape(true, predicted),
                "samples": int(rows.sum()),
            }
        if not channels:
            raise _MissingDataError("a channel with its prediction, such as f_z and f_z_pred, or images to train on")
        for group in ("p_xy", "f_xy"):
            x_scores, y_scores = map(channels.get, CHANNEL_GROUPS[group])
            if x_scores and y_scores:
                channels[group] = {
                    key: _compute_xy_mean(x_scores[key], y_scores[key]) for key in ("mae", "r2", "smape_percent")
                }
        return channels

    def _describe_missing_channel(self, name: str) -> str:
        values = self._samples[name][self.scored_rows & self._samples.has(name)]
        if not len(values):
            return f"it needs values of {name} in the scored rows"
        if len(values) > 1 and not np.ptp(values):
            return f"it needs a {name} that varies, and it is {values[0]:g} in every scored row"
        return f"it needs predictions, as {name}_pred, beside the values of {name}"

    def _evaluate_resolution(self) -> Metrics:
        samples = self._samples
        rows = self._require_rows(self._tests["grating"], "grating rows", "spacing_mm", "spacing_mm_pred")
        is_held_out = (samples["split"] == "test") | (samples["split"] == "")
        rows = self._require_rows(rows & is_held_out, "grating rows whose split is test")
        patterns = sorted(set(samples["pattern"][rows].tolist()) - {""})[:_MAX_PATTERN_COUNT]
        return {
            "tolerances_mm": _RESOLUTION_TOLERANCES_MM,
            **self._compute_resolution_curve(rows),
            "patterns": {
                name: self._compute_resolution_curve(rows & (samples["pattern"] == name)) for name in patterns
            },
        }

    def _compute_resolution_curve(self, rows: Mask) -> Metrics:
        true_mm, predicted_mm = self._get_columns(rows, "spacing_mm", "spacing_mm_pred")
        curve = [metrics.spatial_resolution(true_mm, predicted_mm, limit_mm) for limit_mm in _RESOLUTION_TOLERANCES_MM]
        return {"presses": int(rows.sum()), "sr": curve}

    def _evaluate_sensitivity(self) -> Metrics:
        rows = self._require_rows(self._tests["calibration"], "calibration rows", "p_z", "f_z")
        located_rows = rows & self._samples.has("p_x", "p_y")
        has_positions = located_rows.any()
        # Without positions, every contact falls in one cell at the origin.
        x_mm, y_mm, depth_mm, force_n = np.nan_to_num(
            self._get_columns(located_rows if has_positions else rows, "p_x", "p_y", "p_z", "f_z")
        )
        result = metrics.sensitivity(x_mm, y_mm, depth_mm, force_n, self._options.cells_across, self._options.ddof)
        if not has_positions:
            reason = "it needs values of p_x, p_y in the calibration rows"
            result = result._replace(uniformity=metrics.Undefined(reason))
        return result._asdict() | {"cells": result.cells.tolist()}

    def _compute_errors(self, rows: Mask, *, euclidean: bool) -> dict[str, Float64Array]:
        """Return each of `rows`' absolute error, by channel group.

        The error of x and y together is the length of the error vector if `euclidean` is set, or else their mean.
        """
        errors = {}
        for group, channels in CHANNEL_GROUPS.items():
            axis_errors = np.abs([self._samples[f"{name}_pred"][rows] - self._samples[name][rows] for name in channels])
            if not np.isnan(axis_errors).any(axis=0).all():
                errors[group] = np.linalg.norm(axis_errors, axis=0) if euclidean else axis_errors.mean(axis=0)
        if not errors:
            raise _MissingDataError(
                "values and predictions of p_z, of f_z, of both p_x and p_y, or of both f_x and f_y"
            )
        return errors

    def _evaluate_spatial_robustness(self) -> Metrics:
        if self._tests["grid"].any():
            test, rows = "grid", self._tests["grid"]
        else:
            test, rows = "calibration", self._require_scored_rows()
        rows = self._require_rows(rows, f"{test} rows", "p_x", "p_y", "p_z")
        x_mm, y_mm, depth_mm = self._get_columns(rows, "p_x", "p_y", "p_z")
        radius_mm = np.hypot(x_mm, y_mm)
        if not radius_mm.any():
            raise _MissingDataError("contacts away from the sensor's centre, and p_x and p_y are 0 in every scored row")
        channels = {}
        for group, errors in self._compute_errors(rows, euclidean=False).items():
            is_valid = ~np.isnan(errors)
            result = metrics.spatial_robustness(
                errors[is_valid], radius_mm[is_valid], depth_mm[is_valid], self._options.bins, self._options.ddof
            )
            channels[group] = {
                "value": result.value,
                "within_bins": result.within_bins,
                "by_radius": np.column_stack([result.by_radius.middles, result.by_radius.mae]).tolist(),
                "by_depth": np.column_stack([result.by_depth.middles, result.by_depth.mae]).tolist(),
            }
        return {"from": test, "samples": int(rows.sum()), "channels": channels}

    def _evaluate_lighting_robustness(self) -> Metrics:
        samples = self._samples
        rows = self._require_rows(self._tests["lighting"], "rows of lighting scenes", "intensity")
        scene_names = list(dict.fromkeys(samples["scene"][rows].tolist()))
        if len(scene_names) > _MAX_SCENE_COUNT:
            raise _MissingDataError(f"at most {_MAX_SCENE_COUNT} scenes")
        rows_by_scene = {name: rows & (samples["scene"] == name) for name in scene_names}
        training_name = next((name for name in scene_names if name.lower() == TRAINING_SCENE), None)
        baseline_rows = self._require_rows(
            rows_by_scene.pop(training_name, self.scored_rows), f"rows under the {TRAINING_SCENE} light", "intensity"
        )
        baseline_intensity, baseline_errors = self._summarize_scene(baseline_rows)
        scenes = {}
        for name, scene_rows in rows_by_scene.items():
            intensity, errors = self._summarize_scene(scene_rows)
            scenes[name] = {
                group: metrics.lighting_robustness(
                    baseline_intensity, baseline_errors[group], intensity, error
                )._asdict()
                for group, error in errors.items()
                if group in baseline_errors
            }
        if not any(scenes.values()):
            raise _MissingDataError("a scene other than the training light")
        means = {
            group: _compute_defined_mean([scene[group]["value"] for scene in scenes.values() if group in scene])
            for group in baseline_errors
        }
        return {"mean": means, "scenes": scenes}

    def _summarize_scene(self, rows: Mask) -> tuple[float, dict[str, float]]:
        """Return the mean grey level of `rows`, and their mean error by channel group."""
        errors = self._compute_errors(rows, euclidean=True)
        mean_errors = {group: float(np.nanmean(values)) for group, values in errors.items()}
        return float(self._samples["intensity"][rows].mean()), mean_errors

    def _evaluate_repeatability(self) -> Metrics:
        samples = self._samples
        rows = self._require_rows(self._tests["repeat"], "rows whose test is repeat")
        point_columns = self._select_key_columns(rows, "point", ("p_x", "p_y"), "a point, or p_x and p_y,")
        step_columns = self._select_key_columns(rows, "step", ("p_z",), "a step or p_z")
        groups = samples.group_rows(rows, *point_columns, *step_columns)
        steps = samples.group_rows(rows, *step_columns)
        step_depths_mm = metrics.compute_group_means(np.abs(samples["p_z"][rows]), steps)
        plotted_steps = np.argsort(step_depths_mm).tolist() if len(step_depths_mm) <= _MAX_DEPTH_COUNT else []
        ddof = self._options.ddof
        channels: Metrics = {}
        for name in CHANNELS:
            predictions = samples[f"{name}_pred"][rows]
            is_valid = ~np.isnan(predictions)
            if not is_valid.any():
                continue
            by_depth = []
            for step in plotted_steps:
                at_step = is_valid & (steps == step)
                deviation = metrics.repeatability(predictions[at_step], groups[at_step], ddof)
                by_depth.append([float(step_depths_mm[step]), deviation])
            value = metrics.repeatability(predictions[is_valid], groups[is_valid], ddof)
            channels[name] = {"value": value, "by_depth": by_depth}
        if not channels:
            raise _MissingDataError("predictions for the repeats")
        position_mm, force_n = (
            _compute_defined_mean([result["value"] for name, result in channels.items() if name.startswith(prefix)])
            for prefix in ("p_", "f_")
        )
        return {"position_mm": position_mm, "force_n": force_n, "channels": channels}

    def _select_key_columns(
        self, rows: Mask, label_column: str, numeric_columns: tuple[str, ...], description: str
    ) -> tuple[str, ...]:
        """Return the columns to group the repeat `rows` by: `label_column` if it is complete, or `numeric_columns`."""
        if self._samples.is_labelled(rows, label_column):
            return (label_column,)
        if not self._samples.has(*numeric_columns)[rows].any():
            raise _MissingDataError(f"{description} in the repeat rows")
        return numeric_columns

    def _evaluate_hysteresis(self) -> Metrics:
        samples = self._samples
        has_branch = samples["branch"] != ""
        rows = self._require_rows(self._tests["hysteresis"] & has_branch, "rows whose branch is load or unload")
        rows = self._require_rows(rows, "hysteresis rows", "p_z", "f_z")
        x_mm, y_mm, depth_mm, force_n = self._get_columns(rows, "p_x", "p_y", "p_z", "f_z")
        is_loading = samples["branch"][rows] == "load"
        groups = samples.group_rows(rows, "point")
        indices_by_point = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
        curve_depths_mm = np.linspace(0, np.abs(depth_mm).max(), _HYSTERESIS_CURVE_POINT_COUNT)
        areas_n_mm, points = [], []
        curves: list[list[Float64Array]] = []
        for indices in indices_by_point:
            loading, unloading = (
                (depth_mm[branch], force_n[branch])
                for branch in (indices[is_loading[indices]], indices[~is_loading[indices]])
            )
            area_n_mm = metrics.hysteresis(*loading, *unloading)
            areas_n_mm.append(area_n_mm)
            points.append([float(x_mm[indices].mean()), float(y_mm[indices].mean()), area_n_mm])
            if len(curves) < MAX_HYSTERESIS_CURVE_COUNT and not np.isnan(area_n_mm):
                curves.append([_resample_curve(curve_depths_mm, *branch) for branch in (loading, unloading)])
        return {
            "n_mm": _compute_defined_mean(areas_n_mm),
            "points": points[:_MAX_MAP_POINT_COUNT],
            "curve": _compute_mean_loop(curve_depths_mm, curves),
        }


def _resample_curve(new_depths_mm: Float64Array, depth_mm: Float64Array, force_n: Float64Array) -> Float64Array:
    """Return the force in N at each of `new_depths_mm`, or NaN outside the measured range."""
    return np.interp(new_depths_mm, *metrics.compute_mean_curve(depth_mm, force_n), left=np.nan, right=np.nan)


def _compute_mean_loop(depths_mm: Float64Array, curves: list[list[Float64Array]]) -> list[list[float]]:
    """Return rows of depth, mean loading force and mean unloading force. `curves` has axes (point, branch, depth)."""
    if not curves:
        return []
    # Unlike `np.nanmean`, this does not warn about a depth that no curve covers.
    counts = (~np.isnan(curves)).sum(axis=0)
    loading_n, unloading_n = np.nansum(curves, axis=0) / np.where(counts, counts, np.nan)
    rows: list[list[float]] = np.column_stack([depths_mm, loading_n, unloading_n]).tolist()
    return rows


def _compute_xy_mean(x_value: float, y_value: float) -> float:
    """Return the mean, or the first `Undefined`, whose reason arithmetic would discard."""
    return next((value for value in (x_value, y_value) if np.isnan(value)), (x_value + y_value) / 2)


def _compute_defined_mean(values: list[float]) -> float:
    """Return the mean of those `values` that are defined, or an `Undefined` if none is."""
    if defined := [value for value in values if not np.isnan(value)]:
        return float(np.mean(defined))
    return values[0] if values else metrics.Undefined("none of its axes has predictions")
