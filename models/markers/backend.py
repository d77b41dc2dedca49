"""A perception back end: the shipped marker networks on the pins of the calibrated sensor."""

import numpy as np

from thigmo.models.markers.runner import MarkerRunner
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.markers.field import FieldEncoder
from thigmo.realtime.markers.layout import MAX_MARKER_COUNT, MIN_MARKER_COUNT
from thigmo.realtime.markers.perception import NO_EXPECTATION, decode_outputs
from thigmo.realtime.markers.tracker import MIN_MATCHED_FRACTION
from thigmo.realtime.sensing.backend import BackendInput, BackendResources, BackendResult, PerceptionBackend
from thigmo.realtime.sensing.pin_tracker import PinTracker, compute_camera_scale
from thigmo.realtime.types import Touch


class MarkerBackend(PerceptionBackend):
    """Needs no training. It reads the blobs of the binarised image, as a calibration stores no other reference."""

    def __init__(self, resources: BackendResources) -> None:
        super().__init__(resources)
        self._runner = MarkerRunner()
        self._camera_scale = compute_camera_scale(resources.sensor.preprocessing) if resources.sensor else np.ones(2)
        self._stages: tuple[PinTracker, FieldEncoder] | None = None
        # Compile the encoder's kernel before the first tick.
        rest_px = np.random.default_rng(0).random((MIN_MARKER_COUNT, 2))
        FieldEncoder(rest_px).encode_displacements(rest_px)

    @property
    def is_loaded(self) -> bool:
        return self.resources.sensor is not None

    def check_compatibility(self, rest_pins: Float64Array) -> str | None:
        self._stages = None
        if not MIN_MARKER_COUNT <= len(rest_pins) <= MAX_MARKER_COUNT:
            return f"the sensor shows {len(rest_pins)} markers; {MIN_MARKER_COUNT} to {MAX_MARKER_COUNT} are required"
        self._stages = PinTracker(rest_pins), FieldEncoder(rest_pins[:, :2] * self._camera_scale)
        return None

    def process_frame(self, frame: BackendInput) -> BackendResult | None:
        if self._stages is None or frame.blobs is None:
            return None
        tracker, encoder = self._stages
        is_matched = tracker.track(frame.blobs) >= MIN_MATCHED_FRACTION * len(tracker.shift_px)
        field = encoder.encode_displacements(tracker.shift_px * self._camera_scale)
        depth_mm, saliency, outputs = self._runner.run_networks(field, NO_EXPECTATION)
        _, confidence, pose, _ = decode_outputs(outputs.tolist(), tilted_edges=False)
        if not is_matched:
            no_edge = Touch(0.0, 0.0, indentation_mm=0.0, confidence=0.0, deepest_mm=frame.raw_indentation_mm)
            return BackendResult(no_edge, frame.tactile)
        touch = Touch(pose.y_mm, pose.rz_deg, pose.indentation_mm, confidence, float(depth_mm.max()))
        return BackendResult(touch, frame.tactile, depth_mm, saliency)
