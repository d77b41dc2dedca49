"""An occupancy grid of the object's top surface near the tip, in the robot's frame.

A frame shows the edge for 8 mm each way, and each point is observed in about twenty frames. Their weighted mean is
less noisy than any one of them, and it extends ahead of the tip, which is where a delayed arm must be steered.
"""

import math

import numpy as np

from thigmo.realtime.array_types import Float32Array
from thigmo.realtime.geometry.interpolation import interpolate_bilinear
from thigmo.realtime.geometry.sensor_frame import SensorFrame
from thigmo.realtime.geometry.tip import TipGeometry, sample_map
from thigmo.realtime.jit import compile_kernel
from thigmo.realtime.types import Touch

CELL_MM = 0.5
# The layers of the grid and of a patch: occupancy from 0 to 1, and its weight. The grid's weights are in seconds.
OCCUPANCY = 0
WEIGHT = 1
_GRID_CELLS = 80
_PATCH_CELLS = 41
_PATCH_START = _GRID_CELLS // 2 - _PATCH_CELLS // 2
# The usable fraction of the contact's radius. Further out, the indentation is too small to locate an edge.
_USABLE_RADIUS_FRACTION = 0.69
# The straight edge of a frame's pose is blended into its saliency map with this weight on the axis, falling to 0 at
# `_POSE_EXTENT_MM` along the edge. Its occupancy rises from 0 to 1 over `_POSE_RAMP_MM` across the edge.
_POSE_WEIGHT = 0.25
_POSE_EXTENT_MM = 4.0
_POSE_RAMP_MM = 1.2
# With no saliency map, a pose is evidence for this length of the edge each way.
_POSE_ONLY_EXTENT_MM = 3.0
_NO_SALIENCY = np.zeros((0, 0), np.float32)
# A cell with this much evidence counts fully in the conflict ratio.
_ESTABLISHED_WEIGHT_S = 0.06
# The conflict ratio at which a frame's weight is 0.5. With a lower one, an early error in the edge ahead causes the
# frames that would correct it to be rejected as outliers.
_HALF_WEIGHT_CONFLICT = 0.35


class OccupancyGrid:
    """A 40 mm square that follows the tip. `layers` is indexed by layer, row (y) and column (x)."""

    def __init__(self) -> None:
        self.layers: Float32Array = np.zeros((2, _GRID_CELLS, _GRID_CELLS), np.float32)
        self._shifted_layers = np.zeros_like(self.layers)
        # The latest frame, projected onto the cells around the grid's centre.
        self._patch = np.zeros((2, _PATCH_CELLS, _PATCH_CELLS), np.float32)
        # The position of the central cell, in cells from the robot's origin.
        self._centre_row = 0
        self._centre_column = 0

    @property
    def origin_mm(self) -> tuple[float, float]:
        """The x and y of the cell in row 0 and column 0."""
        return (self._centre_column - _GRID_CELLS // 2) * CELL_MM, (self._centre_row - _GRID_CELLS // 2) * CELL_MM

    def clear(self) -> None:
        """Discard all evidence."""
        self.layers[:] = 0

    def move_centre(self, x_mm: float, y_mm: float, decay_factor: float) -> None:
        """Move the grid's centre to the cell at (`x_mm`, `y_mm`), and multiply all weights by `decay_factor`."""
        row, column = round(y_mm / CELL_MM), round(x_mm / CELL_MM)
        row_shift, column_shift = row - self._centre_row, column - self._centre_column
        _shift_layers(self.layers, row_shift, column_shift, decay_factor, self._shifted_layers)
        self.layers, self._shifted_layers = self._shifted_layers, self.layers
        self._centre_row, self._centre_column = row, column

    def compare_frame(
        self,
        saliency: Float32Array | None,
        touch: Touch,
        sensor_frame: SensorFrame,
        indentation_mm: float,
        tip: TipGeometry,
    ) -> float:
        """Project a frame onto the grid, which must be centred on it, and return their agreement from 0 to 1."""
        local_frame = sensor_frame._replace(
            x_mm=sensor_frame.x_mm - self._centre_column * CELL_MM, y_mm=sensor_frame.y_mm - self._centre_row * CELL_MM
        )
        usable_radius_mm = _USABLE_RADIUS_FRACTION * tip.compute_contact_radius_mm(indentation_mm)
        # The scale is undefined for an indentation that reaches the depth camera.
        cells_per_mm = tip.compute_map_scale(indentation_mm) if indentation_mm != tip.apex_distance_mm else math.inf
        _project_frame(
            _NO_SALIENCY if saliency is None else saliency,
            tuple(local_frame),
            touch.y_mm,
            math.radians(touch.rz_deg),
            indentation_mm,
            min(usable_radius_mm, CELL_MM * (_PATCH_CELLS // 2)),
            tip.radius_mm,
            cells_per_mm,
            self._patch,
        )
        return 1 / (1 + (_measure_conflict(self.layers, self._patch) / _HALF_WEIGHT_CONFLICT) ** 4)

    def add_frame(self, weight_s: float) -> None:
        """Merge the frame of the last `compare_frame` into the grid, as `weight_s` seconds of evidence."""
        _merge_patch(self.layers, self._patch, weight_s)


@compile_kernel
def sample_layer(layers: Float32Array, layer: int, x_mm: float, y_mm: float) -> float:
    """Interpolate `layer` at (`x_mm`, `y_mm`), which are measured from the grid's `origin_mm`."""
    return interpolate_bilinear(layers[layer], y_mm / CELL_MM, x_mm / CELL_MM)


@compile_kernel
def _shift_layers(
    layers: Float32Array, row_shift: int, column_shift: int, decay_factor: float, shifted: Float32Array
) -> None:
    shifted[:] = 0
    start, end = max(-column_shift, 0), min(_GRID_CELLS - column_shift, _GRID_CELLS)
    if start >= end:
        return
    for row in range(max(-row_shift, 0), min(_GRID_CELLS - row_shift, _GRID_CELLS)):
        # Indexing these slices from 0 lets the loops vectorise.
        source = layers[OCCUPANCY, row + row_shift, start + column_shift :]
        target = shifted[OCCUPANCY, row, start:]
        for index in range(end - start):
            target[index] = source[index]
        source = layers[WEIGHT, row + row_shift, start + column_shift :]
        target = shifted[WEIGHT, row, start:]
        for index in range(end - start):
            weight_s = source[index] * np.float32(decay_factor)
            # Decayed weights are set to 0 before they become denormal floats, which are slow.
            target[index] = weight_s if weight_s > 1e-9 else 0


@compile_kernel
def _project_frame(
    saliency: Float32Array,
    local_frame: tuple[float, ...],
    y_mm: float,
    rz_rad: float,
    indentation_mm: float,
    usable_radius_mm: float,
    tip_radius_mm: float,
    cells_per_mm: float,
    patch: Float32Array,
) -> None:
    """Fill `patch` from a frame's `saliency` map, which may be empty, and its edge pose (`y_mm`, `rz_rad`).

    Saliency is the contact depth over its maximum. Dividing the depth by that of a full contact gives the occupancy.
    """
    centre_x, centre_y, right_x, right_y, down_x, down_y = local_frame
    max_depth_mm = max(indentation_mm - min(y_mm, 0.0) ** 2 / (2 * tip_radius_mm), 0.1)
    sin, cos = math.sin(rz_rad), math.cos(rz_rad)
    patch[WEIGHT] = 0
    for row in range(_PATCH_CELLS):
        for column in range(_PATCH_CELLS):
            x = (column - _PATCH_CELLS // 2) * CELL_MM - centre_x
            y = (row - _PATCH_CELLS // 2) * CELL_MM - centre_y
            centrality = 1 - (x * x + y * y) / usable_radius_mm**2
            if centrality > 0:
                right, down = x * right_x + y * right_y, x * down_x + y * down_y
                full_depth_mm = indentation_mm - (x * x + y * y) / (2 * tip_radius_mm)
                map_occupancy = min(sample_map(saliency, right, down, cells_per_mm) * max_depth_mm / full_depth_mm, 1.0)
                pose_occupancy = min(max(0.5 + (y_mm + right * sin + down * cos) / _POSE_RAMP_MM, 0.0), 1.0)
                along_edge_mm = right * cos - down * sin
                pose_weight = _POSE_WEIGHT * max(1 - (along_edge_mm / _POSE_EXTENT_MM) ** 2, 0.0)
                patch[OCCUPANCY, row, column] = map_occupancy + pose_weight * (pose_occupancy - map_occupancy)
                patch[WEIGHT, row, column] = centrality**2
                if not saliency.size:
                    patch[OCCUPANCY, row, column] = pose_occupancy
                    patch[WEIGHT, row, column] *= max(1 - (along_edge_mm / _POSE_ONLY_EXTENT_MM) ** 2, 0.0)


@compile_kernel
def _measure_conflict(layers: Float32Array, patch: Float32Array) -> float:
    """Return the weighted fraction of `patch` that contradicts the established cells of the grid."""
    total_weight = conflict = 0.0
    for row in range(_PATCH_CELLS):
        for column in range(_PATCH_CELLS):
            occupancy = layers[OCCUPANCY, _PATCH_START + row, _PATCH_START + column]
            weight_s = layers[WEIGHT, _PATCH_START + row, _PATCH_START + column]
            total_weight += patch[WEIGHT, row, column]
            weight = patch[WEIGHT, row, column] * min(weight_s / _ESTABLISHED_WEIGHT_S, 1.0)
            conflict += weight * abs(patch[OCCUPANCY, row, column] - occupancy)
    return conflict / max(total_weight, 1e-9)


@compile_kernel
def _merge_patch(layers: Float32Array, patch: Float32Array, weight_s: float) -> None:
    for row in range(_PATCH_CELLS):
        occupancy = layers[OCCUPANCY, _PATCH_START + row, _PATCH_START:]
        total_s = layers[WEIGHT, _PATCH_START + row, _PATCH_START:]
        for column in range(_PATCH_CELLS):
            added_s = patch[WEIGHT, row, column] * np.float32(weight_s)
            total_s[column] += added_s
            difference = patch[OCCUPANCY, row, column] - occupancy[column]
            occupancy[column] += difference * added_s / (total_s[column] + 1e-12)
