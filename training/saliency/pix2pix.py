"""The saliency paper's pix2pix: its U-Net generator, and the patch discriminator of its objective."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize
from torch.nn.utils.parametrizations import spectral_norm

from thigmo.models.depth_images import GENERATOR_WIDTHS
from thigmo.realtime.config.sensor import TACTILE_PX
from thigmo.realtime.geometry.tip import MAP_PX, WINDOW_PX
from thigmo.training.saliency.networks import MAX_DEPTH_MM, MapNet

# The paper weights the L1 loss 100 times as heavily, averaged over whole images. A map covers only their centre.
ADVERSARIAL_WEIGHT = (TACTILE_PX / WINDOW_PX) ** 2 / 100
_MARGIN_PX = (TACTILE_PX - WINDOW_PX) // 2
_FIRST_DROPOUT_LEVEL = 3


def _convert_to_image(x: Tensor, full_scale: float) -> Tensor:
    """Convert a batch of tactile images, or of maps whose maximum is `full_scale`, to 128 px images from 0 to 1."""
    if x.shape[-1] == TACTILE_PX:
        return x.float() / 255
    return functional.pad(functional.interpolate(x / full_scale, WINDOW_PX, mode="bilinear"), [_MARGIN_PX] * 4)


def _initialize_weights(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.normal_(layer.weight, std=0.02)


class PaperGenerator(MapNet):
    """A U-Net of 41.8 M parameters. Its 128 px output is reduced to a map whose maximum is `full_scale`."""

    def __init__(self, full_scale: float) -> None:
        super().__init__()
        self.full_scale = full_scale
        self.down = nn.ModuleList()
        self.up = nn.ModuleList()
        last_level = len(GENERATOR_WIDTHS) - 1
        for level, (in_channels, out_channels) in enumerate(pairwise((1, *GENERATOR_WIDTHS))):
            norm = nn.InstanceNorm2d(out_channels) if 0 < level < last_level else nn.Identity()
            dropout = 0.5 if level >= _FIRST_DROPOUT_LEVEL else 0.0
            downsample = nn.Conv2d(in_channels, out_channels, 4, 2, 1, bias=False)
            self.down.append(nn.Sequential(downsample, norm, nn.LeakyReLU(0.2), nn.Dropout(dropout)))
            if level:
                width_with_skip = out_channels if level == last_level else 2 * out_channels
                upsample = nn.ConvTranspose2d(width_with_skip, in_channels, 4, 2, 1, bias=False)
                self.up.insert(0, nn.Sequential(upsample, nn.ReLU(), nn.Dropout(dropout)))
        self.head = nn.Sequential(
            nn.Upsample(scale_factor=2),
            nn.ZeroPad2d((1, 0, 1, 0)),
            nn.Conv2d(2 * GENERATOR_WIDTHS[0], 1, 4, padding=1),
            nn.Tanh(),
        )
        _initialize_weights(self)

    def set_spectral_norm(self, enabled: bool) -> None:
        """Enable spectral normalization for training, or fold it into the weights afterwards."""
        for layer in [layer for layer in self.up.modules() if isinstance(layer, nn.ConvTranspose2d)]:
            if enabled:
                spectral_norm(layer)
            else:
                parametrize.remove_parametrizations(layer, "weight")

    def forward_unclipped(self, x: Tensor) -> Tensor:
        x = _convert_to_image(x, MAX_DEPTH_MM)
        skips = []
        for layer in self.down:
            x = layer(x)
            skips.append(x)
        for layer, skip in zip(self.up, reversed(skips[:-1]), strict=True):
            x = torch.cat([layer(x), skip], 1)
        window = self.head(x)[:, :, _MARGIN_PX:-_MARGIN_PX, _MARGIN_PX:-_MARGIN_PX]
        return functional.avg_pool2d(window, WINDOW_PX // MAP_PX) * self.full_scale

    def clip_output(self, unclipped: Tensor) -> Tensor:
        return unclipped.relu()


class PatchDiscriminator(nn.Module):
    """Scores patches of a map, given its input: at 128 px if `paper`, or else with fewer channels at map size."""

    def __init__(self, full_scale: float, paper: bool) -> None:
        super().__init__()
        self.full_scale = full_scale
        self._is_paper_size = paper
        widths = (2, 64, 128, 256, 512) if paper else (2, 16, 32, 64)
        convolutions = [nn.Conv2d(in_channels, out_channels, 4, 2, 1) for in_channels, out_channels in pairwise(widths)]
        self.body = nn.Sequential(
            *(layer for conv in convolutions for layer in (conv, nn.LeakyReLU(0.2))),
            nn.ZeroPad2d((1, 0, 1, 0)),
            nn.Conv2d(widths[-1], 1, 4, padding=1, bias=False),
        )
        _initialize_weights(self)
        for conv in convolutions[1:]:
            spectral_norm(conv)

    def forward(self, inputs: Tensor, maps: Tensor) -> Tensor:
        if self._is_paper_size:
            pair = [_convert_to_image(inputs, MAX_DEPTH_MM), _convert_to_image(maps, self.full_scale)]
        else:
            scale = MAX_DEPTH_MM if inputs.is_floating_point() else 255
            pair = [functional.adaptive_avg_pool2d(inputs / scale, MAP_PX), maps / self.full_scale]
        patch_scores: Tensor = self.body(torch.cat(pair, 1))
        return patch_scores

    def compute_losses(self, inputs: Tensor, predicted: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return the generator's and the discriminator's least-squares losses. Each trains only its own network."""
        inputs = inputs.detach()
        generator_loss = (self.requires_grad_(False)(inputs, predicted) - 1).square().mean()
        target_scores = self.requires_grad_(True)(inputs, target)
        predicted_scores = self(inputs, predicted.detach())
        discriminator_loss = ((target_scores - 1).square().mean() + predicted_scores.square().mean()) / 2
        return ADVERSARIAL_WEIGHT * self.full_scale * generator_loss, discriminator_loss
