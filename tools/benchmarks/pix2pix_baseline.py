"""The saliency paper's pix2pix generator at 128 px, with random weights, as the baseline for timing.

It is written straight to ONNX so that the benchmark needs no torch. Spectral norm and dropout cost nothing at
inference, and are left out.
"""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from thigmo.models.depth_images import GENERATOR_WIDTHS
from thigmo.realtime.config.sensor import TACTILE_PX

_STRIDE_2_ATTRIBUTES = {"kernel_shape": [4, 4], "strides": [2, 2], "pads": [1, 1, 1, 1]}


def build_paper_generator(seed: int) -> bytes:
    """Return the serialised ONNX model of one generator, with weights drawn from `seed`."""
    rng = np.random.default_rng(seed)
    nodes: list[NodeProto] = []
    constants: list[TensorProto] = []

    def add_constant(values: np.ndarray) -> str:
        constants.append(numpy_helper.from_array(values.astype(np.float32), f"constant{len(constants)}"))
        return str(constants[-1].name)

    def add_weights(*shape: int) -> str:
        return add_constant(0.02 * rng.standard_normal(shape, np.float32))

    def add_node(operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"value{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    tensor, width, skips = "input", 1, []
    for level, next_width in enumerate(GENERATOR_WIDTHS):
        tensor, width = (
            add_node("Conv", tensor, add_weights(next_width, width, 4, 4), **_STRIDE_2_ATTRIBUTES),
            next_width,
        )
        if 0 < level < len(GENERATOR_WIDTHS) - 1:
            tensor = add_node(
                "InstanceNormalization", tensor, add_constant(np.ones(width)), add_constant(np.zeros(width))
            )
        tensor = add_node("LeakyRelu", tensor, alpha=0.2)
        skips.append((tensor, width))
    for skip, skip_width in reversed(skips[:-1]):
        tensor = add_node(
            "Relu", add_node("ConvTranspose", tensor, add_weights(width, skip_width, 4, 4), **_STRIDE_2_ATTRIBUTES)
        )
        tensor, width = add_node("Concat", tensor, skip, axis=1), 2 * skip_width
    tensor = add_node("Resize", tensor, "", add_constant(np.array([1, 1, 2, 2])), mode="nearest")
    tensor = add_node("Tanh", add_node("Conv", tensor, add_weights(1, width, 4, 4), add_weights(1), pads=[2, 2, 1, 1]))
    shape = [1, 1, TACTILE_PX, TACTILE_PX]
    input_tensor = helper.make_tensor_value_info("input", TensorProto.FLOAT, shape)
    output_tensor = helper.make_tensor_value_info(tensor, TensorProto.FLOAT, shape)
    graph = helper.make_graph(nodes, "generator", [input_tensor], [output_tensor], constants)
    return bytes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10).SerializeToString()
    )
