"""The training loop, optimizers, checkpoints and ONNX export that all networks share."""
