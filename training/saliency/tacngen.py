"""TacNGen: a variational autoencoder over cone contacts, whose decoder generates noise for TacSalNet."""

import numpy as np
import torch
from torch import Tensor, nn

from thigmo.models.depth_images import convert_depth_to_map
from thigmo.models.sim.geometry.depth_renderer import render_depth_image
from thigmo.training.engine.context import TrainingContext
from thigmo.training.engine.onnx_export import export_onnx
from thigmo.training.engine.optimizers import OptimizerSpec
from thigmo.training.engine.training_loop import Losses, optimize
from thigmo.training.saliency.networks import make_convolution
from thigmo.training.synthetic.scene_generator import generate_random_cone

LATENT_SIZE = 8
_MAX_CONE_COUNT = 10_000
_BATCH_SIZE = 64
_LEARNING_RATE = 0.005
_PARITY_CHECK_COUNT = 8
# The paper's alpha: the weight of the KL divergence, relative to a map's summed squared error in mm².
_KL_WEIGHT = 1.0


class TacNGen(nn.Module):
    """The decoder, which maps a standard normal latent vector to a depth map in mm."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(LATENT_SIZE, 48),
            nn.SiLU(),
            nn.Linear(48, 16 * 5 * 5),
            nn.SiLU(),
            nn.Unflatten(1, (16, 5, 5)),
            nn.Upsample(scale_factor=2),
            make_convolution(16, 24),
            nn.ReLU(),
            make_convolution(24, 16, gain=0.3),
            nn.PixelShuffle(4),
        )

    def forward(self, latent: Tensor) -> Tensor:
        return torch.relu(self.body(latent))


def fit_tacngen(context: TrainingContext, step_count: int) -> bytes:
    """Train the autoencoder for `step_count` steps on random cones, and return its decoder as ONNX."""
    rng = context.make_rng("cones")
    cones = (generate_random_cone(rng) for _ in range(min(_MAX_CONE_COUNT, step_count * _BATCH_SIZE)))
    cones_mm = np.array([convert_depth_to_map(render_depth_image([cone])) for cone in cones])
    decoder = TacNGen()
    encoder = nn.Sequential(
        make_convolution(1, 16, 6, stride=4, gain=0.5),
        nn.ReLU(),
        make_convolution(16, 32, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 5 * 5, 64),
        nn.SiLU(),
        nn.Linear(64, 2 * LATENT_SIZE),
    )

    def compute_losses(rng: np.random.Generator) -> Losses:
        true_mm = context.to_tensor(cones_mm[rng.integers(len(cones_mm), size=_BATCH_SIZE), None])
        mean, log_variance = encoder(true_mm).chunk(2, 1)
        decoded_mm = decoder.body(mean + torch.randn_like(mean) * (log_variance / 2).exp())
        errors_mm = torch.where(true_mm > 0, decoded_mm, decoded_mm.relu()) - true_mm
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        return {"reconstruction": errors_mm.square().sum() / _BATCH_SIZE, "kl": _KL_WEIGHT * divergence / _BATCH_SIZE}

    specs = [OptimizerSpec(encoder, _LEARNING_RATE), OptimizerSpec(decoder, _LEARNING_RATE)]
    optimize(context, "tacngen", specs, compute_losses, step_count)
    return export_onnx(decoder, torch.randn(_PARITY_CHECK_COUNT, LATENT_SIZE))
