"""Converts the marker networks to ONNX and back."""

import logging
import warnings

import onnx
import torch

from thigmo.models.markers.runner import SHIPPED_DIRECTORY, SIGNATURES, TENSOR_SHAPES
from thigmo.training.markers.networks import MarkerChain


def export_chain(chain: MarkerChain) -> dict[str, bytes]:
    """Return each network's ONNX file by its file name."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    files = {}
    for name, (input_names, output_names) in SIGNATURES.items():
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                chain.get_submodule(name).cpu().eval(),
                tuple(torch.zeros(TENSOR_SHAPES[tensor]) for tensor in input_names),
                input_names=input_names,
                output_names=output_names,
                opset_version=18,
                verbose=False,
            )
        assert program is not None
        model = program.model_proto
        graph = model.graph
        for item in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
            del item.metadata_props[:]
        files[f"{name}.onnx"] = model.SerializeToString()
    return files


def restore_shipped_chain() -> MarkerChain:
    """Return the shipped networks as torch modules."""
    chain = MarkerChain()
    for name in SIGNATURES:
        module, graph = chain.get_submodule(name), onnx.load(SHIPPED_DIRECTORY / f"{name}.onnx").graph
        stored = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}
        module.load_state_dict({key: stored[key] for key in module.state_dict()})
    return chain
