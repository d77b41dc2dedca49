"""Arithmetic on angles in degrees."""

import numpy as np

from thigmo.realtime.array_types import Float64Array


def wrap_deg(angle_deg: float) -> float:
    """Return the angle in (-180, 180] that is equivalent to `angle_deg`."""
    return 180.0 - (180.0 - angle_deg) % 360.0


def find_covered_arc_deg(angles_deg: Float64Array) -> tuple[float, float]:
    """Return the start and end of the shortest anticlockwise arc that holds all `angles_deg`. It may end past 180."""
    wrapped_deg = np.sort(180 - (180 - angles_deg) % 360)
    gaps_deg = np.diff(wrapped_deg, prepend=wrapped_deg[-1] - 360)
    start_deg = float(wrapped_deg[gaps_deg.argmax()])
    return start_deg, start_deg + float(((wrapped_deg - start_deg) % 360).max())
