"""The shell model's constants for real sensors, around which the family of simulated skins is drawn."""

from collections.abc import Mapping
from typing import NamedTuple


class FittedSkin(NamedTuple):
    """One fit of the shell model.

    Attributes:
        source: The public data set from whose training split the constants derive.
        weight: The relative frequency of skins around this one in the family.
    """

    source: str
    weight: float
    constants: Mapping[str, float]


# The last column is a fit to the simulated rig's tactip-331, which was itself fitted to edge-shear.
_SOURCES = ("edge-shear", "tactip-127", "cr-edge", "spheres", "edge-shear")
_WEIGHTS = (2, 2, 2, 1, 1)
_CONSTANTS = {
    "gel_mm": (3.09, 4.67, 3.79, 3.2, 3.35),
    "tension_mm": (5.18, 5.61, 3.29, 24.7, 2.22),
    "bending_mm": (1.22, 1.97, 2.61, 2.29, 2.71),
    "bulk_stiffness": (2.95, 2.02, 2.25, 1.73, 3.13),
    "depth_exponent": (-0.0234, -0.144, -0.0775, 0.0844, 0.115),
    "normal_blend": (0.845, 0.516, 0.567, 0.178, 1.22),
    "normal_blend_rise": (0.958, 0.63, 0.495, 0.471, -0.195),
    "stick_gain": (0.763, 0.805, 0.66, 0.608, 0.833),
    "slip_mm": (0.926, 1.09, 1.86, 1.46, 0.829),
    "slip_exponent": (0.511, 0.576, 0.39, 0.501, 0.493),
    "drag_decay_mm": (15.7, 19.9, 10.5, 6.59, 13.3),
    "twist_gain": (0.0595, 0.0629, 0.0745, 0.145, 0.0262),
    "wedge_gain": (2.02, 0.354, 1.28, 0.779, 1.56),
    "translation_gain": (1.41, 0.46, 0.121, 0.398, 0.675),
    "pile_up_mm": (3.99, 5.51, 5.94, -3.23, -5.33),
    "reach_deg": (54, 57.2, 56.5, 48.6, 57.4),
    "camera_mm": (37.9, 28.5, 34.6, 41.9, 36.8),
    "lens_distortion": (0.237, 0.526, 0.352, 0.226, 0.465),
    "lever_mm": (1.6, 1.68, 1.31, 0.76, 1.92),
    "lever_rim_gain": (0.00386, -0.525, 0.357, 0.909, -0.682),
    "lever_smoothing_mm": (1.76, 1.4, 1.01, 1.54, 2.85),
    "near_flow_gain": (0.125, -0.127, -0.156, 0.573, 0.793),
    "near_flow_mm": (3.01, 2.96, 2.9, 4.1, 3.15),
    "far_flow_gain": (0.818, 0.817, 1.23, -0.763, 0.469),
    "far_flow_mm": (10.3, 12.3, 12.3, 14.6, 11.7),
    "marker_drag_gain": (0.717, 0.898, 0.682, 0.914, 1.48),
    "contact_drag_gain": (0.057, -0.0267, -0.0519, 0.0636, -0.221),
    "drag_dilation_mm": (3.72, 5.18, 4.88, 1.19, 3.94),
}
FITTED_SKINS = tuple(
    FittedSkin(source, weight, {name: values[index] for name, values in _CONSTANTS.items()})
    for index, (source, weight) in enumerate(zip(_SOURCES, _WEIGHTS, strict=True))
)
