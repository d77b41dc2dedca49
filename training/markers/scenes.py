"""Random training scenes, with their ground-truth poses and maps."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from thigmo.realtime.geometry.tip import APEX_DISTANCE_MM, TIP_RADIUS_MM
from thigmo.realtime.markers.outputs import ContactFeature
from thigmo.training.markers.maps import CELL_MM, compute_depth_mm, compute_rays
from thigmo.training.markers.solids import ABSENT_MM, DistractorBatch, SceneBatch, TargetBatch, create_target

_DISTRACTOR_COUNT = 3
_MAX_TILT_RAD = math.radians(28)
# A contact shallower than this counts as none.
_MIN_CONTACT_MM = 0.15
# An edge further from the axis than this fraction of the overlap's radius is outside the real contact.
_MAX_EDGE_FRACTION = 0.7
# Rz at a corner is the mean normal over a circle of this radius, so that it turns smoothly.
_NORMAL_PROBE_MM = 2.0


class SceneLabels(NamedTuple):
    """The ground truth of each scene. Vectors are complex: right + i down.

    Attributes:
        feature: A `ContactFeature` value.
        inward: Unit vector from the edge toward the target.
        tilt: The lateral part of the normal into the target.
    """

    feature: Tensor
    y_mm: Tensor
    inward: Tensor
    indentation_mm: Tensor
    tilt: Tensor
    slide_mm: Tensor
    twist_rad: Tensor


class RandomTensors:
    """Draws tensors of one shape from torch's global generator."""

    def __init__(self, shape: tuple[int, ...], device: torch.device) -> None:
        self.shape, self.device = shape, device

    def draw_uniform(self, low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(self.shape, device=self.device)

    def draw_normal(self, deviation: float) -> Tensor:
        return deviation * torch.randn(self.shape, device=self.device)

    def draw_complex_normal(self, deviation: float) -> Tensor:
        return torch.complex(self.draw_normal(deviation), self.draw_normal(deviation))

    def draw_direction(self) -> Tensor:
        return torch.exp(1j * self.draw_uniform(-math.pi, math.pi))

    def draw_flag(self, probability: float) -> Tensor:
        return self.draw_uniform(0, 1) < probability

    def draw_mixture(self, *ranges: tuple[float, float, float]) -> Tensor:
        """Draw uniformly from one of several ranges, each given as its probability, low and high."""
        choice, result, cumulative = self.draw_uniform(0, 1), self.draw_uniform(0, 0), 0.0
        for probability, low, high in ranges:
            result = torch.where(choice >= cumulative, self.draw_uniform(low, high), result)
            cumulative += probability
        return result


def sample_scenes(shape: tuple[int, int], device: torch.device) -> SceneBatch:
    """Return edges, corners and planes, level or tilted, with and without distractors, and scenes with no target."""
    random = RandomTensors(shape, device)
    kind = random.draw_uniform(0, 1)
    is_edge, has_target = kind < 0.7, kind < 0.86
    depth_mm = random.draw_mixture((0.74, 1.0, 4.5), (0.21, 0.1, 5.5), (0.05, 4.5, 8.0))
    y_mm = random.draw_mixture((0.55, -3.5, 3.5), (0.4, -7.0, 7.0), (0.05, -11.0, 13.0))
    y_mm, inward = torch.where(is_edge, y_mm, 100.0), random.draw_direction()

    is_bent, is_arc = is_edge & random.draw_flag(0.33), random.draw_flag(0.3)
    turn_deg = random.draw_mixture((0.35, 85, 95), (0.15, -100, -80), (0.5, -100, 130)) * is_bent
    radius_mm = torch.where(is_arc, random.draw_uniform(10, 60), random.draw_mixture((0.7, 0, 0), (0.3, 0, 10)))
    top_mm = torch.where(has_target, depth_mm, ABSENT_MM)
    target = create_target(y_mm, inward, top_mm, torch.deg2rad(turn_deg), radius_mm, random.draw_normal(5))

    is_tilted = torch.where(is_edge, random.draw_flag(0.19), has_target & random.draw_flag(0.9))
    tilt_rad = torch.where(is_tilted, _MAX_TILT_RAD * random.draw_uniform(0, 1) ** 0.7, random.draw_normal(0.008))
    tilt = tilt_rad.sin() * random.draw_direction()
    normal = torch.stack([tilt.real, tilt.imag, tilt_rad.cos()], -1)

    is_cluttered = torch.where(has_target, is_edge & ~is_tilted & random.draw_flag(0.5), kind < 0.975)
    distractors = _sample_distractors(y_mm, inward, depth_mm, has_target, is_cluttered)
    is_sliding = random.draw_flag(0.8)
    slide_mm = 6 * random.draw_uniform(0, 1) ** 0.6 * random.draw_direction() * is_sliding
    return SceneBatch(target, distractors, normal, slide_mm, random.draw_normal(math.radians(3.5)) * is_sliding)


def _sample_distractors(
    y_mm: Tensor, inward: Tensor, depth_mm: Tensor, has_target: Tensor, is_cluttered: Tensor
) -> DistractorBatch:
    """Return blocks, bars, domes and probes on the free side of the edge, or anywhere if there is no target."""
    random = RandomTensors((*y_mm.shape, _DISTRACTOR_COUNT), y_mm.device)
    y_mm, inward, depth_mm, has_target = (value[..., None] for value in (y_mm, inward, depth_mm, has_target))
    is_present = random.draw_flag(0.18)
    is_present[..., 0] = True

    half_width_mm = torch.where(has_target, random.draw_uniform(0.8, 7.5), random.draw_uniform(0.6, 5.5))
    is_long = random.draw_flag(0.5) & (has_target | (random.draw_flag(0.3) & (half_width_mm < 2.5)))
    half_length_mm = half_width_mm + is_long * random.draw_uniform(0, 22)
    corner_radius_mm = half_width_mm * random.draw_uniform(0.1, 1.5).clamp(max=1)
    is_domed = torch.where(has_target, random.draw_flag(0.3), random.draw_flag(0.6))
    curvature = is_domed * random.draw_uniform(0, 0.8) / torch.where(is_long, half_length_mm, half_width_mm)
    slot_pitch_mm = (is_long & random.draw_flag(0.15)) * random.draw_uniform(2, 6)

    heading_rad = torch.where(random.draw_flag(0.65), random.draw_normal(0.12), random.draw_uniform(-1.6, 1.6))
    extent_mm = (half_length_mm - corner_radius_mm) * heading_rad.sin().abs() + corner_radius_mm
    extent_mm = extent_mm + (half_width_mm - corner_radius_mm) * heading_rad.cos().abs()
    distance_mm = y_mm + random.draw_mixture((0.6, 0.9, 5.0), (0.4, 0.9, 11.0)) + extent_mm
    adjacent_center = -inward * torch.complex(distance_mm, random.draw_normal(6))
    lone_center = 14 * random.draw_uniform(0, 1) ** 0.6 * random.draw_direction()
    center = torch.where(has_target, adjacent_center, lone_center)

    protrusion_mm = random.draw_mixture((0.85, -0.1, 3.2), (0.15, -1.2, 0.3))
    lone_top_mm = random.draw_uniform(0.2, 5.0) + 0.5 * center.abs() ** 2 / (2 * TIP_RADIUS_MM)
    top_mm = torch.where(has_target, (depth_mm + protrusion_mm).clamp(max=8.5), lone_top_mm)
    return DistractorBatch(
        center,
        1j * inward * torch.exp(1j * heading_rad),
        torch.complex(half_length_mm, half_width_mm),
        corner_radius_mm,
        slot_pitch_mm,
        torch.where(is_present & is_cluttered[..., None], top_mm, ABSENT_MM),
        curvature,
        random.draw_flag(0.15) * random.draw_complex_normal(0.06),
    )


def render_maps(scenes: SceneBatch) -> tuple[Tensor, Tensor]:
    """Return the depth maps in mm of all solids and of the target alone, with the cells flattened."""
    rays, normal = compute_rays(scenes.normal.device), scenes.normal
    center_mm = APEX_DISTANCE_MM - TIP_RADIUS_MM

    def intersect_plane(top_mm: Tensor) -> tuple[Tensor, Tensor]:
        distance_mm = (TIP_RADIUS_MM - top_mm[..., None] + center_mm * normal[..., 2:]) / (normal @ rays.T)
        positions_mm = distance_mm[..., None] * rays - center_mm * rays.new_tensor([0, 0, 1])
        return distance_mm, scenes.project_points(positions_mm)[0]

    def compute_coverage(outline_distance_mm: Tensor) -> Tensor:
        return (0.5 - outline_distance_mm / CELL_MM).clamp(0, 1)

    distance_mm, points = intersect_plane(scenes.target.top_mm)
    target_mm = compute_depth_mm(distance_mm) * compute_coverage(scenes.target.compute_distance(points))
    # Distractors lie only in level scenes, and are projected from the height of the first.
    points = intersect_plane(scenes.distractors.top_mm[..., 0])[1]
    outline_distance_mm, top_mm = scenes.compute_distractor_shapes(points, scenes.target.compute_distance(points))
    distractor_mm = compute_depth_mm(APEX_DISTANCE_MM - top_mm) * compute_coverage(outline_distance_mm)
    return torch.maximum(target_mm, distractor_mm.amax(-2)), target_mm


def label_scenes(scenes: SceneBatch, depth_mm: Tensor, target_depth_mm: Tensor) -> SceneLabels:
    """Return the ground truth of scenes with the maps from `render_maps`."""
    target: TargetBatch = scenes.target
    probes = _NORMAL_PROBE_MM * torch.exp(1j * math.tau * torch.arange(12, device=depth_mm.device) / 12)
    y_mm = -target.compute_distance(probes[:1] * 0)[..., 0]
    inward = torch.sgn(-(target.compute_distance(probes) * probes).sum(-1))
    tilt = torch.complex(scenes.normal[..., 0], scenes.normal[..., 1])
    lowest_point = scenes.project_points(TIP_RADIUS_MM * scenes.normal[..., None, :])[0]
    overlap_radius_mm = (target.top_mm * (2 * TIP_RADIUS_MM - target.top_mm)).relu().sqrt()
    has_edge = -target.compute_distance(lowest_point)[..., 0] < _MAX_EDGE_FRACTION * overlap_radius_mm
    max_depth_mm, touches_target = depth_mm.amax(-1), target_depth_mm.amax(-1) > _MIN_CONTACT_MM
    feature = torch.where(
        touches_target,
        torch.where(has_edge, ContactFeature.EDGE.value, ContactFeature.SURFACE.value),
        torch.where(max_depth_mm > _MIN_CONTACT_MM, ContactFeature.OTHER.value, ContactFeature.NONE.value),
    )
    indentation_mm = torch.where(touches_target, target.top_mm, max_depth_mm)
    return SceneLabels(feature, y_mm, inward, indentation_mm, tilt, scenes.slide_mm, scenes.twist_rad)
