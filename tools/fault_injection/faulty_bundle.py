"""The shipped bundle with a ConDepNet that fails on a trigger in the image, so the daemon needs no test switches."""

import math
from enum import Enum

import numpy as np
import onnx
from onnx import helper, numpy_helper

from thigmo.models.bundle import Bundle, read_bundle
from thigmo.realtime.array_types import Image
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.sensing.preprocessing import to_camera_px

# A much larger spot would make the frame check skip the first triggered frame as torn, before the network sees it.
_SPOT_HALF_WIDTH_PX = 2


class NetworkFault(Enum):
    """A bright pixel in row and column `trigger_px` of the tactile image multiplies the depth map by `depth_factor`.

    Both trigger pixels are on the sensor's housing, outside the pins.
    """

    NAN = 3, math.nan
    NO_CONTACT = 124, 0.0

    def __init__(self, trigger_px: int, depth_factor: float) -> None:
        self.trigger_px = trigger_px
        self.depth_factor = depth_factor


def build_faulty_bundle() -> Bundle:
    """Return the shipped bundle, with every `NetworkFault` appended to its ConDepNet's graph."""
    bundle = read_bundle()
    model = onnx.load_from_string(bundle.networks["condepnet"])
    for fault in NetworkFault:
        _append_fault_nodes(model.graph, fault)
    return Bundle(bundle.manifest, {**bundle.networks, "condepnet": model.SerializeToString()})


def add_trigger(fault: NetworkFault, pixels: Image) -> Image:
    """Return a copy of the camera frame `pixels` with the bright spot that triggers `fault`."""
    column, row = to_camera_px(np.full(2, fault.trigger_px), Preprocessing()).round().astype(int)
    rows = slice(row - _SPOT_HALF_WIDTH_PX, row + _SPOT_HALF_WIDTH_PX + 1)
    columns = slice(column - _SPOT_HALF_WIDTH_PX, column + _SPOT_HALF_WIDTH_PX + 1)
    marked = pixels.copy()
    marked[rows, columns] = 255
    return marked


def _append_fault_nodes(graph: onnx.GraphProto, fault: NetworkFault) -> None:
    name = fault.name.lower()
    constants = {
        "start": [0, 0, fault.trigger_px, fault.trigger_px],
        "end": [1, 1, fault.trigger_px + 1, fault.trigger_px + 1],
        "faulty": np.float32(fault.depth_factor),
        "normal": np.float32(1),
    }
    graph.initializer.extend(
        numpy_helper.from_array(np.array(value), f"{name}_{key}") for key, value in constants.items()
    )
    graph.node.extend(
        [
            helper.make_node("Slice", [graph.input[0].name, f"{name}_start", f"{name}_end"], [f"{name}_pixel"]),
            helper.make_node("Cast", [f"{name}_pixel"], [f"{name}_triggered"], to=onnx.TensorProto.BOOL),
            helper.make_node("Where", [f"{name}_triggered", f"{name}_faulty", f"{name}_normal"], [f"{name}_factor"]),
            helper.make_node("Mul", [graph.output[0].name, f"{name}_factor"], [f"{name}_depth"]),
        ]
    )
    graph.output[0].name = f"{name}_depth"
