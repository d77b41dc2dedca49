"""Planar rotation of arrays of points."""

import math

import numpy as np

from thigmo.realtime.array_types import Float64Array


def make_rotation_matrix(angle_deg: float) -> Float64Array:
    """Return the 2 x 2 matrix R for which `points @ R` rotates row vectors by `angle_deg`, from axis 0 toward axis 1.

    Its first row is the unit vector at that angle.
    """
    cos, sin = math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))
    return np.array([[cos, sin], [-sin, cos]])
