"""Measure the skin's deformation from the local density of its markers."""

import numpy as np

from thigmo.realtime.array_types import Float32Array, Float64Array
from thigmo.realtime.config.sensor import MAX_BLOB_COUNT, TACTILE_PX
from thigmo.realtime.jit import compile_kernel

_GRID_CELLS = 16
# The resolution of the lookup table of kernel weights.
_STEPS_PER_PX = 4
# As fractions of the marker field's radius.
_DEFAULT_OUTER_RADIUS = 0.75
_KERNEL_SIGMA = 0.13


class MarkerDensityEstimator:
    """A kernel density estimate on a grid. An indentation lowers the density, whereas shear leaves it unchanged.

    `rest_blobs` has rows of column, row and area with no contact, and `pin_area_px` is a pin's typical area. Only the
    annulus between the two `radii`, which are fractions of the marker field's radius, is measured.
    """

    def __init__(
        self, rest_blobs: Float64Array, pin_area_px: float, radii: tuple[float, float] = (0.0, _DEFAULT_OUTER_RADIUS)
    ) -> None:
        inner_radius, outer_radius = radii
        rest_px = rest_blobs[:, :2]
        centre_px = np.median(rest_px, axis=0)
        field_radius_px = np.percentile(np.hypot(*(rest_px - centre_px).T), 95)
        grid = np.linspace(-outer_radius, outer_radius, _GRID_CELLS)
        positions_px = (np.arange(TACTILE_PX * _STEPS_PER_PX) + 0.5) / _STEPS_PER_PX
        offsets = (positions_px[:, None] - centre_px[:, None, None]) / field_radius_px - grid
        weights = np.exp(-((offsets / _KERNEL_SIGMA) ** 2) / 2)
        # By image axis, position and grid cell. The kernel is separable.
        self._kernel_weights = np.where(weights > 1e-4, weights, 0).astype(np.float32)
        self._pin_area_px = pin_area_px
        self._column_weights, self._row_weights = np.zeros((2, MAX_BLOB_COUNT, _GRID_CELLS), np.float32)
        density, self._rest_pin_count = self._estimate_density(rest_blobs)
        cell_radii = np.hypot(grid, grid[:, None])
        self._rest_density = np.where((inner_radius <= cell_radii) & (cell_radii <= outer_radius), density, 0)

    def measure(self, blobs: Float64Array) -> tuple[float, float]:
        """Return the log of the largest ratio of rest density to that of `blobs`, and the fraction of pins visible."""
        density, pin_count = self._estimate_density(blobs)
        return _measure_max_log_ratio(self._rest_density, density), pin_count / self._rest_pin_count

    def _estimate_density(self, blobs: Float64Array) -> tuple[Float32Array, float]:
        pin_count = _compute_blob_weights(
            blobs, self._pin_area_px, self._kernel_weights, self._column_weights, self._row_weights
        )
        return self._row_weights[: len(blobs)].T @ self._column_weights[: len(blobs)], pin_count


@compile_kernel
def _compute_blob_weights(
    blobs: Float64Array,
    pin_area_px: float,
    kernel_weights: Float32Array,
    column_weights: Float32Array,
    row_weights: Float32Array,
) -> float:
    """Write each blob's weight in each column and row of the grid, and return the estimated number of pins."""
    total_count = 0.0
    for blob in range(len(blobs)):
        size = blobs[blob, 2] / pin_area_px
        if size < 1.8:  # One pin, or a reflection, which counts for little.
            pin_count = np.float32(min(size / 0.5, 1.0) ** 2)
        elif size < 16:  # Overlapping pins, which count for more than their area.
            pin_count = np.float32(1.3 * size)
        else:  # The rim.
            pin_count = np.float32(0.0)
        x, y = np.uint32(blobs[blob, 0] * _STEPS_PER_PX), np.uint32(blobs[blob, 1] * _STEPS_PER_PX)
        for cell in range(_GRID_CELLS):
            column_weights[blob, cell] = kernel_weights[0, x, cell]
            row_weights[blob, cell] = pin_count * kernel_weights[1, y, cell]
        total_count += min(float(pin_count), 3.0)
    return total_count


@compile_kernel
def _measure_max_log_ratio(rest_density: Float32Array, density: Float32Array) -> float:
    max_ratio = 1.0
    for row in range(_GRID_CELLS):
        for column in range(_GRID_CELLS):
            max_ratio = max(max_ratio, rest_density[row, column] / (density[row, column] + 1e-3))
    return float(np.log(max_ratio))
