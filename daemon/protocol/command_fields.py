"""The fields of each command, with their bounds and defaults. Attribute names are wire keys."""

import sys
from typing import Annotated, Literal

import msgspec

from thigmo.realtime.config.constraints import Coordinate, Depth, Positive, StrictStruct
from thigmo.realtime.config.limits import RETRACT_MM

# The size of `UploadFields.data` that leaves space for the other fields within `MAX_COMMAND_BYTES`.
UPLOAD_CHUNK_BYTES = 15 * 1024

_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=4096)]
_FiniteFloat = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]


class NoFields(StrictStruct, frozen=True):
    pass


class MoveFields(StrictStruct, frozen=True):
    x_mm: Coordinate | None = None
    y_mm: Coordinate | None = None
    z_mm: Coordinate | None = None
    r_deg: Coordinate | None = None
    speed_mm_s: Positive = 10.0

    def get_target_axes(self) -> dict[str, float]:
        """Return the target of each axis that the command names."""
        axes = {"x_mm": self.x_mm, "y_mm": self.y_mm, "z_mm": self.z_mm, "r_deg": self.r_deg}
        return {name: value for name, value in axes.items() if value is not None}


class VelocityFields(StrictStruct, frozen=True):
    x_mm_s: Coordinate = 0.0
    y_mm_s: Coordinate = 0.0
    z_mm_s: Coordinate = 0.0
    r_deg_s: Coordinate = 0.0


class RetractFields(StrictStruct, frozen=True):
    distance_mm: Positive = RETRACT_MM


class LoadFields(StrictStruct, frozen=True):
    bundle: _Name | None = None
    pca: _Name | None = None
    regressor: _Name | None = None

    def __post_init__(self) -> None:
        if len(self.get_paths()) != 1:
            raise ValueError(f"give one of {', '.join(self.__struct_fields__)}")

    def get_paths(self) -> dict[str, str]:
        """Return the path that the command names, by model kind."""
        return {kind: path for kind, path in msgspec.structs.asdict(self).items() if path is not None}


class SnapshotFields(StrictStruct, frozen=True):
    size_px: Literal[112, 224, 448] | None = None


class TapFields(StrictStruct, frozen=True):
    top_mm: Coordinate | None = None
    depth_mm: Depth | None = None
    active: bool = False
    max_taps: Annotated[int, msgspec.Meta(ge=2, le=10)] = 4
    raw: bool = False


class TaskFields(StrictStruct, frozen=True):
    """`name` is a built-in task or one of the config's `plugins`, and `options` are its constructor's arguments."""

    name: _Name
    options: dict[str, int | _FiniteFloat | str | bool] = {}  # noqa: RUF012 (msgspec copies the default)


class UploadFields(StrictStruct, frozen=True):
    file: _Name
    offset: Annotated[int, msgspec.Meta(ge=0)]
    data: bytes
