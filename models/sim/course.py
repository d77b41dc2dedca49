"""The scene of an edge-following lap: an object's outline, the distractors along its edge, and the start point."""

import math
from typing import Literal, NamedTuple

import numpy as np
import shapely

from thigmo.models.sim.geometry.distractors import OBJECTS, PROTRUSION_RANGE_MM
from thigmo.models.sim.geometry.solids import Solid
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.geometry.rotation import make_rotation_matrix

Clutter = Literal["bolts", "everyday", "none"]

# From the object's edge to a distractor's centre.
_DISTANCE_RANGE_MM = (7.0, 12.0)
_MIN_DISTRACTOR_COUNT = 4
_MIN_GAP_MM = 1.0
_MAX_PLACEMENT_ATTEMPTS = 40
# The start point's straightness is measured up to this far along the contour, in each direction.
_STRAIGHTNESS_RADIUS_MM = 35.0


class _ClutterSpec(NamedTuple):
    spacing_mm: float
    start_clearance_mm: float
    # An exponent above 1 skews the distances toward the near end of their range.
    distance_exponent: float


_CLUTTER_SPECS = {
    # Only a bolt within about 8.5 mm misleads a controller without saliency, so nearly half are that close.
    "bolts": _ClutterSpec(spacing_mm=30.0, start_clearance_mm=20.0, distance_exponent=1.6),
    "everyday": _ClutterSpec(spacing_mm=70.0, start_clearance_mm=35.0, distance_exponent=1.0),
}


class Course(NamedTuple):
    """A scene in the shape's own frame, in which the object's surface is at height 0."""

    outline_mm: Float64Array
    # Each distractor is a list of its parts.
    distractors: list[list[Solid]]
    # The (x, y) point of the edge at the middle of its straightest section.
    start_mm: Float64Array

    @property
    def solids(self) -> list[Solid]:
        """The object, followed by every part of every distractor."""
        return [Solid(self.outline_mm, top_mm=0.0), *(part for parts in self.distractors for part in parts)]

    @property
    def perimeter_mm(self) -> float:
        return float(shapely.LinearRing(self.outline_mm).length)

    @property
    def start_inward_deg(self) -> float:
        """The direction from the start point into the object."""
        neighborhood = shapely.Polygon(self.outline_mm).intersection(shapely.Point(self.start_mm).buffer(2))
        x_mm, y_mm = neighborhood.centroid.coords[0] - self.start_mm
        return math.degrees(math.atan2(y_mm, x_mm))


def lay_course(outline_mm: Float64Array, seed: int, clutter: Clutter = "bolts") -> Course:
    """Return a scene with the object `outline_mm`, and distractors that are sampled with `seed`.

    `clutter` is "bolts" (about one per 30 mm of edge), "everyday" (a comb, clip, toy or spoon about every 70 mm) or
    "none". At least four distractors are sampled, and none is near the start point.
    """
    rng = np.random.default_rng(seed)
    body = shapely.Polygon(outline_mm)
    start_mm = _find_straightest_point(body.exterior)
    if clutter == "none":
        return Course(outline_mm, [], start_mm)
    spec = _CLUTTER_SPECS[clutter]
    count = max(_MIN_DISTRACTOR_COUNT, round(body.length / spec.spacing_mm))
    heights_mm = _sample_stratified(PROTRUSION_RANGE_MM, count, 1.0, rng)
    distances_mm = _sample_stratified(_DISTANCE_RANGE_MM, count, spec.distance_exponent, rng)
    names = ["bolt"] if clutter == "bolts" else rng.permutation([name for name in OBJECTS if name != "bolt"]).tolist()
    distractors = []
    for index, (height_mm, distance_mm) in enumerate(zip(heights_mm, distances_mm, strict=True)):
        name = names[index % len(names)]
        offset_curve = body.buffer(distance_mm, quad_segs=64).exterior
        first_arc_mm = offset_curve.project(shapely.Point(start_mm)) + spec.start_clearance_mm
        for attempt in range(_MAX_PLACEMENT_ATTEMPTS):
            fraction = (index + rng.uniform(0.3, 0.7)) / count
            arc_mm = first_arc_mm + fraction * (offset_curve.length - 2 * spec.start_clearance_mm)
            # The rotation's deviation grows with each attempt, so that a long object fits beside a concave edge.
            rotation_deg = rng.uniform(0, 60) if name == "bolt" else rng.normal(0, 2 * attempt)
            parts = _make_distractor(name, offset_curve, arc_mm, rotation_deg, float(height_mm), rng)
            if not any(body.dwithin(shapely.Polygon(part.outline_mm), _MIN_GAP_MM) for part in parts):
                distractors.append(parts)
                break
    return Course(outline_mm, distractors, start_mm)


def _sample_stratified(
    limits: tuple[float, float], count: int, exponent: float, rng: np.random.Generator
) -> Float64Array:
    """Return one value from each of `count` strata, shuffled, so that every seed covers the whole range."""
    fractions = (rng.permutation(count) + rng.random(count)) / count
    return np.asarray(np.interp(fractions**exponent, (0, 1), limits))


def _make_distractor(
    name: str, curve: shapely.LinearRing, arc_mm: float, rotation_deg: float, top_mm: float, rng: np.random.Generator
) -> list[Solid]:
    """Return the parts of the object `name`, centred at the arc length `arc_mm` of `curve` and aligned with it."""
    center_mm, ahead_mm = shapely.get_coordinates(curve.interpolate(np.add(arc_mm, (0, 0.1)) % curve.length))
    if name == "bolt":
        matrix = make_rotation_matrix(rotation_deg)
    else:
        tangent_x, tangent_y = ahead_mm - center_mm
        heading_deg = math.degrees(math.atan2(tangent_y, tangent_x))
        reflection = np.diag([rng.choice([-1, 1]), 1 if curve.is_ccw else -1])
        matrix = reflection @ make_rotation_matrix(heading_deg + rotation_deg)
    return [part.transform(lambda points: points @ matrix + center_mm, top_mm) for part in OBJECTS[name]]


def _find_straightest_point(contour: shapely.LinearRing) -> Float64Array:
    """Return the point with the greatest ratio of chord to arc length, summed over three scales."""
    arcs_mm = np.arange(0, contour.length, 0.5)

    def get_points_mm(shift_mm: float) -> Float64Array:
        return np.asarray(shapely.get_coordinates(contour.interpolate((arcs_mm + shift_mm) % contour.length)))

    radii_mm = np.array([0.1, 0.4, 1.0]) * min(contour.length / 8, _STRAIGHTNESS_RADIUS_MM)
    straightness = sum(np.hypot(*(get_points_mm(radius) - get_points_mm(-radius)).T) / radius for radius in radii_mm)
    return np.asarray(get_points_mm(0)[np.argmax(np.round(straightness, 9))])
