"""The perception back end with no network: the edge's pose from the principal components of the pins' movements."""

from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.config.following import FULL_CIRCLE_DEG
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.sensing.backend import BackendInput, BackendResources, BackendResult, PerceptionBackend
from thigmo.realtime.sensing.pca.concave_corner import ConcaveCornerCompensator
from thigmo.realtime.sensing.pca.predictor import Predictions
from thigmo.realtime.types import Touch

# The novelty at which the confidence is halved.
_HALF_CONFIDENCE_NOVELTY = 5.0


class PcaBackend(PerceptionBackend):
    """Converts the predictions of the `PinReader`, which the pipeline runs first, to a `Touch`."""

    def __init__(self, resources: BackendResources) -> None:
        super().__init__(resources)
        self._pins = resources.pins
        model = self._pins.model
        self.rz_range_deg = (model and model.rz_range_deg) or FULL_CIRCLE_DEG
        self.edge_correction = ConcaveCornerCompensator()

    @property
    def is_loaded(self) -> bool:
        model = self._pins.model
        return model is not None and model.rz_range_deg is not None

    def process_frame(self, frame: BackendInput) -> BackendResult:
        predictions = self._pins.predictions
        if predictions is None:
            no_edge = Touch(0.0, 0.0, indentation_mm=0.0, confidence=0.0, deepest_mm=frame.raw_indentation_mm)
            return BackendResult(no_edge, rejection=self._pins.rejection)
        return BackendResult(self._convert_to_touch(predictions))

    def check_compatibility(self, rest_pins: Float64Array) -> str | None:
        if self._pins.model:
            self._pins.prepare()
        return self._pins.mismatch_reason

    def check_edge_model(self) -> str | None:
        if self._pins.model is None:
            return self._pins.describe_missing_model()
        if self._pins.model.rz_range_deg is None:
            return "the pca controller needs a model of a data set from `thigmo collect`"
        return None

    def _convert_to_touch(self, predictions: Predictions) -> Touch:
        y_mm = float(predictions.location[0])
        rz_deg = wrap_deg(float(predictions.identity[0]))
        max_depth_mm, angle_certainty = predictions.edge[0].tolist() if self._pins.is_touching else (0.0, 0.0)
        max_depth_mm = max(max_depth_mm, 0.0)
        confidence = min(angle_certainty, 1.0) / (1 + (float(predictions.novelty[0]) / _HALF_CONFIDENCE_NOVELTY) ** 4)
        # With the apex off the object, the deepest contact is at the edge, where the dome is higher.
        indentation_mm = max_depth_mm + self.tip.compute_rise_mm(min(y_mm, 0.0))
        return Touch(y_mm, rz_deg, indentation_mm, confidence, max_depth_mm)
