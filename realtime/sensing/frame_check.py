"""The frame check: whether a frame shows the pins that a model was made for, decided with no network.

`FrameCheck` compares one frame with the pins of a bundle or a PCA model. It serves `perceive`, `predict`, `pca` and a
daemon with no arm. A daemon with an arm has a reference frame with no contact: it applies `match_reference` to that
once, and then compares each frame with the reference (see `stream_check`).
"""

import math
from typing import NamedTuple

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace
from numpy.typing import NDArray

from thigmo.realtime.array_types import Float32Array, Float64Array, Image
from thigmo.realtime.config.sensor import MAX_BLOB_COUNT, MIN_PIN_COUNT, TACTILE_PX, Preprocessing
from thigmo.realtime.geometry.neighbors import estimate_pin_pitch_px
from thigmo.realtime.jit import compile_kernel
from thigmo.realtime.sensing.blob_detector import BlobDetector
from thigmo.realtime.sensing.pin_tracker import PinTracker, select_pins
from thigmo.realtime.sensing.preprocessing import Preprocessor, to_tactile_px

EXPOSURE_HINT = "check the sensor's lights and camera.exposure"

# Real TacTips pressed 5 mm into a tilted surface still show 90% of their pins, and the rim's pins move by up to
# 1.1 pin pitches on average. Another 331-pin TacTip shows up to 89%, but with the rim 1.6 pitches or more away.
_MIN_BUNDLE_PIN_FRACTION = 0.85
_MAX_RIM_OFFSET_PITCHES = 1.5
# A PCA model reads every pin's displacement, and so tolerates fewer missing pins than the networks do.
_MIN_PCA_PIN_FRACTION = 0.9
# Blobs inside the pin field that match no pin, as a fraction of the pin count.
_MAX_EXTRA_BLOB_FRACTION = 0.25
# The rim's pins lie beyond this fraction of the pin field's radius.
_RIM_RADIUS_FRACTION = 0.85
# A blob below this fraction of the median area is a reflection.
_MIN_BLOB_AREA_FRACTION = 0.25
# Between two units of one design with no contact, this fraction of the pins must lie within the caller's tolerance.
_MIN_ALIGNED_FRACTION = 0.8
_MAX_REFERENCE_PIN_RATIO = 1.15
_MAX_BUNDLE_OFFSET_PITCHES = 0.35

# In grey levels, of 255.
_BLACK_LEVEL = 10
_DARK_LEVEL = 110
_BRIGHT_LEVEL = 200
_WHITE_LEVEL = 245


class FrameWarning(UserWarning):
    """`perceive` rejected a frame, and returned no edge."""


class Rejection(NamedTuple):
    """Why a frame cannot be used. `is_other_sensor` means that it is well exposed, but shows different pins."""

    message: str
    is_other_sensor: bool = False


def check_format(frame: NDArray[np.generic]) -> Rejection | None:
    """Reject `frame` unless it is a grey or BGR array of uint8."""
    if frame.ndim not in (2, 3) or frame.shape[2:] not in ((), (1,), (3,)):
        return Rejection(f"the frame has shape {frame.shape}; frames must be grey or BGR, (height, width[, 3])")
    if frame.dtype != np.uint8:
        return Rejection(f"the frame has dtype {frame.dtype}; frames must be uint8, scaled from 0 to 255")
    return None


def check_exposure(values: Image | Float32Array) -> Rejection | None:
    """Reject a frame that is black or white throughout. `values` is the frame, or the mean levels of its cells."""
    sample = _sample_pixels(values)
    if sample.max() < _BLACK_LEVEL:
        return Rejection(f"the frame is black; {EXPOSURE_HINT}")
    if sample.min() > _WHITE_LEVEL:
        return Rejection(f"the frame is white; {EXPOSURE_HINT}")
    return None


def explain_missing_pins(frame: Image, preprocessing: Preprocessing) -> str | None:
    """Return the cause, if one is evident, of `frame` showing too few pins under `preprocessing`."""
    if rejection := check_exposure(frame):
        return rejection.message
    # Printed markers have far less contrast than lit pins.
    low_contrast = replace(
        preprocessing, threshold_px=256, threshold_block_px=61, threshold_c=-5, full_size_block_px=UNSET
    )
    preprocess, detector = Preprocessor(low_contrast), BlobDetector()
    bright_count = len(select_pins(detector.detect(preprocess(frame))))
    dark_count = len(select_pins(detector.detect(preprocess(255 - frame))))
    if bright_count < MIN_PIN_COUNT <= dark_count:
        return f"the frame shows {dark_count} dark markers on a light background, and thigmo tracks only bright markers"
    return _explain_exposure(frame)


def _explain_exposure(frame: Image) -> str | None:
    """Unlike `check_exposure`, this does not justify a rejection: some sensors show all their pins at such levels."""
    if rejection := check_exposure(frame):
        return rejection.message
    low_level, high_level = np.percentile(_sample_pixels(frame), [5, 99])
    if high_level < _DARK_LEVEL:
        return f"the frame is underexposed: 99% of it is at or below level {high_level:.0f} of 255; {EXPOSURE_HINT}"
    if low_level > _BRIGHT_LEVEL:
        return f"the frame is overexposed: 95% of it is at or above level {low_level:.0f} of 255; {EXPOSURE_HINT}"
    return None


class FrameCheck:
    """Checks that a frame shows the pins that a model was made for, however the tip is indented.

    `rest_pins` has a row for each pin: its column and row in the tactile image, and for a PCA model its area in
    pixels, which a bundle does not store. `model_name`, such as "the bundle", appears in messages. After each check,
    `tracker` holds the pins' displacements and `matched_count` the number of pins that were matched with a blob.
    """

    def __init__(self, rest_pins: Float64Array, model_name: str) -> None:
        self._model_name = model_name
        self._pin_count = len(rest_pins)
        self._has_areas = rest_pins.shape[1] == 3
        self._min_pin_fraction = _MIN_PCA_PIN_FRACTION if self._has_areas else _MIN_BUNDLE_PIN_FRACTION
        positions_px = rest_pins[:, :2]
        areas_px = rest_pins[:, 2] if self._has_areas else np.ones(len(rest_pins))
        rest_blobs = np.column_stack([positions_px, areas_px])
        self.tracker = PinTracker(rest_blobs)
        self.matched_count = 0
        self.pitch_px = estimate_pin_pitch_px(rest_pins)
        centre_px = positions_px.mean(axis=0)
        radii_px = np.hypot(*(positions_px - centre_px).T)
        inner_radius_px = _RIM_RADIUS_FRACTION * np.percentile(radii_px, 98, method="lower")
        self._inner_circle_px = np.array([*centre_px, inner_radius_px])
        self._is_on_rim = radii_px >= inner_radius_px
        self._blob_detector = BlobDetector()
        self._unit_blobs = np.zeros((MAX_BLOB_COUNT, 3))
        # Compile the kernels now, so that the first frame costs no more than any other.
        self._blob_detector.detect(np.zeros((TACTILE_PX, TACTILE_PX), np.uint8))
        self.check_blobs(rest_blobs[:MAX_BLOB_COUNT])

    def check_frame(self, frame: Image, tactile: Image) -> Rejection | None:
        """Check `frame`, whose binarised image is `tactile`. Return None if it can be used."""
        rejection = self.check_blobs(self._blob_detector.detect(tactile))
        if rejection and (cause := _explain_exposure(frame)):
            return Rejection(cause)
        return rejection

    def check_blobs(self, blobs: Float64Array) -> Rejection | None:
        """Check a frame's `blobs`, rows of column, row and area in pixels. Return None if they are the model's pins."""
        unit_blobs = self._unit_blobs[: len(blobs)]
        _normalize_areas(blobs, unit_blobs)
        if rejection := self.track_pins(blobs if self._has_areas else unit_blobs):
            return rejection
        extra_count, rim_offset_px = _measure_match(
            unit_blobs, self.tracker.blob_indices, self.tracker.shift_px, self._is_on_rim, self._inner_circle_px
        )
        if extra_count > _MAX_EXTRA_BLOB_FRACTION * self._pin_count:
            return _reject_pins(f"shows {extra_count} more markers between {self._model_name}'s {self._pin_count} pins")
        if (rim_offset_pitches := rim_offset_px / self.pitch_px) > _MAX_RIM_OFFSET_PITCHES:
            return _reject_pins(f"has its outer pins {rim_offset_pitches:.1f} pin pitches from {self._model_name}'s")
        return None

    def track_pins(self, blobs: Float64Array) -> Rejection | None:
        """Check only that enough pins are among `blobs`. This suffices on a sensor that passed `match_reference`."""
        self.matched_count = self.tracker.track(blobs)
        if self.matched_count >= self._min_pin_fraction * self._pin_count:
            return None
        return _reject_pins(
            f"shows only {self.matched_count} of {self._model_name}'s {self._pin_count} pins, "
            f"and {self._min_pin_fraction:.0%} are required"
        )

    def match_reference(self, reference_pins: Float64Array, max_offset_pitches: float) -> str | None:
        """Return how a sensor differs from the model's, or None if it does not.

        `reference_pins` are its pins with no contact, as blobs. They must pass the check of any frame, and mostly lie
        within `max_offset_pitches` pin pitches of the model's.
        """
        rejection = self.check_blobs(reference_pins)
        is_aligned = np.hypot(*self.tracker.shift_px.T) < max_offset_pitches * self.pitch_px
        aligned_fraction = float((is_aligned & (self.tracker.blob_indices >= 0)).mean())
        has_extra_pins = len(reference_pins) >= _MAX_REFERENCE_PIN_RATIO * self._pin_count
        if not (rejection or has_extra_pins or aligned_fraction <= _MIN_ALIGNED_FRACTION):
            return None
        return (
            f"this one shows {len(reference_pins)} pins, and {aligned_fraction:.0%} of {self._model_name}'s "
            f"{self._pin_count} are among them"
        )


def find_bundle_mismatch(
    bundle_preprocessing: Preprocessing,
    bundle_pins_px: Float64Array,
    preprocessing: Preprocessing,
    reference_pins: Float64Array,
) -> str | None:
    """Return why a bundle is not compatible with a sensor, or None if it is.

    `bundle_pins_px` are the bundle's pins with no contact, in camera pixels. `reference_pins` are the sensor's, as
    blobs in the tactile image of `preprocessing`.
    """
    if bundle_preprocessing.frame_px != preprocessing.frame_px:
        return "the bundle was trained on another sensor, with frames of {}x{}".format(*bundle_preprocessing.frame_px)
    check = FrameCheck(to_tactile_px(bundle_pins_px, preprocessing), "the bundle")
    if mismatch := check.match_reference(reference_pins, _MAX_BUNDLE_OFFSET_PITCHES):
        return f"the bundle was trained on another sensor: {mismatch}. Collect contacts and train a bundle on them"
    return None


def _reject_pins(finding: str) -> Rejection:
    return Rejection(
        f"the frame {finding}: it is from another sensor, or is torn, blocked or dim", is_other_sensor=True
    )


def _sample_pixels(values: Image | Float32Array) -> Image | Float32Array:
    step = 1 + len(values) // 64
    return values[::step, ::step]


@compile_kernel
def _normalize_areas(blobs: Float64Array, unit_blobs: Float64Array) -> None:
    """Copy `blobs` to `unit_blobs`, with an area of 1 for those that can be pins and 0 for reflections."""
    if len(blobs) == 0:
        return
    min_area = _MIN_BLOB_AREA_FRACTION * np.median(blobs[:, 2])
    for index in range(len(blobs)):
        unit_blobs[index, 0], unit_blobs[index, 1] = blobs[index, 0], blobs[index, 1]
        unit_blobs[index, 2] = 1.0 if blobs[index, 2] > min_area else 0.0


@compile_kernel
def _measure_match(
    unit_blobs: Float64Array,
    blob_of_pin: NDArray[np.int32],
    shift_px: Float64Array,
    is_on_rim: NDArray[np.bool_],
    circle: Float64Array,
) -> tuple[int, float]:
    """Return the count of unmatched blobs in `circle` (column, row, radius), and the rim's mean shift in pixels.

    The areas of the matched `unit_blobs` are set to 0.
    """
    rim_total_px, rim_count, extra_count = 0.0, 0, 0
    for pin in range(len(blob_of_pin)):
        if blob_of_pin[pin] >= 0:
            unit_blobs[blob_of_pin[pin], 2] = 0
        if is_on_rim[pin]:
            rim_total_px += math.sqrt(shift_px[pin, 0] ** 2 + shift_px[pin, 1] ** 2)
            rim_count += 1
    for index in range(len(unit_blobs)):
        is_inside = (unit_blobs[index, 0] - circle[0]) ** 2 + (unit_blobs[index, 1] - circle[1]) ** 2 < circle[2] ** 2
        if is_inside and unit_blobs[index, 2] > 0:
            extra_count += 1
    return extra_count, rim_total_px / rim_count
