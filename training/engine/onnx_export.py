"""Export torch networks to ONNX with a numerical parity check, and load their weights back."""

import logging
import warnings

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from thigmo.models.runner import OnnxSession
from thigmo.realtime.errors import ThigmoError

PARITY_TOLERANCE = 1e-3


def export_onnx(network: nn.Module, inputs: Tensor, output_scale: float = 1.0) -> bytes:
    """Return `network` as ONNX with a batch size of 1, after `check_parity` on `inputs` and `output_scale`."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.cpu().eval(),
            (inputs[:1],),
            input_names=["input"],
            output_names=["output"],
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    # The exporter's metadata quotes source lines with their absolute paths.
    graph = proto.graph
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        del item.metadata_props[:]
    onnx_model: bytes = proto.SerializeToString()
    check_parity(network, onnx_model, inputs, output_scale)
    return onnx_model


def load_onnx_weights[ModuleT: nn.Module](network: ModuleT, onnx_model: bytes) -> ModuleT:
    """Load the weights of `onnx_model` into `network`, and return it. They are matched by torch attribute name."""
    initializers = onnx.load_from_string(onnx_model).graph.initializer
    stored = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in initializers}
    expected = network.state_dict()
    for name, value in expected.items():
        if name not in stored or stored[name].shape != value.shape:
            raise ThigmoError(
                f"the bundle's {type(network).__name__} has other layers than this version of thigmo trains: "
                f"it lacks {name} of shape {tuple(value.shape)}"
            )
    network.load_state_dict({name: stored[name] for name in expected})
    return network


def check_parity(network: nn.Module, onnx_model: bytes, inputs: Tensor, output_scale: float = 1.0) -> None:
    """Raise `ThigmoError` if `network` and `onnx_model` differ on the batch `inputs`.

    The tolerance is `PARITY_TOLERANCE`, multiplied by `output_scale` if that is above 1.
    """
    session = OnnxSession(onnx_model)
    with torch.no_grad():
        expected_outputs = network(inputs).numpy()
    pairs = zip(inputs.numpy(), expected_outputs, strict=True)
    difference = np.max([np.abs(session(values) - expected).max() for values, expected in pairs])
    tolerance = PARITY_TOLERANCE * max(output_scale, 1.0)
    if not difference <= tolerance:  # also true for NaN
        raise ThigmoError(
            f"{type(network).__name__} differs by {difference:g} between torch and ONNX; the tolerance is {tolerance:g}"
        )
