"""Generates training samples: simulated displacement fields with measurement and model errors, and their labels."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from thigmo.models.depth_images import GREY_PER_MM
from thigmo.realtime.markers.field import COEFFICIENT_COUNT, ZERNIKE_M, ZERNIKE_N
from thigmo.realtime.markers.outputs import ContactFeature
from thigmo.training.markers.family import LayoutBatch, sample_layouts, sample_skins
from thigmo.training.markers.fitted_skins import FittedSkin
from thigmo.training.markers.scenes import RandomTensors, SceneLabels, label_scenes, render_maps, sample_scenes
from thigmo.training.markers.skin import ShellModel

_SCENES_PER_SKIN = 64
_MAX_LAYOUT_COUNT = 1024
_INVALID_FRACTION = 0.05
# Centroid noise in units of the field radius: from a raw 640x480 frame to a binarised image of 128 px.
_CENTROID_NOISE_RANGE = (3e-4, 8e-3)
# The largest relative size of each kind of departure from the shell model.
_MODEL_ERROR = 0.15
_DRAG_ERROR_MM = 0.25


class FieldSamples(NamedTuple):
    """A set of samples.

    Attributes:
        coefficients: The complex Zernike coefficients of each field.
        descriptors: The layout descriptor of each sample's sensor.
        maps: Grey levels (sample, 2, cell) of the depth map of all solids, and of the target alone.
    """

    coefficients: Tensor
    descriptors: Tensor
    maps: Tensor
    labels: SceneLabels


@torch.no_grad()
def generate_samples(
    fitted: Sequence[FittedSkin], count: int, seed: int, device: torch.device, on_progress: Callable[[int], None]
) -> FieldSamples:
    """Return at least `count` samples from the family around `fitted`. `on_progress` receives each batch's size."""
    torch.manual_seed(seed)
    rng, model = np.random.default_rng(seed), ShellModel(device)
    skin_count = math.ceil(count / _SCENES_PER_SKIN)
    skins_per_batch = min(512 if device.type == "cuda" else 2, skin_count)
    all_layouts = sample_layouts(min(_MAX_LAYOUT_COUNT, skin_count), rng, device)
    batches = []
    for _ in range(0, skin_count, skins_per_batch):
        chosen = torch.randint(len(all_layouts.positions), (skins_per_batch,), device=device)
        layouts = LayoutBatch(*(values[chosen] for values in all_layouts))
        skins = sample_skins(fitted, skins_per_batch, rng, device)
        random = RandomTensors((skins_per_batch, _SCENES_PER_SKIN), device)
        scenes = sample_scenes((skins_per_batch, _SCENES_PER_SKIN), device)
        deformation = model.solve_contact(skins, scenes, random.draw_complex_normal(_DRAG_ERROR_MM))
        displacements = model.displace_markers(skins, deformation, layouts.positions)
        depth_mm, target_depth_mm = render_maps(scenes)
        labels = label_scenes(scenes, depth_mm, target_depth_mm)

        is_invalid = random.draw_flag(_INVALID_FRACTION)
        displacements = _add_unit_errors(displacements, layouts.positions)
        displacements = torch.where(
            is_invalid[..., None], _corrupt_fields(displacements, layouts.positions), displacements
        )
        coefficients = _add_model_errors(displacements @ layouts.projections)
        coefficients = coefficients + _draw_tracking_errors(displacements.shape, device) @ layouts.projections
        labels = labels._replace(feature=torch.where(is_invalid, ContactFeature.INVALID.value, labels.feature))
        maps = encode_maps(depth_mm, target_depth_mm)
        descriptors = layouts.descriptors[:, None].expand(-1, _SCENES_PER_SKIN, -1)
        batches.append([values.flatten(0, 1) for values in (coefficients, descriptors, maps, *labels)])
        on_progress(skins_per_batch * _SCENES_PER_SKIN)
    coefficients, descriptors, maps, *label_columns = (torch.cat(column) for column in zip(*batches, strict=True))
    return FieldSamples(coefficients, descriptors, maps, SceneLabels(*label_columns))


def encode_maps(depth_mm: Tensor, target_depth_mm: Tensor) -> Tensor:
    """Return `FieldSamples.maps` for the two maps from `render_maps`."""
    return (GREY_PER_MM * torch.stack([depth_mm, target_depth_mm], -2)).round().clamp(max=255).to(torch.uint8)


def _add_unit_errors(displacements: Tensor, positions: Tensor) -> Tensor:
    """Add what breaks a real unit's symmetry, and traces of another contact: hysteresis, or an imperfect reference."""
    skin_count, scene_count, _ = displacements.shape
    per_skin = RandomTensors((skin_count, 1, 1), positions.device)
    per_scene = RandomTensors((skin_count, scene_count, 1), positions.device)
    positions = positions[:, None]
    terms = (positions, positions.conj(), positions**2, positions.conj() ** 2)
    gain = sum(per_skin.draw_complex_normal(_MODEL_ERROR / 6) * term for term in terms)
    displacements = displacements * (1 + per_skin.draw_uniform(0, 1) * gain)
    trace = per_scene.draw_flag(0.4) * per_scene.draw_normal(0.04) * displacements.roll(1, 1)
    return displacements + trace + per_scene.draw_flag(0.5) * per_scene.draw_complex_normal(0.0015)


def _add_model_errors(coefficients: Tensor) -> Tensor:
    """Apply a random rotation-equivariant filter for each skin, and add a smooth random field to each sample."""
    skin_count, scene_count, _ = coefficients.shape
    device = coefficients.device
    n, m = torch.tensor(ZERNIKE_N, device=device), torch.tensor(ZERNIKE_M, device=device)
    is_coupled = (m[:, None] == m) & ((n[:, None] - n).abs() <= 2)
    mixing = torch.randn(skin_count, COEFFICIENT_COUNT, COEFFICIENT_COUNT, device=device) * is_coupled
    mixing = mixing * (_MODEL_ERROR * torch.rand(skin_count, 1, 1, device=device)) * ((1 + n[:, None]) / (1 + n)).sqrt()
    coefficients = coefficients + coefficients @ mixing.to(coefficients.dtype)
    spectrum = (1 + n / 2) ** -2.0
    size = (
        _MODEL_ERROR * torch.rand(skin_count, scene_count, 1, device=device) * coefficients.norm(dim=-1, keepdim=True)
    )
    return torch.add(coefficients, size * spectrum / spectrum.norm() * torch.randn_like(coefficients))


def _draw_tracking_errors(shape: torch.Size, device: torch.device) -> Tensor:
    """Return centroid noise, and the larger errors of markers that merged or were mismatched."""
    per_skin, per_marker = RandomTensors((shape[0], 1, 1), device), RandomTensors(tuple(shape), device)
    low, high = _CENTROID_NOISE_RANGE
    noise = per_skin.draw_uniform(math.log(low), math.log(high)).exp()
    is_outlier = per_marker.draw_uniform(0, 1) < 0.015 * per_skin.draw_uniform(0, 1) ** 3
    return per_marker.draw_complex_normal(1) * torch.where(is_outlier, 0.035, noise)


def _corrupt_fields(displacements: Tensor, positions: Tensor) -> Tensor:
    """Return fields that no skin makes: rotated vectors, a slipped part of the lattice, a moved camera, or waves."""
    random = RandomTensors((*displacements.shape[:2], 1), positions.device)
    positions = positions[:, None]
    size = random.draw_uniform(0.015, 0.1)
    rms = displacements.abs().square().mean(-1, keepdim=True).sqrt()
    rotated = displacements * (size / rms.clamp(min=1e-6)) * torch.exp(1j * random.draw_uniform(1, math.tau - 1))
    has_slipped = (positions * random.draw_direction()).real > random.draw_uniform(-0.7, 0.5)
    slipped = displacements + has_slipped * random.draw_uniform(0.08, 0.18) * random.draw_direction()
    moved = size * (random.draw_complex_normal(0.6) + random.draw_direction() * positions) + 0.3 * displacements
    waves = sum(
        random.draw_complex_normal(0.5) * torch.exp(1j * (positions * random.draw_complex_normal(4)).real)
        for _ in range(4)
    )
    scrambled = size * torch.randn_like(displacements) + displacements
    result, choice = rotated, random.draw_uniform(0, 5)
    for index, candidate in enumerate((slipped, moved, size * waves, scrambled), 1):
        result = torch.where(choice >= index, candidate, result)
    return result
