"""TacEva's protocols as a sequence of measurements. Each is made at one contact point, and gives rows of the table."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.interpolate import RBFInterpolator

from thigmo.realtime.array_types import Float64Array
from thigmo.tools.taceva.indenter_client import IndenterClient
from thigmo.tools.taceva.plan import Plan
from thigmo.tools.taceva.run_storage import Row
from thigmo.tools.taceva.sample_table import TEST_NAMES, TRAINING_SCENE, TestName
from thigmo.tools.taceva.surface_probing import SurfaceContact, probe_surface

# The clearance above a surface that is still being probed, and above one that has been mapped.
_PROBING_CLEARANCE_MM = 2.0
_CLEARANCE_MM = 0.7
# A probed point's height and stiffness are predicted from this many of the nearest earlier points.
_NEIGHBOUR_COUNT = 3
# A traverse is long if it exceeds this multiple of the distance from its target to the nearest probed point.
_LONG_TRAVERSE_RATIO = 2.1
_TRAVERSE_SAMPLE_COUNT = 8
# An indentation is skipped if its predicted force exceeds this fraction of the force limit.
_MAX_FORCE_FRACTION = 0.7
# The prediction assumes Hertzian contact, in which force grows as depth to this power.
_FORCE_EXPONENT = 1.5
_MAX_EXTRAPOLATION_RATIO = 4
_GRATING_DEPTH_FRACTION = 0.7
_MAX_GRATING_OFFSET_MM = 1.0
# Estimates for the progress bar.
_MOVES_PER_PROBE = 12
_MOVES_PER_GRATING_INDENTATION = 3


class GratingSample(NamedTuple):
    pattern: str
    spacing_mm: float


class FixtureSetup(NamedTuple):
    """What the operator must have set up for a measurement."""

    scene: str = TRAINING_SCENE
    # None means that the ball is mounted.
    grating: GratingSample | None = None


class Measurement(NamedTuple):
    test: TestName
    setup: FixtureSetup
    estimated_move_count: int
    # Moves the arm, and returns the measured rows.
    execute: Callable[[], list[Row]]


class Protocols:
    """Generates the measurements of a plan. Every random choice depends only on the plan, so a run can be resumed."""

    def __init__(self, plan: Plan, indenter: IndenterClient, contacts: list[SurfaceContact]) -> None:
        """`contacts` are the surface points that an interrupted run has already stored."""
        self._plan = plan
        self._indenter = indenter
        self._contacts = contacts
        self._surface: RBFInterpolator | None = None
        self._grating_contact: tuple[GratingSample, SurfaceContact] | None = None
        step_count = max(round(plan.depth_mm / plan.depth_step_mm), 2)
        # The depths of the repeat and hysteresis tests.
        self._step_depths_mm: list[float] = np.linspace(0, plan.depth_mm, step_count + 1)[1:].tolist()

    def iterate_measurements(self) -> Iterator[Measurement]:
        """Yield every measurement of the plan in order. Any test with the ball begins with the surface map."""
        plan, ball = self._plan, FixtureSetup()
        step_count = len(self._step_depths_mm)
        if set(plan.tests) != {"grating"}:
            for point_mm in plan.make_lattice_mm(plan.surface_points):
                yield Measurement("surface", ball, _MOVES_PER_PROBE, partial(self._measure_surface, point_mm))
        if "calibration" in plan.tests:
            points_mm = self._sample_points_mm("calibration", plan.calibration_points)
            yield from self._iterate_load_measurements("calibration", ball, points_mm)
        if "grid" in plan.tests:
            points_mm = plan.make_lattice_mm(plan.grid_points, plan.shear_mm)
            yield from self._iterate_load_measurements("grid", ball, points_mm)
        if "repeat" in plan.tests:
            move_count = plan.repeats * (step_count + 1) + 1
            for point_mm in self._sample_points_mm("repeat", plan.repeat_points):
                yield Measurement("repeat", ball, move_count, partial(self._measure_repeats, point_mm))
        if "hysteresis" in plan.tests:
            for point_mm in self._sample_points_mm("hysteresis", plan.hysteresis_points):
                yield Measurement("hysteresis", ball, 2 * step_count + 3, partial(self._measure_hysteresis, point_mm))
        if "lighting" in plan.tests:
            points_mm = self._sample_points_mm("lighting", plan.lighting_points)
            for scene in (TRAINING_SCENE, *plan.scenes):
                yield from self._iterate_load_measurements("lighting", FixtureSetup(scene), points_mm)
        if "grating" in plan.tests:
            yield from self._iterate_grating_measurements()

    def _iterate_load_measurements(
        self, test: TestName, setup: FixtureSetup, points_mm: Float64Array
    ) -> Iterator[Measurement]:
        move_count = 2 * self._plan.depths + 2
        for index, point_mm in enumerate(points_mm):
            yield Measurement(test, setup, move_count, partial(self._measure_loads, point_mm, test, index))

    def _iterate_grating_measurements(self) -> Iterator[Measurement]:
        plan = self._plan
        gratings = [GratingSample(pattern, spacing_mm) for pattern in plan.patterns for spacing_mm in plan.spacings_mm]
        for number, grating in enumerate(gratings, 1):
            rng = self._create_rng("grating", number)
            # Rotating takes longer than indenting, so the yaw sweeps one way, and back for the next grating.
            yaws_deg = sorted(
                rng.uniform(*self._indenter.yaw_range_deg, plan.presses).tolist(), reverse=number % 2 == 1
            )
            for yaw_deg in yaws_deg:
                point_mm = rng.uniform(-_MAX_GRATING_OFFSET_MM, _MAX_GRATING_OFFSET_MM, 2)
                execute = partial(self._measure_grating, grating, point_mm, yaw_deg)
                yield Measurement("grating", FixtureSetup(grating=grating), _MOVES_PER_GRATING_INDENTATION, execute)

    def _create_rng(self, test: TestName, index: int = -1) -> np.random.Generator:
        """Return the generator for one point or grating of `test`, or without `index` for the choice of its points."""
        return np.random.default_rng([self._plan.seed, TEST_NAMES.index(test), index + 1])

    def _sample_points_mm(self, test: TestName, count: int) -> Float64Array:
        return self._plan.sample_points_mm(count, self._create_rng(test))

    def _measure_surface(self, point_mm: Float64Array) -> list[Row]:
        """Probe the surface at `point_mm`, and add the contact to the surface map."""
        indenter = self._indenter
        initial_move_count = indenter.move_count
        x_mm, y_mm = point_mm

        def measure_distance_mm(contact: SurfaceContact) -> float:
            return math.dist((contact.position.x_mm, contact.position.y_mm), point_mm)

        if neighbours := sorted(self._contacts, key=measure_distance_mm)[:_NEIGHBOUR_COUNT]:
            # On a curved pad, a long traverse could cross a region that is higher than either end.
            traverse_mm = math.dist(self._get_current_xy_mm(), point_mm)
            if traverse_mm > _LONG_TRAVERSE_RATIO * measure_distance_mm(neighbours[0]):
                indenter.move_above(x_mm, y_mm, _get_max_height_mm(self._contacts) + _PROBING_CLEARANCE_MM)
            indenter.move_above(x_mm, y_mm, _get_max_height_mm(neighbours) + _PROBING_CLEARANCE_MM)
            stiffness_n_per_mm = float(np.median([contact.stiffness_n_per_mm for contact in neighbours]))
        else:
            indenter.move_above(x_mm, y_mm, 0.0)
            stiffness_n_per_mm = None
        contact = probe_surface(indenter, self._plan, stiffness_n_per_mm)
        self._contacts.append(contact)
        row: Row = {
            "p_x": contact.position.x_mm,
            "p_y": contact.position.y_mm,
            "height_mm": contact.position.z_mm,
            "stiffness": contact.stiffness_n_per_mm,
            "moves": indenter.move_count - initial_move_count,
        }
        return [row]

    def _get_current_xy_mm(self) -> tuple[float, float]:
        return self._indenter.position.x_mm, self._indenter.position.y_mm

    def _interpolate_height_mm(self, *points_mm: tuple[float, float] | Float64Array) -> float:
        """Return the maximum height of the mapped surface over the (x, y) `points_mm`."""
        if self._surface is None:
            xy_mm = [(contact.position.x_mm, contact.position.y_mm) for contact in self._contacts]
            heights_mm = [contact.position.z_mm for contact in self._contacts]
            self._surface = RBFInterpolator(xy_mm, heights_mm, kernel="cubic", degree=2, smoothing=3.0)
        return float(self._surface(np.array(points_mm)).max())

    def _move_above_surface(self, point_mm: Float64Array) -> float:
        """Move above `point_mm`, clear of the surface all the way. Return the surface's height there in mm."""
        path_mm = np.linspace(self._get_current_xy_mm(), point_mm, _TRAVERSE_SAMPLE_COUNT)
        x_mm, y_mm = point_mm
        self._indenter.move_above(x_mm, y_mm, self._interpolate_height_mm(*path_mm) + _CLEARANCE_MM)
        return self._interpolate_height_mm(point_mm)

    def _iterate_safe_depths(self, depths_mm: list[float], rows: list[Row]) -> Iterator[float]:
        """Yield `depths_mm` until the predicted force is too high.

        The caller appends a row to `rows` at each depth, and the next prediction extrapolates from its force.
        """
        max_stiffness_n_per_mm = max(contact.stiffness_n_per_mm for contact in self._contacts)
        previous_depth_mm = 0.0
        for depth_mm in depths_mm:
            predicted_n = depth_mm * max_stiffness_n_per_mm
            if previous_depth_mm:
                depth_ratio = min(depth_mm / previous_depth_mm, _MAX_EXTRAPOLATION_RATIO)
                predicted_n = max(predicted_n, _compute_force_n(rows[-1]) * depth_ratio**_FORCE_EXPONENT)
            if predicted_n > _MAX_FORCE_FRACTION * self._indenter.limit_n:
                return
            previous_depth_mm = depth_mm
            yield depth_mm

    def _capture_sample(self, step: int) -> Row:
        position, row = self._indenter.sample()
        surface_z_mm = self._interpolate_height_mm((position.x_mm, position.y_mm))
        return row | {
            "p_x": position.x_mm,
            "p_y": position.y_mm,
            "p_z": position.z_mm - surface_z_mm,
            "step": str(step),
        }

    def _measure_loads(self, point_mm: Float64Array, test: TestName, index: int) -> list[Row]:
        """At each of several random depths, capture one sample after the indentation and one after a random shear."""
        plan, rng = self._plan, self._create_rng(test, index)
        # One depth in each of equal intervals, from 10% to 100% of the plan's depth.
        depths_mm = plan.depth_mm * (0.1 + 0.9 * (np.arange(plan.depths) + rng.random(plan.depths)) / plan.depths)
        x_mm, y_mm = point_mm
        surface_z_mm = self._move_above_surface(point_mm)
        rows: list[Row] = []
        for step, depth_mm in enumerate(self._iterate_safe_depths(depths_mm.tolist(), rows)):
            self._indenter.move_to(x_mm=x_mm, y_mm=y_mm, z_mm=surface_z_mm - depth_mm)
            rows.append(self._capture_sample(step))
            sheared_x_mm, sheared_y_mm = point_mm + plan.shear_mm * rng.uniform(-1, 1, 2) / math.sqrt(2)
            sheared_z_mm = self._interpolate_height_mm((sheared_x_mm, sheared_y_mm)) - depth_mm
            self._indenter.move_to(x_mm=sheared_x_mm, y_mm=sheared_y_mm, z_mm=sheared_z_mm)
            rows.append(self._capture_sample(step))
        return rows

    def _measure_repeats(self, point_mm: Float64Array) -> list[Row]:
        """Indent stepwise at `point_mm`, `plan.repeats` times, with a sample at each step."""
        rows: list[Row] = []
        for _ in range(self._plan.repeats):
            surface_z_mm = self._move_above_surface(point_mm)
            for step, depth_mm in enumerate(self._iterate_safe_depths(self._step_depths_mm, rows)):
                self._indenter.move_to(z_mm=surface_z_mm - depth_mm)
                rows.append(self._capture_sample(step))
        return rows

    def _measure_hysteresis(self, point_mm: Float64Array) -> list[Row]:
        """Load and unload stepwise. Both branches run from depth 0, and include the same reading at the maximum."""
        surface_z_mm = self._move_above_surface(point_mm)

        def measure_row(depth_mm: float, branch: str) -> Row:
            self._indenter.move_to(z_mm=surface_z_mm - depth_mm)
            position, force_n = self._indenter.measure_force()
            return {
                "p_x": position.x_mm,
                "p_y": position.y_mm,
                "p_z": position.z_mm - surface_z_mm,
                "f_z": -force_n,
                "branch": branch,
            }

        rows = [measure_row(0.0, "load")]
        depths_mm = [0.0]
        for depth_mm in self._iterate_safe_depths(self._step_depths_mm, rows):
            depths_mm.append(depth_mm)
            rows.append(measure_row(depth_mm, "load"))
        rows.append(rows[-1] | {"branch": "unload"})
        return rows + [measure_row(depth_mm, "unload") for depth_mm in reversed(depths_mm[:-1])]

    def _measure_grating(self, grating: GratingSample, point_mm: Float64Array, yaw_deg: float) -> list[Row]:
        """Capture one indentation of `grating`, at a depth that keeps the force within its limit."""
        indenter = self._indenter
        contact = self._probe_grating(grating)
        surface_z_mm = contact.position.z_mm
        depth_mm = min(
            _GRATING_DEPTH_FRACTION * self._plan.depth_mm,
            _MAX_FORCE_FRACTION / 2 * indenter.limit_n / contact.stiffness_n_per_mm,
        )
        x_mm, y_mm = point_mm
        indenter.move_above(x_mm, y_mm, surface_z_mm + _CLEARANCE_MM, yaw_deg)
        indenter.move_to(z_mm=surface_z_mm - depth_mm)
        position, row = indenter.sample()
        return [
            row | {"p_z": position.z_mm - surface_z_mm, "yaw_deg": position.yaw_deg, "spacing_mm": grating.spacing_mm}
        ]

    def _probe_grating(self, grating: GratingSample) -> SurfaceContact:
        """Return the height and stiffness of `grating`, which is probed once after it is mounted."""
        probed_grating, contact = self._grating_contact or (None, None)
        if contact is None or probed_grating != grating:
            self._indenter.move_above(0.0, 0.0, 0.0)
            contact = probe_surface(self._indenter, self._plan, None)
            self._grating_contact = grating, contact
        return contact


def _get_max_height_mm(contacts: list[SurfaceContact]) -> float:
    return max(contact.position.z_mm for contact in contacts)


def _compute_force_n(row: Row) -> float:
    """Return the magnitude of the force in `row`, from the components that it has."""
    components = (row.get(name) for name in ("f_x", "f_y", "f_z"))
    return math.hypot(*(value for value in components if isinstance(value, float)))
