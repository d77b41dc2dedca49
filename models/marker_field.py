"""Fit a circle to the outline of a sensor's marker field."""

import numpy as np
from scipy.optimize import least_squares

from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.geometry.rotation import make_rotation_matrix


def fit_field_circle(pins_px: Float64Array) -> tuple[Float64Array, float]:
    """Return the centre and the radius, in pixels, of the field of `pins_px`, which has rows of column and row.

    The outer pins hardly move in a contact. The outermost few blobs are ignored, as they may be reflections.
    """
    directions = np.array([make_rotation_matrix(angle_deg)[0] for angle_deg in range(0, 180, 5)])
    projections_px = np.sort(pins_px @ directions.T, axis=0)
    midpoints_px = (projections_px[2] + projections_px[-3]) / 2
    centre_px = least_squares(lambda centre: directions @ centre - midpoints_px, [0, 0], loss="soft_l1").x
    return centre_px, float(np.sort(np.hypot(*(pins_px - centre_px).T))[-6])
