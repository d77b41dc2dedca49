"""Check each frame of a live camera against the reference frame and the frames before it.

A torn frame is one that was corrupted in transfer: lost bytes displace or fill whole rows of pixels.
"""

import math
from collections import deque

import numpy as np

from thigmo.realtime.array_types import Float32Array
from thigmo.realtime.jit import compile_kernel
from thigmo.realtime.sensing.frame_check import EXPOSURE_HINT
from thigmo.realtime.sensing.intensity_grid import compare_intensities
from thigmo.realtime.types import FrameSummary

# As fractions of the reference's brightness.
MIN_USABLE_BRIGHTNESS = 0.6
_MAX_USABLE_BRIGHTNESS = 1.6
_FINGERPRINT_COUNT = 8
_MIN_VISIBLE_PIN_FRACTION = 0.85
# The following are changes of intensity, as fractions of the mean. Of a row of cells, on a sensor with pins:
_TORN_ROW_CHANGE = 0.3
# Of a cell in the outer columns, which show the rim. An instant indentation of 5 mm changes one by up to 0.11.
_SUDDEN_RIM_CHANGE = 0.13
# Of one cell of a gel, where 0.09 reads as a contact by default.
_SUDDEN_CELL_CHANGE = 0.06
_NOISE_CELL_CHANGE = 0.015
# The fraction of a row's cells that a tear changes.
_MIN_TORN_ROW_FRACTION = 0.75
_MIN_CONFIRMING_CORRELATION = 0.8


class StreamCheck:
    """Checks frames of `size_px` (width, height).

    `is_consecutive` is false for separate snapshots, between which the image may change by any amount.
    """

    def __init__(self, size_px: tuple[int, int], is_consecutive: bool) -> None:
        self._size_px = size_px
        self._is_consecutive = is_consecutive
        self._fingerprints: deque[int] = deque(maxlen=_FINGERPRINT_COUNT)
        self._accepted_intensities: Float32Array | None = None
        # The change of intensities in the previous frame, if that frame was rejected for it.
        self._unconfirmed_change: Float32Array | None = None
        if is_consecutive:  # Compile the kernel before the first frame.
            _measure_rim_change(*np.zeros((2, 1, 1, 1), np.float32))

    def check_arrival(self, summary: FrameSummary) -> str | None:
        """Return an error message if the frame of `summary` has the wrong size or is a repeat, otherwise None."""
        if summary.size_px != self._size_px:
            return "the frames are {}x{}, and this sensor's are {}x{}".format(*summary.size_px, *self._size_px)
        # A live camera's noise never repeats. OpenCV returns the previous image when a decode fails.
        if summary.fingerprint in self._fingerprints:
            return "the camera repeats an old frame"
        self._fingerprints.append(summary.fingerprint)
        return None

    def check_image(
        self, intensities: Float32Array, rest_intensities: Float32Array, visible_pin_fraction: float | None
    ) -> str | None:
        """Return an error message if a frame is badly lit or torn, otherwise None.

        `intensities` and `rest_intensities` are the cells' mean levels in the frame and with no contact.
        `visible_pin_fraction` is its pin count over the reference's, or None for a sensor with no pins.
        """
        brightness, row_change, _ = compare_intensities(intensities, rest_intensities)
        if not MIN_USABLE_BRIGHTNESS < brightness < _MAX_USABLE_BRIGHTNESS:
            return describe_brightness_change(brightness)
        previous = self._accepted_intensities
        if visible_pin_fraction is not None:
            # A tear is sudden. A difference that was there before, such as another tip's reflections, is not one.
            if row_change > _TORN_ROW_CHANGE:
                row_change = 0.0 if previous is None else compare_intensities(intensities, previous).max_row_change
            if visible_pin_fraction < _MIN_VISIBLE_PIN_FRACTION or row_change > _TORN_ROW_CHANGE:
                return f"the frames are torn or blocked, and show {visible_pin_fraction:.0%} of the pins"
        has_pins = visible_pin_fraction is not None
        if previous is None:
            previous = intensities if has_pins else rest_intensities
        if self._is_consecutive and self._needs_confirmation(intensities, previous, has_pins):
            return "the frames are torn: the image changed abruptly as far as its border"
        self._accepted_intensities = intensities.copy()
        return None

    def reset(self) -> None:
        """Discard the previous frame, after the intensities with no contact have been measured again."""
        self._accepted_intensities = self._unconfirmed_change = None

    def _needs_confirmation(self, intensities: Float32Array, previous: Float32Array, has_pins: bool) -> bool:
        """An abrupt change that reaches the border is either a tear or an impact.

        An impact persists, so it is accepted when the next frame has changed in the same way: one frame late.
        """
        unconfirmed_change, self._unconfirmed_change = self._unconfirmed_change, None
        if has_pins:
            is_suspect = _measure_rim_change(intensities, previous) > _SUDDEN_RIM_CHANGE
        else:
            is_suspect = _has_broad_change(intensities, previous)
        if not is_suspect:
            return False
        change = intensities - previous
        if unconfirmed_change is not None:
            norm_product = math.sqrt(np.vdot(change, change) * np.vdot(unconfirmed_change, unconfirmed_change))
            if np.vdot(change, unconfirmed_change) > _MIN_CONFIRMING_CORRELATION * norm_product:
                return False
        self._unconfirmed_change = change
        return True


def describe_brightness_change(brightness: float) -> str:
    """Return the error message for frames that are `brightness` times as bright as the reference."""
    return f"the frames are {brightness:.0%} as bright as the reference; {EXPOSURE_HINT}, or calibrate again"


def _has_broad_change(intensities: Float32Array, previous: Float32Array) -> bool:
    """Return whether a change spans a row, or runs down the bottom quarter of a side, as wrapped rows of pixels do."""
    if compare_intensities(intensities, previous).max_cell_change < _SUDDEN_CELL_CHANGE:
        return False
    is_changed = np.abs(intensities - previous).max(axis=2) > _NOISE_CELL_CHANGE * previous.mean()
    spans_width = is_changed.mean(axis=1).max() >= _MIN_TORN_ROW_FRACTION
    runs_down_side = is_changed[-len(is_changed) // 4 :, [0, -1]].all(axis=0).any()
    return bool(spans_width or runs_down_side)


@compile_kernel
def _measure_rim_change(intensities: Float32Array, previous: Float32Array) -> float:
    """Return the largest change of a cell in the outer columns, beyond that of the brightness, over the mean."""
    previous_total = previous.sum() + 1.0
    brightness = intensities.sum() / previous_total
    max_change = 0.0
    for row in range(len(intensities)):
        for column in (0, intensities.shape[1] - 1):
            max_change = max(max_change, abs(intensities[row, column, 0] - brightness * previous[row, column, 0]))
    return float(max_change * intensities.size / previous_total)
