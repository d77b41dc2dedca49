"""The table of samples that every metric is computed from: a run's, a user's own, or one with predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from thigmo.models.contact.channels import CHANNELS
from thigmo.models.io.column_roles import Role
from thigmo.models.io.csv_columns import read_columns
from thigmo.models.io.csv_table import format_csv
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.taceva.sensor_frame import diagnose_positions

Mask = NDArray[np.bool_]
TestName = Literal["surface", "calibration", "grid", "repeat", "hysteresis", "grating", "lighting"]
TEST_NAMES: tuple[TestName, ...] = get_args(TestName)
# The file name of a run's table.
TABLE_FILE_NAME = "samples.csv"
# The name of the lighting scene that the networks are trained in.
TRAINING_SCENE = "training"
TEXT_COLUMNS = ("test", "point", "step", "branch", "scene", "pattern", "split", "image")
MEASURED_COLUMNS = (*CHANNELS, "spacing_mm")
_NUMBER_COLUMNS = (*MEASURED_COLUMNS, *(f"{name}_pred" for name in MEASURED_COLUMNS), "height_mm", "intensity")

# Regular expressions for normalised headings, without a unit.
_TRUE_PATTERN = "true|actual|gt"
_PREDICTED_PATTERN = "pred|predicted|prediction|hat"
_MEASURED_PATTERNS = {
    "p_x": "(?:p_?|pose_?)?x",
    "p_y": "(?:p_?|pose_?)?y",
    "p_z": "(?:p_?|pose_?)?z|depth",
    "f_x": "(?:f|force)_?x",
    "f_y": "(?:f|force)_?y",
    "f_z": "(?:f|force)_?z",
    "spacing_mm": "spacing",
}
# For each column with a fixed set of values, the canonical value of each accepted spelling.
_CANONICAL_VALUES: dict[str, dict[str, str]] = {
    "test": {test: test for test in TEST_NAMES},
    "branch": {"load": "load", "loading": "load", "unload": "unload", "unloading": "unload", "": ""},
    "split": {"train": "train", "val": "validation", "validation": "validation", "test": "test", "": ""},
}


def _generate_measured_roles() -> Iterator[Role]:
    true, predicted = f"(?:{_TRUE_PATTERN})", f"(?:{_PREDICTED_PATTERN})"
    for name, pattern in _MEASURED_PATTERNS.items():
        unit: Literal["mm", "N"] = "N" if name.startswith("f_") else "mm"
        yield Role(name, f"(?:{true}_)?(?:{pattern})(?:_{true})?", unit=unit)
        yield Role(f"{name}_pred", f"{predicted}_(?:{pattern})|(?:{pattern})_{predicted}", unit=unit)


_ROLES = (
    *(Role(name) for name in TEXT_COLUMNS if name != "image"),
    Role("image", "image_?name|sensor_?image|file(?:_?name)?"),
    *_generate_measured_roles(),
    Role("height_mm", "height", unit="mm"),
    Role("intensity"),
)


@dataclass(frozen=True)
class SampleTable:
    """Columns by role. A missing number is NaN and missing text is empty, also for a column that is absent."""

    columns: dict[str, NDArray[Any]]
    unused_headings: list[str] = field(default_factory=list)
    # The headings that each role was read from.
    headings: dict[str, list[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns.get(name, np.broadcast_to("" if name in TEXT_COLUMNS else np.nan, len(self)))

    @cached_property
    def tests(self) -> dict[TestName, Mask]:
        """The rows of each test. Without a `test` column, a row's test is inferred from the values that it has."""
        if "test" in self.columns:
            return {test: self["test"] == test for test in TEST_NAMES}
        inferred: dict[TestName, Mask] = {
            "surface": self.has("height_mm"),
            "grating": self.has("spacing_mm"),
            "hysteresis": self["branch"] != "",
            "lighting": self["scene"] != "",
        }
        inferred["calibration"] = ~np.any([*inferred.values()], axis=0)
        return dict.fromkeys(TEST_NAMES, np.full(len(self), False)) | inferred

    def has(self, *names: str) -> Mask:
        """Return the rows that have a value in each of the numeric columns `names`."""
        return np.logical_and.reduce([~np.isnan(self[name]) for name in names])  # type: ignore[no-any-return]

    def is_labelled(self, rows: Mask, name: str) -> bool:
        """Return whether all `rows` have a value in the text column `name`."""
        return bool((self[name][rows] != "").all())

    def group_rows(self, rows: Mask, *names: str) -> NDArray[np.intp]:
        """Return a group index for each of `rows`. Rows are in one group if they agree in all columns `names`."""
        group_indices = np.zeros(rows.sum(), np.intp)
        for name in names:
            codes: dict[object, int] = {}
            column = np.array([codes.setdefault(value, len(codes)) for value in self[name][rows].tolist()], np.intp)
            _, group_indices = np.unique(group_indices * len(codes) + column, return_inverse=True)
        return group_indices

    def to_csv(self) -> str:
        names = [name for name in (*TEXT_COLUMNS, *_NUMBER_COLUMNS) if name in self.columns]
        return format_csv([names, *zip(*(self[name].tolist() for name in names), strict=True)])


def normalize_label(label: str) -> str:
    """Return the key by which `label` is compared. It ignores letter case and the kind or amount of white space."""
    return " ".join(label.split()).casefold()


def read_samples(path: Path, column_options: Sequence[str] = ()) -> SampleTable:
    """Read the CSV file at `path`. `column_options` are the user's `ROLE=HEADING` options."""
    requirement = "columns such as f_z and f_z_pred, or image and f_z; map other headings with --column ROLE=HEADING"
    columns, mapping = read_columns(path, _ROLES, column_options, TEXT_COLUMNS, requirement)
    for name in columns.keys() & _CANONICAL_VALUES:
        columns[name] = _normalize_values(path, name, columns[name])
    for name in columns.keys() & {"scene", "pattern"}:
        columns[name] = _merge_spellings(columns[name])
    samples = SampleTable(columns, mapping.get_unused_headings(), mapping.get_used_headings())
    rows = samples.tests["calibration"] | samples.tests["grid"]
    if diagnosis := diagnose_positions(*(samples[name][rows] for name in ("p_x", "p_y", "p_z", "f_z"))):
        raise ThigmoError(f"{path}: {diagnosis}")
    return samples


def _normalize_values(path: Path, name: str, column: NDArray[Any]) -> NDArray[Any]:
    """Replace each value of `column`, which has the role `name` in the file `path`, by its canonical spelling."""
    accepted = _CANONICAL_VALUES[name]
    replacements = {value: accepted.get(normalize_label(value)) for value in set(column.tolist())}
    if invalid := [value for value, canonical in replacements.items() if canonical is None]:
        raise ThigmoError(f"{path}: {name} must be one of {', '.join(filter(None, accepted))}, not {min(invalid)!r}")
    if all(value == canonical for value, canonical in replacements.items()):
        return column
    return np.array([replacements[value] for value in column.tolist()], object)


def _merge_spellings(labels: NDArray[Any]) -> NDArray[Any]:
    """Replace each of `labels` by the first spelling of it, with single ordinary spaces."""
    first_spellings: dict[str, str] = {}
    replacements = {
        label: first_spellings.setdefault(normalize_label(label), " ".join(label.split()))
        for label in dict.fromkeys(labels.tolist())
    }
    return np.array([replacements[label] for label in labels.tolist()], object)
