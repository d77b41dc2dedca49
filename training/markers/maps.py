"""The geometry of the networks' depth maps, as tensors."""

import torch
from torch import Tensor

from thigmo.models.depth_images import GREY_MM, GREY_PER_MM
from thigmo.realtime.geometry.tip import APEX_DISTANCE_MM, FOCAL_PX, MAP_PX, TIP_RADIUS_MM, WINDOW_PX

_CELL_SLOPE = WINDOW_PX / MAP_PX / FOCAL_PX
# The side of a cell on a top that is indented by 3 mm.
CELL_MM = _CELL_SLOPE * (APEX_DISTANCE_MM - 3)


def compute_rays(device: torch.device) -> Tensor:
    """Return the ray (right, down, 1) through each cell of a map, in row-major order."""
    slopes = _CELL_SLOPE * (torch.arange(MAP_PX, device=device) - (MAP_PX - 1) / 2)
    down, right = torch.meshgrid(slopes, slopes, indexing="ij")
    return torch.stack([right, down, torch.ones_like(down)], -1).reshape(-1, 3)


def compute_skin_distance_mm(device: torch.device) -> Tensor:
    """Return the axial distance at which each cell's ray leaves the undeformed dome."""
    center_mm, squared_length = APEX_DISTANCE_MM - TIP_RADIUS_MM, compute_rays(device).square().sum(-1)
    discriminant = center_mm**2 - squared_length * (center_mm**2 - TIP_RADIUS_MM**2)
    return (center_mm + discriminant.sqrt()) / squared_length


def compute_depth_mm(distance_mm: Tensor) -> Tensor:
    """Return the map value of solids at these axial distances, with the cells in the last dimension."""
    return GREY_MM / GREY_PER_MM * (1 / distance_mm - 1 / compute_skin_distance_mm(distance_mm.device)).relu()
