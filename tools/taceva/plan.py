"""The plan of a run, and the contact points that it generates. docs/taceva.md describes every key."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta
from msgspec.structs import force_setattr

from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.config.constraints import Positive, StrictStruct
from thigmo.tools.taceva.sample_table import TEST_NAMES, TestName

PointCount = Annotated[int, Meta(ge=1, le=20_000)]
LengthMm = Annotated[float, Meta(gt=0, le=100)]
PrintableName = Annotated[str, Meta(min_length=1, max_length=80, pattern=r"^[^\x00-\x1f\x7f]*$")]

_MIN_HALF_SIZE_MM = 0.1


class Intrinsics(StrictStruct, frozen=True):
    """A sensor's properties as its maker declares them. Runs with the same `design` are units of that design."""

    design: PrintableName | None = None
    camera_mp: Positive | None = None
    field_of_view_mm2: Positive | None = None
    gel_thickness_mm: Positive | None = None
    frame_rate_hz: Positive | None = None

    def __post_init__(self) -> None:
        # A name that was pasted with a no-break space must still equal the one that was typed.
        if self.design:
            force_setattr(self, "design", " ".join(self.design.split()) or None)


class Plan(StrictStruct, frozen=True, kw_only=True):
    """The settings of a run. The default counts are the paper's, where it states them."""

    format_version: Literal[1] = 1
    # A radius, or half the width and half the height.
    area_mm: Annotated[tuple[LengthMm, ...], Meta(min_length=1, max_length=2)]
    depth_mm: LengthMm
    tests: Annotated[tuple[TestName, ...], Meta(min_length=1)] = TEST_NAMES
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    step_mm: Annotated[float, Meta(ge=0.02, le=0.5)] = 0.1
    probing: Literal["coarse-to-fine", "fixed"] = "coarse-to-fine"
    surface_points: Annotated[int, Meta(ge=9, le=2000)] = 200
    calibration_points: Annotated[int, Meta(ge=5, le=20_000)] = 640
    depths: Annotated[int, Meta(ge=1, le=100)] = 5
    shear_mm: Annotated[float, Meta(ge=0, le=3)] = 0.5
    grid_points: PointCount = 160
    repeat_points: PointCount = 100
    repeats: Annotated[int, Meta(ge=2, le=100)] = 10
    hysteresis_points: PointCount = 100
    # The step of the repeat and hysteresis tests.
    depth_step_mm: Annotated[float, Meta(ge=0.02, le=5)] = 0.1
    patterns: Annotated[tuple[PrintableName, ...], Meta(min_length=1, max_length=8)] = ("dot", "line")
    spacings_mm: Annotated[tuple[LengthMm, ...], Meta(min_length=2, max_length=100)] = (
        *(round(0.05 * multiple, 2) for multiple in range(1, 11)),
        *(0.75, 1.0, 1.25, 1.5, 1.75, 2.0),
    )
    presses: Annotated[int, Meta(ge=5, le=1000)] = 100
    scenes: Annotated[tuple[PrintableName, ...], Meta(min_length=1, max_length=16)] = (
        "ceiling lights",
        "a wide torch beam",
        "a ring light",
        "a narrow torch beam",
    )
    lighting_points: PointCount = 40
    image_px: Literal[224, 448] = 224
    intrinsics: Intrinsics = Intrinsics()

    def __post_init__(self) -> None:
        for key in ("patterns", "scenes"):
            force_setattr(self, key, tuple(" ".join(name.split()) or name for name in getattr(self, key)))

    @property
    def half_size_mm(self) -> Float64Array:
        """Half the area's extent along x and along y."""
        return np.asarray(np.broadcast_to(self.area_mm, 2), float)

    @property
    def is_circular(self) -> bool:
        return len(self.area_mm) == 1

    def make_lattice_mm(self, count: int, inset_mm: float = 0.0) -> Float64Array:
        """Return about `count` evenly spaced (x, y) points in visiting order, up to `inset_mm` from the area's rim."""
        half_size_mm = np.maximum(self.half_size_mm - inset_mm, _MIN_HALF_SIZE_MM)
        points = _make_ring_lattice(count) if self.is_circular else _make_rectangular_lattice(count, *half_size_mm)
        return _sort_into_tour(points * half_size_mm)

    def sample_points_mm(self, count: int, rng: np.random.Generator) -> Float64Array:
        """Return `count` uniformly random (x, y) points in visiting order, at least `shear_mm` from the area's rim."""
        points = rng.uniform(-1, 1, (count, 2))
        if self.is_circular:
            in_disc = np.sqrt(np.abs(points[:, 0])) * np.exp(1j * np.pi * points[:, 1])
            points = np.column_stack([in_disc.real, in_disc.imag])
        return _sort_into_tour(points * np.maximum(self.half_size_mm - self.shear_mm, _MIN_HALF_SIZE_MM))


def get_quick_preset(depth_mm: float) -> dict[str, Any]:
    """Return the keys that the quick preset changes in a plan whose maximum indentation is `depth_mm`."""
    return {
        "surface_points": 19,
        "calibration_points": 36,
        "depths": 3,
        "grid_points": 6,
        "repeat_points": 2,
        "repeats": 3,
        "hysteresis_points": 2,
        "depth_step_mm": round(depth_mm / 6, 3),
        "patterns": ("line",),
        "spacings_mm": (0.5, 1.0, 2.0),
        "presses": 8,
        "scenes": ("ceiling lights",),
        "lighting_points": 3,
    }


def _make_rectangular_lattice(count: int, width: float, height: float) -> Float64Array:
    """Return about `count` points in [-1, 1]², which are evenly spaced once scaled by `width` and `height`."""
    column_count = max(round(math.sqrt(count * width / height)), 1)
    row_count = math.ceil(count / column_count)
    xs, ys = (np.linspace(-1, 1, size) if size > 1 else [0.0] for size in (column_count, row_count))
    return np.array([(x, y) for y in ys for x in xs])


def _make_ring_lattice(count: int) -> Float64Array:
    """Return about `count` points in the unit disc: the centre, and 6k points on the k-th ring."""
    # n rings hold 1 + 3n(n + 1) points.
    ring_count = round((math.sqrt(12 * count - 3) - 3) / 6)
    points = [
        ring / ring_count * np.exp(1j * np.pi / 3 * index / ring)
        for ring in range(1, ring_count + 1)
        for index in range(6 * ring)
    ]
    return np.array([(point.real, point.imag) for point in (0j, *points)])


def _sort_into_tour(points_mm: Float64Array) -> Float64Array:
    """Return `points_mm` in the order of a nearest-neighbour tour from the origin."""
    unvisited = points_mm[:, 0] + 1j * points_mm[:, 1]
    position = 0j
    order = []
    for _ in points_mm:
        nearest = int(np.abs(unvisited - position).argmin())
        order.append(nearest)
        position = unvisited[nearest]
        unvisited[nearest] = np.inf
    return np.asarray(points_mm[order])
