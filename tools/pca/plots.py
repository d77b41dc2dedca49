"""The paper's Figures 4 to 7, with a column for each study."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from thigmo.models.pca.evaluation import QUARTILES, compute_sensitivity_curves, find_nearest_class, unwrap_angles
from thigmo.realtime.array_types import Float64Array
from thigmo.tools.pca.class_names import format_class_labels, measure_class_labels
from thigmo.tools.pca.study import CLASSIFIER_NAMES, Study
from thigmo.tools.reporting.figure_export import Plot

_MAX_NUMBERED_TICKS = 20
_SENSITIVITY_LABEL = "normalised sensitivity"
_QUARTILE_COLUMNS = ("lower_quartile", "median", "upper_quartile")

type _Row = Sequence[object]
type _DrawPanel = Callable[[Axes, Study], None]


def build_paper_plots(studies: Sequence[Study]) -> list[Plot]:
    """Return Figures 4 to 7 for `studies`. Figures 6 and 7 omit studies without locations, or are left out."""
    located = [study for study in studies if study.evaluation.has_locations]
    confusion_columns = ("classified", "share") if any(study.labels.names for study in studies) else ()
    classification_panels: list[_DrawPanel] = [_draw_identity_predictions]
    if len(located) == len(studies):
        classification_panels.append(_draw_location_predictions)
    plots = [
        Plot(
            "figure-4-classification",
            "Figure 4. Classification by nearest neighbour",
            "The median and quartiles of the predictions for each true class. The grey line is a perfect prediction. "
            "Named classes are shown as a confusion matrix, whose vertical axis is the key to their numbers.",
            partial(_draw_figure, studies, classification_panels, has_class_labels=True),
            partial(
                _iterate_rows, studies, ("label", "true", *_QUARTILE_COLUMNS, *confusion_columns), _get_prediction_rows
            ),
        ),
        Plot(
            "figure-5-sensitivity-map",
            "Figure 5. Sensitivity",
            "The distance in components for one step in identity (what). Lighter cells are easier to distinguish, and "
            "grey cells have no taps.",
            partial(_draw_figure, studies, [_draw_sensitivity_map], has_class_labels=True),
            partial(_iterate_rows, studies, ("what", "where", "normalised_sensitivity"), _get_sensitivity_map_rows),
        ),
    ]
    if not located:
        return plots
    return [
        *plots,
        Plot(
            "figure-6-sensitivity",
            "Figure 6. Sensitivity at each location",
            "The median and quartiles of the filtered sensitivity over identities. The dashed line is the fixation "
            "point.",
            partial(_draw_figure, located, [_draw_sensitivity_curves]),
            partial(_iterate_rows, located, ("where", *_QUARTILE_COLUMNS), _get_sensitivity_curve_rows),
        ),
        Plot(
            "figure-7-error",
            "Figure 7. Error at each location",
            "The mean absolute error in identity (what), over the same window as Figure 6's filter. The paper plots "
            "that of the histograms. The dashed line is the fixation point.",
            partial(_draw_figure, located, [_draw_errors]),
            partial(_iterate_rows, located, ("classifier", "where", "mean_absolute_error"), _get_error_rows),
        ),
    ]


def _draw_figure(studies: Sequence[Study], panels: Sequence[_DrawPanel], has_class_labels: bool = False) -> Figure:
    """A single study's panels are side by side. Otherwise each panel is a row, and each study a column."""
    label_width_in = label_height_in = 0.0
    if has_class_labels:
        label_width_in, label_height_in = np.max([measure_class_labels(study.labels.names) for study in studies], 0)
    row_height_in = max(3.1, label_height_in + 0.6)
    if len(studies) == 1:
        shape, width_in, height_in = (1, len(panels)), 4.6 * len(panels), row_height_in + 0.6
    else:
        shape, width_in, height_in = (len(panels), len(studies)), 3.3 * len(studies), row_height_in * len(panels)
    figure = Figure(figsize=(max(width_in, 6) + label_width_in * len(studies), height_in), layout="constrained")
    remaining_axes = iter(figure.subplots(*shape, squeeze=False).flat)
    for draw_panel in panels:
        for study in studies:
            axes = next(remaining_axes)
            axes.set_title(study.title)
            draw_panel(axes, study)
    return figure


def _iterate_rows(
    studies: Sequence[Study], columns: _Row, get_rows: Callable[[Study], Iterator[_Row]]
) -> Iterator[_Row]:
    yield "study", *columns
    for study in studies:
        for row in get_rows(study):
            yield study.title, *row


def _compute_quartiles(class_values: Float64Array, true: Float64Array, predicted: Float64Array) -> Float64Array:
    """Return a row for each class that has taps: its value, and the three quartiles of its taps' predictions."""
    classes = find_nearest_class(class_values, true)
    ordered = predicted[np.lexsort((predicted, classes))]
    occupied_classes, counts = np.unique(classes, return_counts=True)
    positions = np.cumsum(counts) - counts + QUARTILES * (counts - 1)
    return np.column_stack([class_values[occupied_classes], *np.interp(positions, np.arange(len(ordered)), ordered)])


def _compute_identity_quartiles(study: Study) -> Float64Array:
    true = study.evaluation.true_identity
    predicted = unwrap_angles(study.evaluation.predicted["nearest"].identity, true, study.labels.period)
    return _compute_quartiles(study.labels.grid.identity.values, true, predicted)


def _compute_location_quartiles(study: Study) -> Float64Array:
    predicted = study.evaluation.predicted["nearest"].location
    return _compute_quartiles(study.labels.grid.location.values, study.evaluation.true_location, predicted)


def _compute_confusion(study: Study) -> Float64Array:
    """Return the fraction of each true class (column) that was classified as each class (row)."""
    true = study.evaluation.true_identity.astype(int)
    predicted = study.evaluation.predicted["nearest"].identity.astype(int)
    is_trained_class = true >= 0
    counts = np.zeros((len(study.labels.names), len(study.labels.names)))
    np.add.at(counts, (predicted[is_trained_class], true[is_trained_class]), 1)
    return np.asarray(counts / np.maximum(counts.sum(axis=0), 1))


def _get_prediction_rows(study: Study) -> Iterator[_Row]:
    names = study.labels.names
    if names:
        fractions = _compute_confusion(study).T
        for true, classified in np.argwhere(fractions).tolist():
            yield "what", names[true], "", "", "", names[classified], float(fractions[true, classified])
    else:
        yield from (("what", *row) for row in _compute_identity_quartiles(study).tolist())
    if study.evaluation.has_locations:
        empty_cells = ("", "") if names else ()
        yield from (("where", *row, *empty_cells) for row in _compute_location_quartiles(study).tolist())


def _get_sensitivity_map_rows(study: Study) -> Iterator[_Row]:
    identities, locations = study.labels.grid
    sensitivities = study.evaluation.model.normalized_sensitivity_map
    for identity, row in zip(study.labels.decode(identities.values).tolist(), sensitivities, strict=True):
        yield from ((identity, *cell) for cell in zip(locations.values, row, strict=True))


def _get_sensitivity_curve_rows(study: Study) -> Iterator[_Row]:
    return zip(study.labels.grid.location.values, *compute_sensitivity_curves(study.evaluation.model), strict=True)


def _get_error_rows(study: Study) -> Iterator[_Row]:
    for classifier, errors in _compute_error_curves(study).items():
        yield from ((classifier, *cell) for cell in zip(study.labels.grid.location.values, errors, strict=True))


def _compute_error_curves(study: Study) -> dict[str, Float64Array]:
    evaluation = study.evaluation
    half_window = evaluation.model.half_window
    return {name: evaluation.compute_error_by_location(name, half_window) for name in evaluation.predicted}


def _draw_quartiles(axes: Axes, quartiles: Float64Array, label: str) -> None:
    true, lower, median, upper = quartiles.T
    axes.plot(true[[0, -1]], true[[0, -1]], color="0.6", linewidth=1)
    axes.fill_between(true, lower, upper, color="0.87", linewidth=0, rasterized=True)
    marker_area = 28 if len(true) < 100 else 4
    axes.scatter(true, median, s=marker_area, c=true, cmap="turbo", zorder=3, rasterized=len(true) > 100)
    axes.set(xlabel=f"true {label}", ylabel=f"classified {label}")


def _draw_location_predictions(axes: Axes, study: Study) -> None:
    _draw_quartiles(axes, _compute_location_quartiles(study), study.location_label)


def _draw_identity_predictions(axes: Axes, study: Study) -> None:
    names = study.labels.names
    if not names:
        _draw_quartiles(axes, _compute_identity_quartiles(study), study.identity_label)
        return
    confusion = _compute_confusion(study)
    image = axes.imshow(confusion, "Blues", origin="lower", vmin=0, vmax=1, aspect="auto", interpolation="none")
    axes.figure.colorbar(image, label="fraction of the true class")
    axes.set(xlabel="true what, by number", ylabel="classified what")
    indices = range(0, len(names), math.ceil(len(names) / _MAX_NUMBERED_TICKS))
    axes.set_xticks(indices, [str(index + 1) for index in indices], fontsize=8)
    _label_class_ticks(axes, names)


def _label_class_ticks(axes: Axes, names: list[str]) -> None:
    if names:
        axes.set_yticks(range(len(names)), format_class_labels(names))


def _draw_sensitivity_map(axes: Axes, study: Study) -> None:
    identities, locations = study.labels.grid
    grid = study.evaluation.model.normalized_sensitivity_map
    if len(locations.values) > 1:
        axes.set(facecolor="0.8", xlabel=study.location_label)
        values = grid[~np.isnan(grid)]
        color_limit = np.quantile(values, 0.98) if values.size else 1
        mesh = axes.pcolormesh(
            locations.values, identities.values, grid, cmap="magma", vmin=0, vmax=color_limit or 1, rasterized=True
        )
        axes.figure.colorbar(mesh, label=_SENSITIVITY_LABEL)
    else:
        axes.barh(identities.values, grid[:, 0], height=0.7 * study.labels.identity_step)
        axes.set(xlabel=_SENSITIVITY_LABEL)
    axes.set(ylabel=study.identity_label)
    _label_class_ticks(axes, study.labels.names)


def _draw_sensitivity_curves(axes: Axes, study: Study) -> None:
    locations = study.labels.grid.location.values
    lower, median, upper = compute_sensitivity_curves(study.evaluation.model)
    axes.fill_between(locations, lower, upper, color="0.87", linewidth=0)
    axes.plot(locations, median, color="tab:orange")
    _format_location_axes(axes, study, _SENSITIVITY_LABEL)


def _draw_errors(axes: Axes, study: Study) -> None:
    for classifier, errors in _compute_error_curves(study).items():
        axes.plot(study.labels.grid.location.values, errors, label=CLASSIFIER_NAMES[classifier], linewidth=1.3)
    axes.margins(y=0.3)
    axes.legend(frameon=False, loc="upper center", fontsize=8)
    _format_location_axes(axes, study, f"error in {study.identity_label}")


def _format_location_axes(axes: Axes, study: Study, y_label: str) -> None:
    if (fixation := study.evaluation.model.fixation) is not None:
        axes.axvline(fixation, ymax=0.8, color="black", linestyle="--", linewidth=1)
    axes.set(xlabel=study.location_label, ylabel=y_label, ylim=(0, None))
