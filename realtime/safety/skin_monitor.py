"""The raw checks, which use no perception back end: whether a frame can be used, and how far the skin is indented."""

import numpy as np

from thigmo.realtime.array_types import Float64Array, Image
from thigmo.realtime.config.sensor import TACTILE_PX, Reference, Sensor
from thigmo.realtime.safety.raw_indentation import RawIndentationEstimator
from thigmo.realtime.sensing.blob_detector import BlobDetector
from thigmo.realtime.sensing.frame_check import check_exposure
from thigmo.realtime.sensing.frame_summary import FrameSummarizer
from thigmo.realtime.sensing.skin_reference import SkinReference, build_reference, compile_reference_kernels
from thigmo.realtime.sensing.stream_check import MIN_USABLE_BRIGHTNESS, StreamCheck, describe_brightness_change
from thigmo.realtime.types import FrameSummary, Pose

# A raw indentation of this much or more is a contact.
CONTACT_MM = 0.3
# A frame matches the reference within these fractions of its brightness, and with at most this many pins missing.
_MIN_MATCHING_BRIGHTNESS = 0.88
_MAX_MATCHING_BRIGHTNESS = 1.12
_MAX_MISSING_PIN_COUNT = 2
_NO_REFERENCE = "the camera has given no usable frame"
_NO_BLOBS: Float64Array = np.zeros((0, 3))


class SkinMonitor:
    """Compares the frames of `sensor` with its reference, or with the first usable frame if it is not calibrated.

    `is_consecutive` means that it is given every frame of a live camera, and not separate snapshots.
    """

    def __init__(self, sensor: Sensor, *, is_consecutive: bool = False) -> None:
        self.sensor = sensor
        self.summarizer = FrameSummarizer(sensor)
        self.reference: Reference | None = None
        self.frame_summary: FrameSummary | None = None
        # The latest frame's blobs: rows of column, row and area in the binarised image.
        self.blobs = _NO_BLOBS
        # The latest usable frame's, before the division by `sensor.deformation_per_mm`.
        self.deformation = 0.0
        self._intensities = self.summarizer.intensities
        self._skin_reference: SkinReference | None = None
        self._blob_detector = BlobDetector()
        self._stream_check = StreamCheck(sensor.preprocessing.frame_px, is_consecutive)
        self._indentation = RawIndentationEstimator(CONTACT_MM)
        # Compile the kernels before the first tick.
        self._blob_detector.detect(np.zeros((TACTILE_PX, TACTILE_PX), np.uint8))
        compile_reference_kernels(self._intensities)
        if sensor.reference:
            self._set_reference(sensor.reference)

    @property
    def raw_indentation_mm(self) -> float:
        """The indentation in the latest usable frame."""
        return self._indentation.indentation_mm

    @property
    def last_clear_pose(self) -> Pose | None:
        """The tip's pose in the last frame that showed no contact."""
        return self._indentation.last_clear_pose

    @property
    def rest_px(self) -> Float64Array:
        """The reference's pins, as rows like those of `blobs`. It is empty with no reference, and for a gel."""
        return self._skin_reference.rest_pins if self._skin_reference else _NO_BLOBS

    def process_frame(
        self, pixels: Image, pose: Pose | None = None, recorded: FrameSummary | None = None
    ) -> str | None:
        """Check and measure the frame `pixels`. Return why it cannot be used, or None if it can.

        `pose` is the tip's at the capture. In a replay, the `recorded` summary is used in place of `pixels`.
        """
        self.frame_summary = summary = recorded or self.summarizer.summarize(pixels)
        if error_message := self._stream_check.check_arrival(summary):
            return error_message
        intensities = self._intensities
        if recorded:
            intensities[:] = recorded.shades
        if summary.tactile is not None:
            self.blobs = self._blob_detector.detect(summary.tactile)
        reference = self._skin_reference
        if reference is None:
            if rejection := check_exposure(intensities):
                return rejection.message
            reference = self._set_reference(build_reference(self.blobs, intensities))
        deformation, pin_fraction = reference.measure_deformation(self.blobs, intensities)
        if error_message := self._stream_check.check_image(intensities, reference.rest_intensities, pin_fraction):
            return error_message
        self.deformation = deformation
        self._indentation.update(deformation / self.sensor.deformation_per_mm, pose, reference.has_pins)
        return None

    def compare_with_reference(self) -> str | None:
        """Return how the latest frame differs from the reference, which shows no contact, or None if it does not."""
        reference = self._skin_reference
        if reference is None:
            return _NO_REFERENCE
        brightness = reference.measure_brightness(self._intensities)
        if not _MIN_MATCHING_BRIGHTNESS < brightness < _MAX_MATCHING_BRIGHTNESS:
            return describe_brightness_change(brightness)
        missing_count = reference.count_missing_pins(self.blobs)
        if missing_count > _MAX_MISSING_PIN_COUNT or self._indentation.sustained_reading_mm > 2 * CONTACT_MM:
            return (
                f"the tip differs from its reference, by {missing_count} pins and {self.raw_indentation_mm:.1f} mm. "
                "If it touches something, retract. If not, it is torn or has been changed: see "
                "`thigmo calibrate --new-tip`"
            )
        return None

    def reset_lighting(self) -> str | None:
        """Take the illumination from the latest frame, which must show no contact. Return an error message or None."""
        reference = self._skin_reference
        if reference is None:
            return _NO_REFERENCE
        if reference.measure_brightness(self._intensities) < MIN_USABLE_BRIGHTNESS:
            return "the frames are darker than the reference, and outside light can only add to them"
        reference.set_rest_intensities(self._intensities)
        self._stream_check.reset()
        self._indentation.reset()
        self.deformation = 0.0
        return None

    def discard_reference(self) -> None:
        """Make the next usable frame the reference."""
        self.reference = self._skin_reference = None
        self._stream_check.reset()
        self._indentation.clear_readings()

    def _set_reference(self, reference: Reference) -> SkinReference:
        self.reference = reference
        self._skin_reference = SkinReference(reference, self._intensities.shape)
        return self._skin_reference
