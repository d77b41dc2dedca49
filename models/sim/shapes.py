"""Outlines of objects to follow: named, random, or from a file. An outline is an array of (x, y) vertices in mm."""

from pathlib import Path

import numpy as np
import shapely

from thigmo.models.io.csv_table import read_table
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.errors import ThigmoError

MAX_VERTEX_COUNT = 10_000
MIN_SIZE_MM = 20.0
MAX_SIZE_MM = 200.0
RANDOM = "random"
_PERIMETER_RANGE_MM = (300.0, 520.0)
_MAX_CONCAVE_TURN_DEG = 95.0
_MAX_CONVEX_TURN_DEG = 125.0
_SIMPLIFY_TOLERANCE_MM = 0.005


def make_regular_polygon(side_count: int, radius_mm: float) -> Float64Array:
    """Return an outline centred on the origin, with circumradius `radius_mm` and its first vertex on the +x axis."""
    angles = np.arange(side_count) * 2 * np.pi / side_count
    return np.column_stack([radius_mm * np.cos(angles), radius_mm * np.sin(angles)])


def compute_turn_angles_deg(outline_mm: Float64Array) -> Float64Array:
    """Return the change of heading at each vertex of `outline_mm`. It is positive from +x toward +y."""
    incoming_sides = np.diff(outline_mm, axis=0, prepend=outline_mm[-1:]) @ (1, 1j)
    return np.asarray(np.angle(np.roll(incoming_sides, -1) / incoming_sides, deg=True))


def _extract_outline(polygon: shapely.Polygon) -> Float64Array:
    return np.array(polygon.simplify(_SIMPLIFY_TOLERANCE_MM).exterior.coords[:-1])


def _make_foil() -> Float64Array:
    """Return a cambered aerofoil, with a round nose, a concave underside and a tail of 60 degrees."""
    angle = np.linspace(0, 2 * np.pi, 240, endpoint=False)
    chord_position = np.cos(angle)
    half_thickness_mm = 40 * np.sin(angle) * np.sin(angle / 2)
    camber_mm = 22 * np.exp(-((2 * chord_position - 0.6) ** 2))
    return np.column_stack([68 * chord_position, half_thickness_mm + camber_mm - 6])


def _make_flower() -> Float64Array:
    """Return six round petals that meet in concave corners."""
    petals = shapely.buffer(shapely.points(make_regular_polygon(6, 40.0)), 28.0, quad_segs=32)
    return _extract_outline(shapely.union_all([*petals, shapely.Point(0, 0).buffer(40)]))


def _make_volute() -> Float64Array:
    """Return one revolution of a spiral, closed by a step with one convex and one concave corner."""
    angle = np.linspace(0, 2 * np.pi, 200)
    radius_mm = np.linspace(38, 76, len(angle))
    return np.column_stack([radius_mm * np.cos(angle), radius_mm * np.sin(angle)])


SHAPES = {
    "square": np.array([[-40.0, -40.0], [40.0, -40.0], [40.0, 40.0], [-40.0, 40.0]]),
    "foil": _make_foil(),
    "flower": _make_flower(),
    "volute": _make_volute(),
    "disc": make_regular_polygon(120, 50.0),
}


def generate_random_shape(seed: int) -> Float64Array:
    """Return an outline of four to eight corners with straight or curved sides, and no neck narrower than 20 mm."""
    rng = np.random.default_rng([seed, 2])
    while True:
        points = _sample_outline(rng)
        turns_deg = compute_turn_angles_deg(points)
        has_sharp_corner = turns_deg.min() < -_MAX_CONCAVE_TURN_DEG or turns_deg.max() > _MAX_CONVEX_TURN_DEG
        polygon = shapely.Polygon(points)
        if not has_sharp_corner and polygon.is_valid and polygon.buffer(-10).geom_type == "Polygon":
            return _extract_outline(polygon)


def _sample_outline(rng: np.random.Generator) -> Float64Array:
    count = int(rng.integers(4, 9))
    angle = (np.arange(count) + rng.uniform(-0.25, 0.25, count)) * 2 * np.pi / count + rng.uniform(0, 2 * np.pi)
    corners = np.column_stack([np.cos(angle), np.sin(angle)]) * rng.uniform(0.4, 1, (count, 1))
    sides = np.roll(corners, -1, axis=0) - corners
    bulges = rng.uniform(-0.5, 1, count) * (rng.random(count) < 0.65)
    fraction = np.linspace(0, 1, 24, endpoint=False)[:, None]
    points = np.vstack(
        [
            corner + fraction * side + bulge * fraction * (1 - fraction) * side[::-1] * (1, -1)
            for corner, side, bulge in zip(corners, sides, bulges, strict=True)
        ]
    )
    points *= rng.uniform(*_PERIMETER_RANGE_MM) / shapely.LinearRing(points).length
    return points


def load_shape(name_or_file: str, seed: int = 0) -> Float64Array:
    """Return the outline for a name in `SHAPES`, for "random", or from a CSV file with the columns x_mm and y_mm.

    Only the random shape depends on `seed`.
    """
    if name_or_file.lower() in SHAPES:
        return SHAPES[name_or_file.lower()]
    if name_or_file.lower() == RANDOM:
        return generate_random_shape(seed)
    path = Path(name_or_file)
    if not path.is_file():
        raise ThigmoError(f"{name_or_file!r} is neither a CSV file nor one of the shapes {', '.join(SHAPES)}, {RANDOM}")
    table = read_table(path, ["x_mm", "y_mm"])
    points = np.column_stack([table.parse_numbers("x_mm"), table.parse_numbers("y_mm")])
    if not 3 <= len(points) <= MAX_VERTEX_COUNT:
        raise ThigmoError(f"{path} has {len(points)} points; a shape needs 3 to {MAX_VERTEX_COUNT}")
    size_mm = np.ptp(points, axis=0).max()
    if not MIN_SIZE_MM <= size_mm <= MAX_SIZE_MM:
        raise ThigmoError(f"{path} is {size_mm:g} mm across; the allowed size is {MIN_SIZE_MM:g} to {MAX_SIZE_MM:g} mm")
    polygon = shapely.Polygon(points)
    if not polygon.is_valid:
        raise ThigmoError(f"{path} is not a simple outline: {shapely.is_valid_reason(polygon)}")
    return _extract_outline(polygon)
