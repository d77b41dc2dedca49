"""Tactile Gym's depth images, and the smaller maps that the networks use in their place."""

from pathlib import Path

import cv2
import numpy as np

from thigmo.models.images import read_image
from thigmo.realtime.array_types import Float32Array, Float64Array, Image
from thigmo.realtime.config.sensor import TACTILE_PX
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.geometry.tip import APEX_DISTANCE_MM, FOCAL_PX, MAP_PX, TIP_RADIUS_MM, WINDOW_PX

# Tactile Gym's encoding: a grey level is this constant times the change in inverse distance, in 1/mm.
GREY_MM = 51515.0
# Pixels outside this radius show the sensor's body.
_SKIN_RADIUS_PX = 55.0
_WINDOW = slice((TACTILE_PX - WINDOW_PX) // 2, (TACTILE_PX + WINDOW_PX) // 2)

# Maps hold millimetres, taking the encoding's slope at 3 mm of indentation as constant.
GREY_PER_MM = 18.0

# The channel counts of the encoder of the paper's generator, which both training and the benchmark build.
GENERATOR_WIDTHS = (64, 128, 256, 512, 512, 512, 512)

# The slope of the ray through each column, or each row.
RAYS: Float64Array = (np.arange(TACTILE_PX) + 0.5 - TACTILE_PX / 2) / FOCAL_PX


def _compute_skin_distance_mm() -> Float64Array:
    """Return the axial distance at which each pixel's ray leaves the undeformed tip, or 0 if it does not meet it."""
    centre_mm = APEX_DISTANCE_MM - TIP_RADIUS_MM
    length_squared = 1 + RAYS[:, None] ** 2 + RAYS**2
    discriminant = centre_mm**2 - length_squared * (centre_mm**2 - TIP_RADIUS_MM**2)
    return np.where(discriminant > 0, (centre_mm + np.sqrt(np.abs(discriminant))) / length_squared, 0.0)


SKIN_DISTANCE_MM = _compute_skin_distance_mm()


def read_depth_image(path: Path) -> Image:
    """Return the 128x128 depth image at `path`, without its border. Raise `ThigmoError` for any other image."""
    image = read_image(path, grey=True)
    if image.shape != (TACTILE_PX, TACTILE_PX):
        raise ThigmoError(f"{path} is {image.shape[1]}x{image.shape[0]}; a depth image is {TACTILE_PX}x{TACTILE_PX}")
    if (image == 255).any() and ((image == 0) | (image == 255)).all():
        raise ThigmoError(f"{path} is a binarised camera image, not a depth image")
    # Tactile Gym can paste a grey border where the camera sees the sensor's body.
    return np.where(np.hypot(RAYS[:, None], RAYS) * FOCAL_PX < _SKIN_RADIUS_PX, image, 0)


def convert_depth_to_map(image: Image) -> Float32Array:
    """Return the map, in mm, of the depth `image`."""
    return _resize(image[_WINDOW, _WINDOW].astype(np.float32) / GREY_PER_MM, MAP_PX)


def map_to_image(values: Float32Array, grey_per_unit: float) -> Image:
    """Return the map `values` as a 128x128 image, with `grey_per_unit` levels for each unit of the map."""
    return _embed_window(_resize(values, WINDOW_PX) * grey_per_unit)


def render_saliency_image(saliency: Float32Array, depth: Image | None) -> Image:
    """Return the map `saliency` as a 128x128 image.

    If it was computed from the image `depth`, each cell's saliency is divided among its pixels in proportion to depth.
    """
    if depth is None:
        return map_to_image(saliency, 255)
    pixel_mm = depth[_WINDOW, _WINDOW].astype(np.float32) / GREY_PER_MM
    cell_saliency, cell_mm = (values.repeat(2, 0).repeat(2, 1) for values in (saliency, convert_depth_to_map(depth)))
    pixel_saliency = cell_saliency * pixel_mm / cell_mm.clip(min=1e-6)
    return _embed_window(pixel_saliency * (255 * saliency.max() / max(pixel_saliency.max(), 1e-6)))


def _embed_window(window: Float32Array) -> Image:
    image = np.zeros((TACTILE_PX, TACTILE_PX), np.uint8)
    image[_WINDOW, _WINDOW] = np.clip(window + 0.5, 0, 255)
    return image


def _resize(values: Float32Array, size_px: int) -> Float32Array:
    # Halving by linear interpolation is an exact area average.
    return np.asarray(cv2.resize(values, (size_px, size_px), interpolation=cv2.INTER_LINEAR), np.float32)


# The height of the dome above its apex, at each cell of a map.
SKIN_SAG_MM = _resize((APEX_DISTANCE_MM - SKIN_DISTANCE_MM[_WINDOW, _WINDOW]).astype(np.float32), MAP_PX)
