"""The appearance of the skin with no contact, and a frame's deformation from it."""

from typing import NamedTuple

import numpy as np

from thigmo.realtime.array_types import Float32Array, Float64Array
from thigmo.realtime.config.sensor import MIN_PIN_COUNT, Reference
from thigmo.realtime.geometry.neighbors import estimate_pin_pitch_px, find_nearest_distances_px
from thigmo.realtime.sensing.intensity_grid import compare_intensities
from thigmo.realtime.sensing.marker_density import MarkerDensityEstimator
from thigmo.realtime.sensing.pin_tracker import select_pins

# A pin is missing if no blob lies within this many pin pitches of its rest position.
_MAX_PIN_OFFSET_PITCHES = 0.25


class SkinDeformation(NamedTuple):
    # Dimensionless. The sensor's `deformation_per_mm` converts it to an indentation.
    magnitude: float
    # The frame's pin count over the reference's, or None for a sensor with no pins.
    visible_pin_fraction: float | None


class SkinReference:
    """A stored `reference`, prepared for comparison with frames whose intensity grids have `grid_shape`.

    `rest_pins` has a row of column, row and area in pixels for each pin. It is empty if too few pins are visible; the
    cell intensities then measure the deformation, as they do for a gel.
    """

    def __init__(self, reference: Reference, grid_shape: tuple[int, ...]) -> None:
        self.intensities: Float32Array = np.array(reference.shades, np.float32).reshape(grid_shape)
        # The intensities with no contact under the current illumination, which `relight` replaces.
        self.rest_intensities = self.intensities
        self.rest_pins: Float64Array = np.zeros((0, 3))
        self._density: MarkerDensityEstimator | None = None
        blobs = np.array(reference.blobs, float).reshape(-1, 3)
        if len(pins := select_pins(blobs)) >= MIN_PIN_COUNT:
            self.rest_pins = pins
            self._density = MarkerDensityEstimator(blobs, float(np.median(pins[:, 2])))

    @property
    def has_pins(self) -> bool:
        return self._density is not None

    def set_rest_intensities(self, intensities: Float32Array) -> None:
        """Compare later frames with `intensities`, which must be those of a frame with no contact."""
        self.rest_intensities = intensities.copy()

    def measure_deformation(self, blobs: Float64Array, intensities: Float32Array) -> SkinDeformation:
        """Return the deformation of a frame with these `blobs` and cell `intensities`."""
        if self._density:
            return SkinDeformation(*self._density.measure(blobs))
        return SkinDeformation(compare_intensities(intensities, self.rest_intensities).max_cell_change, None)

    def measure_brightness(self, intensities: Float32Array) -> float:
        """Return the mean of a frame's cell `intensities` as a fraction of the stored reference's."""
        return compare_intensities(intensities, self.intensities).brightness

    def count_missing_pins(self, blobs: Float64Array) -> int:
        """Return how many pins have none of `blobs` at their rest position."""
        if not self.has_pins:
            return 0
        max_offset_px = _MAX_PIN_OFFSET_PITCHES * estimate_pin_pitch_px(self.rest_pins)
        return int((find_nearest_distances_px(self.rest_pins, blobs) > max_offset_px).sum())


def build_reference(blobs: Float64Array, intensities: Float32Array) -> Reference:
    """Return the storable reference for a frame with no contact, which has these `blobs` and cell `intensities`."""
    rounded_blobs = [(round(column, 2), round(row, 2), area) for column, row, area in blobs.tolist()]
    return Reference(rounded_blobs, intensities.astype(float).round(1).ravel().tolist())


def compile_reference_kernels(intensities: Float32Array) -> None:
    """Compile the kernels that a `SkinReference` runs, for grids like `intensities`, before the first tick."""
    synthetic_blobs = np.eye(3)
    MarkerDensityEstimator(synthetic_blobs, 1.0).measure(synthetic_blobs)
    estimate_pin_pitch_px(synthetic_blobs)
    compare_intensities(intensities, intensities)
