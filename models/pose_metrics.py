"""Errors of estimated edge poses against the ground truth."""

from collections.abc import Iterable

import numpy as np

from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.types import Touch

# A contact is near the edge if its true |y| is at most this.
NEAR_EDGE_MM = 3.0


def compute_pose_errors(touches: Iterable[Touch], true_poses: Iterable[Iterable[float]]) -> Float64Array:
    """Return a row of absolute errors in y (mm) and Rz (degrees) for each of `touches`.

    Each of `true_poses` starts with y in mm and Rz in degrees.
    """
    errors = [
        (touch.y_mm - y_mm, wrap_deg(touch.rz_deg - rz_deg))
        for touch, (y_mm, rz_deg, *_) in zip(touches, true_poses, strict=True)
    ]
    return np.abs(errors).reshape(-1, 2)


def summarize_errors(errors: Float64Array, prefix: str = "") -> dict[str, float]:
    """Return the count and the means of `errors` from `compute_pose_errors`, under keys that start with `prefix`."""
    if not len(errors):
        return {}
    y_mm, rz_deg = errors.mean(axis=0).tolist()
    return {
        f"{prefix}contacts": len(errors),
        f"{prefix}y_mae_mm": round(y_mm, 4),
        f"{prefix}rz_mae_deg": round(rz_deg, 3),
    }


def score_poses(touches: Iterable[Touch], true_poses: np.ndarray) -> dict[str, float]:
    """Return the mean absolute errors of `touches` near the edge and overall. See `compute_pose_errors`."""
    errors = compute_pose_errors(touches, true_poses.tolist())
    is_near_edge = np.abs(true_poses[:, 0]) <= NEAR_EDGE_MM
    return summarize_errors(errors[is_near_edge], "near_") | summarize_errors(errors)
