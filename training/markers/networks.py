"""The marker networks. Each passes an embedding to the next beside its map, since a map holds no shear."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from thigmo.realtime.geometry.tip import APEX_DISTANCE_MM, MAP_PX
from thigmo.realtime.markers.field import COEFFICIENT_COUNT, FIELD_SIZE, ZERNIKE_N
from thigmo.realtime.markers.outputs import EMBEDDING_SIZE, EXPECTATION_SIZE, REGRESSIONS, ContactFeature
from thigmo.realtime.perception import MIN_CONTACT_DEPTH_MM
from thigmo.training.markers.maps import compute_skin_distance_mm

# Maps are predicted as smooth level sets on a coarse grid, whose thresholds give sharp outlines.
_COARSE_PX = 16
# The typical size of each regression.
_SCALES = (3.0, 1.0, 3.0, 1.0, 2.0, 0.2, 0.2, 2.5, 2.5, 0.06)


class _ResidualBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE)
        self.second = nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE)

    def forward(self, embedding: Tensor) -> Tensor:
        return torch.add(embedding, self.second(functional.silu(self.first(embedding))))


class _MapHead(nn.Module):
    """A linear layer onto a coarse grid, and bilinear upsampling as two matrix products."""

    upsampling: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(EMBEDDING_SIZE, _COARSE_PX**2)
        upsampling = functional.interpolate(torch.eye(_COARSE_PX)[None], MAP_PX, mode="linear", align_corners=True)[0]
        self.register_buffer("upsampling", upsampling, persistent=False)

    def forward(self, embedding: Tensor) -> Tensor:
        return torch.matmul(
            self.upsampling.T, self.linear(embedding).view(-1, _COARSE_PX, _COARSE_PX) @ self.upsampling
        )


class MarkerConDepNet(nn.Module):
    """From a displacement field to the depth map of every contact in mm, and an embedding."""

    weights: Tensor
    sag_mm: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("weights", torch.tensor(2 + 2 * ZERNIKE_N).float().repeat(2), persistent=False)
        sag_mm = APEX_DISTANCE_MM - compute_skin_distance_mm(torch.device("cpu"))
        self.register_buffer("sag_mm", sag_mm.view(MAP_PX, MAP_PX), persistent=False)
        self.layers = nn.Sequential(nn.Linear(FIELD_SIZE + 1, EMBEDDING_SIZE), *(_ResidualBlock() for _ in range(3)))
        self.height = _MapHead()
        self.outline = _MapHead()

    def embed_field(self, field: Tensor) -> Tensor:
        """The field's shape and its size are separate inputs, as the size depends most on the sensor."""
        coefficients, descriptor = field[:, : 2 * COEFFICIENT_COUNT], field[:, 2 * COEFFICIENT_COUNT :]
        size = torch.linalg.vector_norm(coefficients, dim=1, keepdim=True) + 0.003
        embedding: Tensor = self.layers(
            torch.cat([coefficients * self.weights / size, descriptor, size.log() + 3.5], 1)
        )
        return embedding

    def decode_depth(self, embedding: Tensor) -> Tensor:
        return torch.relu(self.height(embedding) + (4 - self.sag_mm)) * torch.sigmoid(2 * self.outline(embedding))

    def forward(self, field: Tensor) -> tuple[Tensor, Tensor]:
        embedding = self.embed_field(field)
        return self.decode_depth(embedding), embedding


class MarkerTacSalNet(nn.Module):
    """Masks the depth map down to the target, scaled to 0 to 1. The expected target settles which edge that is."""

    def __init__(self) -> None:
        super().__init__()
        self.expectation = nn.Linear(EXPECTATION_SIZE, EMBEDDING_SIZE, bias=False)
        self.block = _ResidualBlock()
        self.mask = _MapHead()

    def select_target(self, embedding: Tensor, expectation: Tensor) -> Tensor:
        selected: Tensor = self.block(embedding + self.expectation(expectation))
        return selected

    def mask_depth(self, depth_mm: Tensor, target_embedding: Tensor) -> Tensor:
        return depth_mm * torch.sigmoid(2 * self.mask(target_embedding))

    def forward(self, depth_mm: Tensor, embedding: Tensor, expectation: Tensor) -> tuple[Tensor, Tensor]:
        target_embedding = self.select_target(embedding, expectation)
        target_mm = self.mask_depth(depth_mm, target_embedding)
        return target_mm / target_mm.amax((1, 2), keepdim=True).clamp(min=MIN_CONTACT_DEPTH_MM), target_embedding


class MarkerPoseNet(nn.Module):
    """From the target's embedding to the outputs that `thigmo.realtime.markers.outputs` lists."""

    scales: Tensor

    def __init__(self) -> None:
        super().__init__()
        scales = [1.0] * len(ContactFeature) + [*_SCALES] + [1.0] * (2 + len(REGRESSIONS))
        self.register_buffer("scales", torch.tensor(scales), persistent=False)
        self.block = _ResidualBlock()
        self.head = nn.Linear(EMBEDDING_SIZE, len(scales))
        with torch.no_grad():
            self.head.bias[-len(REGRESSIONS) :] = torch.tensor([math.log(scale) for scale in _SCALES])

    def forward(self, target_embedding: Tensor) -> Tensor:
        return torch.mul(self.head(self.block(target_embedding)), self.scales)


class MarkerChain(nn.Module):
    """The three networks, which are trained together."""

    def __init__(self) -> None:
        super().__init__()
        self.condepnet, self.tacsalnet, self.posenet = MarkerConDepNet(), MarkerTacSalNet(), MarkerPoseNet()
