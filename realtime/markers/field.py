"""The displacement field: marker displacements on a Zernike basis that is the same for every sensor.

Positions and displacements are complex numbers, column + i row, in units of the marker field's radius. Rotating a
contact by an angle multiplies coefficient (n, m) by exp(i (1 - m) angle), and mirroring its rows conjugates it.
"""

import math

import numpy as np
from numpy.typing import NDArray

from thigmo.realtime.array_types import Float32Array, Float64Array
from thigmo.realtime.jit import compile_kernel

ComplexArray = NDArray[np.complex128]

ZERNIKE_ORDER = 16
# Radial order n and angular frequency m of each coefficient.
ZERNIKE_N, ZERNIKE_M = np.array([(n, m) for n in range(ZERNIKE_ORDER + 1) for m in range(-n, n + 1, 2)]).T
COEFFICIENT_COUNT = len(ZERNIKE_N)
LAYOUT_DESCRIPTOR_SIZE = 3
# Real parts, imaginary parts and the layout descriptor.
FIELD_SIZE = 2 * COEFFICIENT_COUNT + LAYOUT_DESCRIPTOR_SIZE

# The ridge penalty of each coefficient. It grows with the order, so that sparse lattices are interpolated smoothly.
_RIDGE_PENALTY = 0.02 * (1 + (ZERNIKE_N / 4) ** 2) ** 2
_MAX_RADIUS = 1.02


class FieldEncoder:
    """Converts one sensor's marker displacements into the networks' input.

    Args:
        rest_px: Each marker's column and row with no contact.
    """

    def __init__(self, rest_px: Float64Array) -> None:
        positions, radius_px = normalize_layout(rest_px)
        projection = compute_projection(positions) / radius_px
        # The projection is stored as a real matrix of half the size: rows of m and -m are complex conjugates.
        self._mirror_index = np.arange(COEFFICIENT_COUNT) - ZERNIKE_M
        self._matrix = np.ascontiguousarray(np.where(ZERNIKE_M[:, None] >= 0, projection.real, projection.imag), "f4")
        self._field = np.zeros(FIELD_SIZE, np.float32)
        self._field[2 * COEFFICIENT_COUNT :] = describe_layout(positions)

    def encode_displacements(self, displacement_px: Float64Array) -> Float32Array:
        """Return `FIELD_SIZE` values for rows of column and row displacement. The next call overwrites them."""
        _project(self._matrix, displacement_px, self._mirror_index, self._field)
        return self._field


def normalize_layout(rest_px: Float64Array) -> tuple[ComplexArray, float]:
    """Return the markers' positions about their mean in units of the field radius, and that radius in pixels."""
    positions_px = np.asarray(rest_px[:, :2] @ [1, 1j], np.complex128)
    positions_px -= positions_px.mean()
    radius_px = float(np.sort(np.abs(positions_px))[-6:].mean())
    return positions_px / radius_px, radius_px


def describe_layout(positions: ComplexArray) -> Float64Array:
    """Return a lattice's log marker count, hexagonality and median radius, each scaled to about -1 to 1."""
    hexagonality = abs((positions**6).sum()) / (np.abs(positions) ** 6).sum()
    return np.array([2 * math.log(len(positions) / 220), 3 * hexagonality - 1, 8 * (np.abs(positions).mean() - 0.63)])


def evaluate_basis(positions: ComplexArray) -> ComplexArray:
    """Return the orthonormal Zernike polynomials at each position, with shape (position, coefficient)."""
    radii = np.minimum(np.abs(positions), _MAX_RADIUS)[:, None] / _MAX_RADIUS
    radial = radii ** np.arange(ZERNIKE_ORDER + 1) @ _RADIAL_COEFFICIENTS
    return np.asarray(radial * np.exp(1j * ZERNIKE_M * np.angle(positions)[:, None]))


def compute_projection(positions: ComplexArray) -> ComplexArray:
    """Return the ridge-regression matrix from displacements at `positions` to coefficients."""
    basis = evaluate_basis(positions)
    return np.asarray(np.linalg.solve(basis.conj().T @ basis + np.diag(_RIDGE_PENALTY), basis.conj().T), complex)


def _tabulate_radial_coefficients() -> Float64Array:
    """Return the coefficient of each power of the radius in each radial polynomial."""
    table = np.zeros((ZERNIKE_ORDER + 1, COEFFICIENT_COUNT))
    for index, (n, m) in enumerate(zip(ZERNIKE_N.tolist(), np.abs(ZERNIKE_M).tolist(), strict=True)):
        for k in range((n - m) // 2 + 1):
            table[n - 2 * k, index] = (-1) ** k * math.comb(n - k, k) * math.comb(n - 2 * k, (n - m) // 2 - k)
    return np.asarray(table * np.sqrt(ZERNIKE_N + 1))


_RADIAL_COEFFICIENTS = _tabulate_radial_coefficients()


@compile_kernel
def _project(
    matrix: Float32Array, displacement_px: Float64Array, mirror_index: NDArray[np.int64], field: Float32Array
) -> None:
    count = len(matrix)
    columns, rows = displacement_px[:, 0].astype(np.float32), displacement_px[:, 1].astype(np.float32)
    for index in range(count):
        sum_x = sum_y = np.float32(0)
        for marker in range(columns.size):
            sum_x += matrix[index, marker] * columns[marker]
            sum_y += matrix[index, marker] * rows[marker]
        field[index], field[count + index] = sum_x, sum_y
    for index in range(count):
        mirror = mirror_index[index]
        if mirror < index:
            # The real part of row `index` gave a, and the imaginary part of row `mirror` gave b: they are a -/+ i b.
            a_x, a_y, b_x, b_y = field[index], field[count + index], field[mirror], field[count + mirror]
            field[index], field[count + index] = a_x + b_y, a_y - b_x
            field[mirror], field[count + mirror] = a_x - b_y, a_y + b_x
