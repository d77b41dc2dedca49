import pytest
import torch

from thigmo.models.bundle import read_bundle
from thigmo.realtime.errors import ThigmoError
from thigmo.training.engine.onnx_export import check_parity, load_onnx_weights
from thigmo.training.saliency.networks import PoseNet, TacSalNet


def test_parity_check_accepts_loaded_weights_and_rejects_others():
    onnx_posenet = read_bundle().networks["posenet"]
    inputs = torch.rand(4, 1, 40, 40)
    check_parity(load_onnx_weights(PoseNet(), onnx_posenet), onnx_posenet, inputs)
    with pytest.raises(ThigmoError, match="differs"):
        check_parity(PoseNet(), onnx_posenet, inputs)


def test_weights_of_another_architecture_are_rejected():
    with pytest.raises(ThigmoError, match=r"TacSalNet has other layers.*lacks cell_bias"):
        load_onnx_weights(TacSalNet(), read_bundle().networks["posenet"])
