"""Batches of scenes as tensors: a target with a rounded corner, and distractors beside it.

Points are complex numbers in millimetres, right + i down, in the plane of the target's top. The origin lies under the
dome's apex, and heights are measured from the dome's lowest point. Every tensor starts with the batch dimensions.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from thigmo.realtime.geometry.tip import TIP_RADIUS_MM

# The height of a solid that is not in the scene.
ABSENT_MM = -50.0
_MIN_GAP_MM = 0.7

# The skin cannot follow a vertical wall. A finite slope also makes the contact vary smoothly between nodes.
_WALL_SLOPE = 1.5


class TargetBatch(NamedTuple):
    """A level top bounded by two lines that meet in an arc.

    Attributes:
        arc_center: Center of the arc.
        bisector: Unit vector from the arc's center to its middle.
        turn_rad: Angle between the lines. It is positive for a convex corner and 0 for a straight edge.
        radius_mm: Radius of the arc.
        top_mm: Penetration of the top's plane.
    """

    arc_center: Tensor
    bisector: Tensor
    turn_rad: Tensor
    radius_mm: Tensor
    top_mm: Tensor

    def compute_distance(self, points: Tensor) -> Tensor:
        """Return the signed distance in mm from each point, in the last dimension, to the outline; negative inside."""
        local = (points - self.arc_center[..., None]) * self.bisector[..., None].conj()
        half_turn = self.turn_rad.abs()[..., None] / 2
        along, across = local.real, local.imag.abs()
        on_arc = across * half_turn.cos() < along * half_turn.sin()
        distance = torch.where(on_arc, local.abs(), along * half_turn.cos() + across * half_turn.sin())
        return (distance - self.radius_mm[..., None]) * torch.where(self.turn_rad < 0, -1.0, 1.0)[..., None]


class DistractorBatch(NamedTuple):
    """Rounded boxes, with one more dimension than the batch for the objects of a scene.

    Attributes:
        center: Center of the box.
        axis: Unit vector along its length.
        half_size_mm: Half its length + i half its width.
        corner_radius_mm: Radius of its corners. A disc has half its width.
        slot_pitch_mm: Spacing of slots across the box, or 0 for none.
        top_mm: Height at the center.
        curvature: The top falls by this times the squared distance from the center, per mm.
        slope: The top's gradient.
    """

    center: Tensor
    axis: Tensor
    half_size_mm: Tensor
    corner_radius_mm: Tensor
    slot_pitch_mm: Tensor
    top_mm: Tensor
    curvature: Tensor
    slope: Tensor

    def compute_shape(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the signed distance to each outline and the height of each top, with shape (..., object, point)."""
        center, axis, half_size, corner_radius, pitch, top, curvature, slope = (value[..., None] for value in self)
        local = (points - center) * axis.conj()
        x, y = local.real, local.imag
        excess_x, excess_y = x.abs() - half_size.real + corner_radius, y.abs() - half_size.imag + corner_radius
        outside = torch.hypot(excess_x.relu(), excess_y.relu())
        distance = outside + torch.maximum(excess_x, excess_y).clamp(max=0) - corner_radius
        tooth_distance = (torch.remainder(x, pitch.clamp(min=0.1)) - pitch / 2).abs() - pitch / 4
        distance = torch.where(pitch > 0, torch.maximum(distance, tooth_distance), distance)
        return distance, top - curvature * (x * x + y * y) + slope.real * x + slope.imag * y


class SceneBatch(NamedTuple):
    """Solids and the sensor's motion.

    Attributes:
        normal: The normal into the target's top, in the sensor's axes (right, down, toward the apex).
        slide_mm: The sensor's translation since contact.
        twist_rad: The sensor's rotation since contact, from right toward down.
    """

    target: TargetBatch
    distractors: DistractorBatch
    normal: Tensor
    slide_mm: Tensor
    twist_rad: Tensor

    def compute_height(self, points: Tensor) -> Tensor:
        """Return the height in mm of the highest solid at each point."""
        target_distance = self.target.compute_distance(points)
        distance, top = self.compute_distractor_shapes(points, target_distance)
        distractor_height = (top - _WALL_SLOPE * distance.relu()).amax(-2)
        return torch.maximum(self.target.top_mm[..., None] - _WALL_SLOPE * target_distance.relu(), distractor_height)

    def compute_distractor_shapes(self, points: Tensor, target_distance: Tensor) -> tuple[Tensor, Tensor]:
        """Return `DistractorBatch.compute_shape`, with each outline cut back to leave a gap to the target."""
        distance, top = self.distractors.compute_shape(points[..., None, :])
        clearance = torch.where(self.target.top_mm[..., None] > ABSENT_MM, target_distance, -ABSENT_MM)
        return torch.maximum(distance, _MIN_GAP_MM - clearance[..., None, :]), top

    def project_points(self, positions_mm: Tensor) -> tuple[Tensor, Tensor]:
        """Return the points and heights of positions (..., point, 3) about the dome's center in the sensor's axes."""
        tilt = torch.complex(self.normal[..., 0], self.normal[..., 1])[..., None]
        lateral, axial = torch.complex(positions_mm[..., 0], positions_mm[..., 1]), positions_mm[..., 2]
        cosine, along_tilt = self.normal[..., 2:], (lateral * tilt.conj()).real
        points = lateral - tilt * (along_tilt / (1 + cosine) + axial - TIP_RADIUS_MM)
        return points, TIP_RADIUS_MM - along_tilt - cosine * axial


def create_target(
    y_mm: Tensor, inward: Tensor, top_mm: Tensor, turn_rad: Tensor, radius_mm: Tensor, along_mm: Tensor
) -> TargetBatch:
    """Return a target whose edge, `along_mm` past its arc's middle, is `y_mm` from the origin with normal `inward`."""
    side, half_turn = torch.where(turn_rad < 0, -1.0, 1.0), turn_rad.abs() / 2
    angle = torch.clamp(along_mm / radius_mm.clamp(min=1e-6), -half_turn, half_turn)
    radial = -side * inward
    arc_center = -y_mm * inward - radial * torch.complex(radius_mm, along_mm - angle * radius_mm)
    return TargetBatch(arc_center, radial * torch.exp(-1j * angle), turn_rad, radius_mm, top_mm)


def compute_normal(rx_rad: Tensor, ry_rad: Tensor) -> Tensor:
    """Return `SceneBatch.normal` for a sensor that is rotated by Ry(`ry_rad`) Rx(`rx_rad`) about the image's axes."""
    return torch.stack([-ry_rad.sin(), ry_rad.cos() * rx_rad.sin(), ry_rad.cos() * rx_rad.cos()], -1)
