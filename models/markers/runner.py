"""Runs the marker networks in onnxruntime, on the calling thread and into fixed buffers."""

from pathlib import Path

import numpy as np
import onnxruntime

from thigmo.realtime.array_types import Float32Array
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.geometry.tip import MAP_PX
from thigmo.realtime.markers.field import FIELD_SIZE
from thigmo.realtime.markers.outputs import EMBEDDING_SIZE, EXPECTATION_SIZE, OUTPUT_SIZE

SHIPPED_DIRECTORY = Path(__file__).with_name("shipped")
TENSOR_SHAPES = {
    "field": (1, FIELD_SIZE),
    "depth_mm": (1, MAP_PX, MAP_PX),
    "embedding": (1, EMBEDDING_SIZE),
    "expectation": (1, EXPECTATION_SIZE),
    "saliency": (1, MAP_PX, MAP_PX),
    "target_embedding": (1, EMBEDDING_SIZE),
    "outputs": (1, OUTPUT_SIZE),
}
# The input and output tensors of each network, in the order in which they run.
SIGNATURES = {
    "condepnet": (["field"], ["depth_mm", "embedding"]),
    "tacsalnet": (["depth_mm", "embedding", "expectation"], ["saliency", "target_embedding"]),
    "posenet": (["target_embedding"], ["outputs"]),
}


class MarkerRunner:
    """The three networks, bound to shared buffers.

    Args:
        directory: Holds condepnet.onnx, tacsalnet.onnx and posenet.onnx. By default, the shipped ones.
    """

    def __init__(self, directory: Path | None = None) -> None:
        self._tensors = {name: np.zeros(shape, np.float32) for name, shape in TENSOR_SHAPES.items()}
        self._field, self._expectation = self._tensors["field"][0], self._tensors["expectation"][0]
        self._results = self._tensors["depth_mm"][0], self._tensors["saliency"][0], self._tensors["outputs"][0]
        self._stages = [self._load_network((directory or SHIPPED_DIRECTORY) / f"{name}.onnx") for name in SIGNATURES]

    def run_networks(
        self, field: Float32Array, expectation: tuple[float, float, float, float]
    ) -> tuple[Float32Array, Float32Array, Float32Array]:
        """Return the depth map in mm, the saliency map and PoseNet's outputs. The next call overwrites them."""
        self._field[:], self._expectation[:] = field, expectation
        for session, binding in self._stages:
            session.run_with_iobinding(binding)
        return self._results

    def _load_network(self, path: Path) -> tuple[onnxruntime.InferenceSession, onnxruntime.IOBinding]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        input_names, output_names = SIGNATURES[path.stem]
        try:
            session = onnxruntime.InferenceSession(path.read_bytes(), options, providers=["CPUExecutionProvider"])
            binding = session.io_binding()
            for name in input_names:
                binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(self._tensors[name]))
            for name in output_names:
                binding.bind_ortvalue_output(name, onnxruntime.OrtValue.ortvalue_from_numpy(self._tensors[name]))
            session.run_with_iobinding(binding)
        except Exception as error:  # onnxruntime's errors share no narrower base class
            raise ThigmoError(f"{path} is not a marker network from `thigmo train markers`: {error}") from error
        if not all(np.isfinite(self._tensors[name]).all() for name in output_names):
            raise ThigmoError(f"{path} outputs values that are not finite")
        return session, binding
