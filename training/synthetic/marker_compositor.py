"""Render a real sensor's pins at new positions, by compositing cut-outs of the same pins from its own images."""

import math

import numpy as np

from thigmo.realtime.array_types import Float64Array, Image
from thigmo.realtime.config.sensor import TACTILE_PX
from thigmo.realtime.geometry.neighbors import estimate_pin_pitch_px
from thigmo.realtime.jit import compile_kernel
from thigmo.training.analysis.pin_tracking import label_blobs

_MAX_SOURCE_IMAGE_COUNT = 300
_MAX_CUTOUT_RADIUS_PX = 10
# Each pixel is divided into this many sub-pixel phases along each axis.
_PHASE_COUNT = 12
_CUTOUTS_PER_PHASE = 3


class MarkerCompositor:
    """Composites images from the real `images`, in which the pins are at `pins_px` (image x pin x 2).

    A cut-out is moved by an integer number of pixels, so it is taken from an image in which the pin had the same
    sub-pixel phase. Nothing is interpolated, so a network cannot tell composited images from real ones by texture.
    """

    def __init__(self, images: Image, pins_px: Float64Array) -> None:
        images = images[:_MAX_SOURCE_IMAGE_COUNT]
        pins_px = pins_px[:_MAX_SOURCE_IMAGE_COUNT]
        image_count, pin_count, _ = pins_px.shape
        radius_px = min(math.ceil(0.7 * estimate_pin_pitch_px(pins_px[0])), _MAX_CUTOUT_RADIUS_PX)
        anchors_px = np.clip(np.rint(pins_px), 0, TACTILE_PX - 1).astype(int)
        self._backgrounds = images.copy()
        self._cutouts = np.zeros((image_count, pin_count, 2 * radius_px + 1, 2 * radius_px + 1), np.uint8)
        for index in range(image_count):
            self._cutouts[index] = _extract_cutouts(self._backgrounds[index], anchors_px[index], radius_px)
        self._source_table = np.array(
            [_select_source_images(pins_px[:, pin], self._cutouts[:, pin]) for pin in range(pin_count)]
        )
        self._subpixel_offsets = pins_px - anchors_px

    def render(self, pins_px: np.ndarray, rng: np.random.Generator) -> Image:
        """Return a tactile image for each row of `pins_px`, which is image x pin x 2 in tactile-image pixels."""
        images = self._backgrounds[rng.integers(len(self._backgrounds), size=len(pins_px))]
        choices = rng.integers(_CUTOUTS_PER_PHASE, size=pins_px.shape[:2])
        _draw_pins(images, pins_px.astype(float), choices, self._source_table, self._subpixel_offsets, self._cutouts)
        return images


def _extract_cutouts(image: Image, anchors_px: np.ndarray, radius_px: int) -> Image:
    """Return a square cut-out of the blob at each of `anchors_px`, and erase those blobs from `image`."""
    columns, rows = anchors_px.T
    offsets = np.arange(2 * radius_px + 1)
    blob_labels = label_blobs(image)
    pin_labels = blob_labels[rows, columns]
    # A pin that has merged with the sensor's rim stays in the background.
    pin_labels[np.bincount(blob_labels.ravel())[pin_labels] > len(offsets) ** 2] = 0
    windows = rows[:, None, None] + offsets[:, None], columns[:, None, None] + offsets
    masks = (np.pad(blob_labels, radius_px)[windows] == pin_labels[:, None, None]) & (pin_labels[:, None, None] > 0)
    cutouts = np.pad(image, radius_px)[windows] * masks
    image[np.isin(blob_labels, pin_labels[pin_labels > 0])] = 0
    return np.asarray(cutouts)


def _select_source_images(positions_px: Float64Array, cutouts: Image) -> np.ndarray:
    """Return, for each sub-pixel phase in y and x, the indices of the images in which one pin is nearest to it."""
    phases = (np.arange(_PHASE_COUNT) + 0.5) / _PHASE_COUNT
    x_distances, y_distances = ((positions_px.T[:, None] - phases[:, None] + 0.5) % 1 - 0.5) ** 2
    empty_cutout_penalty = np.where(cutouts.any(axis=(1, 2)), 0.0, 1.0)
    distances = y_distances[:, None] + x_distances + empty_cutout_penalty
    return np.argpartition(distances, _CUTOUTS_PER_PHASE, axis=2)[:, :, :_CUTOUTS_PER_PHASE]


@compile_kernel
def _draw_pins(
    images: Image,
    pins_px: Float64Array,
    choices: np.ndarray,
    source_table: np.ndarray,
    subpixel_offsets: Float64Array,
    cutouts: Image,
) -> None:
    for index in range(len(images)):
        for pin in range(pins_px.shape[1]):
            x = pins_px[index, pin, 0]
            y = pins_px[index, pin, 1]
            x_phase = int(x * _PHASE_COUNT) % _PHASE_COUNT
            y_phase = int(y * _PHASE_COUNT) % _PHASE_COUNT
            source = source_table[pin, y_phase, x_phase, choices[index, pin]]
            column = round(x - subpixel_offsets[source, pin, 0])
            row = round(y - subpixel_offsets[source, pin, 1])
            _draw_cutout(images[index], cutouts[source, pin], column, row)


@compile_kernel
def _draw_cutout(image: Image, cutout: Image, column: int, row: int) -> None:
    left = column - len(cutout) // 2
    top = row - len(cutout) // 2
    for y in range(max(-top, 0), min(len(cutout), TACTILE_PX - top)):
        for x in range(max(-left, 0), min(len(cutout), TACTILE_PX - left)):
            # Unsigned indices let Numba omit its check for negative ones.
            pixel = np.uint64(top + y), np.uint64(left + x)
            image[pixel] = max(image[pixel], cutout[np.uint64(y), np.uint64(x)])
