"""The five everyday objects of the saliency paper's Figure 4, and edge contacts with them. Training never uses them."""

from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import shapely

from thigmo.models.sim.geometry.edge_features import EdgePose, compute_edge_pose, make_bent_edge, transform_edge
from thigmo.models.sim.geometry.solids import Relief, Solid
from thigmo.models.sim.shapes import make_regular_polygon
from thigmo.realtime.geometry.rotation import make_rotation_matrix

# The circumradius of an M6 bolt's head, which is 10 mm across the flats.
BOLT_RADIUS_MM = 5.77
# A distractor's height above the object's surface.
PROTRUSION_RANGE_MM = (0.0, 3.0)
_DISTANCE_RANGE_MM = (7.0, 14.0)
_ALONG_EDGE_RANGE_MM = (-10.0, 10.0)
# The paper's z range of 3 to 6 mm is measured from 2 mm above the object.
_INDENTATION_RANGE_MM = (1.0, 4.0)

# The point of a distractor whose distance from the edge is sampled: its centre, or its nearest side.
DistanceReference = Literal["middle", "side"]


def _make_bar(start: tuple[float, float], end: tuple[float, float], width_mm: float, top_mm: float = 0.0) -> Solid:
    outline = shapely.LineString([start, end]).buffer(width_mm / 2, cap_style="flat").exterior
    return Solid(np.array(outline.coords[:-1]), top_mm)


def _make_dome(x_mm: float, semi_axes_mm: tuple[float, float], curve_per_mm: float) -> Solid:
    outline_mm = make_regular_polygon(24, 1.0) * semi_axes_mm + (x_mm, 0.0)
    return Solid(outline_mm, top_mm=0.0, relief=Relief(x_mm=x_mm, curve_per_mm=curve_per_mm))


# Each object lies along x about its centre, with its highest point at 0. The edge to follow is toward +y.
OBJECTS: dict[str, list[Solid]] = {
    "bolt": [Solid(make_regular_polygon(6, BOLT_RADIUS_MM), top_mm=0.0)],
    "comb": [
        _make_bar((-25, -4), (25, -4), width_mm=3),
        *(_make_bar((x_mm, -3), (x_mm, 5.5), width_mm=1.2, top_mm=-0.3) for x_mm in np.arange(-24, 25, 3.0)),
    ],
    "clip": [
        _make_bar((-18, 2.0), (18, 3.6), width_mm=3.6)._replace(relief=Relief(x_mm=18.0, slope_x=0.02)),
        _make_bar((-18, -2.0), (18, -3.6), width_mm=3.6)._replace(relief=Relief(x_mm=18.0, slope_x=0.02)),
        _make_dome(0.0, semi_axes_mm=(3, 3), curve_per_mm=0.08),
    ],
    "toy": [
        _make_dome(-9.0, semi_axes_mm=(4.5, 4.5), curve_per_mm=0.1),
        _make_dome(1.0, semi_axes_mm=(7, 3.8), curve_per_mm=0.02),
        *(_make_bar((-3, 2 * side), (3, 5 * side), width_mm=2, top_mm=-0.5) for side in (-1, 1)),
        *(_make_bar((6, 1.8 * side), (17, 3.5 * side), width_mm=3, top_mm=-0.3) for side in (-1, 1)),
    ],
    "spoon": [
        _make_dome(0.0, semi_axes_mm=(12, 6), curve_per_mm=0.015),
        _make_bar((11, 0), (50, 0), width_mm=4, top_mm=-1.0),
    ],
}


class DistractorContact(NamedTuple):
    """An edge, the parts of the distractor next to it, and the edge's true pose, all in the sensor's frame."""

    edge: Solid
    distractor: list[Solid]
    pose: EdgePose


def generate_contacts(
    name: str | None,
    rng: np.random.Generator,
    *,
    y_mm: float,
    rz_deg: float,
    corner: bool,
    reference: DistanceReference,
) -> Iterator[DistractorContact]:
    """Yield contacts without end, whose edge poses are within ±`y_mm` and ±`rz_deg`.

    `name` is a key of `OBJECTS`, or None for no distractor. With `corner`, the edge has a convex right angle.
    """
    while True:
        offset_mm = rng.uniform(-y_mm, y_mm)
        angle_deg = rng.uniform(-rz_deg, rz_deg)
        to_edge_pose = partial(transform_edge, y_mm=offset_mm, rz_deg=angle_deg)
        outline_mm = make_bent_edge(turn_deg=90.0 if corner else 0.0, radius_mm=0.0, along_mm=rng.uniform(-5, 5))
        edge = Solid(to_edge_pose(outline_mm), rng.uniform(*_INDENTATION_RANGE_MM))
        parts = _sample_distractor(name, reference, rng) if name else []
        distractor = [part.transform(to_edge_pose, edge.top_mm) for part in parts]
        yield DistractorContact(edge, distractor, compute_edge_pose(edge))


def _sample_distractor(name: str, reference: DistanceReference, rng: np.random.Generator) -> list[Solid]:
    """Return the parts of the object `name`, next to an edge that lies along x and has its body toward +y."""
    rotation = make_rotation_matrix(rng.uniform(0, 60) if name == "bolt" else 0.0)
    matrix = rotation * (int(rng.choice([-1, 1])), 1)
    extent_mm = max((part.outline_mm @ matrix)[:, 1].max() for part in OBJECTS[name]) if reference == "side" else 0.0
    center_mm = (rng.uniform(*_ALONG_EDGE_RANGE_MM), -rng.uniform(*_DISTANCE_RANGE_MM) - extent_mm)
    protrusion_mm = rng.uniform(*PROTRUSION_RANGE_MM)
    return [part.transform(lambda points: points @ matrix + center_mm, protrusion_mm) for part in OBJECTS[name]]
