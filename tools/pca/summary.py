"""A model and its metrics, as JSON and as the paper's Table II."""

from collections.abc import Iterator, Sequence
from typing import Any

from thigmo.models.pca.evaluation import PcaEvaluation, compute_metrics
from thigmo.models.pca.model import PcaModel
from thigmo.models.pca.options import Classifier
from thigmo.tools.pca.study import CLASSIFIER_NAMES, Study


def describe_model(model: PcaModel) -> dict[str, Any]:
    """Return the model's size and resolved options, as `--json` prints them. `fixation_class` counts from 1."""
    metadata, labels = model.metadata, model.labels
    return {
        "taps": len(model.points),
        "dropped_taps": metadata.dropped_taps,
        "samples": model.sample_count,
        "dimensions": model.dimension_count,
        "identities": len(labels.grid.identity.values),
        "locations": len(labels.grid.location.values) if labels.has_locations else None,
        "period": labels.period or None,
        "centring": metadata.centring,
        "components": metadata.component_count,
        "variance_kept": sum(metadata.variance_fractions[: metadata.component_count]),
        "classifier": metadata.classifier,
        "validation_mae": metadata.validation,
        "fixation": model.fixation,
        "fixation_class": None if model.fixation_class is None else model.fixation_class + 1,
    }


def describe_evaluation(evaluation: PcaEvaluation) -> dict[str, Any]:
    """Return the result of `compute_metrics` for each classifier."""
    return {classifier: compute_metrics(evaluation, classifier) for classifier in evaluation.predicted}


def describe_default_fixation(evaluation: PcaEvaluation) -> dict[str, Any]:
    """Return the fixation point by the default rule, and each classifier's errors there, whatever the model's rule."""
    evaluation = evaluation._replace(model=evaluation.model.replace_fixation_rule("auto"))
    errors = {name: metrics["what_at_fixation"] for name, metrics in describe_evaluation(evaluation).items()}
    return {"fixation": evaluation.model.fixation, **errors}


def build_results_table(studies: Sequence[Study]) -> list[list[str]]:
    """Return Table II as rows of text, with a column for each of `studies` and the paper's values in brackets."""
    columns = [dict(_iterate_cells(study)) for study in studies]
    row_names = dict.fromkeys(name for column in columns for name in column)
    heading = ["", *(study.title for study in studies)]
    return [heading, *([name, *(column.get(name, "") for column in columns)] for name in row_names)]


def _iterate_cells(study: Study) -> Iterator[tuple[str, str]]:
    """Yield the row name and the text of each cell in the column of `study`."""
    model, paper, unit = study.evaluation.model, study.published, study.location_unit
    summary = describe_model(model)
    default_rule = describe_default_fixation(study.evaluation) if paper else {}
    yield "Components kept", _format_cell(summary["components"], paper and paper.component_count, spec="d")
    if model.labels.has_locations:
        yield "Fixation class", _format_cell(summary["fixation_class"], paper and paper.fixation_class, spec="d")
        yield "Fixation point", _format_cell(summary["fixation"], paper and paper.fixation_mm, unit=unit)
        if paper:
            yield "Fixation point by thigmo's rule", _format_cell(default_rule["fixation"], unit=unit)
        yield "Half-width of the fixation window, in classes", str(model.half_window)
    for classifier in study.evaluation.predicted:
        for name, text in _iterate_classifier_cells(study, classifier, default_rule.get(classifier)):
            yield f"{CLASSIFIER_NAMES[classifier].capitalize()}: {name}", text


def _iterate_classifier_cells(
    study: Study, classifier: Classifier, default_rule_errors: dict[str, float] | None
) -> Iterator[tuple[str, str]]:
    metrics = compute_metrics(study.evaluation, classifier)
    paper, unit = study.published, study.identity_unit
    if "accuracy" in metrics:
        yield "accuracy", _format_cell(metrics["accuracy"], spec=".1%")
    key, name = ("mae", "error rate") if study.labels.names else ("rms", "RMS error in what")
    if fixation_errors := metrics.get("what_at_fixation"):
        published = paper and (paper.nearest_error if classifier == "nearest" else paper.histogram_error)
        yield f"{name}, at the fixation point", _format_cell(fixation_errors[key], published, unit=unit)
        if default_rule_errors:
            yield f"{name}, at thigmo's fixation point", _format_cell(default_rule_errors[key], unit=unit)
        yield f"{name}, over all locations", _format_cell(metrics["what"][key], unit=unit)
        yield "rank correlation of error with sensitivity", _format_cell(metrics["rank_correlation"])
    elif not study.labels.names:
        yield name, _format_cell(metrics["what"][key], unit=unit)
    if "where" in metrics:
        yield "RMS error in where", _format_cell(metrics["where"]["rms"], unit=study.location_unit)
    if classifier == "nearest":
        if "slope" in metrics["what"]:
            yield "slope of what", _format_cell(metrics["what"]["slope"], paper and paper.identity_slope)
        if "where" in metrics:
            yield "slope of where", _format_cell(metrics["where"]["slope"], paper and paper.location_slope)


def _format_cell(value: float | None, published: float | None = None, *, spec: str = ".2f", unit: str = "") -> str:
    suffix = unit if unit in ("", "°") else f" {unit}"
    text = "undefined" if value is None else f"{value:{spec}}{suffix}"
    return text if published is None else f"{text} [{published:{spec}}{suffix}]"
