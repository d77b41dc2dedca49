"""Reads the input of a report: a run, a CSV file with or without images, or a data set with train and test splits."""

import math
import tomllib
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from thigmo.models.images import SUFFIXES
from thigmo.models.io.files import read_settings
from thigmo.models.io.schema_validation import validate
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.taceva.model_training import ImageSet
from thigmo.tools.taceva.plan import Intrinsics
from thigmo.tools.taceva.run_storage import RECORD_FILE_NAME, RunRecord, is_run_unfinished, read_record
from thigmo.tools.taceva.sample_table import MEASURED_COLUMNS, TABLE_FILE_NAME, SampleTable, read_samples

# The names of a data set's held-out directory, in order of preference.
_HELD_OUT_NAMES = ("test", "val", "validation")


class ReportInput(NamedTuple):
    name: str
    samples: SampleTable
    # None if the table names no images, or already has predictions.
    images: ImageSet | None
    # The tables and settings that were read, which no output may replace.
    paths: list[Path]
    # None unless the input is a run.
    record: RunRecord | None = None
    is_unfinished: bool = False

    def load_intrinsics(self, path: Path | None) -> Intrinsics:
        """Return the intrinsics in the TOML file `path`, or else in the run's plan.

        For a run, the camera's resolution and frame rate default to their measured values.
        """
        declared = self.record.plan.intrinsics if self.record else Intrinsics()
        if path:
            declared = read_settings(path, lambda text: validate(tomllib.loads(text), Intrinsics))
        if self.record is None:
            return declared
        megapixels = round(math.prod(self.record.frame_crop.frame_px) / 1e6, 2)
        return replace(
            declared,
            camera_mp=declared.camera_mp or megapixels,
            frame_rate_hz=declared.frame_rate_hz or self.record.measured_fps,
        )


def read_report_input(path: Path, column_options: Sequence[str] = ()) -> ReportInput:
    """Read the run, CSV file or data set at `path`. `column_options` are the user's `ROLE=HEADING` options."""
    if path.is_file():
        return ReportInput(path.stem, *_read_table(path, column_options), paths=[path])
    if not path.is_dir():
        raise ThigmoError(f"there is no file or directory {path}")
    name = path.resolve().name
    if record := read_record(path):
        is_unfinished = is_run_unfinished(path)
        samples, images = _read_table(path / TABLE_FILE_NAME, column_options)
        # A run's extra columns are its own bookkeeping, so they are not reported as unused.
        samples.unused_headings.clear()
        images = images and images._replace(frame_crop=record.frame_crop)
        return ReportInput(
            name, samples, images, [path / TABLE_FILE_NAME, path / RECORD_FILE_NAME], record, is_unfinished
        )
    tables = {table.parent.name.lower(): table for table in sorted(path.glob("*/targets.csv"))}
    held_out = next((tables[split] for split in _HELD_OUT_NAMES if split in tables), None)
    if held_out and "train" in tables:
        return ReportInput(name, *_read_splits(tables["train"], held_out, column_options), paths=[*tables.values()])
    match [table for table in path.iterdir() if table.suffix.lower() == ".csv"]:
        case [table]:
            return ReportInput(name, *_read_table(table, column_options), paths=[table])
    raise ThigmoError(
        f"{path} is not a run, and holds neither exactly one CSV file nor train and test directories; "
        "give the path of the CSV file"
    )


def _read_table(table: Path, column_options: Sequence[str]) -> tuple[SampleTable, ImageSet | None]:
    """Read the CSV file `table`, and locate its images unless it has predictions."""
    samples = read_samples(table, column_options)
    has_predictions = any(samples.has(f"{name}_pred").any() for name in MEASURED_COLUMNS)
    if has_predictions or not (samples["image"] != "").any():
        return samples, None
    index = _index_images(table.parent)
    return samples, ImageSet(
        [_locate_image(table, name, index) if name else None for name in samples["image"].tolist()]
    )


def _index_images(directory: Path) -> dict[str, list[Path]]:
    """Return the images in `directory` and its sub-directories, by lower-case name with and without the suffix."""
    index: dict[str, list[Path]] = {}
    for path in (*directory.glob("*"), *directory.glob("*/*")):
        if path.suffix.lower() in SUFFIXES:
            for key in (path.name, path.stem):
                index.setdefault(key.lower(), []).append(path)
    return index


def _locate_image(table: Path, name: str, index: dict[str, list[Path]]) -> Path:
    """Return the image that `table` calls `name`: the path as written, or else the only match in `index`."""
    path = table.parent / PureWindowsPath(name).as_posix()
    if path.is_file():
        return path
    matches = index.get(path.name.lower(), [])
    if not matches:
        raise ThigmoError(f"{table} names the image {name}, which is not in {table.parent} or a sub-directory of it")
    if len(matches) > 1:
        raise ThigmoError(f"{table} names the image {name}, which may be {matches[0]} or {matches[1]}")
    return matches[0]


def _read_splits(training_table: Path, test_table: Path, column_options: Sequence[str]) -> tuple[SampleTable, ImageSet]:
    """Concatenate two tables. Rows of `test_table` get the split `test`; training later splits the others."""
    training, training_images = _read_table(training_table, column_options)
    test, test_images = _read_table(test_table, column_options)
    if not (training_images and test_images):
        raise ThigmoError(f"{training_table} and {test_table} must both name images, and hold no predictions")
    columns = {name: np.concatenate([training[name], test[name]]) for name in training.columns}
    columns["split"] = np.array(["", "test"], object).repeat([len(training), len(test)])
    samples = SampleTable(columns, training.unused_headings, training.headings)
    return samples, ImageSet(training_images.paths + test_images.paths)
