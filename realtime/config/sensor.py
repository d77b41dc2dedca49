"""Settings of a tactile sensor: preprocessing, the no-contact reference and the pin layout."""

import math
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from thigmo.realtime.config.constraints import Coordinate, Depth, Positive, StrictStruct

if TYPE_CHECKING:
    from thigmo.realtime.array_types import Float64Array


TACTILE_PX = 128
MIN_PIN_COUNT = 30
MAX_BLOB_COUNT = 2048
INTENSITY_GRID_SHAPE = (16, 8)
Pixels = Annotated[int, Meta(ge=0, le=8192)]
# Left, top, right and bottom.
Box = tuple[Pixels, Pixels, Pixels, Pixels]
TactileCoordinate = Annotated[float, Meta(ge=0, le=TACTILE_PX - 1)]


class Preprocessing(StrictStruct, frozen=True):
    """How a camera frame is cropped and binarised into the tactile image, which is `TACTILE_PX` square."""

    frame_px: tuple[Pixels, Pixels] = (640, 480)
    crop_px: Box = (80, 25, 530, 475)
    # The crop is thresholded at this size. From 256 it is then halved, which leaves the pins' edges grey.
    threshold_px: Literal[128, 256] = 128
    threshold_block_px: Annotated[int, Meta(ge=3, le=127)] = 11
    threshold_c: Annotated[int, Meta(ge=-255, le=255)] = -30
    mask_radius_px: Annotated[float, Meta(gt=0, le=1000)] | None = None
    # The part of each frame that a data set's collector saved, so that its files are accepted as frames.
    saved_px: Box | None = None
    # UNSET is left out of JSON, so a bundle that uses none of these options has the same checksum with or without them.
    # The aperture of a median blur before the threshold, at `threshold_px`. By default there is none.
    median_blur_px: Literal[3, 5, 7, 9] | UnsetType = UNSET
    # The weights of the block that a pixel is compared with. By default they are equal.
    threshold_weights: Literal["gaussian"] | UnsetType = UNSET
    # If set, the crop is thresholded at its own size with this block, and then resized, as some collectors do.
    full_size_block_px: Annotated[int, Meta(ge=3, le=1001)] | UnsetType = UNSET

    def __post_init__(self) -> None:
        left, top, right, bottom = self.crop_px
        width_px, height_px = self.frame_px
        if not (left + TACTILE_PX <= right <= width_px and top + TACTILE_PX <= bottom <= height_px):
            raise ValueError(
                f"crop_px must lie within frame_px, {list(self.frame_px)}, and be at least {TACTILE_PX} px each way, "
                f"but it is {list(self.crop_px)}"
            )
        saved_left, saved_top, saved_right, saved_bottom = saved_px = self.saved_px or self.crop_px
        if not (saved_left <= left and saved_top <= top and right <= saved_right and bottom <= saved_bottom):
            raise ValueError(f"crop_px must lie within saved_px, {list(saved_px)}, but it is {list(self.crop_px)}")
        if self.threshold_block_px % 2 == 0:
            raise ValueError(f"threshold_block_px must be odd, not {self.threshold_block_px}")
        if self.full_size_block_px and self.full_size_block_px % 2 == 0:
            raise ValueError(f"full_size_block_px must be odd, not {self.full_size_block_px}")


class Reference(StrictStruct, frozen=True):
    """A frame with no contact: each blob's column, row and area in the tactile image, and each cell's intensity."""

    blobs: Annotated[list[tuple[TactileCoordinate, TactileCoordinate, Positive]], Meta(max_length=MAX_BLOB_COUNT)]
    shades: list[Annotated[float, Meta(ge=0, le=255)]]


class Sensor(StrictStruct, frozen=True):
    """The settings of the raw-image checks. A sensor with `colour` shows contact as shading, and any other by pins."""

    preprocessing: Preprocessing
    colour: bool
    # The raw deformation measure for an indentation of 1 mm.
    deformation_per_mm: Annotated[float, Meta(gt=0, le=5)]
    reference: Reference | None = None

    def __post_init__(self) -> None:
        expected_count = math.prod(INTENSITY_GRID_SHAPE) * (3 if self.colour else 1)
        if self.reference and len(self.reference.shades) != expected_count:
            raise ValueError(f"reference.shades must hold {expected_count} values, not {len(self.reference.shades)}")


class PinLayout(StrictStruct, frozen=True):
    """The pins of taps whose values are displacements in camera pixels: the column, then the row, of each pin."""

    preprocessing: Preprocessing
    # Each pin's column, row and area in the tactile image that the displacements are relative to.
    rest: Annotated[
        list[tuple[TactileCoordinate, TactileCoordinate, Positive]],
        Meta(min_length=MIN_PIN_COUNT, max_length=MAX_BLOB_COUNT),
    ]
    # Whether nothing touched the tip in that image.
    untouched: bool
    # Whether the location label is the distance onto the object, in thigmo's convention.
    own_axes: bool = False
    # The Rz of the direction in which the location label increases. By default it is the identity label.
    across_deg: Coordinate | None = None
    tap_depth_mm: Depth | None = None

    @classmethod
    def from_rest_positions(cls, preprocessing: Preprocessing, rest: Float64Array, untouched: bool) -> PinLayout:
        """Return the layout of `rest`, which has a column, a row and an area for each pin of the tactile image."""
        columns, rows, areas = rest.T[:3]
        columns, rows = (values.clip(0, TACTILE_PX - 1).round(3) for values in (columns, rows))
        return cls(preprocessing, list(zip(columns.tolist(), rows.tolist(), areas.tolist(), strict=True)), untouched)
