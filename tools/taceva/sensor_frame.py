"""Detects positions that are not in the sensor's frame, such as a robot's own coordinates."""

import numpy as np

from thigmo.realtime.array_types import Float64Array

# The largest sensor in the paper is 20 mm in radius, and is indented by 3.5 mm.
_MAX_OFFSET_MM = 20.0
# Depths that are all below this are probably in metres.
_MIN_DEPTH_MM = 0.02
# Force grows as depth to a power of 1 to 3. An offset in the depth makes that power very large, or negative.
_MIN_EXPONENT = -0.5
_MAX_EXPONENT = 8.0
# The fit is used only if its slope has at least this t statistic.
_MIN_T_STATISTIC = 6.0
_MIN_FIT_ROW_COUNT = 6
_DEPTH_HINT = "p_z must be the indentation from first contact; subtract the robot's height at contact"


def diagnose_positions(
    x_mm: Float64Array, y_mm: Float64Array, depth_mm: Float64Array, force_n: Float64Array
) -> str | None:
    """Return why these contacts cannot be in the sensor's frame, or None if they can. Missing values are NaN."""
    diagnoses = [text for text in (_diagnose_xy(x_mm, y_mm), _diagnose_depth(depth_mm, force_n)) if text]
    return f"the positions are not in the sensor's frame: {'. Also, '.join(diagnoses)}" if diagnoses else None


def _diagnose_xy(x_mm: Float64Array, y_mm: Float64Array) -> str | None:
    is_valid = ~np.isnan(x_mm + y_mm)
    x_mm, y_mm = x_mm[is_valid], y_mm[is_valid]
    if is_valid.any() and np.hypot(x_mm, y_mm).min() > max(_MAX_OFFSET_MM, np.ptp(x_mm), np.ptp(y_mm)):
        return (
            f"the contacts lie around p_x={x_mm.mean():.4g}, p_y={y_mm.mean():.4g} mm, and must be measured from the "
            "sensor's centre; subtract the centre's position"
        )
    return None


def _diagnose_depth(depth_mm: Float64Array, force_n: Float64Array) -> str | None:
    if not len(valid_mm := depth_mm[~np.isnan(depth_mm)]):
        return None
    depth_range = f"p_z runs from {valid_mm.min():.4g} to {valid_mm.max():.4g} mm"
    if np.abs(valid_mm).min() > _MAX_OFFSET_MM:
        return f"{depth_range}. {_DEPTH_HINT}"
    if 0 < np.abs(valid_mm).max() < _MIN_DEPTH_MM:
        return f"{depth_range}, which suggests metres; state the unit in each heading, as in p_z (m)"
    exponent = _fit_force_exponent(np.abs(depth_mm), np.abs(force_n))
    if exponent is not None and not _MIN_EXPONENT <= exponent <= _MAX_EXPONENT:
        return f"{depth_range}, and f_z does not tend to 0 at p_z=0. {_DEPTH_HINT}"
    return None


def _fit_force_exponent(depth_mm: Float64Array, force_n: Float64Array) -> float | None:
    """Return k in force = c * depth**k, or None unless the fit is statistically significant."""
    is_loaded = (depth_mm > 0) & (force_n > 0)
    log_depth, log_force = np.log(depth_mm[is_loaded]), np.log(force_n[is_loaded])
    if len(log_depth) < _MIN_FIT_ROW_COUNT or not (np.ptp(log_depth) and np.ptp(log_force)):
        return None
    correlation = np.corrcoef(log_depth, log_force)[0, 1]
    if correlation**2 * (len(log_depth) - 2) < _MIN_T_STATISTIC**2 * (1 - correlation**2):
        return None
    return float(correlation * log_force.std() / log_depth.std())
