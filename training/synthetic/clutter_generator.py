"""Random distractors for training scenes, in the sensor's frame."""

from functools import partial

import numpy as np
import shapely

from thigmo.models.sim.geometry.edge_features import EdgePose
from thigmo.models.sim.geometry.solids import LEVEL, Relief, Solid
from thigmo.models.sim.shapes import make_regular_polygon
from thigmo.realtime.geometry.rotation import make_rotation_matrix
from thigmo.realtime.geometry.tip import DEFAULT_TIP
from thigmo.training.synthetic.distributions import MAX_INDENTATION_MM, WeightedRange, sample_mixture

_MIN_GAP_MM = 0.7
_NEAR_AXIS_MM = 3.5
# A distractor that extends further than this from its centre has a straight edge of its own.
_LONG_DISTRACTOR_MM = 6.0
_ATTEMPTS_PER_DISTRACTOR = 6
_BLOCK_CANDIDATE_COUNT = 40
_BLOCK_PROTRUSION_MM = (WeightedRange(0.3, -0.1, 0.6), WeightedRange(0.25, 2.0, 3.3), WeightedRange(0.45, 0.0, 3.2))


def generate_clutter(
    edge: Solid | None,
    pose: EdgePose,
    surface_depth_mm: float,
    max_count: int,
    rng: np.random.Generator,
    *,
    crowded: bool = False,
    bearing_std_deg: float = 40.0,
) -> list[Solid]:
    """Return up to `max_count` distractors that are within the skin's reach and clear of `edge`, which is at `pose`.

    Most protrude by one common height above `surface_depth_mm`, the target's indentation; the others are recessed.
    Their bearings are scattered by `bearing_std_deg` about the edge's outward normal. So that the target stays
    identifiable, a long distractor is moved off the axis if it is recessed, or if the edge is far and not `crowded`.
    """
    target_outline = shapely.Polygon(edge.outline_mm if edge else None)
    distractors: list[Solid] = []
    protrusion_mm = rng.uniform(0, 3.2)
    for _ in range(_ATTEMPTS_PER_DISTRACTOR * max_count):
        scatter_deg = bearing_std_deg / 5 if rng.random() < 0.35 else bearing_std_deg
        bearing_deg = rng.normal(-90 - pose.rz_deg, scatter_deg) if edge else rng.uniform(0, 360)
        distractor = _generate_distractor(bearing_deg + 90 if rng.random() < 0.65 else rng.uniform(0, 360), rng)
        is_recessed = rng.random() < 0.15
        top_mm = min(surface_depth_mm + (-rng.exponential(0.4) if is_recessed else protrusion_mm), MAX_INDENTATION_MM)

        # `distance_mm` is from the sensor's axis to the distractor's nearest point, along the bearing.
        radius_mm = DEFAULT_TIP.compute_contact_radius_mm(top_mm)
        distance_mm = radius_mm * rng.triangular(-0.25 if edge else -0.8, 0.15, 0.95)
        is_long = np.abs(distractor.outline_mm).max() > _LONG_DISTRACTOR_MM
        is_edge_far = pose.y_mm < -_NEAR_AXIS_MM
        if edge and is_long and (is_recessed or (is_edge_far and not crowded)):
            distance_mm = max(distance_mm, max(-pose.y_mm, _NEAR_AXIS_MM - 1) + rng.uniform(1, 4))
        direction = make_rotation_matrix(bearing_deg)[0]
        translation_mm = direction * (distance_mm - (distractor.outline_mm @ direction).min())
        distractor = distractor.transform(partial(np.add, translation_mm), top_mm)

        if not target_outline.dwithin(shapely.Polygon(distractor.outline_mm), _MIN_GAP_MM):
            distractors.append(distractor)
            if len(distractors) == max_count:
                break
    return distractors


def generate_adjacent_block(edge: Solid, rng: np.random.Generator) -> list[Solid]:
    """Return a compact, flat block close to `edge`, or nothing if none fits.

    It is often nearly level with the object or much higher: those are the hardest distractors to tell from it.
    """
    vertex_count = int(rng.integers(4, 11))
    radius_mm = rng.uniform(3.5, 7.5)
    target_gap_mm = rng.triangular(0.9, 1.4, 5)
    outline_mm = make_regular_polygon(vertex_count, radius_mm) * rng.uniform(0.9, 1.1, (vertex_count, 1))
    outline_mm = outline_mm @ make_rotation_matrix(rng.uniform(0, 360))
    centres_mm = rng.normal(0, 7.5, (_BLOCK_CANDIDATE_COUNT, 2))
    gaps_mm = shapely.distance(shapely.Polygon(edge.outline_mm), shapely.polygons(outline_mm + centres_mm[:, None]))
    best = np.abs(gaps_mm - target_gap_mm).argmin()
    top_mm = edge.top_mm + sample_mixture(_BLOCK_PROTRUSION_MM, rng)
    return [Solid(outline_mm + centres_mm[best], top_mm)] if gaps_mm[best] > _MIN_GAP_MM else []


def _generate_distractor(heading_deg: float, rng: np.random.Generator) -> Solid:
    """Return an irregular or jagged blob, or a bar along `heading_deg`, centred on the origin."""
    if rng.random() < 0.8:
        vertex_count = int(rng.integers(4, 13))
        min_radius = 0.8
    else:
        vertex_count = int(rng.integers(16, 60))
        min_radius = 0.1
    radii = rng.uniform(min_radius, 1.1, (vertex_count, 1)) ** 0.7
    unit_outline = make_regular_polygon(vertex_count, 1.0) @ make_rotation_matrix(rng.uniform(0, 360)) * radii
    half_width_mm = rng.triangular(0.6, 4.5, 8)
    half_length_mm = half_width_mm if rng.random() < 0.5 else rng.uniform(half_width_mm, 30)
    outline_mm = unit_outline * (half_length_mm, half_width_mm) @ make_rotation_matrix(heading_deg)
    return Solid(outline_mm, 0.0, _generate_relief(half_width_mm, rng))


def _generate_relief(half_width_mm: float, rng: np.random.Generator) -> Relief:
    """Return a rounded, pointed, sloping or level top."""
    selector = rng.random()
    if selector < 0.25:
        return Relief(curve_per_mm=rng.uniform(0, 0.7) / half_width_mm * rng.random())
    if selector < 0.35:
        return Relief(taper=rng.uniform(0, 1))
    if selector < 0.45:
        return Relief(0.0, 0.0, rng.normal(0, 0.06), rng.normal(0, 0.1))
    return LEVEL
