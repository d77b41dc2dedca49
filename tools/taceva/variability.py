"""Inter-sensor variability: the distance between two units' surfaces after rigid alignment."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CloughTocher2DInterpolator
from scipy.spatial import KDTree, QhullError
from scipy.spatial.transform import Rotation

from thigmo.realtime.array_types import Float64Array
from thigmo.tools.taceva.metrics import Undefined, to_columns

_GRID_SIZE = 80
_NEIGHBOUR_COUNT = 14
# An outlier's residual exceeds both this multiple of the median residual and the minimum below.
_OUTLIER_RESIDUAL_RATIO = 8.0
_MIN_OUTLIER_RESIDUAL_MM = 0.3
_ICP_ITERATION_COUNT = 20
# A plane or a sphere can slide on itself. Damping keeps noise from driving that unconstrained motion.
_ICP_DAMPING = 1e-3
_GRADIENT_STEP_MM = 0.05


class Gap(NamedTuple):
    # The mean absolute difference in height, on a grid that covers the overlap.
    mean_mm: float
    # The mean distance from each grid point of the second surface to the nearest grid point of the first.
    nearest_mm: float
    # The number of points that were removed from the two surfaces.
    outliers: int
    # A row for each grid point, in mm: x, y, and the second surface's height minus the first's.
    grid: Float64Array


def inter_sensor_variability(first: ArrayLike, second: ArrayLike) -> Gap:
    """Return the gap between the surfaces `first` and `second`, each given as rows of x, y and height in mm."""
    clouds = [to_columns(cloud)[0].reshape(-1, 3) for cloud in (first, second)]
    fixed, moving = (_remove_outliers(cloud) - cloud.mean(axis=0) if len(cloud) else cloud for cloud in clouds)
    outlier_count = sum(map(len, clouds)) - len(fixed) - len(moving)
    try:
        fixed_surface = _interpolate_surface(fixed)
        moving_surface = _interpolate_surface(_align_to_surface(moving, fixed_surface))
    except QhullError, ValueError:
        return _make_undefined_gap("a surface has too few points to span an area", outlier_count)

    fixed_xy_mm = fixed[:, :2]
    cell_centres = (np.arange(_GRID_SIZE)[:, None] + 0.5) / _GRID_SIZE
    axes_mm = cell_centres * np.ptp(fixed_xy_mm, axis=0) + fixed_xy_mm.min(axis=0)
    grid_mm = np.stack(np.meshgrid(*axes_mm.T), axis=2).reshape(-1, 2)
    heights_mm = np.column_stack([fixed_surface(grid_mm), moving_surface(grid_mm)])
    in_overlap = ~np.isnan(heights_mm).any(axis=1)
    if not in_overlap.any():
        return _make_undefined_gap("the surfaces do not overlap", outlier_count)

    grid_mm = grid_mm[in_overlap]
    fixed_z_mm, moving_z_mm = heights_mm[in_overlap].T
    distances_mm, _ = KDTree(np.column_stack([grid_mm, fixed_z_mm])).query(np.column_stack([grid_mm, moving_z_mm]))
    gaps_mm = moving_z_mm - fixed_z_mm
    first_centre_mm = clouds[0].mean(axis=0)[:2]
    return Gap(
        mean_mm=float(np.abs(gaps_mm).mean()),
        nearest_mm=float(distances_mm.mean()),
        outliers=outlier_count,
        grid=np.column_stack([grid_mm + first_centre_mm, gaps_mm]),
    )


def _make_undefined_gap(reason: str, outlier_count: int) -> Gap:
    return Gap(Undefined(reason), Undefined(reason), outlier_count, np.zeros((0, 3)))


def _interpolate_surface(cloud: Float64Array) -> CloughTocher2DInterpolator:
    return CloughTocher2DInterpolator(cloud[:, :2], cloud[:, 2])


def _remove_outliers(cloud: Float64Array) -> Float64Array:
    """Remove each point that is far from a quadratic fitted to its neighbours.

    An outlier also inflates its neighbours' residuals, so only the largest residual of a neighbourhood counts.
    """
    if len(cloud) < 2 * _NEIGHBOUR_COUNT:
        return cloud
    # The first column is the point itself.
    _, neighbourhoods = KDTree(cloud[:, :2]).query(cloud[:, :2], _NEIGHBOUR_COUNT + 1)
    x, y, z = (cloud[neighbourhoods[:, 1:]] - cloud[:, None]).transpose(2, 0, 1)
    design_matrices = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], axis=2)
    # Coordinates are relative to the point, so its residual is the fit's constant term.
    residuals_mm = np.abs(np.vecdot(np.linalg.pinv(design_matrices, 1e-6)[:, 0], z))
    is_local_maximum = residuals_mm >= residuals_mm[neighbourhoods].max(axis=1)
    threshold_mm = max(_OUTLIER_RESIDUAL_RATIO * np.median(residuals_mm), _MIN_OUTLIER_RESIDUAL_MM)
    return np.asarray(cloud[~(is_local_maximum & (residuals_mm > threshold_mm))])


def _align_to_surface(cloud: Float64Array, surface: CloughTocher2DInterpolator) -> Float64Array:
    """Return `cloud` rigidly aligned to `surface` by point-to-plane ICP, matching each point at its own x and y."""
    scale_mm = float(np.abs(cloud).max())
    damping = _ICP_DAMPING * len(cloud) * np.eye(6)
    for _ in range(_ICP_ITERATION_COUNT):
        xy_mm = cloud[:, :2]
        slope_x, slope_y = (
            (surface(xy_mm + step_mm) - surface(xy_mm - step_mm)) / (2 * _GRADIENT_STEP_MM)
            for step_mm in np.eye(2) * _GRADIENT_STEP_MM
        )
        normals = np.column_stack([-slope_x, -slope_y, np.ones(len(cloud))])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        residuals_mm = (surface(xy_mm) - cloud[:, 2]) * normals[:, 2]
        in_overlap = ~np.isnan(residuals_mm)
        jacobian = np.column_stack([np.cross(cloud / scale_mm, normals), normals])[in_overlap]
        update = np.linalg.solve(jacobian.T @ jacobian + damping, jacobian.T @ residuals_mm[in_overlap])
        scaled_rotation, translation_mm = np.split(update, 2)
        cloud = Rotation.from_rotvec(scaled_rotation / scale_mm).apply(cloud) + translation_mm
    return cloud
