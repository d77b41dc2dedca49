"""The four sensors that Cong, Oh, Fan, Luo, Althoefer and Zhang graded (arXiv:2509.19037, CC BY-SA 4.0).

A language model transcribed these values from the project's page.
"""

_SENSOR_NAMES = ("ViTacTip", "MagicTac", "GelSight", "GelSightWM")
# Each metric's value for each sensor, or None if it is not published.
_VALUES: dict[str, tuple[float | None, ...]] = {
    "camera_mp": (0.9, 0.3, 8, 8),
    "field_of_view_mm2": (1257, 304, 266, 266),
    "gel_thickness_mm": (50, 15, 4.25, 4.25),
    "frame_rate_hz": (30, 60, 25, 25),
    "p_xy_mae": (0.3515, 0.2055, 0.248, 0.145),
    "p_z_mae": (0.178, 0.052, 0.033, 0.029),
    "f_xy_mae": (0.010, 0.050, 0.0255, 0.0575),
    "f_z_mae": (0.016, 0.054, 0.036, 0.027),
    "p_xy_r2": (0.9945, 0.9925, 0.985, 0.993),
    "p_z_r2": (0.941, 0.951, 0.974, 0.977),
    "f_xy_r2": (0.9615, 0.9305, 0.985, 0.8935),
    "f_z_r2": (0.978, 0.968, 0.988, 0.992),
    "sr": (0.8065, 0.981, 0.9705, 0.979),
    "sensitivity": (6.753, 1.277, 0.857, 0.948),
    "uniformity": (0.863, 0.875, 0.900, 0.892),
    "within_bins_p": (0.19, 0.14, 0.24, 0.15),
    "within_bins_f": (0.018, 0.051, 0.031, 0.040),
    "lighting": (0.047, 0.037, None, None),
    "repeatability_p": (0.13, 0.13, 0.19, None),
    "repeatability_f": (0.006, 0.040, 0.026, None),
    "hysteresis": (0.1558, None, None, None),
}

# The metrics that the model estimated from plots.
METRICS_READ_FROM_PLOTS = ("camera_mp", "sr", "within_bins_p", "within_bins_f", "repeatability_p", "repeatability_f")
# The metrics that come from a third party's notes on the paper.
METRICS_FROM_THIRD_PARTY = ("field_of_view_mm2", "gel_thickness_mm", "frame_rate_hz")

PUBLISHED_METRICS: dict[str, dict[str, float | str | None]] = {
    name: {key: values[index] for key, values in _VALUES.items()} for index, name in enumerate(_SENSOR_NAMES)
}
