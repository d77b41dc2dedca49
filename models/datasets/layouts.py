"""Find the tables and images of a data set, in any of the three layouts that TacTip collectors write."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Literal, NamedTuple

import numpy as np

from thigmo.models.datasets.poses import Slides, TablePoses
from thigmo.models.images import SUFFIXES
from thigmo.models.io.column_roles import ColumnMapping, Role, normalize_heading
from thigmo.models.io.csv_table import read_table
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.errors import ThigmoError

DatasetLayout = Literal["tactile-gym", "pbts", "servo-control"]

_COLUMN_ROLES = (
    Role("sensor_image", "image_name"),
    Role("object_label"),
    *(
        Role(f"{name}_{axis}", f"{name}_{axis}|{numbered_name}_{number}", unit="mm")
        for name, numbered_name, axes in (("pose", "pose", "xyz"), ("shear", "move", "xy"))
        for number, axis in enumerate(axes, 1)
    ),
    *(Role(f"pose_r{axis}", f"pose_(r{axis}|{number})(_deg|_degrees)?") for number, axis in enumerate("xyz", 4)),
    Role("shear_rz", "(shear_rz|move_6)(_deg|_degrees)?"),
)
_REQUIRED_COLUMNS = [("sensor_image", across, "pose_z", "pose_rz") for across in ("pose_y", "pose_x")]
# Table names and image directories are each listed in order of preference.
_TABLE_NAMES = ("targets_images.csv", "targets.csv")
_IMAGE_DIRECTORIES = ("processed_images", "sensor_images", "images", "frames_bw", "../frames_bw")
_ROLES_BY_WORD = {
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
    "val": "val",
    "validation": "val",
}
_MAX_TABLE_DEPTH = 3
# About this many image names are tested to find the image directory.
_PROBED_IMAGE_COUNT = 50


@dataclass(frozen=True)
class Split:
    """The rows of one table, with one contact in each.

    `table`, `images` and `depth_images` are paths. `tilt_deg` has rows of Rx and Ry. `object_labels` holds the distinct
    values of the whole table's `object_label` column.
    """

    table: Path
    layout: DatasetLayout
    images: list[Path]
    depth_images: list[Path] | None
    poses: TablePoses
    slides: Slides
    tilt_deg: Float64Array
    object_labels: frozenset[str]
    columns: ColumnMapping

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: np.ndarray) -> Split:
        return replace(
            self,
            images=[self.images[row] for row in rows],
            depth_images=[self.depth_images[row] for row in rows] if self.depth_images else None,
            poses=self.poses[rows],
            slides=self.slides[rows],
            tilt_deg=self.tilt_deg[rows],
        )


class _SplitName(NamedTuple):
    """A directory name's role ("train", "test", "val" or "all"), and its other words, such as `shear`."""

    role: str
    variant: list[str]


def read_splits(
    directory: Path, required_role: str | None = None, column_options: Sequence[str] = ()
) -> dict[str, Split]:
    """Return the "train" and "test" splits that a data set has. All rows of an unsplit data set are for training.

    `directory` is the top directory, or that of a training split, whose test split is then its sibling.
    `required_role` names a split that must exist, and `column_options` are `ROLE=HEADING` options.
    """
    if not directory.is_dir():
        raise ThigmoError(f"{directory} is not a directory")
    splits = {role: _read_split(table, directory, column_options) for role, table in _select_tables(directory).items()}
    if "train" in splits and "test" in splits:
        test_images = set(splits["test"].images)
        splits["train"] = splits["train"][np.flatnonzero([path not in test_images for path in splits["train"].images])]
    splits = {role: split for role, split in splits.items() if len(split)}
    if required_role and required_role not in splits:
        table = next(iter(splits.values())).table
        raise ThigmoError(f"{directory} has no {required_role} split: all its rows are in {table}")
    return splits


def contains_tables(directory: Path) -> bool:
    """Return whether a data set's table is in `directory` or up to three levels below it."""
    return bool(_find_tables(directory))


def sample_stratified_rows(split: Split, count: int | None, seed: int) -> np.ndarray:
    """Return shuffled row indices, one from each of `count` equal-sized strata of Rz. None selects every row."""
    rng = np.random.default_rng(seed)
    stratum_count = min(count or len(split), len(split))
    strata = np.array_split(np.argsort(split.poses.rz_deg, kind="stable"), stratum_count)
    return rng.permutation([rng.choice(rows) for rows in strata])


def find_own_table(directory: Path) -> Path | None:
    """Return the table that is directly in `directory`, if there is one."""
    return next(iter(_find_tables(directory, max_depth=0)), None)


def _select_tables(directory: Path) -> dict[str, Path]:
    """Return the table of each split that the data set in `directory` has."""
    tables = _find_tables(directory)
    if not tables:
        raise ThigmoError(
            f"{directory} is not a data set's top directory: there is no targets.csv in it, "
            f"or up to {_MAX_TABLE_DEPTH} levels below it"
        )
    tables_by_role: dict[str, list[Path]] = {}
    for table in tables:
        role = "all" if table.parent == directory else _parse_split_name(table.parent).role
        tables_by_role.setdefault(role, []).append(table)
    train_tables = tables_by_role.get("train") or tables_by_role.get("all", [])
    test_tables = tables_by_role.get("test", []) + tables_by_role.get("val", [])
    if len(train_tables) > 1:
        first, second = (table.parent for table in train_tables[:2])
        example = f", such as {first}, whose test split is then its sibling" if "train" in tables_by_role else ""
        raise ThigmoError(f"{directory} holds several data sets, {first} and {second}; name one{example}")
    if train_tables:
        train_directory = train_tables[0].parent.resolve()
        role, variant = _parse_split_name(train_directory)
        if len(tables) == 1 and role == "train" and train_tables[0].parent == directory:
            siblings = _find_tables(train_directory.parent, max_depth=1)
            test_names = ("test", variant), ("val", variant)
            test_tables = [table for table in siblings if _parse_split_name(table.parent) in test_names]
        test_tables = [
            table for table in test_tables if _parse_split_name(table.parent).variant == variant
        ] or test_tables
    test_tables = [table for table in test_tables if _parse_split_name(table.parent).role == "test"] or test_tables
    if len(test_tables) > 1:
        first, second = (table.parent for table in test_tables[:2])
        raise ThigmoError(
            f"{directory} holds several test splits, {first} and {second}; name one, or its training split"
        )
    return {role: paths[0] for role, paths in (("train", train_tables), ("test", test_tables)) if paths}


def _parse_split_name(directory: Path) -> _SplitName:
    words = re.findall("[a-z]+|[0-9]+", directory.name.lower())
    role = next((_ROLES_BY_WORD[word] for word in words if word in _ROLES_BY_WORD), "all")
    return _SplitName(role, variant=[word for word in words if word not in _ROLES_BY_WORD])


def _find_tables(top_directory: Path, max_depth: int = _MAX_TABLE_DEPTH) -> list[Path]:
    """Return the preferred table of each directory down to `max_depth` levels below `top_directory`."""
    skipped_names = (*_IMAGE_DIRECTORIES, "sim", "videos")
    tables = []
    for directory, subdirectories, file_names in top_directory.walk(follow_symlinks=True):
        if len(directory.relative_to(top_directory).parts) >= max_depth:
            subdirectories.clear()
        subdirectories[:] = sorted(
            name for name in subdirectories if name.lower() not in skipped_names and not name.startswith((".", "_"))
        )
        actual_names = {name.lower(): name for name in file_names}
        if table_name := next((actual_names[name] for name in _TABLE_NAMES if name in actual_names), None):
            tables.append(directory / table_name)
    return tables


def _read_split(path: Path, top_directory: Path, column_options: Sequence[str]) -> Split:
    table = read_table(path, *_REQUIRED_COLUMNS, roles=_COLUMN_ROLES, column_options=column_options)
    if not table.rows:
        raise ThigmoError(f"{path} has no rows")

    def read_column(role: str) -> Float64Array:
        return np.asarray(table.parse_numbers(role), float) if role in table.header else np.zeros(len(table.rows))

    image_names = [PureWindowsPath(name) for name in table.get_text("sensor_image")]
    for line_number, name in zip(table.rows, image_names, strict=True):
        if name.suffix.lower() not in SUFFIXES:
            heading = normalize_heading(table.mapping.get_column("sensor_image").heading)
            raise ThigmoError(f"{path}, line {line_number}: {heading} must name an image file, not {str(name)!r}")
    image_paths = _locate_images(path.parent.resolve(), image_names)
    # The simulated depth images may be under a directory that is named after their size.
    depth_directories = (top_directory / "sim" / size / path.parent.name / "images" for size in ("", "128x128"))
    depth_directory = next(filter(Path.is_dir, depth_directories), None)
    object_labels = table.get_cells("object_label") if "object_label" in table.header else []
    return Split(
        table=path,
        layout=_detect_layout(table.mapping),
        images=image_paths,
        depth_images=[depth_directory / image.name for image in image_paths] if depth_directory else None,
        poses=TablePoses(
            x_mm=read_column("pose_x"),
            y_mm=read_column("pose_y"),
            z_mm=read_column("pose_z"),
            rz_deg=read_column("pose_rz"),
        ),
        slides=Slides(
            translation_mm=np.column_stack([read_column("shear_x"), read_column("shear_y")]),
            rotation_deg=read_column("shear_rz"),
        ),
        tilt_deg=np.column_stack([read_column("pose_rx"), read_column("pose_ry")]),
        object_labels=frozenset(label.casefold() for label in object_labels),
        columns=table.mapping,
    )


def _detect_layout(columns: ColumnMapping) -> DatasetLayout:
    """Identify the collector by its headings. Custom ones are read as `servo-control`, whose z is the indentation."""
    image_heading = normalize_heading(columns.get_column("sensor_image").heading)
    z_heading = normalize_heading(columns.get_column("pose_z").heading)
    if not z_heading.startswith("pose_3"):
        return "servo-control"
    return "pbts" if image_heading == "image_name" else "tactile-gym"


def _locate_images(table_directory: Path, image_names: list[PureWindowsPath]) -> list[Path]:
    """Resolve `image_names` by the first rule that finds more than half as many files as the best rule.

    A name is relative to an image directory, which need not exist, or is a path on the collector's computer.
    """

    def resolve_name(name: PureWindowsPath, image_directory: str, keeps_directories: bool) -> Path:
        parts = name.parts if keeps_directories and not name.anchor else (name.name,)
        return Path(os.path.normpath(table_directory.joinpath(image_directory, *parts)))

    rules = list(itertools.product((*_IMAGE_DIRECTORIES, "."), (True, False)))
    probed_names = image_names[:: 1 + len(image_names) // _PROBED_IMAGE_COUNT]
    match_counts = [sum(resolve_name(name, *rule).is_file() for name in probed_names) for rule in rules]
    if not any(match_counts):
        raise ThigmoError(
            f"the images named in {table_directory}, such as {image_names[0]}, "
            f"are in none of {', '.join(_IMAGE_DIRECTORIES)}"
        )
    rule = next(rule for rule, count in zip(rules, match_counts, strict=True) if 2 * count > max(match_counts))
    return [resolve_name(name, *rule) for name in image_names]
