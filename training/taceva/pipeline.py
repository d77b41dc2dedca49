"""Train TacEva's regressor and its grating classifier. There is no crop augmentation: it would corrupt the labels."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from thigmo.models.contact.regressor import Architecture
from thigmo.realtime.array_types import Float64Array, Image
from thigmo.training.engine.context import TrainingContext
from thigmo.training.engine.onnx_export import export_onnx
from thigmo.training.engine.optimizers import OptimizerKind, OptimizerSpec
from thigmo.training.engine.training_loop import Losses, optimize
from thigmo.training.taceva.kernel_regressor import KernelRegressor, LabelledImages
from thigmo.training.taceva.networks import CompactNetwork, ResNet18, Standardised

_BATCH_SIZE = 32
_MAX_BIAS_IMAGE_COUNT = 2000
_NORMALIZATION_IMAGE_COUNT = 500
_PARITY_CHECK_COUNT = 4
_DEFAULT_EPOCHS = {"resnet18": 30, "compact": 40}
_LEARNING_RATES = {"resnet18": 5e-4, "compact": 0.025}
# A small data set is trained for at least this many steps, unless the user sets the number of epochs.
_MIN_STEPS = {"regressor": 400, "classifier": 150}


class TacevaTrainingOptions(NamedTuple):
    """`weights` is ResNet-18's initialization. The field names are keys of `report.json`."""

    architecture: Architecture
    weights: str
    epochs: int | None

    def format_checkpoint_key(self) -> str:
        """Return the options in the fixed format that checkpoint names hash."""
        return f"Recipe(architecture={self.architecture!r}, weights={self.weights!r}, epochs={self.epochs})"

    def get_image_px(self, is_classifier: bool) -> int:
        """Return the side of the square input images of the classifier or the regressor."""
        return 112 if self.architecture == "compact" and not is_classifier else 224


def train_regressor(
    context: TrainingContext,
    options: TacevaTrainingOptions,
    training: tuple[Image, Float64Array],
    validation: tuple[Image, Float64Array],
) -> bytes:
    """Return a regressor as ONNX. `training` and `validation` are each images and their targets, one row per image."""
    _, training_targets = training
    mean = torch.tensor(training_targets.mean(0), dtype=torch.float32)
    std = torch.tensor(training_targets.std(0) + 1e-9, dtype=torch.float32)
    training_set, validation_set = (
        LabelledImages(torch.from_numpy(images), (torch.from_numpy(targets).float() - mean) / std)
        for images, targets in (training, validation)
    )
    network = _fit_network(context, "regressor", options, training_set, output_count=len(mean))
    if options.architecture == "compact" and len(validation_set.images):
        context.make_rng("blend")
        network = KernelRegressor(network, training_set, validation_set)
    if options.architecture == "resnet18":
        # Training uses batch statistics and bfloat16, and inference does not, which leaves a constant bias.
        mean = mean + std * _compute_mean_residual(network, training_set, context.device)
    parity_images = training_set.images[:_PARITY_CHECK_COUNT]
    return export_onnx(Standardised(network, mean, std), parity_images, output_scale=float(std.max()))


def train_classifier(
    context: TrainingContext, options: TacevaTrainingOptions, images: Image, classes: np.ndarray, class_count: int
) -> bytes:
    """Return a classifier as ONNX. `classes` holds the index, below `class_count`, of each of `images`."""
    training_set = LabelledImages(torch.from_numpy(images), torch.from_numpy(classes))
    network = _fit_network(context, "classifier", options, training_set, output_count=class_count)
    return export_onnx(network, training_set.images[:_PARITY_CHECK_COUNT])


def _compute_mean_residual(network: nn.Module, training_set: LabelledImages, device: str) -> Tensor:
    stride = 1 + len(training_set.images) // _MAX_BIAS_IMAGE_COUNT
    with torch.no_grad():
        batches = torch.split(training_set.images[::stride], _BATCH_SIZE)
        predictions = torch.cat([network(batch.to(device)).cpu() for batch in batches])
    return (training_set.targets[::stride] - predictions).mean(0)


def _fit_network(
    context: TrainingContext,
    stage: str,
    options: TacevaTrainingOptions,
    training_set: LabelledImages,
    output_count: int,
) -> nn.Module:
    images, targets = training_set
    is_classifier = stage == "classifier"
    is_resnet = options.architecture == "resnet18"
    context.extend_checkpoint_key(options, images[:, ::8, ::8].numpy(), targets.numpy())
    context.make_rng(stage)  # seeds the initial weights
    network: nn.Module
    if is_resnet:
        network = ResNet18(output_count).load_pretrained(options.weights)
    else:
        sample = images[:: 1 + len(images) // _NORMALIZATION_IMAGE_COUNT]
        network = CompactNetwork(sample, output_count, classifies_texture=is_classifier)
    device_type = torch.device(context.device).type
    # On a CPU without native bfloat16, it is emulated and much slower than float32.
    uses_bfloat16 = is_resnet and (device_type == "cuda" or torch.cpu._is_avx512_bf16_supported())
    loss_function = functional.cross_entropy if is_classifier else functional.mse_loss

    def compute_losses(rng: np.random.Generator) -> Losses:
        rows = rng.choice(len(images), _BATCH_SIZE, replace=len(images) < _BATCH_SIZE)
        with torch.autocast(device_type, torch.bfloat16, enabled=uses_bfloat16):
            predictions = network(images[rows].to(context.device))
        return {stage: loss_function(predictions, targets[rows].to(context.device))}

    step_count = math.ceil((options.epochs or _DEFAULT_EPOCHS[options.architecture]) * len(images) / _BATCH_SIZE)
    if not options.epochs:
        step_count = max(step_count, _MIN_STEPS[stage])
    kind = OptimizerKind.ADAMW if is_resnet else OptimizerKind.MUON
    spec = OptimizerSpec(network, _LEARNING_RATES[options.architecture], kind)
    optimize(context, stage, [spec], compute_losses, step_count)
    return network
