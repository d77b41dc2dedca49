"""Regress the pins' spread, their radial expansion, on a data set's axes. The spread grows with the contact."""

import math

import numpy as np

from thigmo.realtime.array_types import Float64Array

# A pose column whose standard deviation is below this, in mm or degrees, is constant.
MIN_POSE_DEVIATION = 0.02
# The highest probability that a sign or an axis is wrong, at which it is still used.
MAX_ERROR_PROBABILITY = 0.01


def estimate_spread_slopes(pins_px: Float64Array, position_mm: Float64Array) -> dict[str, float]:
    """Return the slope of the pins' spread along "x", "y" and "z", in standard errors; 0 for a constant axis.

    `pins_px` is contact x pin x 2, and `position_mm` has a row of x, y and z for each contact.
    """
    rest_px = pins_px.mean(axis=0)
    spread = ((pins_px - rest_px) * (rest_px - rest_px.mean(axis=0))).sum(axis=(1, 2))
    centred_mm = position_mm - position_mm.mean(axis=0)
    varies = centred_mm.std(axis=0) > MIN_POSE_DEVIATION
    pseudoinverse = np.linalg.pinv(centred_mm * varies)
    slopes = pseudoinverse @ spread
    standard_errors = (spread - centred_mm @ slopes).std() * np.linalg.norm(pseudoinverse, axis=1)
    z_scores = np.where(varies, slopes / np.maximum(standard_errors, 1e-12), 0)
    return dict(zip("xyz", z_scores.tolist(), strict=True))


def choose_across_axis(slopes: dict[str, float]) -> tuple[str, float]:
    """Return the axis that crosses the edge, "x" or "y", and the probability that it is the other one."""
    axis = max("yx", key=lambda axis: abs(slopes[axis]))
    if not (slopes["x"] and slopes["y"]):
        return axis, 0.0
    return axis, math.erfc(abs(abs(slopes["x"]) - abs(slopes["y"])) / 2) / 2
