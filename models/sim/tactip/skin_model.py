"""The displacement of a TacTip's pins when its skin is indented and dragged.

The skin is a membrane on gel: each indented point displaces its surroundings, by an amount that decays with distance.
A pin tilts with the slope of this indentation map, approaches the camera with its depth, and follows the drag.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from thigmo.models.sim.geometry.depth_renderer import compute_rise_mm, rasterize_polygon
from thigmo.models.sim.geometry.solids import Relief, Solid, to_image_axes
from thigmo.realtime.array_types import Float32Array, Float64Array
from thigmo.realtime.geometry.rotation import make_rotation_matrix
from thigmo.realtime.geometry.tip import TIP_RADIUS_MM
from thigmo.realtime.jit import compile_kernel
from thigmo.realtime.types import Pose

GRID_MM: Float64Array = np.linspace(-TIP_RADIUS_MM, TIP_RADIUS_MM, 41)
_EDGE_STEP_MM = 0.5
_MAX_CONTACT_POINTS = 8192
# The constants were fitted, and the networks trained, on the vertical overlap of solids up to this height above the
# apex. That overestimates a contact on the dome's side, so higher solids blend to the overlap along the normal.
_MAX_VERTICAL_HEIGHT_MM = 8.5
_MIN_NORMAL_HEIGHT_MM = 10.0


class HexagonalLayout(msgspec.Struct, frozen=True):
    """The rest positions, in the camera frame, of pins in concentric circles or hexagons."""

    lattice: Literal["rings", "hexagon"]
    rings: int
    centre_x_px: float
    centre_y_px: float
    radius_px: float
    turn_deg: float
    distortion: float

    def compute_unit_positions(self) -> Float64Array:
        """Return the undistorted positions. The central pin is first, and the outermost are at distance 1."""
        pins = [0j]
        for ring in range(1, self.rings + 1):
            sides = np.arange(6 * ring) / ring
            if self.lattice == "rings":
                pins.extend(ring * np.exp(1j * np.pi / 3 * sides))
            else:
                corners = np.exp(1j * np.pi / 3 * np.floor(sides))
                pins.extend(ring * corners * (1 + sides % 1 * (np.exp(1j * np.pi / 3) - 1)))
        points = np.column_stack([np.real(pins), np.imag(pins)])
        return np.asarray(points @ make_rotation_matrix(self.turn_deg) / self.rings)

    def compute_rest_px(self) -> Float64Array:
        """Return each pin's (column, row) with no contact."""
        unit = self.compute_unit_positions()
        lens_scale = _compute_lens_scale((unit**2).sum(axis=1, keepdims=True), self.distortion)
        return np.asarray(unit * lens_scale * self.radius_px + (self.centre_x_px, self.centre_y_px))


class MeasuredLayout(NamedTuple):
    """The rest positions of pins in any pattern, as measured in a camera frame."""

    positions_px: Float64Array
    centre_x_px: float
    centre_y_px: float
    radius_px: float
    distortion: float

    def compute_unit_positions(self) -> Float64Array:
        """Return the undistorted positions, as fractions of `radius_px`."""
        distorted = (self.positions_px - (self.centre_x_px, self.centre_y_px)) / self.radius_px
        unit = np.linspace(0, 1.15, 50)
        distance = np.hypot(*distorted.T)
        undistorted_distance = np.interp(distance, unit * _compute_lens_scale(unit**2, self.distortion), unit)
        return np.asarray(distorted * (undistorted_distance / np.maximum(distance, 1e-9))[:, None])

    def compute_rest_px(self) -> Float64Array:
        return self.positions_px


def _compute_lens_scale(distance_squared: Float64Array, distortion: float) -> Float64Array:
    return 1 + distortion * (distance_squared - 1)


class Mechanics(msgspec.Struct, frozen=True):
    """The skin's fitted constants, which docs/simulator.md defines."""

    reach_deg: float
    drape_mm: float
    near_mm: float
    far_mm: float
    lean_near_px: float
    lean_far_px: float
    zoom_per_mm: float
    swell_per_mm: float
    foreshortening: float
    drag_near_px_per_mm: float
    drag_far_px_per_mm: float
    slip_mm: float
    twist_gain: float


class Drag(NamedTuple):
    """The skin's shear displacement along the image's axes, and its twist about the sensor's axis."""

    right_mm: float = 0.0
    down_mm: float = 0.0
    twist_deg: float = 0.0

    @classmethod
    def sample(cls, rng: np.random.Generator) -> Drag:
        """Return a random drag. It usually exceeds the slip limit, as it does while the sensor slides."""
        right_mm, down_mm = make_rotation_matrix(rng.uniform(0, 360))[0] * rng.uniform(0, 4)
        return cls(right_mm, down_mm, rng.normal(0, 4))

    def advance(self, start: Pose, end: Pose) -> Drag:
        """Return the drag after the sensor moves from `start` to `end`, with the skin adhering to the object."""
        turn_deg = end.r_deg - start.r_deg
        step_mm = to_image_axes(np.array([end.x_mm - start.x_mm, end.y_mm - start.y_mm]), end.r_deg)
        right_mm, down_mm = np.array([self.right_mm, self.down_mm]) @ make_rotation_matrix(turn_deg) - step_mm
        return Drag(right_mm, down_mm, self.twist_deg + turn_deg)


class Skin:
    """Computes pin positions from a contact. `rest_px` holds their positions with no contact."""

    def __init__(self, layout: HexagonalLayout | MeasuredLayout, mechanics: Mechanics) -> None:
        self._mechanics = mechanics
        self.rest_px = layout.compute_rest_px()
        unit = layout.compute_unit_positions()
        distance = np.hypot(*unit.T)[:, None]
        tilt_rad = distance * math.radians(mechanics.reach_deg)
        self._outward = unit / np.maximum(distance, 1e-9)
        self._positions_mm = self._outward * TIP_RADIUS_MM * np.sin(tilt_rad)
        self._radial_offsets_px = self.rest_px - (layout.centre_x_px, layout.centre_y_px)
        self._radial_loss = mechanics.foreshortening * np.sin(tilt_rad) ** 2
        self._near_sampler = _GaussianSampler(self._positions_mm, mechanics.near_mm)
        self._far_sampler = _GaussianSampler(self._positions_mm, mechanics.far_mm)

    def simulate_contact(self, solids: Sequence[Solid], drag: Drag) -> tuple[Float64Array, Drag]:
        """Return each pin's (column, row) for `solids` in the sensor's frame, and `drag` after any slip."""
        return self.compute_pin_positions(compute_indentation_map(solids, self._mechanics.drape_mm), drag)

    def compute_pin_positions(self, indentation_map_mm: Float32Array, drag: Drag) -> tuple[Float64Array, Drag]:
        """Return the same as `simulate_contact`, for a map from `compute_indentation_map`."""
        mechanics = self._mechanics
        max_depth_mm = float(indentation_map_mm.max())
        if max_depth_mm <= 0:
            return self.rest_px, Drag()
        drag = _limit_drag(drag, mechanics.slip_mm * math.sqrt(max_depth_mm))
        near_mm, near_slope = self._near_sampler.sample(indentation_map_mm)
        far_mm, far_slope = self._far_sampler.sample(indentation_map_mm)
        twist_mm = mechanics.twist_gain * math.radians(drag.twist_deg) * self._positions_mm @ make_rotation_matrix(90)
        shear_mm = twist_mm + np.array([drag.right_mm, drag.down_mm])
        shear_gain_px = (mechanics.drag_near_px_per_mm * near_mm + mechanics.drag_far_px_per_mm * far_mm) / max_depth_mm
        shift_px = shear_gain_px * shear_mm - mechanics.lean_near_px * near_slope - mechanics.lean_far_px * far_slope
        shift_px -= self._radial_loss * (shift_px * self._outward).sum(axis=1, keepdims=True) * self._outward
        shift_px += self._radial_offsets_px * (
            mechanics.zoom_per_mm * near_mm + mechanics.swell_per_mm * float(indentation_map_mm.mean())
        )
        return self.rest_px + shift_px, drag


def compute_indentation_map(solids: Sequence[Solid], drape_mm: float) -> Float32Array:
    """Return the indentation in mm by `solids` at each (y, x) node of `GRID_MM`, with the decay length `drape_mm`."""
    indentation_map_mm = np.zeros((GRID_MM.size, GRID_MM.size), np.float32)
    for outline_mm, top_mm, relief in solids:
        _apply_membrane_decay(
            indentation_map_mm, _find_contact_points(outline_mm, top_mm, relief, GRID_MM), drape_mm, GRID_MM
        )
    return indentation_map_mm


def _limit_drag(drag: Drag, limit_mm: float) -> Drag:
    scale = limit_mm / max(math.hypot(drag.right_mm, drag.down_mm), limit_mm)
    # A twist slips at the same displacement, measured at a typical contact's radius.
    limit_deg = math.degrees(limit_mm / (TIP_RADIUS_MM / 2))
    return Drag(drag.right_mm * scale, drag.down_mm * scale, min(max(drag.twist_deg, -limit_deg), limit_deg))


class _GaussianSampler:
    """Samples an indentation map at each pin, through a Gaussian blur of `sigma_mm`."""

    def __init__(self, positions_mm: Float64Array, sigma_mm: float) -> None:
        offset = (GRID_MM - positions_mm.T[:, :, None]) / sigma_mm
        weight = np.exp(-(offset**2) / 2) / (sigma_mm * math.sqrt(2 * math.pi))
        weight[weight < 1e-9] = 0  # denormal floats are slow
        self._x, self._y = weight.astype(np.float32)
        self._dx, self._dy = (weight * offset / sigma_mm).astype(np.float32)

    def sample(self, indentation_map_mm: Float32Array) -> tuple[Float64Array, Float64Array]:
        """Return the blurred depth in mm as a column, and its (x, y) gradient."""
        rows, rows_dy = self._y @ indentation_map_mm, self._dy @ indentation_map_mm
        slope = np.column_stack([np.vecdot(rows, self._dx), np.vecdot(rows_dy, self._x)])
        return np.vecdot(rows, self._x)[:, None].astype(float), slope.astype(float)


@compile_kernel
def _compute_overlap_mm(x_mm: float, y_mm: float, indentation_mm: float, normal_weight: float) -> float:
    height_squared = TIP_RADIUS_MM**2 - x_mm**2 - y_mm**2
    vertical_mm = indentation_mm - TIP_RADIUS_MM + math.sqrt(max(height_squared, 0.0))
    if normal_weight == 0:
        return vertical_mm
    normal_mm = TIP_RADIUS_MM - math.sqrt(x_mm**2 + y_mm**2 + max(TIP_RADIUS_MM - indentation_mm, 0.0) ** 2)
    return normal_weight * normal_mm + (1 - normal_weight) * vertical_mm


@compile_kernel
def _find_contact_points(
    outline_mm: Float64Array, top_mm: float, relief: Relief, grid_mm: Float64Array
) -> Float32Array:
    """Return rows of x, y and log overlap: at the grid nodes inside the outline, and along it for finer accuracy."""
    points = np.empty((3, _MAX_CONTACT_POINTS), np.float32)
    count = 0
    inside = rasterize_polygon(outline_mm, grid_mm)
    positions = [(grid_mm[column], grid_mm[row]) for row, column in zip(*np.nonzero(inside))]  # noqa: B905
    if relief.taper > 0:
        positions.append((relief.x_mm, relief.y_mm))
    for index in range(len(outline_mm)):
        x0, y0 = outline_mm[index - 1]
        x1, y1 = outline_mm[index]
        if max(min(x0, x1), min(y0, y1), -max(x0, x1), -max(y0, y1)) < TIP_RADIUS_MM:
            steps = 1 + int(math.hypot(x1 - x0, y1 - y0) / _EDGE_STEP_MM)
            for step in range(steps):
                positions.append((x0 + (x1 - x0) * step / steps, y0 + (y1 - y0) * step / steps))
    normal_weight = min(
        max((top_mm - _MAX_VERTICAL_HEIGHT_MM) / (_MIN_NORMAL_HEIGHT_MM - _MAX_VERTICAL_HEIGHT_MM), 0.0), 1.0
    )
    for x_mm, y_mm in positions:
        overlap_mm = _compute_overlap_mm(x_mm, y_mm, top_mm + compute_rise_mm(relief, x_mm, y_mm), normal_weight)
        if overlap_mm > 1e-3 and count < _MAX_CONTACT_POINTS:
            points[0, count], points[1, count], points[2, count] = x_mm, y_mm, math.log(overlap_mm)
            count += 1
    return points[:, :count].copy()


@compile_kernel
def _apply_membrane_decay(
    indentation_map_mm: Float32Array, points: Float32Array, drape_mm: float, grid_mm: Float64Array
) -> None:
    """Raise each node to the greatest overlap among `points`, each decayed exponentially with its distance."""
    if points.shape[1] == 0:
        return
    nodes = np.arange(indentation_map_mm.size)
    node_x = grid_mm[nodes % grid_mm.size].astype(np.float32)
    node_y = grid_mm[nodes // grid_mm.size].astype(np.float32)
    log_depth = np.full(indentation_map_mm.size, -99.0, np.float32)
    decay = np.float32(1 / drape_mm)
    for point in range(points.shape[1]):
        x, y, log_overlap = points[0, point], points[1, point], points[2, point]
        for node in range(log_depth.size):
            dx, dy = node_x[node] - x, node_y[node] - y
            log_decayed = log_overlap - decay * np.sqrt(dx * dx + dy * dy)
            log_depth[node] = log_decayed if log_decayed > log_depth[node] else log_depth[node]
    depths_mm = indentation_map_mm.reshape(-1)
    for node in range(depths_mm.size):
        depths_mm[node] = max(depths_mm[node], np.exp(log_depth[node]))
