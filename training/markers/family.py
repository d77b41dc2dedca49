"""The family of simulated sensors: random skins around those fitted to real ones, and random marker layouts."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.markers.field import ComplexArray, compute_projection, describe_layout, normalize_layout
from thigmo.training.markers.fitted_skins import FittedSkin
from thigmo.training.markers.skin import SkinConstants


class ConstantPrior(NamedTuple):
    """A constant's plausible values before any fit: a normal distribution, of its logarithm if `is_positive`."""

    center: float
    deviation: float
    is_positive: bool = False


PRIORS = {
    "gel_mm": ConstantPrior(4, 1, True),
    "tension_mm": ConstantPrior(4, 1, True),
    "bending_mm": ConstantPrior(2, 0.7, True),
    "bulk_stiffness": ConstantPrior(3, 1.5, True),
    "depth_exponent": ConstantPrior(0, 0.3),
    "normal_blend": ConstantPrior(0.2, 0.5),
    "normal_blend_rise": ConstantPrior(0.5, 1),
    "stick_gain": ConstantPrior(0.6, 0.5, True),
    "slip_mm": ConstantPrior(1.5, 0.7, True),
    "slip_exponent": ConstantPrior(0.5, 0.4, True),
    "drag_decay_mm": ConstantPrior(20, 1, True),
    "twist_gain": ConstantPrior(0.15, 0.3),
    "wedge_gain": ConstantPrior(0.5, 2),
    "translation_gain": ConstantPrior(0.5, 0.7),
    "pile_up_mm": ConstantPrior(0, 4),
    "reach_deg": ConstantPrior(62, 0.15, True),
    "camera_mm": ConstantPrior(45, 0.4, True),
    "lens_distortion": ConstantPrior(0.2, 0.2),
    "lever_mm": ConstantPrior(3, 0.6, True),
    "lever_rim_gain": ConstantPrior(0, 1),
    "lever_smoothing_mm": ConstantPrior(0.8, 0.6, True),
    "near_flow_gain": ConstantPrior(0, 1),
    "near_flow_mm": ConstantPrior(3, 0.4, True),
    "far_flow_gain": ConstantPrior(0.3, 1),
    "far_flow_mm": ConstantPrior(12, 0.4, True),
    "marker_drag_gain": ConstantPrior(1, 0.3, True),
    "contact_drag_gain": ConstantPrior(0, 0.4),
    "drag_dilation_mm": ConstantPrior(0, 2),
}
_CENTERS, _DEVIATIONS, _IS_POSITIVE = np.array([PRIORS[name] for name in SkinConstants._fields]).T
# A skin's constants depart from a fitted skin's with at most this fraction of the prior's deviation.
_FAMILY_WIDTH = 0.4
_OTHER_FRICTION_FRACTION = 0.6
_MAX_MARKER_COUNT = 400
_CENTER_ERROR = 0.008


class LayoutBatch(NamedTuple):
    """Marker layouts, padded with markers that their projections ignore.

    Attributes:
        positions: Complex rest positions (layout, marker) about the dome's axis.
        projections: Matrices (layout, marker, coefficient) from displacements to the field.
        descriptors: The networks' layout descriptors.
    """

    positions: Tensor
    projections: Tensor
    descriptors: Tensor


def standardize_constants(constants: Mapping[str, float]) -> Float64Array:
    """Return each constant's distance from its prior's center, in deviations."""
    values = np.array([constants[name] for name in SkinConstants._fields])
    ratios = np.divide(values, _CENTERS, out=np.ones_like(values), where=_IS_POSITIVE > 0)
    return np.asarray(np.where(_IS_POSITIVE, np.log(ratios), values - _CENTERS) / _DEVIATIONS)


def create_constants(standardized: Float64Array, device: torch.device) -> SkinConstants:
    """Invert `standardize_constants` for an array of shape (skin, constant)."""
    offsets = standardized * _DEVIATIONS
    values = np.where(_IS_POSITIVE, _CENTERS * np.exp(offsets), _CENTERS + offsets)
    return SkinConstants(*torch.tensor(values.T[:, :, None, None], dtype=torch.float32, device=device))


def sample_skins(
    fitted: Sequence[FittedSkin], count: int, rng: np.random.Generator, device: torch.device
) -> SkinConstants:
    """Return `count` skins, each a random departure from one of `fitted`."""
    weights = np.array([skin.weight for skin in fitted])
    centers = rng.choice([standardize_constants(skin.constants) for skin in fitted], count, p=weights / weights.sum())
    widths = _FAMILY_WIDTH * rng.uniform(0.25, 1, (count, 1))
    standardized = centers + widths * rng.normal(size=centers.shape).clip(-2.5, 2.5)
    # Friction also depends on the object, so it varies further than the skin's own constants.
    friction = rng.uniform(-0.5, 1.1, count) * (rng.random(count) < _OTHER_FRICTION_FRACTION)
    standardized[:, SkinConstants._fields.index("slip_mm")] += friction
    return create_constants(standardized, device)


def sample_layouts(count: int, rng: np.random.Generator, device: torch.device) -> LayoutBatch:
    """Return layouts of 60 to 400 markers: rings, hexagons, grids and spirals, distorted and with some missing."""
    layouts = []
    for _ in range(count):
        lattice = _sample_lattice(rng)
        positions, _ = normalize_layout(np.column_stack([lattice.real, lattice.imag]))
        padding = (0, _MAX_MARKER_COUNT - len(positions))
        projection = np.pad(compute_projection(positions).T, (padding, (0, 0)))
        center_error = complex(*rng.normal(0, _CENTER_ERROR, 2))
        layouts.append((np.pad(positions + center_error, padding, "edge"), projection, describe_layout(positions)))
    dtypes = (torch.complex64, torch.complex64, torch.float32)
    columns = zip(zip(*layouts, strict=True), dtypes, strict=True)
    return LayoutBatch(*(torch.tensor(np.array(values), dtype=dtype, device=device) for values, dtype in columns))


def _sample_lattice(rng: np.random.Generator) -> ComplexArray:
    kind = rng.choice(["rings", "hexagon", "grid", "spiral"], p=[0.54, 0.34, 0.06, 0.06])
    distortion = rng.uniform(-0.15, 0.15)
    if kind == "rings":
        ring_count = rng.choice([5, 6, 7, 8, 9, 10, 11], p=[0.04, 0.1, 0.06, 0.15, 0.1, 0.5, 0.05])
        rings = [ring * np.exp(1j * math.tau * np.arange(6 * ring) / (6 * ring)) for ring in range(1, ring_count + 1)]
        lattice = np.concatenate([[0], *rings])
    elif kind == "hexagon":
        ring_count, distortion = rng.choice([5, 6, 7, 8, 10], p=[0.08, 0.7, 0.08, 0.07, 0.07]), rng.uniform(-0.05, 0.45)
        first, second = np.mgrid[-ring_count : ring_count + 1, -ring_count : ring_count + 1]
        lattice = (first + second * np.exp(1j * math.pi / 3))[np.abs(first + second) <= ring_count]
    elif kind == "grid":
        grid = np.add.outer(np.arange(-11, 12), 1j * np.arange(-11, 12))
        lattice = grid[np.abs(grid) < rng.uniform(4.6, 11)]
    else:
        index = np.arange(rng.integers(70, _MAX_MARKER_COUNT))
        lattice = np.sqrt(index + 0.5) * np.exp(1j * math.pi * (3 - math.sqrt(5)) * index)
    lattice = lattice / np.abs(lattice).max()
    lattice = lattice * (1 + distortion * (np.abs(lattice) ** 2 - 1)) * np.exp(1j * rng.uniform(0, math.tau))
    lattice = lattice + rng.uniform(0, 0.006) * (rng.normal(size=(len(lattice), 2)) @ [1, 1j])
    return np.asarray(lattice[rng.random(len(lattice)) > 0.03 * rng.random() ** 3])
