"""Fit a model to labelled taps, resolving each option that is set to "auto"."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np

from thigmo.models.pca.decomposition import NoVarianceError, fit_decomposition
from thigmo.models.pca.kernel_ridge import fit_rbf_regressor
from thigmo.models.pca.labels import LabelArrays, TapLabels
from thigmo.models.pca.model import FitMetadata, PcaModel
from thigmo.models.pca.options import Centring, Classifier, Options
from thigmo.models.pca.sensitivity import compute_sensitivity
from thigmo.models.pca.taps import LENGTH_TOLERANCE, Taps, find_median_length, resample_taps
from thigmo.realtime.array_types import Float64Array, IndexArray, TapArray
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.sensing.pca.nearest_neighbor import NearestNeighborIndex
from thigmo.realtime.sensing.pca.rbf_regressor import RbfRegressor

_MAX_DROPPED_FRACTION = 0.05
# Centrings are compared on a subset, of at most this many taps and about this many values.
_MAX_SUBSET_TAP_COUNT = 1000
_MAX_SUBSET_VALUE_COUNT = 2**22
_MAX_VALIDATION_TAP_COUNT = 2000
# Another centring must reduce the error to this fraction of that with the paper's.
_REQUIRED_ERROR_RATIO = 0.7
_MIN_KERNEL_TAP_COUNT = 8
_MIN_AUTO_KERNEL_TAP_COUNT = 40
_PLOTTED_COMPONENT_COUNT = 3


class _EqualLengthTaps(NamedTuple):
    # The indices of the taps that were not dropped.
    rows: IndexArray
    values: TapArray
    max_cut_length: float


def fit(taps: Taps, options: Options | None = None) -> PcaModel:
    """Return the model of the labelled `taps`. Raise `ThigmoError` if the taps or `options` are invalid."""
    options = (options or Options()).validate()
    if taps.what is None:
        raise ThigmoError("the taps have no what; fitting requires an identity for each tap")
    rows, series, max_cut_length = _equalize_lengths(taps, options)
    labels = TapLabels.from_values(taps.what[rows], None if taps.where is None else taps.where[rows])
    period = taps.period if options.period is None else options.period
    labels = replace(labels, period=0.0 if labels.names else period or 0.0)

    centring = _choose_centring(series, labels, options)
    axes, component_count, variance_fractions, points = fit_decomposition(series, centring, options)
    retained_points = np.ascontiguousarray(points[:, :component_count])
    if period is None:
        labels = replace(labels, period=labels.infer_period(retained_points))

    held_out = _sample_rows(len(points), _MAX_VALIDATION_TAP_COUNT)
    nearest, distances = NearestNeighborIndex(retained_points).query(retained_points[held_out], held_out)
    validation = {"nearest": _compute_mean_errors(labels, held_out, labels.select(nearest))}
    classifier: Classifier = "nearest" if options.classifier == "auto" else options.classifier
    regressor = None
    is_scattered = not labels.is_on_grid and len(points) >= _MIN_AUTO_KERNEL_TAP_COUNT
    if options.classifier == "kernel" or (options.classifier == "auto" and is_scattered):
        regressor, validation["kernel"] = _fit_kernel(points, labels, None if taps.edge is None else taps.edge[rows])
        if taps.edge is not None or validation["kernel"]["what"] < validation["nearest"]["what"]:
            classifier = "kernel"

    metadata = FitMetadata(
        options=options,
        centring=centring,
        classifier=classifier,
        component_count=component_count,
        variance_fractions=variance_fractions.tolist(),
        max_cut_length=max_cut_length,
        dropped_taps=(np.setdiff1d(np.arange(len(taps)), rows) + 1).tolist(),
        novelty_scale=float(np.quantile(distances, 0.99) or np.std(points[:, 0])),
        validation=validation,
        channels=taps.channels,
        pins=taps.pins,
    )
    frame_model = None
    if taps.pins and series.shape[1] > 1:
        peak_frames = series[np.arange(len(series)), np.linalg.norm(series, axis=2).argmax(axis=1), None]
        location = labels.location if labels.has_locations else None
        frame_taps = Taps(peak_frames, lengths=np.ones(len(rows), np.intp), what=taps.what[rows], where=location)
        frame_model = fit(frame_taps, options.validate(period=labels.period))
    return PcaModel(
        metadata=metadata,
        axes=axes,
        points=np.ascontiguousarray(points[:, : max(component_count, _PLOTTED_COMPONENT_COUNT)]),
        labels=labels,
        sensitivity=compute_sensitivity(retained_points, labels, options),
        regressor=regressor,
        frame_model=frame_model,
    )


def _equalize_lengths(taps: Taps, options: Options) -> _EqualLengthTaps:
    is_used = taps.lengths > 0
    if is_used.sum() < 2:
        raise ThigmoError(f"at least two taps are needed, and there are {is_used.sum()}")
    sample_count, is_near_median = find_median_length(taps.lengths)
    max_cut_length = 0.0
    drops_few_taps = is_near_median[is_used].mean() >= 1 - _MAX_DROPPED_FRACTION
    if options.lengths == "cut" or (options.lengths == "auto" and drops_few_taps):
        is_used = is_near_median
        max_cut_length = sample_count * (1 + LENGTH_TOLERANCE)
        sample_count = int(taps.lengths[is_used].min())
    values = taps.values if is_used.all() else taps.values[is_used]
    values = resample_taps(values, taps.lengths[is_used], sample_count, max_cut_length)
    return _EqualLengthTaps(np.flatnonzero(is_used), values, max_cut_length)


def _choose_centring(series: TapArray, labels: TapLabels, options: Options) -> Centring:
    """Subtracting the mean over time cancels drift, but also a constant indentation, so "auto" compares the errors."""
    if series.shape[1] == 1:
        return "none"
    if options.centring != "auto":
        return options.centring
    rows = _sample_rows(len(series), min(_MAX_SUBSET_TAP_COUNT, max(_MAX_SUBSET_VALUE_COUNT // series[0].size, 300)))
    # At most 64 samples of each series suffice for the comparison.
    subset = np.ascontiguousarray(series[rows, :: 1 + series.shape[1] // 64])
    costs: dict[Centring, float] = {}
    for centring in get_args(Centring):
        with suppress(NoVarianceError):
            _, component_count, _, points = fit_decomposition(subset, centring, options)
            nearest, _ = NearestNeighborIndex(points[:, :component_count]).query(points, np.arange(len(rows)))
            errors = _compute_mean_errors(labels, rows, labels.select(rows[nearest]))
            costs[centring] = _combine_errors(labels, errors) * (_REQUIRED_ERROR_RATIO if centring == "mean" else 1)
    return min(costs, key=costs.__getitem__, default="none")


def _fit_kernel(
    points: Float64Array, labels: TapLabels, edge: Float64Array | None
) -> tuple[RbfRegressor, dict[str, float]]:
    """Return the kernel classifier's regressor, and its mean errors on held-out taps. `edge` is `Taps.edge`."""
    if len(points) < _MIN_KERNEL_TAP_COUNT:
        raise ThigmoError(
            f"the kernel classifier needs at least {_MIN_KERNEL_TAP_COUNT} taps, and there are {len(points)}"
        )
    encoding = labels.encoding
    identity_targets = encoding.encode(labels.identity)
    if edge is None:
        is_scored = np.full(len(points), True)
        targets = np.column_stack([identity_targets, np.nan_to_num(labels.location)])
    else:
        # A contact with no edge has no angle: its identity targets are zero, and it is not scored.
        depth_mm, edge_weight = edge.T
        is_scored = edge_weight > 0
        targets = np.column_stack([identity_targets * edge_weight[:, None], labels.location, depth_mm])

    def compute_errors(rows: IndexArray, outputs: Float64Array) -> dict[str, float]:
        predicted = LabelArrays(*encoding.decode(outputs[is_scored[rows]]))
        return _compute_mean_errors(labels, rows[is_scored[rows]], predicted)

    def compute_cost(rows: IndexArray, outputs: Float64Array) -> float:
        return _combine_errors(labels, compute_errors(rows, outputs))

    regressor, held_out, outputs = fit_rbf_regressor(points, targets, compute_cost)
    return regressor, compute_errors(held_out, outputs)


def _compute_mean_errors(labels: TapLabels, rows: IndexArray, predicted: LabelArrays) -> dict[str, float]:
    errors = {"what": float(labels.compute_distance(predicted.identity, labels.identity[rows]).mean())}
    if labels.has_locations:
        errors["where"] = float(np.abs(predicted.location - labels.location[rows]).mean())
    return errors


def _combine_errors(labels: TapLabels, errors: dict[str, float]) -> float:
    """Return the sum of the identity and location errors, each divided by its label's standard deviation."""
    identity_std = 0.5 if labels.names else float(labels.identity.std())
    location_std = float(labels.location.std()) if labels.has_locations else 0.0
    return errors["what"] / identity_std + (errors["where"] / location_std if location_std else 0.0)


def _sample_rows(row_count: int, max_count: int) -> IndexArray:
    return np.sort(np.random.default_rng(0).permutation(row_count)[:max_count])
