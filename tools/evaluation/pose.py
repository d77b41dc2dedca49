"""The saliency paper's Figure 4: pose errors near each distractor, with and without saliency."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from thigmo.models.pose_metrics import NEAR_EDGE_MM, compute_pose_errors, summarize_errors
from thigmo.models.runner import load_perception
from thigmo.models.sim.geometry.distractors import OBJECTS
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.perception import PerceptionNetworks
from thigmo.realtime.types import Touch
from thigmo.tools.evaluation.confidence import evaluate_confidence
from thigmo.tools.evaluation.contact_sets import ContactSource, EvaluationContact, draw_examples
from thigmo.tools.reporting.figure_export import check_figure_paths, save_figure

_RZ_RANGE_DEG = 45.0
# A contact is misleading if PoseNet's errors without saliency reach both of these: y in mm, and Rz in degrees.
_MISLEADING_ERRORS = (1.0, 9.0)
# A larger Rz error means that PoseNet reported the distractor's edge.
_WRONG_SIDE_DEG = 90.0
_USES_SALIENCY = {"with_saliency": True, "without_saliency": False}

type _ContactGroups = dict[str, list[EvaluationContact]]
# Indexed by group, and then by the keys of `_USES_SALIENCY`.
type _Predictions = dict[str, dict[str, list[Touch]]]


class _PoseAxis(NamedTuple):
    field: str
    label: str
    unit_suffix: str
    plot_limit: float


# In the order of the columns of `compute_pose_errors`.
_POSE_AXES = (_PoseAxis("y_mm", "true y (mm)", " mm", 9), _PoseAxis("rz_deg", "true Rz (°)", "°", 185))


def evaluate_pose(source: ContactSource, count: int, output_directory: Path) -> dict[str, Any]:
    """Return the pose errors on `count` contacts for each distractor, and write their plots to `output_directory`."""
    picture_paths = source.get_picture_paths(output_directory, "pose")
    check_figure_paths(*picture_paths.values(), *source.get_picture_paths(output_directory, "pose-examples").values())
    networks = load_perception(source.bundle)
    if source.data:
        groups = source.build_composites(count)
    else:
        names = source.progress.track([None, *OBJECTS], description="simulating contacts")
        groups = {
            name or "none": source.simulate(name, count, y_mm=NEAR_EDGE_MM, rz_deg=_RZ_RANGE_DEG) for name in names
        }
    result: dict[str, Any] = {"simulated": not source.data}
    pictures = draw_examples(groups, {"bundle": networks}, source, output_directory, "pose")
    for kind, from_depth in source.inputs.items():
        predictions = {name: _predict_poses(contacts, networks, from_depth) for name, contacts in groups.items()}
        result[kind] = _summarize_groups(groups, predictions)
        save_figure(_plot_predictions(groups, predictions, source.format_caption(kind)), picture_paths[kind])
        pictures.append(str(picture_paths[kind]))
    if not source.data:
        result["confidence"] = evaluate_confidence(source, networks, count // 2)
    return {**result, "pictures": pictures}


def _predict_poses(
    contacts: list[EvaluationContact], networks: PerceptionNetworks, from_depth: bool
) -> dict[str, list[Touch]]:
    return {
        mode: [contact.perceive(networks, from_depth, use_saliency).touch for contact in contacts]
        for mode, use_saliency in _USES_SALIENCY.items()
    }


def _summarize_groups(groups: _ContactGroups, predictions: _Predictions) -> dict[str, Any]:
    errors: dict[str, dict[str, Float64Array]] = {}
    for name, contacts in groups.items():
        true_poses = [contact.pose for contact in contacts]
        errors[name] = {mode: compute_pose_errors(touches, true_poses) for mode, touches in predictions[name].items()}
    cluttered = {
        mode: np.concatenate([errors[name][mode] for name in groups if name != "none"]) for mode in _USES_SALIENCY
    }
    is_misleading = (cluttered["without_saliency"] >= _MISLEADING_ERRORS).all(axis=1)
    errors["all_distractors"] = cluttered
    errors["misleading_contacts"] = {mode: values[is_misleading] for mode, values in cluttered.items()}
    return {
        name: {mode: _describe_errors(values) for mode, values in by_mode.items()} for name, by_mode in errors.items()
    }


def _describe_errors(errors: Float64Array) -> dict[str, float]:
    if not len(errors):
        return {}
    y_median_mm, rz_median_deg = np.median(errors, axis=0).round(3).tolist()
    _, rz_errors_deg = errors.T
    return {
        **summarize_errors(errors),
        "y_median_mm": y_median_mm,
        "rz_median_deg": rz_median_deg,
        "wrong_side": round(float(np.mean(rz_errors_deg > _WRONG_SIDE_DEG)), 4),
    }


def _plot_predictions(groups: _ContactGroups, predictions: _Predictions, caption: str) -> Figure:
    figure = Figure(figsize=(11, 2.2 * len(groups) + 0.7), layout="constrained")
    panels = [(mode, pose_axis) for mode in reversed(_USES_SALIENCY) for pose_axis in _POSE_AXES]
    grid = figure.subplots(len(groups), len(panels), sharex="col")
    for row, (name, contacts) in zip(grid, groups.items(), strict=True):
        for axes, (mode, pose_axis) in zip(row, panels, strict=True):
            _plot_panel(axes, contacts, predictions[name][mode], mode, pose_axis)
        row[0].set_ylabel(f"{name.replace('_', ' ')}\npredicted")
    for axes, (_, pose_axis) in zip(grid[-1], panels, strict=True):
        axes.set_xlabel(pose_axis.label)
    figure.suptitle(f"{caption}: predicted against true pose, with the mean absolute error")
    return figure


def _plot_panel(
    axes: Axes, contacts: list[EvaluationContact], touches: list[Touch], mode: str, pose_axis: _PoseAxis
) -> None:
    true_poses = [contact.pose for contact in contacts]
    true = [getattr(pose, pose_axis.field) for pose in true_poses]
    predicted = [getattr(touch, pose_axis.field) for touch in touches]
    extent = np.abs(true).max()
    axes.plot([-extent, extent], [-extent, extent], color="0.6", linewidth=0.8)
    axes.scatter(true, predicted, s=3, c="tab:blue" if _USES_SALIENCY[mode] else "tab:red", alpha=0.5)
    axes.set(ylim=(-pose_axis.plot_limit, pose_axis.plot_limit))
    mean_error = compute_pose_errors(touches, true_poses)[:, _POSE_AXES.index(pose_axis)].mean()
    axes.set_title(f"{mode.replace('_', ' ')}: {mean_error:.2f}{pose_axis.unit_suffix}", size=9)
