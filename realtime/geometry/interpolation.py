"""Interpolation on a regular grid."""

from thigmo.realtime.array_types import Float32Array
from thigmo.realtime.jit import compile_kernel


@compile_kernel
def interpolate_bilinear(grid: Float32Array, row: float, column: float) -> float:
    """Return the value of `grid` at the fractional indices `row` and `column`, or 0 outside the grid."""
    if not (0 <= row < grid.shape[0] - 1 and 0 <= column < grid.shape[1] - 1):
        return 0.0
    i, j = int(row), int(column)
    upper = grid[i, j] + (column - j) * (grid[i, j + 1] - grid[i, j])
    lower = grid[i + 1, j] + (column - j) * (grid[i + 1, j + 1] - grid[i + 1, j])
    return float(upper + (row - i) * (lower - upper))
