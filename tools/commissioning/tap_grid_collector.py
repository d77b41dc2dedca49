"""Collects one tap for each identity ("what") at each location ("where"), for `thigmo collect --grid`."""

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from rich.progress import Progress

from thigmo.daemon.client import Client
from thigmo.daemon.protocol.codec import Message
from thigmo.models.io.npz import encode_npz, read_npz
from thigmo.models.io.outputs import lock_output, write_atomic
from thigmo.models.pca.tap_io import MAX_BYTES, encode_taps, from_arrays
from thigmo.models.pca.taps import Taps, build_taps
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.config.constraints import Range
from thigmo.realtime.config.sensor import PinLayout
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.types import Pose
from thigmo.tools.commissioning.reference_fixture import FixtureClient, ReferenceFixture

MAX_TAP_COUNT = 20_000
_YAW_MARGIN_DEG = 0.5

# The first value, the last value and the step.
SteppedRange = tuple[float, float, float]
# The grid of the PCA paper's first experiment.
_DEFAULT_ANGLES_DEG = (0.0, 360.0, 12.0)
_DEFAULT_LOCATIONS_MM = (-12.0, 5.0, 0.5)


class TapGrid(NamedTuple):
    identities: NDArray[Any]
    # Distances from the reference edge onto the object.
    locations_mm: Float64Array
    # Whether the identities are objects. Otherwise they are angles of the edge, in degrees.
    has_objects: bool
    depth_mm: float | None

    @classmethod
    def from_options(
        cls, what: SteppedRange | None, where: SteppedRange | None, objects: Sequence[str], depth_mm: float | None
    ) -> TapGrid:
        """Return the grid for the command-line options of these names. Raise `ThigmoError` if they are invalid."""
        if what and objects:
            raise ThigmoError("give --what or --objects, not both")
        identities = np.array(objects) if objects else _expand_range("--what", *(what or _DEFAULT_ANGLES_DEG))
        with suppress(ValueError):
            identities = identities.astype(float)
        if not 2 <= len(identities) == len(np.unique(identities)):
            raise ThigmoError("a grid needs at least two identities, each given once")
        locations_mm = _expand_range("--where", *(where or _DEFAULT_LOCATIONS_MM))
        if (tap_count := len(identities) * len(locations_mm)) > MAX_TAP_COUNT:
            raise ThigmoError(f"that grid has {tap_count} taps, and the limit is {MAX_TAP_COUNT}")
        return cls(identities, locations_mm, bool(objects), depth_mm)

    @property
    def cell_identities(self) -> NDArray[Any]:
        """The identity of each cell. Cells are numbered by identity, and then by location."""
        return self.identities.repeat(len(self.locations_mm))

    @property
    def cell_locations_mm(self) -> Float64Array:
        return np.tile(self.locations_mm, len(self.identities))


def collect_grid(
    client: Client,
    fixture: ReferenceFixture,
    grid: TapGrid,
    output_path: Path,
    prompt: Callable[[str], object],
    progress: Progress,
) -> Message:
    """Tap each cell of `grid` that the .npz file at `output_path` lacks, and return a summary.

    Angles that the wrist cannot reach stay missing. `prompt` asks the operator to change the object, and waits.
    """
    if output_path.suffix.lower() != ".npz":
        raise ThigmoError(f"with --grid, --out must be a file that ends in .npz, not {output_path}")
    fixture_client = FixtureClient(client, fixture)
    workspace = fixture_client.limits["workspace"]
    points = _compute_tap_points(fixture, grid, workspace)
    yaws_deg = _plan_yaws_deg(fixture, grid, workspace["r_deg"])
    depth_mm = grid.depth_mm if grid.depth_mm is not None else client.status()["following"]["indentation_mm"]
    if depth_mm is None:
        raise ThigmoError("there is no default depth, because following.indentation_mm is not set; give --depth-mm")
    with _open_store(output_path, grid) as store:
        existing_count = len(store.series_by_cell)
        task = progress.add_task("tapping", total=len(yaws_deg) * len(points), completed=existing_count)
        for identity_index, yaw_deg in yaws_deg.items():
            cells = enumerate(points, identity_index * len(points))
            missing_cells = [(cell, point) for cell, point in cells if cell not in store.series_by_cell]
            if missing_cells and grid.has_objects:
                fixture_client.retract(to_ceiling=True)
                prompt(
                    f"Put {grid.identities[identity_index]} at the middle of the reference edge, "
                    "with its top at the same height, and press Enter: "
                )
            across_deg = fixture.compute_rz_deg(yaw_deg) if grid.has_objects else None
            for cell, point in missing_cells:
                fixture_client.move_above(Pose(point.real, point.imag, 0.0, yaw_deg))
                tap = client.tap(top_mm=fixture.edge.compute_height_mm(point), depth_mm=depth_mm, raw=True)
                layout = msgspec.convert(tap["pins"], PinLayout)
                layout = replace(layout, own_axes=True, across_deg=across_deg, tap_depth_mm=depth_mm)
                store.add(cell, tap["series"], layout)
                progress.advance(task)
        fixture_client.retract()
    return {
        "data": str(output_path),
        "taps": len(store.series_by_cell),
        "already_there": existing_count,
        "out_of_reach_deg": [angle for index, angle in enumerate(grid.identities.tolist()) if index not in yaws_deg],
    }


def _expand_range(option: str, first: float, last: float, step: float) -> Float64Array:
    if not (step > 0 and 0 <= (last - first) / step < MAX_TAP_COUNT):
        raise ThigmoError(
            f"{option} must be the first, the last and a positive step, giving at most {MAX_TAP_COUNT} values, "
            f"not {first:g} {last:g} {step:g}"
        )
    value_count = math.floor((last - first) / step + 1e-9) + 1
    return (first + step * np.arange(value_count, dtype=float)).round(9)


def _compute_tap_points(fixture: ReferenceFixture, grid: TapGrid, workspace: Message) -> list[complex]:
    min_x_mm, max_x_mm = workspace["x_mm"]
    min_y_mm, max_y_mm = workspace["y_mm"]
    points = []
    for location_mm in grid.locations_mm.tolist():
        point = fixture.edge.compute_point(0.5, location_mm)
        if not (min_x_mm <= point.real <= max_x_mm and min_y_mm <= point.imag <= max_y_mm):
            raise ThigmoError(f"{location_mm:g} mm from the reference edge is outside the workspace; narrow --where")
        points.append(point)
    return points


def _plan_yaws_deg(fixture: ReferenceFixture, grid: TapGrid, yaw_range_deg: Range) -> dict[int, float]:
    """Return the wrist's yaw for the index of each reachable identity, in the order of collection."""
    min_yaw_deg, max_yaw_deg = yaw_range_deg
    center_deg = (min_yaw_deg + max_yaw_deg) / 2
    if grid.has_objects:
        return dict.fromkeys(range(len(grid.identities)), center_deg)
    direction_sign = round(wrap_deg(fixture.compute_rz_deg(1) - fixture.compute_rz_deg(0)))
    yaws_deg = {}
    for index, rz_deg in enumerate(grid.identities.tolist()):
        offset_deg = wrap_deg(direction_sign * (rz_deg - fixture.compute_rz_deg(center_deg)))
        if abs(offset_deg) <= (max_yaw_deg - min_yaw_deg) / 2 - _YAW_MARGIN_DEG:
            yaws_deg[index] = center_deg + offset_deg
    if len(yaws_deg) < 2:
        raise ThigmoError("the wrist can reach fewer than two of those angles; change --what")
    return {index: yaws_deg[index] for index in sorted(yaws_deg, key=yaws_deg.__getitem__)}


class _TapStore:
    """Writes each tap to a small file of its own, so that a kill loses none. `save` merges them into the output."""

    def __init__(self, output_path: Path, parts_directory: Path, grid: TapGrid) -> None:
        self._output_path = output_path
        self._parts_directory = parts_directory
        self._grid = grid
        self._layout: PinLayout | None = None
        self.series_by_cell: dict[int, NDArray[Any]] = {}
        part_paths = list(parts_directory.glob("[0-9]*.npz"))
        if output_path.exists():
            self._load_output()
            self.series_by_cell |= {int(path.stem): read_npz(path, MAX_BYTES)["tap"] for path in part_paths}
        else:
            for path in part_paths:
                path.unlink()

    def add(self, cell: int, series: NDArray[Any], layout: PinLayout) -> None:
        if self._layout not in (None, layout):
            raise ThigmoError(
                f"{self._output_path} was started with another depth, calibration or model; choose another --out"
            )
        self.series_by_cell[cell] = series
        if self._layout:
            write_atomic(self._parts_directory / f"{cell}.npz", encode_npz({"tap": series}))
        else:
            # The first tap creates the output, which records the grid and the layout that later taps must match.
            self._layout = layout
            self.save()

    def save(self) -> None:
        if self.series_by_cell:
            write_atomic(self._output_path, encode_taps(self._build_taps()))

    def _load_output(self) -> None:
        taps = from_arrays(self._output_path, read_npz(self._output_path, MAX_BYTES))
        if not (
            taps.pins
            and np.asarray(taps.what).tolist() == self._grid.cell_identities.tolist()
            and np.asarray(taps.where).tolist() == self._grid.cell_locations_mm.tolist()
        ):
            raise ThigmoError(f"{self._output_path} holds something other than this grid; choose another --out")
        self._layout = taps.pins
        self.series_by_cell = {int(cell): taps.values[cell] for cell in np.flatnonzero(taps.lengths)}

    def _build_taps(self) -> Taps:
        grid = self._grid
        series = list(self.series_by_cell.values())
        values = np.full((len(grid.cell_identities), *series[0].shape), np.nan, np.float32)
        values[list(self.series_by_cell)] = series
        period = 0.0 if grid.has_objects else 360.0
        return build_taps(values, grid.cell_identities, grid.cell_locations_mm, period=period, pins=self._layout)


@contextmanager
def _open_store(output_path: Path, grid: TapGrid) -> Iterator[_TapStore]:
    parts_directory = output_path.with_name(f".{output_path.name}.taps")
    with lock_output(parts_directory):
        store = _TapStore(output_path, parts_directory, grid)
        try:
            yield store
        finally:
            store.save()
            shutil.rmtree(parts_directory, ignore_errors=True)
