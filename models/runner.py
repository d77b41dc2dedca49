"""Run a bundle's networks in onnxruntime, on the calling thread and into fixed buffers."""

from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from thigmo.models.bundle import NETWORK_NAMES, Bundle, Geometry
from thigmo.realtime.array_types import Float32Array
from thigmo.realtime.controllers.edge_policy import build_observation, convert_action_to_velocity
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.geometry.tip import DEFAULT_TIP, TipGeometry
from thigmo.realtime.perception import PerceptionNetworks, run_networks
from thigmo.realtime.sensing.frame_check import FrameCheck
from thigmo.realtime.sensing.preprocessing import Preprocessor, to_tactile_px

# The geometry of the bundles that thigmo trains.
GEOMETRY = Geometry(DEFAULT_TIP.radius_mm, DEFAULT_TIP.window_px, DEFAULT_TIP.map_px)
_MIN_TIP_RADIUS_MM = 5.0
_MAX_TIP_RADIUS_MM = 50.0


class OnnxSession:
    """The serialised network `model`, as a function of one array. The next call overwrites the result.

    The input and the result have no batch or channel axis.
    """

    def __init__(self, model: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self.metadata: dict[str, str] = session.get_modelmeta().custom_metadata_map
        inputs, outputs = session.get_inputs(), session.get_outputs()
        if len(inputs) != 1 or len(outputs) != 1:
            raise ThigmoError(f"a network has {len(inputs)} inputs and {len(outputs)} outputs; one of each is required")
        input_tensor, output_tensor = inputs[0], outputs[0]
        input_type = np.uint8 if input_tensor.type == "tensor(uint8)" else np.float32
        self._input = np.zeros(_resolve_shape(input_tensor), input_type)
        self.input_shape: tuple[int, ...] = self._input.shape
        self._output = np.zeros(_resolve_shape(output_tensor), np.float32)
        self._result = self._output.squeeze()
        self._binding = session.io_binding()
        self._binding.bind_ortvalue_input(input_tensor.name, onnxruntime.OrtValue.ortvalue_from_numpy(self._input))
        self._binding.bind_ortvalue_output(output_tensor.name, onnxruntime.OrtValue.ortvalue_from_numpy(self._output))
        self._run = session.run_with_iobinding

    def __call__(self, values: NDArray[Any]) -> Float32Array:
        self._input[...] = values
        self._run(self._binding)
        return self._result


def _resolve_shape(tensor: onnxruntime.NodeArg) -> list[int]:
    """Return the shape of a network's input or output, with a dynamic batch axis set to 1."""
    for axis, size in enumerate(tensor.shape):
        if axis > 0 and not isinstance(size, int):
            raise ThigmoError(
                f"axis {axis} of the tensor {tensor.name!r} is dynamic; export the network with fixed sizes for all "
                "but the batch axis"
            )
    return [size if isinstance(size, int) else 1 for size in tensor.shape]


def load_perception(bundle: Bundle) -> PerceptionNetworks:
    """Return the networks of `bundle`, allocated and warmed up, or raise `ThigmoError` if they do not run."""
    tip = _build_tip_geometry(bundle.manifest.geometry)
    preprocessing = bundle.manifest.preprocessing
    rest_pins_px = np.array(bundle.manifest.rest_pins_px)
    try:
        networks = PerceptionNetworks(
            preprocess=Preprocessor(preprocessing),
            **{name: OnnxSession(bundle.networks[name]) for name in NETWORK_NAMES},
            view=preprocessing,
            rest_pins_px=rest_pins_px,
            frame_check=FrameCheck(to_tactile_px(rest_pins_px, preprocessing), "the bundle"),
            tip=tip,
        )
        outputs = _warm_up(networks)
    except Exception as error:  # onnxruntime's errors have no narrower base class.
        raise ThigmoError(f"the bundle's networks do not run: {error}") from error
    if not np.isfinite(outputs).all():
        raise ThigmoError("the bundle's networks give values that are not finite")
    return networks


def _build_tip_geometry(geometry: Geometry) -> TipGeometry:
    has_standard_maps = (geometry.window_px, geometry.map_px) == (GEOMETRY.window_px, GEOMETRY.map_px)
    if not (has_standard_maps and _MIN_TIP_RADIUS_MM <= geometry.tip_radius_mm <= _MAX_TIP_RADIUS_MM):
        raise ThigmoError(
            f"the bundle has {geometry}; this thigmo requires window_px={GEOMETRY.window_px}, "
            f"map_px={GEOMETRY.map_px} and a tip_radius_mm from {_MIN_TIP_RADIUS_MM:g} to {_MAX_TIP_RADIUS_MM:g}"
        )
    return DEFAULT_TIP._replace(radius_mm=float(geometry.tip_radius_mm))


def _warm_up(networks: PerceptionNetworks) -> list[float]:
    """Run every stage on a black frame, so that the first real one is no slower than any other. Return the outputs."""
    width, height = networks.view.frame_px
    tactile = networks.preprocess(np.zeros((height, width, 3), np.uint8))
    for use_saliency in (False, True, True):
        touch = run_networks(networks, tactile, use_saliency).touch
    empty_map = np.zeros((networks.tip.map_px, networks.tip.map_px), np.float32)
    action = networks.policy(build_observation(empty_map, 0.0, 0.0, 1))
    return [*touch, *convert_action_to_velocity(action, 1.0)]
