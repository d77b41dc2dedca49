"""Noise-free models of the four sensors in Principal Components of Touch.

The stroke is the progress of a tap: 0 at first contact, and 1 at the nominal depth.
"""

import math
from collections.abc import Callable

import numpy as np

from thigmo.models.sim.geometry.edge_features import transform_edge
from thigmo.models.sim.geometry.solids import Relief, Solid
from thigmo.models.sim.shapes import make_regular_polygon
from thigmo.models.sim.tactip.skin_model import Drag, MeasuredLayout, Skin
from thigmo.models.sim.tactip.specs import SENSORS
from thigmo.realtime.array_types import Float64Array

STROKES = np.linspace(0, 1.2, 13)
_GOLDEN_ANGLE_RAD = math.pi * (3 - math.sqrt(5))
_DISC_RADIUS_MM = 53.5
_TACTIP_V2_DEPTH_MM = 4.0
_TACTIP_V1_DEPTH_MM = 2.0
_TACTIP_V1_PIN_COUNT = 38
_ICUB_DEPTH_MM = 2.0

# From an identity and a location in mm, to a row of readings for each of `STROKES`.
type ResponseFunction = Callable[[float, float], Float64Array]


def build_tactip_v2() -> ResponseFunction:
    """Model the skin that was fitted to a real 127-pin TacTip, on the edge of a disc. The identity is an angle."""
    sensor = SENSORS["tactip-127"]
    skin = Skin(sensor.layout, sensor.mechanics)
    disc_mm = make_regular_polygon(180, _DISC_RADIUS_MM) + np.array([0, _DISC_RADIUS_MM])

    def compute_response(angle_deg: float, location_mm: float) -> Float64Array:
        disc = Solid(transform_edge(disc_mm, location_mm, angle_deg), top_mm=0.0)
        return _simulate_stroke(skin, [disc], _TACTIP_V2_DEPTH_MM)

    return compute_response


def build_tactip_v1() -> ResponseFunction:
    """Model 38 evenly spaced pins on the skin that was fitted to a real 331-pin TacTip, on cylinders."""
    sensor = SENSORS["tactip-331"]
    radius_px = sensor.layout.radius_px
    indices = np.arange(_TACTIP_V1_PIN_COUNT)
    spiral_px = radius_px * np.sqrt((indices + 0.5) / len(indices)) * np.exp(1j * _GOLDEN_ANGLE_RAD * indices)
    positions_px = np.column_stack([spiral_px.real, spiral_px.imag])
    layout = MeasuredLayout(positions_px, centre_x_px=0, centre_y_px=0, radius_px=radius_px, distortion=0)
    skin = Skin(layout, sensor.mechanics)
    # A cylinder is approximated by a row of narrow, sloping strips.
    strip_mm = np.array([[-0.75, -10], [0.75, -10], [0.75, 10], [-0.75, 10]])

    def compute_response(diameter_mm: float, location_mm: float) -> Float64Array:
        axis_mm = 20 - location_mm
        strips = []
        for offset_mm in np.arange(-12.75, 13, 1.5):
            x_mm = axis_mm + offset_mm
            if abs(x_mm) < 10:
                height_mm = math.sqrt(diameter_mm**2 / 4 - offset_mm**2)
                relief = Relief(x_mm=x_mm, slope_x=-offset_mm / height_mm)
                strips.append(Solid(strip_mm + np.array([x_mm, 0]), height_mm - diameter_mm / 2, relief))
        return _simulate_stroke(skin, strips, _TACTIP_V1_DEPTH_MM)

    return compute_response


def _simulate_stroke(skin: Skin, solids: list[Solid], depth_mm: float) -> Float64Array:
    displacements_px = []
    for stroke in STROKES:
        raised = [solid._replace(top_mm=solid.top_mm + stroke * depth_mm) for solid in solids]
        pins_px, _ = skin.simulate_contact(raised, Drag())
        displacements_px.append((pins_px - skin.rest_px).ravel())
    return np.array(displacements_px)


def build_icub() -> ResponseFunction:
    """Model a rounded fingertip on cylinders. Each of its 4 x 3 capacitive taxels sums the foam's compression."""
    x_mm, y_mm = np.meshgrid(np.arange(-12, 12.1, 0.1), np.arange(-6, 6.1, 0.5))
    finger_sag_mm = x_mm**2 / (2 * 25.0) + y_mm**2 / (2 * 8.0)
    taxels_mm = [(x, y) for x in (-6, -2, 2, 6) for y in (-3.5, 0, 3.5)]
    weights = np.array([np.exp(-((x_mm - x) ** 2 + (y_mm - y) ** 2) / (2 * 1.6**2)).ravel() for x, y in taxels_mm])
    weights /= weights.sum(axis=1, keepdims=True)

    def compute_response(diameter_mm: float, location_mm: float) -> Float64Array:
        height_squared = diameter_mm**2 / 4 - (x_mm - location_mm + 15) ** 2
        cylinder_sag_mm = np.where(height_squared > 0, diameter_mm / 2 - np.sqrt(np.abs(height_squared)), np.inf)
        compression_mm = np.maximum(_ICUB_DEPTH_MM * STROKES[:, None] - (finger_sag_mm + cylinder_sag_mm).ravel(), 0)
        return np.asarray(255 * np.tanh(compression_mm @ weights.T / 2))

    return compute_response


def build_whiskers() -> ResponseFunction:
    """Model two whiskers on each side that sweep inward onto a cylinder. A nearer contact rotates the base further.

    The whiskers slope up and down, so sliding on the cylinder also deflects them out of the plane of the sweep.
    """
    base_mm = np.array([-22, -12, 12, 22])
    side = np.array([-1, -1, 1, 1])
    length_mm = np.array([150, 120, 120, 150])
    slope = np.array([0.3, -0.2, 0.2, -0.3])
    sweep_rad = np.radians(70 - 75 * STROKES[:, None])

    def compute_response(diameter_mm: float, location_mm: float) -> Float64Array:
        to_axis_mm = 60 + diameter_mm / 2 + 1j * side * (50 - location_mm - base_mm)
        tangent_rad = np.angle(to_axis_mm) + np.arcsin(diameter_mm / 2 / np.abs(to_axis_mm))
        contact_fraction = np.sqrt(np.abs(to_axis_mm) ** 2 - diameter_mm**2 / 4) / length_mm
        bend = np.tanh(np.maximum(tangent_rad - sweep_rad, 0)) * np.maximum(1 - contact_fraction, 0) / contact_fraction
        return np.column_stack([side * bend, slope * bend * contact_fraction])

    return compute_response
