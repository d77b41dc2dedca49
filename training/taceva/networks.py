"""TacEva's ResNet-18, and a compact alternative. Both take square BGR images of uint8."""

from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from thigmo.realtime.errors import ThigmoError
from thigmo.training.saliency.networks import make_convolution

IMAGENET_WEIGHTS = "timm/resnet18.a1_in1k"
_IMAGENET_MEAN = (123.7, 116.3, 103.5)
_IMAGENET_STD = (58.4, 57.1, 57.4)


class Standardised(nn.Module):
    """Converts the output of `network` from standard scores to the targets' units."""

    def __init__(self, network: nn.Module, mean: Tensor, std: Tensor) -> None:
        super().__init__()
        # These attribute names are stored in `regressor.onnx`.
        self.standard = network
        self.mean = nn.Buffer(mean)
        self.spread = nn.Buffer(std)

    def forward(self, images: Tensor) -> Tensor:
        return torch.addcmul(self.mean, self.standard(images), self.spread)


class _BasicBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = out_channels // in_channels
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        # This is built even where it is unused, because its initialization advances the seeded generator.
        projection = [nn.Conv2d(in_channels, out_channels, 1, stride, bias=False), nn.BatchNorm2d(out_channels)]
        self.downsample = nn.Sequential(*projection) if stride > 1 else nn.Sequential()

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.downsample(x) + self.bn2(self.conv2(functional.relu(self.bn1(self.conv1(x))))))


class ResNet18(nn.Module):
    """ResNet-18 (He, Zhang, Ren and Sun, 2016) with the standard layer names, and a head of three dense layers."""

    def __init__(self, output_count: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(_BasicBlock(max(width // 2, 64), width), _BasicBlock(width, width))
            for width in (64, 128, 256, 512)
        )
        self.head = nn.Sequential(
            nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, output_count)
        )

    def forward(self, images: Tensor) -> Tensor:
        mean, std = (torch.tensor(values, device=images.device) for values in (_IMAGENET_MEAN, _IMAGENET_STD))
        x = ((images.float().flip(3) - mean) / std).permute(0, 3, 1, 2)
        x = functional.max_pool2d(functional.relu(self.bn1(self.conv1(x))), 3, 2, 1)
        features = self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3))
        with torch.autocast(images.device.type, enabled=False):
            return torch.as_tensor(self.head(features.float()))

    def load_pretrained(self, weights: str) -> ResNet18:
        """Load the backbone's `weights`, which are "imagenet", "none" or a safetensors file, and return self."""
        if weights == "none":
            return self
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        try:
            path = hf_hub_download(IMAGENET_WEIGHTS, "model.safetensors") if weights == "imagenet" else Path(weights)
            missing = self.load_state_dict(load_file(path), strict=False).missing_keys
        except Exception as error:  # these libraries' errors have no narrower base class
            raise ThigmoError(
                f"cannot load the weights {weights}: {error}. --weights none trains from scratch"
            ) from error
        if missing := [name for name in missing if not name.startswith("head")]:
            raise ThigmoError(f"{weights} is not a ResNet-18: it lacks {missing[0]}")
        return self


class CompactNetwork(nn.Module):
    """A small convolutional network, whose input is normalized by the mean and deviation of `sample_images`.

    With `classifies_texture`, it pools globally, so the output does not depend on the texture's position.
    """

    def __init__(self, sample_images: Tensor, output_count: int, classifies_texture: bool) -> None:
        super().__init__()
        self.mean = nn.Buffer(sample_images.float().mean(0))
        self.gain = nn.Buffer(1 / (sample_images.float() - self.mean).std((0, 1, 2)).clamp(min=1))
        self._classifies_texture = classifies_texture
        pool: nn.Module
        if classifies_texture:
            self._block_px = 2
            widths = [16, 24, 32, 48, 64]
            strides = [2, 2, 2, 2]
            pool = nn.AdaptiveAvgPool2d(1)
            pooled_size = 1
        else:
            self._block_px = 4
            widths = [32, 32, 32, 48]
            strides = [2, 1, 2]
            pool = nn.AvgPool2d(3, 2)
            pooled_size = 3
        packed_channels = sample_images.shape[3] * self._block_px**2
        layers: list[nn.Module] = [make_convolution(packed_channels, widths[0], 1, padding=0), nn.SiLU()]
        for (in_channels, out_channels), stride in zip(pairwise(widths), strides, strict=True):
            layers += [make_convolution(in_channels, out_channels, stride=stride), nn.SiLU()]
        head = nn.Flatten(), nn.Linear(widths[-1] * pooled_size**2, 128), nn.SiLU(), nn.Linear(128, output_count)
        self.body = nn.Sequential(*layers, pool, *head)

    def forward(self, images: Tensor) -> Tensor:
        x = (images.float() - self.mean) * self.gain
        if self._classifies_texture and self.training:  # a flip keeps a grating's spacing and changes its yaw
            x = torch.where(torch.rand(len(x), 1, 1, 1, device=x.device) < 0.5, x, x.flip(1))
        # Rearrange each block of pixels into channels, which backpropagates much faster than a strided convolution.
        grid_size = images.shape[1] // self._block_px
        x = x.reshape(-1, grid_size, self._block_px, grid_size, images.shape[3] * self._block_px)
        return torch.as_tensor(self.body(x.transpose(2, 3).flatten(3).permute(0, 3, 1, 2)))
