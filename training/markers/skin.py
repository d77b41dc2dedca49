"""A hemispherical shell on gel, with pins on its inside and a camera behind it.

The shell's deflection is a sum of spherical harmonics that vanish at the clamped rim. Its stiffness is diagonal in
them, apart from the gel's resistance to a change of volume. Contact is a quadratic programme on that stiffness, solved
by ADMM. Friction drags the skin until it slips. Pins follow the deformed shell's normal, and the gel's flow.

Tensors have the dimensions (skin, scene, ...): each skin has its own constants and layout, and meets several scenes.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import sph_legendre_p
from torch import Tensor
from torch.nn.functional import normalize

from thigmo.realtime.geometry.tip import TIP_RADIUS_MM
from thigmo.training.markers.solids import SceneBatch

_MAX_DEGREE = 32
_NODE_COUNT = 1200
_NODE_CAP_RAD = math.radians(62)
_TABLE_SIZE = 512
_ADMM_ITERATIONS = 20
_ADMM_RELAXATION = 1.7
# The ADMM penalty is the stiffness at this wavenumber.
_ADMM_WAVENUMBER_PER_MM = 0.7
_MARKER_RADIUS_MM = TIP_RADIUS_MM - 3.5
# The contact at which the constants that scale with depth and load are stated.
_NOMINAL_DEPTH_MM, _NOMINAL_VOLUME_MM3 = 3.0, 250.0


class SkinConstants(NamedTuple):
    """One sensor's mechanics and optics. Each is a tensor with shape (skin, 1, 1)."""

    # Stiffness: length scales of the gel's shear, the shell's tension and its bending, and the gel's bulk stiffness.
    gel_mm: Tensor
    tension_mm: Tensor
    bending_mm: Tensor
    bulk_stiffness: Tensor
    # The length scales grow with the depth to this power.
    depth_exponent: Tensor
    # Skin moves along the contact's normal at 0 and along its own at 1: in the contact, and the rise away from it.
    normal_blend: Tensor
    normal_blend_rise: Tensor
    # Friction: drag per mm of slide, the drag at which the skin slips, its growth with load, and its decay length.
    stick_gain: Tensor
    slip_mm: Tensor
    slip_exponent: Tensor
    drag_decay_mm: Tensor
    twist_gain: Tensor
    # Sideways push of an off-center contact, and the dome's translation and pile-up ahead of a drag.
    wedge_gain: Tensor
    translation_gain: Tensor
    pile_up_mm: Tensor
    # Optics: polar angle of the outermost markers, the camera's distance from the apex, and radial lens distortion.
    reach_deg: Tensor
    camera_mm: Tensor
    lens_distortion: Tensor
    # Pins: lever arm, its change toward the rim, and the length over which a pin averages the slope.
    lever_mm: Tensor
    lever_rim_gain: Tensor
    lever_smoothing_mm: Tensor
    # Gel flow away from an indentation, at two length scales.
    near_flow_gain: Tensor
    near_flow_mm: Tensor
    far_flow_gain: Tensor
    far_flow_mm: Tensor
    # Marker motion under drag: overall, extra within the contact, and the compressible part.
    marker_drag_gain: Tensor
    contact_drag_gain: Tensor
    drag_dilation_mm: Tensor


class ShellDeformation(NamedTuple):
    """A solved contact. The first four are modal amplitudes, and the last two are vectors in the sensor's axes."""

    deflection_mm: Tensor
    drag_profile: Tensor
    contact_profile: Tensor
    drag_gradient: Tensor
    drag_mm: Tensor
    twist_rad: Tensor
    normal: Tensor


class ShellModel:
    """The basis and contact nodes that every skin shares, on one device."""

    def __init__(self, device: torch.device) -> None:
        degrees, orders = np.array([(n, m) for n in range(_MAX_DEGREE + 1) for m in range(1 - n, n, 2)]).T
        polar = np.linspace(0, math.pi / 2, _TABLE_SIZE)[:, None]
        tables = sph_legendre_p(degrees, np.abs(orders), polar, diff_n=1) * np.where(orders == 0, math.sqrt(2), 2)

        def to_tensor(values: np.ndarray) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device)

        self._tables, self._orders = to_tensor(tables), to_tensor(orders)
        self._wavenumbers = to_tensor(np.sqrt(degrees * (degrees + 1)) / TIP_RADIUS_MM)
        self._volumes = normalize(to_tensor((tables[0] * np.sin(polar)).sum(0) * (orders == 0)), dim=0)

        # A Fibonacci lattice has no rows, so an edge at any position has nodes close to it.
        index, cap_height = np.arange(_NODE_COUNT), 1 - math.cos(_NODE_CAP_RAD)
        node_polar = to_tensor(np.arccos(1 - cap_height * (index + 0.5) / _NODE_COUNT))
        node_azimuth = to_tensor(index * math.pi * (3 - math.sqrt(5)) % math.tau)
        self._nodes, self._node_tangents = _compute_frames(node_polar, node_azimuth)
        self._node_basis, *self._node_gradients = self._evaluate_basis(node_polar, node_azimuth)
        self._node_solid_angle = math.tau * cap_height / _NODE_COUNT
        self._node_projection = (self._node_solid_angle * self._node_basis.T).contiguous()

    def solve_contact(
        self, skin: SkinConstants, scenes: SceneBatch, drag_error_mm: Tensor | None = None
    ) -> ShellDeformation:
        """Return the skin's deformation. `drag_error_mm` is a complex disturbance of the drag at the nominal load."""
        normal = scenes.normal[..., None, :]
        points, heights = scenes.project_points(TIP_RADIUS_MM * self._nodes)
        overlap = (scenes.compute_height(points) - heights).relu()
        depth = overlap.amax(-1, keepdim=True).clamp(min=1e-3) / _NOMINAL_DEPTH_MM
        total = overlap.sum(-1, keepdim=True)
        load = total * self._node_solid_angle * TIP_RADIUS_MM**2 / _NOMINAL_VOLUME_MM3

        # Friction acts in proportion to the overlap. Each profile's mean over the contact is 1.
        weights = overlap / total.clamp(min=1e-6)
        traction = weights @ self._node_basis.T
        drag_profile = traction / (1 + (skin.drag_decay_mm * self._wavenumbers) ** 2)
        contact_profile = traction / (1 + (1.5 * self._wavenumbers) ** 2)
        drag_profile, contact_profile = (
            profile / (profile * traction).sum(-1, keepdim=True).clamp(min=1e-9)
            for profile in (drag_profile, contact_profile)
        )
        slip_scale = load.clamp(min=1e-12) ** skin.slip_exponent
        slip_mm, slide = skin.slip_mm * slip_scale, -skin.stick_gain * scenes.slide_mm[..., None]
        drag = slide * torch.tanh(slide.abs() / slip_mm) * slip_mm / slide.abs().clamp(min=1e-6)
        offset = weights @ self._nodes - scenes.normal * (weights @ self._nodes * scenes.normal).sum(-1, keepdim=True)
        drag = drag - skin.wedge_gain * depth * torch.complex(offset[..., :1], offset[..., 1:2])
        if drag_error_mm is not None:
            drag = drag + drag_error_mm[..., None] * slip_scale
        drag_mm = torch.cat([drag.real, drag.imag, torch.zeros_like(load)], -1)
        drag_mm = drag_mm - scenes.normal * (drag_mm * scenes.normal).sum(-1, keepdim=True)

        node_profile = drag_profile @ self._node_basis
        along_polar, along_azimuth = (
            (drag_profile @ gradient) * (drag_mm @ tangent.T)
            for gradient, tangent in zip(self._node_gradients, self._node_tangents, strict=True)
        )
        drag_gradient = (along_polar + along_azimuth) @ self._node_projection / TIP_RADIUS_MM
        translation = (node_profile * (drag_mm @ self._nodes.T)) @ self._node_projection
        free_deflection = (
            skin.pile_up_mm * drag_gradient / (1 + (2 * self._wavenumbers) ** 2) - skin.translation_gain * translation
        )

        directions = _rotate_by_drag(self._nodes, node_profile[..., None] * drag_mm[..., None, :])
        points, heights = scenes.project_points(TIP_RADIUS_MM * directions)
        motion = _compute_motion_direction(skin, directions, normal)[0]
        min_deflection = (scenes.compute_height(points) - heights) / (motion * normal).sum(-1).clamp(min=0.3)
        deflection = self._minimize_energy(skin, depth, free_deflection, min_deflection)
        twist_rad = -skin.twist_gain * scenes.twist_rad[..., None] * slip_scale
        return ShellDeformation(
            deflection, drag_profile, contact_profile, drag_gradient, drag_mm, twist_rad, scenes.normal
        )

    def displace_markers(self, skin: SkinConstants, deformation: ShellDeformation, rest_positions: Tensor) -> Tensor:
        """Return complex image displacements (skin, scene, marker) of markers at `rest_positions` (skin, marker).

        Both are in units of the marker field's radius.
        """
        polar, azimuth = _unproject_radius(skin, rest_positions.abs()[:, None])[:, 0], rest_positions.angle()
        basis, *gradients = self._evaluate_basis(polar, azimuth)
        rest_directions, tangents = _compute_frames(polar[:, None], azimuth[:, None])
        deflection, drag_profile, contact_profile, drag_gradient, drag_mm, twist_rad, normal = deformation
        drag_mm, normal, wavenumbers = drag_mm[..., None, :], normal[..., None, :], self._wavenumbers

        def evaluate_gradient(amplitudes: Tensor) -> Tensor:
            along_polar, along_azimuth = ((amplitudes @ gradient)[..., None] for gradient in gradients)
            return along_polar * tangents[0] + along_azimuth * tangents[1]

        drag_weight, contact_weight = (drag_profile @ basis)[..., None], (contact_profile @ basis)[..., None]
        directions = _rotate_by_drag(rest_directions, drag_weight * drag_mm)
        motion, blend = _compute_motion_direction(skin, directions, normal)
        depth_mm = (deflection @ basis)[..., None]
        slope = evaluate_gradient(deflection * torch.exp(-((skin.lever_smoothing_mm * wavenumbers) ** 2) / 2))
        stretch = TIP_RADIUS_MM - blend * depth_mm - (slope * motion).sum(-1, keepdim=True)
        pin_axes = normalize(stretch * directions + (motion * directions).sum(-1, keepdim=True) * slope, dim=-1)
        lever_mm = skin.lever_mm * (1 + skin.lever_rim_gain * (1 - rest_directions[..., 2]))

        flow = skin.near_flow_gain * skin.near_flow_mm / (1 + (skin.near_flow_mm * wavenumbers) ** 2)
        flow = flow + skin.far_flow_gain * skin.far_flow_mm / (1 + (skin.far_flow_mm * wavenumbers) ** 2)
        dilation = skin.drag_dilation_mm * drag_gradient / (0.02 + wavenumbers**2) / 4
        shift_mm = evaluate_gradient(dilation - flow * deflection) / TIP_RADIUS_MM
        extra_weight = (skin.marker_drag_gain[..., None] - 1) * drag_weight
        extra_weight = extra_weight + skin.contact_drag_gain[..., None] * contact_weight
        twist_mm = _MARKER_RADIUS_MM * twist_rad[..., None] * torch.linalg.cross(normal, rest_directions)
        shift_mm = shift_mm + extra_weight * drag_mm + (drag_weight + contact_weight) / 2 * twist_mm
        tips_mm = _MARKER_RADIUS_MM * directions - depth_mm * motion - lever_mm[..., None] * (pin_axes - directions)
        image = _project_points(skin, tips_mm + shift_mm) - _project_points(skin, _MARKER_RADIUS_MM * rest_directions)
        return image / _project_radius(skin, torch.deg2rad(skin.reach_deg))

    def _minimize_energy(self, skin: SkinConstants, depth: Tensor, free: Tensor, min_deflection: Tensor) -> Tensor:
        """Return the amplitudes of least strain energy about `free` that deflect each node by `min_deflection`."""

        def compute_stiffness(wavenumbers: Tensor | float) -> Tensor:
            scaled = wavenumbers * depth.clamp(min=0.1) ** skin.depth_exponent
            return 1 + skin.gel_mm * scaled + (skin.tension_mm * scaled) ** 2 + (skin.bending_mm * scaled) ** 4

        stiffness, penalty = compute_stiffness(self._wavenumbers), compute_stiffness(_ADMM_WAVENUMBER_PER_MM)
        compliance = penalty / (stiffness + penalty)
        # The bulk stiffness is a rank-one term, inverted by the Sherman-Morrison formula.
        volume_response = compliance * self._volumes
        volume_response = volume_response / (
            penalty / skin.bulk_stiffness + (volume_response @ self._volumes)[..., None]
        )
        lower_bound = min_deflection - free @ self._node_basis
        amplitudes, nodal, dual = torch.zeros_like(free), torch.zeros_like(lower_bound), torch.zeros_like(lower_bound)
        feasible = lower_bound.relu()
        for _ in range(_ADMM_ITERATIONS):
            amplitudes = compliance * (amplitudes + (feasible - dual - nodal) @ self._node_projection)
            amplitudes = amplitudes - volume_response * (amplitudes @ self._volumes)[..., None]
            nodal = amplitudes @ self._node_basis
            relaxed = torch.lerp(feasible, nodal, _ADMM_RELAXATION) + dual
            feasible = torch.maximum(relaxed, lower_bound)
            dual = relaxed - feasible
        return amplitudes + free

    def _evaluate_basis(self, polar: Tensor, azimuth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the harmonics and their gradients along the two tangents, each with shape (..., mode, point)."""
        polar = polar.clamp(0.005, math.pi / 2 - 1e-3)
        position = polar * ((_TABLE_SIZE - 1) / (math.pi / 2))
        row = position.long()
        value, derivative = torch.lerp(self._tables[:, row], self._tables[:, row + 1], (position - row)[..., None])
        phase = azimuth[..., None] * self._orders + (self._orders < 0) * (math.pi / 2)
        cosine = phase.cos()
        along_azimuth = -self._orders * value * phase.sin() / polar.sin()[..., None]
        return (value * cosine).mT, (derivative * cosine).mT, along_azimuth.mT


def _project_lattice(skin: SkinConstants, polar: Tensor) -> Tensor:
    """Return the image radius of a marker at rest at each polar angle (skin, 1, marker), in units of the field's."""
    return _project_radius(skin, polar) / _project_radius(skin, torch.deg2rad(skin.reach_deg))


def _compute_frames(polar: Tensor, azimuth: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Return the unit sphere's normal, and its tangents along the polar angle and the azimuth."""
    sine, cosine, x, y = polar.sin(), polar.cos(), azimuth.cos(), azimuth.sin()
    tangents = torch.stack([cosine * x, cosine * y, -sine], -1), torch.stack([-y, x, torch.zeros_like(x)], -1)
    return torch.stack([sine * x, sine * y, cosine], -1), tangents


def _rotate_by_drag(directions: Tensor, drag_mm: Tensor) -> Tensor:
    tangential_mm = drag_mm - directions * (drag_mm * directions).sum(-1, keepdim=True)
    return normalize(directions + tangential_mm / TIP_RADIUS_MM, dim=-1)


def _compute_motion_direction(skin: SkinConstants, directions: Tensor, normal: Tensor) -> tuple[Tensor, Tensor]:
    """Return the unit vector against which the skin deflects, and the weight in it of the skin's own normal."""
    distance = 1 - (directions * normal).sum(-1, keepdim=True)
    blend = skin.normal_blend[..., None] + skin.normal_blend_rise[..., None] * distance
    return normalize(normal + blend * (directions - normal), dim=-1), blend


def _apply_lens(skin: SkinConstants, lateral_mm: Tensor, axial_mm: Tensor) -> Tensor:
    """Return the image radius. A distortion of 0 is a fisheye lens, and one of 1/3 is close to a pinhole."""
    angle = torch.atan2(lateral_mm, skin.camera_mm - TIP_RADIUS_MM + axial_mm)
    return angle * torch.exp(skin.lens_distortion * angle**2)


def _project_points(skin: SkinConstants, positions_mm: Tensor) -> Tensor:
    lateral_mm = torch.complex(positions_mm[..., 0], positions_mm[..., 1])
    return torch.sgn(lateral_mm) * _apply_lens(skin, lateral_mm.abs(), positions_mm[..., 2])


def _project_radius(skin: SkinConstants, polar: Tensor) -> Tensor:
    return _apply_lens(skin, _MARKER_RADIUS_MM * polar.sin(), _MARKER_RADIUS_MM * polar.cos())


def _unproject_radius(skin: SkinConstants, radii: Tensor) -> Tensor:
    """Invert `_project_lattice` by bisection."""
    polar, step = torch.full_like(radii, math.pi / 4), math.pi / 8
    for _ in range(18):
        polar = polar + step * torch.sign(radii - _project_lattice(skin, polar))
        step /= 2
    return polar
