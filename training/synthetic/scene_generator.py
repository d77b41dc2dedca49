"""Random training scenes: edges, corners and surfaces among irregular clutter."""

import math
from typing import NamedTuple

import numpy as np

from thigmo.models.sim.geometry.edge_features import (
    NO_EDGE,
    EdgePose,
    compute_edge_pose,
    make_bent_edge,
    make_surface,
    transform_edge,
)
from thigmo.models.sim.geometry.solids import Relief, Solid
from thigmo.models.sim.shapes import make_regular_polygon
from thigmo.realtime.array_types import Float64Array
from thigmo.training.synthetic.clutter_generator import generate_adjacent_block, generate_clutter
from thigmo.training.synthetic.distributions import MAX_INDENTATION_MM, WeightedRange, sample_mixture

Y_RANGE_MM = (-7.0, 7.0)
INDENTATION_RANGE_MM = (0.0, MAX_INDENTATION_MM)
# Beyond this fraction of the contact's radius, an edge looks like a flat surface, so its confidence label is 0.
CLEAR_EDGE_FRACTION = 0.55
_CLUTTER_PROBABILITY = 0.72
_MAX_TILT_DEG = 25.0
_WINDING_HALF_LENGTH_MM = 26

# Some indentations are far too deep, because the gate relies on ConDepNet to recognize them.
_RANDOM_DEPTH_MM = (
    WeightedRange(0.8, 1.0, 4.0),
    WeightedRange(0.15, 0.0, 4.5),
    WeightedRange(0.05, 4.5, MAX_INDENTATION_MM),
)
_RANDOM_Y_MM = (WeightedRange(0.55, -3.3, 3.3), WeightedRange(0.39, *Y_RANGE_MM), WeightedRange(0.06, -12, 14))
_SLIDING_DEPTH_MM = (WeightedRange(0.85, 2.9, 3.8), WeightedRange(0.15, 2.0, 4.0))
_ISOLATED_DEPTH_MM = (WeightedRange(0.6, 2.6, 4.2), WeightedRange(0.4, 0.3, 5.0))
_ISOLATED_Y_MM = (WeightedRange(0.6, -2.5, 2.5), WeightedRange(0.3, -6.0, 6.0), WeightedRange(0.1, 6.0, 14.0))
# Positive angles are convex corners.
_CORNER_ANGLE_DEG = (
    WeightedRange(0.38, 0, 0),
    WeightedRange(0.2, 85, 95),
    WeightedRange(0.12, 10, 100),
    WeightedRange(0.1, 100, 130),
    WeightedRange(0.1, -100, -10),
    WeightedRange(0.1, -100, -80),
)


class SceneMix(NamedTuple):
    """The probability of each kind of target. The remaining scenes have only clutter, or are empty."""

    straight: float
    bent: float
    surface: float

    def sample_kind(self, rng: np.random.Generator) -> str:
        """Return one of the field names, or "none"."""
        return (*self._fields, "none")[np.searchsorted(np.cumsum(self), rng.random())]


EDGES = SceneMix(straight=0.52, bent=0.36, surface=0.06)
STRAIGHT_EDGES = SceneMix(straight=0.96, bent=0.0, surface=0.0)
SURFACES = SceneMix(straight=0.0, bent=0.0, surface=0.94)


class Scene(NamedTuple):
    """Solids in the sensor's frame, and the pose of the target's edge."""

    target: list[Solid]
    clutter: list[Solid]
    pose: EdgePose


def generate_random_scene(
    mix: SceneMix, rng: np.random.Generator, clutter_probability: float = _CLUTTER_PROBABILITY, crowded: bool = False
) -> Scene:
    """Return a scene with a target from `mix`, and with distractors at `clutter_probability`.

    In a `crowded` scene, a long distractor may be under the sensor's axis while the edge is far from it.
    """
    kind = mix.sample_kind(rng)
    depth_mm = sample_mixture(_RANDOM_DEPTH_MM, rng)
    distractor_count = 1 + int(rng.integers(3)) if rng.random() < clutter_probability else 0
    if kind == "none":
        distractor_count = 1 + distractor_count // 3
        clutter = generate_clutter(None, NO_EDGE, depth_mm - 1, distractor_count, rng) if rng.random() < 0.8 else []
        return Scene([], clutter, NO_EDGE)
    if kind == "surface":
        plane = make_surface(_MAX_TILT_DEG * rng.random(), rng.uniform(0, 360), depth_mm)
        # A surface has distractors only when surfaces are the target.
        distractor_count = distractor_count if mix.straight == 0 else 0
        return Scene([plane], generate_clutter(None, NO_EDGE, depth_mm, distractor_count, rng), NO_EDGE)
    y_mm = sample_mixture(_RANDOM_Y_MM, rng)
    rz_deg = rng.uniform(-180, 180)
    outline_mm = make_bent_edge(0.0, 0.0, 0.0) if kind == "straight" else _generate_bent_outline(rng)
    edge = Solid(transform_edge(outline_mm, y_mm, rz_deg), depth_mm)
    pose = EdgePose(y_mm, rz_deg, depth_mm) if kind == "straight" else compute_edge_pose(edge)
    return Scene([edge], generate_clutter(edge, pose, depth_mm, distractor_count, rng, crowded=crowded), pose)


def generate_sliding_scene(rng: np.random.Generator) -> Scene:
    """Return a scene typical of a lap: near an edge with curves and corners, and with clutter on any free side."""
    depth_mm = sample_mixture(_SLIDING_DEPTH_MM, rng)
    edge = _generate_winding_edge(rng.normal(0, 1.3), depth_mm, rng)
    pose = compute_edge_pose(edge)
    clutter = generate_adjacent_block(edge, rng) if rng.random() < 0.65 else []
    for probability in (0.3,) if clutter else (0.8, 0.3):
        if rng.random() < probability:
            distractor_count = 2 if rng.random() < 0.25 else 1
            clutter += generate_clutter(edge, pose, depth_mm, distractor_count, rng, bearing_std_deg=65)
    return Scene([edge], clutter, pose)


def generate_isolated_edge(rng: np.random.Generator) -> Scene:
    """Return a scene typical of a descent or a lap with no clutter."""
    depth_mm = sample_mixture(_ISOLATED_DEPTH_MM, rng)
    edge = _generate_winding_edge(sample_mixture(_ISOLATED_Y_MM, rng), depth_mm, rng)
    return Scene([edge], [], compute_edge_pose(edge))


def generate_random_cone(rng: np.random.Generator) -> Solid:
    """Return a cone or a cylinder of random radius and angle, on or near the sensor's axis."""
    radius_mm = rng.uniform(1.5, 9)
    x_mm, y_mm = rng.normal(0, 2, 2)
    taper = 0.0 if rng.random() < 0.25 else math.tan(math.radians(rng.uniform(0, 55)))
    outline_mm = np.add(make_regular_polygon(24, radius_mm), (x_mm, y_mm))
    return Solid(outline_mm, rng.uniform(1, 7), Relief(x_mm, y_mm, taper=taper))


def _generate_bent_outline(rng: np.random.Generator) -> Float64Array:
    """Return the outline of a wide arc, or of a corner that may be rounded."""
    if rng.random() < 0.3:
        return make_bent_edge(math.copysign(90, rng.normal()), rng.uniform(12, 60), 0.0)
    corner_deg = 90.0 if rng.random() < 0.5 else rng.uniform(-100, 130)
    radius_mm = 0.0 if rng.random() < 0.7 else rng.uniform(0, 10)
    return make_bent_edge(corner_deg, radius_mm, rng.normal(0, 5))


def _generate_winding_edge(y_mm: float, depth_mm: float, rng: np.random.Generator) -> Solid:
    return Solid(transform_edge(_generate_winding_outline(rng), y_mm, rng.uniform(-180, 180)), depth_mm)


def _generate_winding_outline(rng: np.random.Generator) -> Float64Array:
    """Return two arcs that may meet in a corner. The edge passes through the origin along x, with its body at +y."""
    corner_deg = sample_mixture(_CORNER_ANGLE_DEG, rng)
    curvatures_deg_mm = rng.normal(0.5, 1.3, 2).clip(-3, 4)
    curvatures_deg_mm[rng.random(2) >= 0.7] = 0.0
    if corner_deg == 0 and rng.random() < 0.7:
        curvatures_deg_mm[1] = curvatures_deg_mm[0]

    # Integrate the heading in steps of 1 mm. Points are complex numbers, and the corner is at `corner_index`.
    corner_index = _WINDING_HALF_LENGTH_MM
    along_mm = np.arange(-_WINDING_HALF_LENGTH_MM, _WINDING_HALF_LENGTH_MM) + 0.5
    headings_deg = np.where(along_mm < 0, *curvatures_deg_mm.clip(max=(150 - corner_deg) / 30)) * along_mm
    headings_deg[along_mm > 0] += corner_deg
    steps = np.exp(1j * np.radians(headings_deg))
    points = np.cumsum([0, *steps])

    # Close the outline with an arc that is far outside the contact.
    first_bearing, last_bearing = np.angle(points[[0, -1]] - points[corner_index])
    closing_bearings = last_bearing + np.linspace(0, (first_bearing - last_bearing) % math.tau, 8)
    closing_points = points[corner_index] + 45 * np.exp(1j * closing_bearings)

    # Move a point near the corner to the origin, and rotate its tangent onto x.
    origin_index = corner_index + rng.uniform(-10, 10) * rng.random() ** 0.3
    tangent = steps[int(origin_index)]
    outline = (np.append(points, closing_points) - points[int(origin_index)] - origin_index % 1 * tangent) / tangent
    return np.column_stack([outline.real, outline.imag])
