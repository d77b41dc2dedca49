"""Convert a camera frame to the binarised tactile image: grey, crop, area resize and adaptive threshold."""

import importlib

import numpy as np

from thigmo.realtime.array_types import Float64Array, Image
from thigmo.realtime.config.sensor import TACTILE_PX, Box, Preprocessing
from thigmo.realtime.sensing.image_kernels import apply_mean_threshold, halve_image, resize_area_to_grey

_MAX_WIDTH_PX = 8192
# The levels that `is_binarised` counts as grey. Higher ones are white.
_MIN_GREY_LEVEL = 40
_MIN_WHITE_LEVEL = 215


class FrameSizeError(ValueError):
    """A frame is neither the camera's size nor an already binarised image."""


def is_binarised(image: Image) -> bool:
    """Return whether `image` has been thresholded.

    Resizing and video codecs leave some grey pixels, but far fewer for each white one than a camera frame has.
    """
    step = 1 + len(image) // 200
    sample = image[::step, ::step]
    white_count = np.count_nonzero(sample >= _MIN_WHITE_LEVEL)
    grey_count = np.count_nonzero((sample >= _MIN_GREY_LEVEL) & (sample < _MIN_WHITE_LEVEL))
    # A dark camera frame has neither, so a black image counts only at the tactile image's size.
    return bool(grey_count <= 4 * white_count and (white_count > 0 or sample.size == TACTILE_PX**2))


def check_frame_size(frame: Image, preprocessing: Preprocessing) -> str | None:
    """Return an error message if `preprocessing` does not accept a frame of this size, otherwise None."""
    if _find_crop(frame, preprocessing) or _is_stored_image(frame, preprocessing):
        return None
    height, width = frame.shape[:2]
    camera_frames = "{}x{} camera frames".format(*preprocessing.frame_px)
    is_thresholded_last = preprocessing.threshold_px == TACTILE_PX
    stored_images = f"{TACTILE_PX}x{TACTILE_PX} binarised images" if is_thresholded_last else "binarised crops"
    return f"the frame is {width}x{height}; the bundle takes {camera_frames} or {stored_images}"


def check_stored_image(frame: Image, preprocessing: Preprocessing) -> str | None:
    """As `check_frame_size`, but slower: it also rejects a depth image or a thumbnail of the tactile image's size."""
    if frame.shape[:2] == (TACTILE_PX, TACTILE_PX) and not is_binarised(frame):
        return f"it is {TACTILE_PX}x{TACTILE_PX} but not binarised; a depth image needs `predict --input depth`"
    return check_frame_size(frame, preprocessing)


def to_camera_px(tactile_px: Float64Array, preprocessing: Preprocessing) -> Float64Array:
    """Convert (column, row) positions from the tactile image of `preprocessing` to the camera frame."""
    top_left_px, bottom_right_px = np.reshape(preprocessing.crop_px, (2, 2))
    return np.asarray((tactile_px + 0.5) * (bottom_right_px - top_left_px) / TACTILE_PX - 0.5 + top_left_px)


def to_tactile_px(camera_px: Float64Array, preprocessing: Preprocessing) -> Float64Array:
    """Convert (column, row) positions from the camera frame to the tactile image of `preprocessing`."""
    top_left_px, bottom_right_px = np.reshape(preprocessing.crop_px, (2, 2))
    return np.asarray((camera_px - top_left_px + 0.5) * TACTILE_PX / (bottom_right_px - top_left_px) - 0.5)


def _find_crop(frame: Image, preprocessing: Preprocessing) -> Box | None:
    """Return the crop's box in `frame`, if that is a camera frame or the part of one that a collector saved."""
    full_frame = (0, 0, *preprocessing.frame_px)
    for left, top, right, bottom in (full_frame, preprocessing.saved_px or full_frame):
        if frame.shape[:2] == (bottom - top, right - left):
            crop_left, crop_top, crop_right, crop_bottom = preprocessing.crop_px
            return crop_left - left, crop_top - top, crop_right - left, crop_bottom - top
    return None


def _is_stored_image(frame: Image, preprocessing: Preprocessing) -> bool:
    """Return whether `frame` is a data set's image that has already been cropped and binarised."""
    height, width = frame.shape[:2]
    if width == height == TACTILE_PX:
        return True
    if preprocessing.threshold_px == TACTILE_PX:
        return False
    if (width, height) == preprocessing.frame_px or min(width, height) < TACTILE_PX:
        return False
    left, top, right, bottom = preprocessing.crop_px
    has_crop_aspect = abs(width * (bottom - top) / (height * (right - left)) - 1) < 0.02
    return (width == height or has_crop_aspect) and is_binarised(frame)


class Preprocessor:
    """A function from a frame to its tactile image under `preprocessing`. The next call overwrites that image.

    It raises `FrameSizeError` for a frame that `check_frame_size` rejects.
    """

    def __init__(self, preprocessing: Preprocessing) -> None:
        self._preprocessing = preprocessing
        size_px = preprocessing.threshold_px
        self.tactile: Image = np.zeros((TACTILE_PX, TACTILE_PX), np.uint8)
        self._grey, self._blurred, self._binary = np.zeros((3, size_px, size_px), np.uint8)
        # Scratch space of the kernels.
        self._grey_row, self._row_sums = np.zeros((2, _MAX_WIDTH_PX), np.int32)
        self._row_prefix_sums = np.zeros(_MAX_WIDTH_PX + 2, np.int64)
        self._column_sums = np.zeros(size_px + preprocessing.threshold_block_px - 1, np.int32)
        self._column_prefix_sums = np.zeros(self._column_sums.size + 1, np.int32)
        centres_px = np.arange(TACTILE_PX) - (TACTILE_PX - 1) / 2
        radii_px = np.hypot(centres_px[:, None], centres_px)
        self._mask = (radii_px <= (preprocessing.mask_radius_px or np.inf)).astype(np.uint8)
        if preprocessing.median_blur_px or preprocessing.threshold_weights or preprocessing.full_size_block_px:
            importlib.import_module("cv2")  # The import is too slow to leave to the first frame.

    def __call__(self, frame: Image) -> Image:
        preprocessing = self._preprocessing
        if _is_stored_image(frame, preprocessing):
            if frame.shape == self.tactile.shape:
                self.tactile[:] = frame
            else:
                self._resize(frame, (0, 0, frame.shape[1], frame.shape[0]), self.tactile)
            if preprocessing.threshold_px == TACTILE_PX:
                # Thresholding at half scale removes the ringing of a video codec.
                np.multiply(self.tactile > 127, np.uint8(255), out=self.tactile)
        elif (crop := _find_crop(frame, preprocessing)) and preprocessing.full_size_block_px:
            self._threshold_at_full_size(frame, crop, preprocessing.full_size_block_px)
        elif crop:
            self._resize(frame, crop, self._grey)
            if preprocessing.threshold_px == TACTILE_PX:
                self._apply_threshold(self.tactile)
            else:
                self._apply_threshold(self._binary)
                halve_image(self._binary, self.tactile)
        else:
            raise FrameSizeError(check_frame_size(frame, preprocessing))
        if preprocessing.mask_radius_px:
            self.tactile *= self._mask
        return self.tactile

    def _threshold_at_full_size(self, frame: Image, crop: Box, block_px: int) -> None:
        import cv2

        left, top, right, bottom = crop
        pixels = frame[top:bottom, left:right]
        grey = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
        binary = cv2.adaptiveThreshold(
            grey, 255, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY, block_px, self._preprocessing.threshold_c
        )
        self._resize(np.asarray(binary, np.uint8), (0, 0, right - left, bottom - top), self.tactile)

    def _apply_threshold(self, output: Image) -> None:
        preprocessing, grey = self._preprocessing, self._grey
        if preprocessing.median_blur_px or preprocessing.threshold_weights:
            import cv2  # Only bundles of `pbts` data sets need it.

            if preprocessing.median_blur_px:
                cv2.medianBlur(grey, preprocessing.median_blur_px, self._blurred)
                grey = self._blurred
            if preprocessing.threshold_weights:
                method, block_px = cv2.ADAPTIVE_THRESH_GAUSSIAN_C, preprocessing.threshold_block_px
                cv2.adaptiveThreshold(grey, 255, method, cv2.THRESH_BINARY, block_px, preprocessing.threshold_c, output)
                return
        apply_mean_threshold(grey, preprocessing.threshold_c, self._column_sums, self._column_prefix_sums, output)

    def _resize(self, frame: Image, crop: Box, output: Image) -> None:
        left, _, right, _ = crop
        width = right - left
        if width > _MAX_WIDTH_PX:
            raise FrameSizeError(f"the image is {width} px wide, and the limit is {_MAX_WIDTH_PX}")
        rows = frame.reshape(len(frame), -1)
        channel_count = rows.shape[1] // frame.shape[1]
        size_log2 = len(output).bit_length() - 1
        scratch = (self._grey_row[:width], self._row_sums[:width], self._row_prefix_sums[: width + 2])
        resize_area_to_grey(rows, channel_count, crop, *scratch, size_log2, output)
