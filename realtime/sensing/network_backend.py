"""The default perception back end: a bundle's ConDepNet, TacSalNet and PoseNet on the binarised image."""

from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.perception import run_networks
from thigmo.realtime.sensing.backend import BackendInput, BackendResources, BackendResult, PerceptionBackend
from thigmo.realtime.sensing.frame_check import find_bundle_mismatch


class NetworkBackend(PerceptionBackend):
    """Without a calibrated sensor, it checks each frame against the pins that the bundle was trained on."""

    uses_depth_offset = True

    def __init__(self, resources: BackendResources) -> None:
        super().__init__(resources)
        sensor, bundle = resources.sensor, resources.bundle
        self._networks = bundle.networks if bundle else None
        # If the bundle binarises as the raw checks do, their image is used and the frame is binarised only once.
        self._reuses_tactile = bool(sensor and bundle and bundle.networks.view == sensor.preprocessing)
        if bundle:
            self.rz_range_deg = bundle.rz_range_deg
            self.tip = bundle.networks.tip
            self.policy = bundle.networks.policy

    @property
    def is_loaded(self) -> bool:
        return self._networks is not None

    def process_frame(self, frame: BackendInput) -> BackendResult | None:
        networks = self._networks
        if networks is None:
            return None
        tactile = frame.tactile
        if tactile is None or not self._reuses_tactile:
            tactile = networks.preprocess(frame.pixels)
        if self.resources.sensor is None and (rejection := networks.frame_check.check_frame(frame.pixels, tactile)):
            return BackendResult(touch=None, rejection=rejection)
        result = run_networks(networks, tactile, frame.use_saliency)
        return BackendResult(result.touch, tactile, result.depth_mm, result.saliency)

    def check_compatibility(self, rest_pins: Float64Array) -> str | None:
        """Networks that were trained on another sensor report false contacts and miss real ones."""
        networks, sensor = self._networks, self.resources.sensor
        if networks is None or sensor is None:
            return None
        return find_bundle_mismatch(networks.view, networks.rest_pins_px, sensor.preprocessing, rest_pins)

    def check_edge_model(self) -> str | None:
        bundle = self.resources.bundle
        if bundle is None:
            return "no bundle is loaded"
        if bundle.target != "edge":
            return f"this bundle's target is a {bundle.target}, not an edge; follow requires a bundle of edges"
        return None
