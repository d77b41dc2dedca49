"""A model's errors on held-out taps: overall, at each location, and around the fixation point."""

from typing import Any, NamedTuple

import numpy as np

from thigmo.models.pca.histogram_classifier import HistogramClassifier
from thigmo.models.pca.labels import LabelArrays
from thigmo.models.pca.model import PcaModel
from thigmo.models.pca.options import Classifier
from thigmo.models.pca.sensitivity import compute_windowed_mean, rank_values
from thigmo.models.pca.taps import Taps
from thigmo.realtime.array_types import Float64Array, IndexArray
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.sensing.pca.predictor import Predictions

QUARTILES = np.array([[0.25], [0.5], [0.75]])
_FOLD_COUNT = 10


class PcaEvaluation(NamedTuple):
    """The true labels of the test taps, encoded as the model's are, and each classifier's predictions."""

    model: PcaModel
    true_identity: Float64Array
    true_location: Float64Array
    predicted: dict[Classifier, LabelArrays]

    @property
    def has_locations(self) -> bool:
        return self.model.labels.has_locations and not np.isnan(self.true_location).any()

    @property
    def location_class(self) -> IndexArray:
        """The index of the location class that is nearest to each tap's true location."""
        return find_nearest_class(self.model.labels.grid.location.values, self.true_location)

    def compute_identity_errors(self, classifier: Classifier) -> Float64Array:
        return self.model.labels.compute_distance(self.predicted[classifier].identity, self.true_identity)

    def compute_error_by_location(self, classifier: Classifier, half_window: int = 0) -> Float64Array:
        """Return the mean identity error at each location class, over the `half_window` classes on each side too."""
        errors = self.compute_identity_errors(classifier)
        class_count = len(self.model.labels.grid.location.values)
        return compute_windowed_mean(errors, self.location_class, class_count, half_window)


def evaluate_model(model: PcaModel, taps: Taps, classifiers: list[Classifier] | None = None) -> PcaEvaluation:
    """Classify the labelled `taps` with each of `classifiers`, or by default with all that `model` has."""
    return build_evaluation(model, taps, {name: model.predict(taps, name) for name in classifiers or model.classifiers})


def build_evaluation(model: PcaModel, taps: Taps, predictions: dict[Classifier, Predictions]) -> PcaEvaluation:
    """Pair `predictions` with the labels of `taps`, omitting missing taps."""
    is_present = taps.lengths > 0
    if taps.what is None or not is_present.any():
        raise ThigmoError("there are no taps with a what label to score against")
    identity = model.labels.encode(taps.what)[is_present]
    if np.isnan(identity).any():
        raise ThigmoError("what is missing for some of the taps to be scored")
    location = np.full(len(taps), np.nan) if taps.where is None else taps.where
    predicted = {
        name: LabelArrays(result.identity, result.location).select(is_present) for name, result in predictions.items()
    }
    return PcaEvaluation(model, identity, location[is_present], predicted)


def cross_validate(model: PcaModel) -> PcaEvaluation:
    """Classify the training taps with fixed axes: leave-one-out by nearest neighbour, and 10-fold by histogram."""
    labels = model.labels
    points = np.ascontiguousarray(model.retained_points)
    identity, location = np.zeros((2, len(points)))
    folds = np.random.default_rng(0).permutation(len(points)) % _FOLD_COUNT
    for fold in np.unique(folds):
        is_held_out = folds == fold
        histograms = HistogramClassifier(
            points, labels, model.metadata.options.pools, model.histograms.bin_count, np.flatnonzero(~is_held_out)
        )
        identity[is_held_out], location[is_held_out] = histograms.predict(points[is_held_out])
    predicted: dict[Classifier, LabelArrays] = {
        "nearest": labels.select(model.nearest_other_taps),
        "histogram": LabelArrays(identity, location),
    }
    return PcaEvaluation(model, labels.identity, labels.location, predicted)


def compute_metrics(evaluation: PcaEvaluation, classifier: Classifier) -> dict[str, Any]:
    """Return the metrics of `classifier` as `--json` prints them, in the labels' units. An undefined one is None."""
    model, labels = evaluation.model, evaluation.model.labels
    predicted = evaluation.predicted[classifier]
    errors = evaluation.compute_identity_errors(classifier)
    metrics: dict[str, Any] = {"what": _summarize_errors(errors)}
    if not labels.grid.identity.is_binned:
        metrics["accuracy"] = float(np.isclose(errors, 0).mean())
    if not labels.names:
        unwrapped = unwrap_angles(predicted.identity, evaluation.true_identity, labels.period)
        metrics["what"]["slope"] = _fit_slope(evaluation.true_identity, unwrapped)
    if not evaluation.has_locations:
        return metrics
    metrics["where"] = _summarize_errors(np.abs(predicted.location - evaluation.true_location))
    metrics["where"]["slope"] = _fit_slope(evaluation.true_location, predicted.location)
    if model.fixation_class is not None:
        is_at_fixation = np.abs(evaluation.location_class - model.fixation_class) <= model.half_window
        metrics["what_at_fixation"] = _summarize_errors(errors[is_at_fixation]) | {"taps": int(is_at_fixation.sum())}
        _, median_sensitivity, _ = compute_sensitivity_curves(model)
        error_by_location = evaluation.compute_error_by_location(classifier)
        metrics["rank_correlation"] = compute_rank_correlation(median_sensitivity, error_by_location)
    return metrics


def compute_sensitivity_curves(model: PcaModel) -> Float64Array:
    """Return three rows: the quartiles over identities of the filtered, normalised sensitivity at each location."""
    ordered = np.sort(model.filtered_map * model.labels.identity_step, axis=0)
    positions = QUARTILES * np.maximum((~np.isnan(ordered)).sum(axis=0) - 1, 0)
    below = np.take_along_axis(ordered, np.floor(positions).astype(int), 0)
    above = np.take_along_axis(ordered, np.ceil(positions).astype(int), 0)
    return np.asarray(below + (above - below) * (positions % 1))


def compute_rank_correlation(first: Float64Array, second: Float64Array) -> float | None:
    """Return Spearman's coefficient over the pairs without NaN, or None for under three pairs or a constant input."""
    is_valid = ~np.isnan(first + second)
    first, second = first[is_valid], second[is_valid]
    if len(first) < 3 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return None
    return float(np.corrcoef(rank_values(first), rank_values(second))[0, 1])


def find_nearest_class(class_values: Float64Array, labels: Float64Array) -> IndexArray:
    """Return the index of the nearest of the ascending `class_values` to each of `labels`."""
    return np.searchsorted((class_values[1:] + class_values[:-1]) / 2, labels)


def unwrap_angles(predicted: Float64Array, true: Float64Array, period: float) -> Float64Array:
    """Shift each of `predicted` by a multiple of `period` to be nearest to `true`. A period of 0 changes nothing."""
    return true + (predicted - true + period / 2) % period - period / 2 if period else predicted


def _summarize_errors(errors: Float64Array) -> dict[str, float | None]:
    if not len(errors):
        return {"mae": None, "rms": None}
    return {"mae": float(errors.mean()), "rms": float(np.sqrt((errors**2).mean()))}


def _fit_slope(true: Float64Array, predicted: Float64Array) -> float | None:
    """Return the least-squares slope through the origin."""
    return float(true @ predicted / (true @ true)) if true.any() else None
