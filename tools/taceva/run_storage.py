"""A run's directory: its record, its table of samples and its progress. docs/formats.md describes the files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

import cv2
from msgspec import field
from msgspec.structs import replace

from thigmo.models.contact.channels import CHANNELS
from thigmo.models.io.csv_table import format_csv
from thigmo.models.io.files import read_settings
from thigmo.models.io.outputs import OutputError, write_atomic
from thigmo.models.io.schema_validation import encode_readable_json, validate
from thigmo.realtime.array_types import Image
from thigmo.realtime.config.constraints import Coordinate, StrictStruct
from thigmo.realtime.config.sensor import Box, Pixels
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.csv_journal import CsvJournal, open_csv_journal
from thigmo.tools.taceva.plan import Plan
from thigmo.tools.taceva.sample_table import TABLE_FILE_NAME, TEXT_COLUMNS

RECORD_FILE_NAME = "run.json"
_PROGRESS_FILE_NAME = "progress.json"
_IMAGE_DIRECTORY_NAME = "images"
_COLUMNS = (
    *(name for name in TEXT_COLUMNS if name != "split"),
    *CHANNELS,
    "spacing_mm",
    "height_mm",
    "stiffness",
    "yaw_deg",
    "moves",
)

# One sample, by column name. The `image` column holds the pixels until the row is stored.
Row = dict[str, str | float | Image]


class FrameCrop(NamedTuple):
    """The size of the camera's frame, and the region of it that each stored image was made from."""

    frame_px: tuple[Pixels, Pixels]
    crop_px: Box


class RunRecord(StrictStruct, frozen=True):
    """The content of run.json."""

    format_version: Literal[1]
    plan: Plan
    # The design and unit of the simulated sensor, or None for a real one.
    simulated: str | None
    profile: str
    frame_crop: FrameCrop = field(name="view")
    measured_fps: float | None
    # The tip's pose with its centre above the indenter: x, y and z in mm, and yaw in degrees.
    origin: tuple[Coordinate, Coordinate, Coordinate, Coordinate]


class _RunProgress(StrictStruct, frozen=True):
    """The content of progress.json. It is written after the table, so it counts only complete measurements."""

    measurement_count: int = field(default=0, name="visits")
    table_bytes: int = 0
    finished: bool = False


class RunJournal:
    """Appends measurements to a run. After a kill, each measurement is either stored completely or discarded."""

    def __init__(self, directory: Path, table: CsvJournal) -> None:
        self.directory = directory
        self._table = table
        self._progress = _read_progress(directory)
        if table.size_bytes < self._progress.table_bytes:
            raise ThigmoError(
                f"{table.path} has been edited: it has {table.size_bytes} bytes, but the run wrote "
                f"{self._progress.table_bytes}; choose another --out"
            )
        if not self._progress.finished:
            table.truncate(self._progress.table_bytes)

    @property
    def measurement_count(self) -> int:
        return self._progress.measurement_count

    @property
    def is_finished(self) -> bool:
        return self._progress.finished

    def start(self, record: RunRecord) -> None:
        """Write the `record` of a new run."""
        self._write_progress(self._progress)
        write_atomic(self.directory / RECORD_FILE_NAME, encode_readable_json(record))

    def append(self, rows: list[Row]) -> None:
        """Store the `rows` of one measurement, with their images as PNG files."""
        measurement_number = self.measurement_count + 1
        lines: list[list[object]] = [] if self._progress.table_bytes else [[*_COLUMNS]]
        for row_number, row in enumerate(rows, 1):
            image = row.get("image", "")
            if not isinstance(image, str | float | int):
                image_name = f"{_IMAGE_DIRECTORY_NAME}/{measurement_number}-{row_number}.png"
                _, png = cv2.imencode(".png", image)
                write_atomic(self.directory / image_name, png.tobytes())
                row = row | {"image": image_name}
            lines.append([row.get(name, "") for name in _COLUMNS])
        content = format_csv(lines).encode()
        self._table.append(content)
        try:
            self._write_progress(_RunProgress(measurement_number, self._progress.table_bytes + len(content)))
        except OutputError:
            self._table.truncate(self._progress.table_bytes)
            raise

    def finish(self) -> None:
        """Mark the run as complete."""
        self._write_progress(replace(self._progress, finished=True))

    def _write_progress(self, progress: _RunProgress) -> None:
        write_atomic(self.directory / _PROGRESS_FILE_NAME, encode_readable_json(progress))
        self._progress = progress


@contextmanager
def open_run_journal(directory: Path) -> Iterator[RunJournal]:
    """Create or resume the run in `directory`, and lock it against other processes."""
    if directory.exists() and not read_record(directory) and not all(map(_is_startup_file, directory.iterdir())):
        raise ThigmoError(f"{directory} holds something other than a run; choose another --out")
    with open_csv_journal(directory / TABLE_FILE_NAME, "taceva run") as table:
        yield RunJournal(directory, table)


def read_record(directory: Path) -> RunRecord | None:
    """Return the record of the run in `directory`, or None if it has none."""
    path = directory / RECORD_FILE_NAME
    return _read_json(path, RunRecord) if path.is_file() else None


def is_run_unfinished(directory: Path) -> bool:
    """Return whether the run in `directory` has measurements left. Raise if its table ends in an incomplete one."""
    path = directory / _PROGRESS_FILE_NAME
    if not path.is_file():
        return False
    progress = _read_json(path, _RunProgress)
    if progress.finished:
        return False
    if (directory / TABLE_FILE_NAME).stat().st_size > progress.table_bytes:
        raise ThigmoError(
            f"{directory / TABLE_FILE_NAME} ends in an incomplete measurement, after byte {progress.table_bytes}; "
            "repeat the `thigmo taceva run` command to resume the run"
        )
    return True


def _is_startup_file(path: Path) -> bool:
    """Return whether a run that ended before it wrote its record could have left `path`."""
    return path.name.endswith((".part", _PROGRESS_FILE_NAME)) or (
        path.name == TABLE_FILE_NAME and not path.stat().st_size
    )


def _read_progress(directory: Path) -> _RunProgress:
    path = directory / _PROGRESS_FILE_NAME
    if path.is_file():
        return _read_json(path, _RunProgress)
    if (directory / _IMAGE_DIRECTORY_NAME).is_dir():
        raise ThigmoError(f"{path} is missing, so the run cannot be resumed; choose another --out")
    return _RunProgress()


def _read_json[T](path: Path, struct_type: type[T]) -> T:
    return read_settings(path, lambda text: validate(json.loads(text), struct_type))
