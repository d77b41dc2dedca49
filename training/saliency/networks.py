"""The compact ConDepNet, TacSalNet and PoseNet.

They have no normalization layers, so training can continue from the weights in a bundle's ONNX files. Those weights are
stored under the torch attribute names, which therefore must not change.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from thigmo.models.depth_images import GREY_PER_MM, SKIN_SAG_MM
from thigmo.realtime.geometry.tip import MAP_PX
from thigmo.realtime.perception import MIN_CONTACT_DEPTH_MM

MAX_DEPTH_MM = 255 / GREY_PER_MM


def make_convolution(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, padding: int = 1, gain: float = 1.0
) -> nn.Conv2d:
    """Return a convolution with He-normal initial weights, scaled by `gain`."""
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding)
    nn.init.normal_(layer.weight, std=gain * (2 / (in_channels * kernel_size * kernel_size)) ** 0.5)
    return layer


def normalize_min_max(depth_mm: Tensor) -> Tensor:
    """Scale each map to a maximum of 1, as `perception.normalize_depth` does for arrays."""
    return depth_mm / depth_mm.amax((2, 3), keepdim=True).clamp(min=MIN_CONTACT_DEPTH_MM)


def _pack_blocks(maps: Tensor) -> Tensor:
    """Rearrange each 4x4 block into channels, which backpropagates much faster than a strided convolution."""
    return functional.pixel_unshuffle(maps.contiguous(), 4).contiguous(memory_format=torch.channels_last)


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = make_convolution(width, width, gain=0.4)

    def forward(self, x: Tensor) -> Tensor:
        return functional.silu(x + self.conv(x))


class _GlobalContext(nn.Module):
    """Adds global context: the output of dense layers that see the whole feature map."""

    def __init__(self, width: int, grid_size: int, hidden_width: int) -> None:
        super().__init__()
        self.inner = nn.Sequential(
            make_convolution(width, 16, 1, padding=0),
            nn.Flatten(),
            nn.Linear(16 * grid_size**2, hidden_width),
            nn.SiLU(),
            nn.Linear(hidden_width, 16 * grid_size**2),
            nn.SiLU(),
            nn.Unflatten(1, (16, grid_size, grid_size)),
            make_convolution(16, width, 1, padding=0, gain=0.3),
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(x, self.inner(x))


class _Bottleneck(nn.Module):
    """One U-Net level: adds features that are computed at half the resolution."""

    def __init__(self, width: int, inner_width: int, grid_size: int, hidden_width: int) -> None:
        super().__init__()
        self.inner = nn.Sequential(
            make_convolution(width, inner_width, stride=2),
            nn.SiLU(),
            _Residual(inner_width),
            _GlobalContext(inner_width, grid_size, hidden_width),
            _Residual(inner_width),
            _Residual(inner_width),
            make_convolution(inner_width, width, 1, padding=0, gain=0.5),
            nn.Upsample(scale_factor=2),
        )

    def forward(self, x: Tensor) -> Tensor:
        return functional.silu(x + self.inner(x))


class MapNet(nn.Module):
    """A network whose output is a map. Losses use the unclipped output, because clipping zeroes the gradient."""

    def forward_unclipped(self, x: Tensor) -> Tensor:
        """Return the maps for the batch `x`, before they are clipped."""
        raise NotImplementedError

    def clip_output(self, unclipped: Tensor) -> Tensor:
        """Limit `unclipped` to the valid range of the map."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.clip_output(self.forward_unclipped(x))


class ConDepNet(MapNet):
    """Maps a tactile image (uint8) to a contact depth map in mm."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = make_convolution(1, 16, 8, stride=4, padding=0)
        # Pins rest at fixed positions, so each cell has its own gain and bias for the stem's filters.
        self.cell_gain = nn.Parameter(torch.ones(1, 16, 24, 24))
        self.cell_bias = nn.Parameter(torch.zeros(1, 16, 24, 24))
        self.body = nn.Sequential(
            nn.SiLU(),
            make_convolution(16, 32, stride=2),
            nn.SiLU(),
            _Residual(32),
            _Bottleneck(32, 64, grid_size=6, hidden_width=128),
            make_convolution(32, 48, padding=0),
            nn.SiLU(),
            make_convolution(48, 16, 1, padding=0, gain=0.1),
            nn.PixelShuffle(4),
        )

    def forward_unclipped(self, x: Tensor) -> Tensor:
        pins = x[:, :, 14:114, 14:114].float() * (2 / 255)
        features = self.stem(pins).contiguous(memory_format=torch.channels_last)
        depth_mm: Tensor = self.body(features * self.cell_gain + self.cell_bias)
        return depth_mm

    def clip_output(self, unclipped: Tensor) -> Tensor:
        return unclipped.clamp(0.0, MAX_DEPTH_MM)


class TacSalNet(MapNet):
    """Maps a depth map in mm to a saliency map from 0 to 1: it masks the depth, corrects it and normalizes it."""

    sag_mm: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("sag_mm", torch.tensor(SKIN_SAG_MM).view(1, 1, MAP_PX, MAP_PX), persistent=False)
        self.stem = make_convolution(2 * 4 * 4, 32, gain=0.4)
        self.cell_bias = nn.Parameter(torch.zeros(1, 32, MAP_PX // 4, MAP_PX // 4))
        self.body = nn.Sequential(
            nn.SiLU(),
            _Residual(32),
            _Bottleneck(32, 48, grid_size=5, hidden_width=48),
            _Residual(32),
            make_convolution(32, 32, 1, padding=0, gain=0.1),
            nn.PixelShuffle(4),
        )

    def forward_unclipped(self, x: Tensor) -> Tensor:
        # Depth plus the dome's sag is the height of the touched surface, which is constant on a level object.
        height_mm = x + self.sag_mm * (4 * x).clamp(max=1.0)
        features = self.stem(_pack_blocks(torch.cat([x, height_mm], 1)))
        mask_logits, correction_mm = self.body(features + self.cell_bias).contiguous().chunk(2, 1)
        return normalize_min_max(torch.sigmoid(4 * mask_logits) * x + correction_mm / 4)

    def clip_output(self, unclipped: Tensor) -> Tensor:
        return unclipped.relu()


class PoseNet(nn.Module):
    """Maps a saliency map to y (mm), sin Rz, cos Rz, indentation (mm) and the logit of the edge confidence."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            make_convolution(4 * 4, 16),
            nn.SiLU(),
            make_convolution(16, 32, stride=2),
            nn.SiLU(),
            nn.Flatten(),
            nn.Linear(32 * 5 * 5, 96),
            nn.SiLU(),
            nn.Linear(96, 96),
            nn.SiLU(),
            nn.Linear(96, 96),
            nn.SiLU(),
            nn.Linear(96, 5),
        )

    def forward(self, x: Tensor) -> Tensor:
        pose: Tensor = self.body(_pack_blocks(x))
        return pose
