"""The settings file of a data set written by `thigmo collect`, whose poses are already in thigmo's convention."""

from pathlib import Path
from typing import Literal

import msgspec

from thigmo.realtime.config.constraints import StrictStruct
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.errors import ThigmoError

SETTINGS_FILE_NAME = "collection.json"
TABLE_FILE_NAME = "targets.csv"
IMAGE_DIRECTORY_NAME = "images"
REFERENCE_IMAGE_NAME = "reference.png"
_MAX_SETTINGS_BYTES = 2**20


class CollectionMetadata(StrictStruct, frozen=True):
    """`calibration` is a checksum of the reference edge and the mounting from which the poses were computed."""

    format_version: Literal[1]
    seed: int
    preprocessing: Preprocessing
    calibration: str


def read_collection(directory: Path) -> CollectionMetadata | None:
    """Return the settings in `directory`, or None if `thigmo collect` did not write it."""
    path = directory / SETTINGS_FILE_NAME
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            return msgspec.json.decode(file.read(_MAX_SETTINGS_BYTES), type=CollectionMetadata)
    except (msgspec.DecodeError, ValueError) as error:
        raise ThigmoError(f"cannot read {path}: {error}") from error
