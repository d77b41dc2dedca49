"""Derive image preprocessing and pose defaults from the settings files that a data set's collector wrote."""

import json
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from thigmo.models.datasets.collection_metadata import read_collection
from thigmo.models.datasets.layouts import DatasetLayout, Split
from thigmo.models.datasets.pose_convention import OFFSET_FIELDS, SIGN_FIELDS, Convention
from thigmo.models.io.column_roles import normalize_heading
from thigmo.models.io.files import read_settings
from thigmo.models.io.schema_validation import validate
from thigmo.realtime.array_types import Image
from thigmo.realtime.config.constraints import Coordinate, Positive
from thigmo.realtime.config.sensor import TACTILE_PX, Box, Preprocessing
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.sensing.preprocessing import check_frame_size, is_binarised

_HIGH_RESOLUTION_PX = 256
# Tactile Gym's collector measures z from this height above the object. PBTS starts its tap at a similar height.
_GYM_CLEARANCE_MM = 2.2
_PBTS_CLEARANCE_MM = 2.0
_PBTS_DEFAULT_TAP_DEPTH_MM = 5.0
# The PBTS camera class applies this median blur to the crop, and then a Gaussian-weighted threshold.
_PBTS_MEDIAN_BLUR_PX = 5

_Threshold = tuple[Annotated[int, msgspec.Meta(ge=3, le=1001)], Annotated[float, msgspec.Meta(ge=-255, le=255)]]
_Size = Annotated[int, msgspec.Meta(ge=1, le=100_000)]


class _CollectorSettings(msgspec.Struct):
    """The keys that thigmo uses. Other keys in a settings file are ignored."""

    crop: Box | None = None
    bbox: Box | None = None
    dims: tuple[_Size, _Size] | None = None
    threshold: _Threshold | bool | None = None
    thresh: _Threshold | bool | None = None
    circle_mask_radius: Positive | None = None
    tap_move: Annotated[list[Coordinate], msgspec.Meta(min_length=3)] | None = None


def get_default_convention(split: Split) -> Convention:
    """Return the z sign and origin of the layout of `split`. The other fields are only initial estimates."""
    if split.layout == "pbts":
        tap_move_mm = read_tap_move_mm(split)
        tap_depth_mm = abs(tap_move_mm["z"]) if tap_move_mm else _PBTS_DEFAULT_TAP_DEPTH_MM
        return Convention(z_sign=-1, z_offset_mm=tap_depth_mm - _PBTS_CLEARANCE_MM)
    return Convention(z_offset_mm=_GYM_CLEARANCE_MM if split.layout == "tactile-gym" else 0.0)


def get_known_convention(split: Split) -> dict[str, object]:
    """Return the `Convention` fields that need no inference: all of them for `thigmo collect`, otherwise none."""
    names = (*SIGN_FIELDS, *OFFSET_FIELDS) if read_collection(split.table.parent) else ()
    return {name: getattr(Convention(), name) for name in names}


def read_tap_move_mm(split: Split) -> dict[str, float] | None:
    """Return the "x", "y" and "z" of the move by which a `pbts` collector indented the tip, if it recorded one."""
    tap_move = _read_collector_settings(split, "meta.json").tap_move if split.layout == "pbts" else None
    return dict(zip("xyz", tap_move, strict=False)) if tap_move else None


def read_collector_preprocessing(split: Split, example_image: Image, base: Preprocessing) -> Preprocessing:
    """Return the preprocessing that turns live camera frames into images like those of `split`.

    `example_image` is one of the stored images. `base` supplies the settings that the collector did not record.
    """
    if collection := read_collection(split.table.parent):
        return collection.preprocessing
    capture = _read_collector_settings(split, "meta.json" if split.layout == "pbts" else "sensor_image_params.json")
    processing = _read_collector_settings(split, "processed_image_params.json", "process_image_params.json")
    saved_crop = _get_crop(capture)
    processed_crop = _get_crop(processing)
    threshold = _get_threshold(processing) or _get_threshold(capture)
    if not (saved_crop or processed_crop or threshold) and not check_frame_size(example_image, base):
        return base

    height_px, width_px = example_image.shape[:2]
    is_binary = is_binarised(example_image)
    frame_px = base.frame_px if saved_crop or is_binary else (width_px, height_px)
    crop = saved_crop or (base.crop_px if frame_px == base.frame_px else _make_centred_square(*frame_px))
    if processed_crop:
        crop = _locate_processed_crop(processed_crop, saved_crop or (0, 0, frame_px[0], frame_px[1]), capture.dims)
    left, top, right, bottom = crop
    crop_width_px = max(right - left, 1)
    is_stored_as_crop = not is_binary and (width_px, height_px) == (crop_width_px, bottom - top)
    _, _, outer_right, outer_bottom = saved_crop or crop
    fields: dict[str, object] = {
        "frame_px": (max(frame_px[0], outer_right), max(frame_px[1], outer_bottom)),
        "crop_px": crop,
        "saved_px": crop if is_stored_as_crop else saved_crop,
        "mask_radius_px": None,
    }

    # `servo-control` resizes to `dims` before it thresholds and masks. `pbts` resizes last.
    resized_px = _get_resized_width_px(capture, processing, bool(processed_crop and processed_crop != saved_crop))
    if radius_px := processing.circle_mask_radius or capture.circle_mask_radius:
        fields["mask_radius_px"] = radius_px * TACTILE_PX / (resized_px or crop_width_px)
    fields |= _convert_threshold(threshold, resized_px or crop_width_px, split.layout, base)
    is_thresholded_at_full_size = split.layout != "pbts" and resized_px in (None, crop_width_px)
    if threshold and is_thresholded_at_full_size and crop_width_px != fields["threshold_px"]:
        # Thresholding after a resize would change the pins' sizes from those in the training images.
        block_px, _ = threshold
        fields["full_size_block_px"] = block_px | 1
    try:
        return validate(fields, Preprocessing)
    except ThigmoError as error:
        raise ThigmoError(f"the image settings of {split.table} cannot be used: {error}") from error


def _get_crop(settings: _CollectorSettings) -> Box | None:
    """Return the crop, or None if there is none, which collectors record as a box of zero area."""
    box = settings.crop or settings.bbox
    return None if not box or box[0] == box[2] or box[1] == box[3] else box


def _get_threshold(settings: _CollectorSettings) -> _Threshold | None:
    return next((value for value in (settings.thresh, settings.threshold) if isinstance(value, tuple)), None)


def _locate_processed_crop(processed: Box, saved: Box, saved_size_px: tuple[int, int] | None) -> Box:
    """Return the part of a camera frame that the second crop keeps.

    The collector has already added the corner of `saved` to `processed`, so that is in camera coordinates, unless the
    saved images were resized to `saved_size_px`: then its offsets from that corner are in their pixels.
    """
    if processed == saved:
        return saved
    corner_px, far_corner_px = np.reshape(saved, (2, 2))
    scale = (far_corner_px - corner_px) / saved_size_px if saved_size_px else 1
    box_px = np.minimum(corner_px + (np.reshape(processed, (2, 2)) - corner_px) * scale, far_corner_px)
    left, top, right, bottom = box_px.round().astype(int).ravel().tolist()
    return left, top, right, bottom


def _get_resized_width_px(
    capture: _CollectorSettings, processing: _CollectorSettings, is_cropped_again: bool
) -> int | None:
    """Return the width at which the collector thresholded and masked its crop, if it resized that first."""
    # The processing file repeats the capture's settings, which were not applied a second time.
    if is_cropped_again and processing.bbox and capture.dims and processing.dims in (None, capture.dims):
        return processing.bbox[2] - processing.bbox[0]
    dims = processing.dims or capture.dims
    return dims[0] if dims else None


def _convert_threshold(
    threshold: _Threshold | None, image_width_px: int, layout: DatasetLayout, base: Preprocessing
) -> dict[str, object]:
    """Return the `Preprocessing` fields for a collector's block and C, applied to an image `image_width_px` wide."""
    size_px = TACTILE_PX if threshold and image_width_px == TACTILE_PX else _HIGH_RESOLUTION_PX
    block_px, threshold_c = threshold or (base.threshold_block_px, base.threshold_c)
    scale = size_px / (image_width_px if threshold else base.threshold_px)
    median_blur_px: int
    if not threshold:
        median_blur_px, weights = base.median_blur_px or 0, base.threshold_weights or None
    elif layout == "pbts":
        median_blur_px, weights = _PBTS_MEDIAN_BLUR_PX, "gaussian"
    else:
        median_blur_px, weights = 0, None
    fields: dict[str, object] = {
        "threshold_px": size_px,
        "threshold_block_px": min(max(int(block_px * scale) | 1, 3), 127),
        "threshold_c": round(threshold_c),
    }
    if (aperture_px := min(int(median_blur_px * scale) | 1, 9)) > 1:
        fields["median_blur_px"] = aperture_px
    return fields | ({"threshold_weights": weights} if weights else {})


def _make_centred_square(width: int, height: int) -> Box:
    side = min(width, height)
    return (width - side) // 2, (height - side) // 2, (width + side) // 2, (height + side) // 2


def _read_collector_settings(split: Split, *file_names: str) -> _CollectorSettings:
    """Read the first of `file_names` that is in the table's directory or in the parent of the image directory."""
    directories = split.table.parent, split.images[0].parent.parent
    paths = (directory / name for directory in directories for name in file_names)
    path = next(filter(Path.is_file, paths), None)
    return read_settings(path, _parse_settings) if path else _CollectorSettings()


def _parse_settings(text: str) -> _CollectorSettings:
    return validate(json.loads(text, object_pairs_hook=_normalize_keys), _CollectorSettings, strict=False)


def _normalize_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Normalize the keys' spelling, so that `BBox` or `bbox ` is not ignored as an unknown key."""
    values: dict[str, object] = {}
    for key, value in pairs:
        name = normalize_heading(key)
        if values.setdefault(name, value) != value and name in _CollectorSettings.__struct_fields__:
            raise ThigmoError(f"the key {name} is given twice, with different values")
    return values
