"""A fitted model: its principal components, its classifiers, its sensitivity and its fixation point."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from thigmo.models.pca.histogram_classifier import HistogramClassifier
from thigmo.models.pca.labels import TapLabels
from thigmo.models.pca.options import Centring, Classifier, Options
from thigmo.models.pca.sensitivity import (
    Sensitivity,
    compute_half_window,
    compute_sensitivity_map,
    compute_windowed_mean,
    filter_median,
    find_fixation_class,
)
from thigmo.models.pca.taps import Taps, resample_taps
from thigmo.realtime.array_types import Float64Array, IndexArray, TapArray
from thigmo.realtime.config.constraints import StrictStruct
from thigmo.realtime.config.sensor import PinLayout
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.sensing.pca.nearest_neighbor import NearestNeighborIndex
from thigmo.realtime.sensing.pca.predictor import PcaPredictor, Predictions
from thigmo.realtime.sensing.pca.projection import PrincipalAxes
from thigmo.realtime.sensing.pca.rbf_regressor import RbfRegressor

_BATCH_SIZE = 4096


class FitMetadata(StrictStruct, frozen=True):
    """The options of a fit, and what it resolved them to. It is stored in the model file, so its keys are fixed."""

    options: Options
    centring: Centring
    classifier: Classifier
    # The number of components that the gap rule retained.
    component_count: Annotated[int, Meta(ge=1)] = msgspec.field(name="kept")
    variance_fractions: list[float] = msgspec.field(name="variance_shares")
    # A tap of up to this many samples is cut to the model's length. Longer and shorter ones are resampled.
    max_cut_length: float = msgspec.field(name="cut_up_to")
    # Counted from 1.
    dropped_taps: list[int]
    # The distance within which 99% of the training taps have a neighbour.
    novelty_scale: Annotated[float, Meta(gt=0)] = msgspec.field(name="usual_distance")
    # Each classifier's mean absolute errors on held-out training taps.
    validation: dict[str, dict[str, float]]
    channels: list[str] | None
    pins: PinLayout | None


@dataclass(frozen=True)
class PcaModel:
    metadata: FitMetadata
    axes: PrincipalAxes
    # The training taps' retained components, and for the plots, up to three if fewer are retained.
    points: Float64Array
    labels: TapLabels
    sensitivity: Sensitivity
    # That of the kernel classifier.
    regressor: RbfRegressor | None
    # For taps of pins: a model of each tap's most deformed frame, which the daemon runs on every frame.
    frame_model: PcaModel | None = None

    @property
    def sample_count(self) -> int:
        return int(self.axes.temporal.shape[1])

    @property
    def dimension_count(self) -> int:
        return int(self.axes.temporal.shape[2])

    @property
    def retained_points(self) -> Float64Array:
        return self.points[:, : self.metadata.component_count]

    @property
    def classifiers(self) -> list[Classifier]:
        return ["nearest", "histogram", "kernel"] if self.regressor else ["nearest", "histogram"]

    @cached_property
    def sensitivity_map(self) -> Float64Array:
        """The sensitivity per unit of identity, indexed by identity class and location class."""
        return compute_sensitivity_map(self.sensitivity.per_unit, self.labels)

    @property
    def normalized_sensitivity_map(self) -> Float64Array:
        """The sensitivity per step between identity classes."""
        return self.sensitivity_map * self.labels.identity_step

    @cached_property
    def filtered_map(self) -> Float64Array:
        """`sensitivity_map` after a moving median along location."""
        return filter_median(self.sensitivity_map, self.metadata.options.filter_share)

    @property
    def half_window(self) -> int:
        """The number of location classes on each side of the moving median's centre."""
        return compute_half_window(len(self.labels.grid.location.values), self.metadata.options.filter_share)

    @cached_property
    def fixation_class(self) -> int | None:
        """The index of the location class at which identities are most distinct, or None with no locations."""
        labels = self.labels
        if not labels.has_locations:
            return None
        if self.metadata.options.fixation == "paper":
            return find_fixation_class(self.filtered_map)
        locations = labels.grid.location
        tap_errors = labels.compute_distance(labels.identity[self.nearest_other_taps], labels.identity)
        errors = compute_windowed_mean(tap_errors, locations.tap_class, len(locations.values), self.half_window)
        return find_fixation_class(np.where(errors <= np.median(errors), self.filtered_map, np.nan))

    @property
    def fixation(self) -> float | None:
        """The location of `fixation_class`."""
        return None if self.fixation_class is None else float(self.labels.grid.location.values[self.fixation_class])

    @cached_property
    def nearest_other_taps(self) -> IndexArray:
        """For each training tap, the index of the nearest other one."""
        rows, _ = self._nearest_neighbor_predictor.search.query(self.points, np.arange(len(self.points)))
        return rows

    @cached_property
    def histograms(self) -> HistogramClassifier:
        return HistogramClassifier.fit(self.retained_points, self.labels, self.metadata.options)

    @cached_property
    def _nearest_neighbor_predictor(self) -> PcaPredictor:
        count = self.metadata.component_count
        return PcaPredictor(
            axes=self.axes._replace(spatial=self.axes.spatial[:count], origin=self.axes.origin[:count]),
            search=NearestNeighborIndex(self.retained_points),
            identities=self.labels.identity,
            locations=self.labels.location,
            novelty_distance=self.metadata.novelty_scale,
            outputs=self.labels.encoding,
            interpolator=None,
        )

    def replace_fixation_rule(self, rule: str) -> PcaModel:
        """Return the same model, with `rule` as its `Options.fixation`."""
        options = self.metadata.options.validate(fixation=rule)
        return replace(self, metadata=msgspec.structs.replace(self.metadata, options=options))

    def get_predictor(self, classifier: Classifier | None = None) -> PcaPredictor:
        """Return the predictor of `classifier`, by default the fit's. For "histogram" it is the nearest neighbour's."""
        if (classifier or self.metadata.classifier) != "kernel":
            return self._nearest_neighbor_predictor
        if self.regressor is None:
            raise ThigmoError("this model has no kernel classifier; fit it with --classifier kernel")
        return self._nearest_neighbor_predictor._replace(axes=self.axes, interpolator=self.regressor)

    def predict(self, taps: Taps, classifier: Classifier | None = None) -> Predictions:
        """Classify `taps` with `classifier`, by default the fit's. The rows of a missing tap are NaN."""
        series = self._prepare_series(taps)
        predictor = self.get_predictor(classifier)
        batches = [predictor(series[start : start + _BATCH_SIZE]) for start in range(0, len(series), _BATCH_SIZE)]
        predictions = batches[0] if len(batches) == 1 else Predictions(*map(np.concatenate, zip(*batches, strict=True)))
        if (classifier or self.metadata.classifier) == "histogram":
            predictions.identity[:], predictions.location[:] = self.histograms.predict(predictions.components)
        if not taps.lengths.all():
            for values in predictions:
                values[taps.lengths == 0] = np.nan
        return predictions

    def _prepare_series(self, taps: Taps) -> TapArray:
        """Return the values of `taps` with the model's channel order and sample count."""
        values, channels = taps.values, self.metadata.channels
        if channels and taps.channels and channels != taps.channels:
            if missing := [name for name in channels if name not in taps.channels]:
                raise ThigmoError(f"the taps lack the model's column {missing[0]}")
            values = values[:, :, [taps.channels.index(name) for name in channels]]
        _, sample_count, dimension_count = values.shape
        if dimension_count != self.dimension_count:
            raise ThigmoError(
                f"the taps have {dimension_count} dimensions, and the model was fitted on {self.dimension_count}"
            )
        if (sample_count == 1) != (self.sample_count == 1):
            raise ThigmoError(
                f"the taps have {sample_count} samples each, and the model's have {self.sample_count}; "
                "a single frame cannot be compared with a time series"
            )
        return resample_taps(values, taps.lengths, self.sample_count, self.metadata.max_cut_length)
