import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thigmo.models.images import read_image
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.sensing.preprocessing import FrameSizeError, Preprocessor


def preprocess_with_opencv(frame, preprocessing):
    left, top, right, bottom = preprocessing.crop_px
    grey = cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY) if frame.ndim == 3 else frame
    resized = cv2.resize(grey[top:bottom, left:right], (128, 128), interpolation=cv2.INTER_AREA)
    return cv2.adaptiveThreshold(
        resized,
        255,
        cv2.ADAPTIVE_THRESH_MEAN_C,
        cv2.THRESH_BINARY,
        preprocessing.threshold_block_px,
        preprocessing.threshold_c,
    )


@given(
    st.integers(0, 99),
    st.integers(128, 540),
    st.integers(128, 380),
    st.integers(1, 30),
    st.integers(-30, 5),
    st.booleans(),
)
def test_matches_opencv_for_any_crop_and_threshold(offset, width, height, block_radius, threshold_c, is_colour):
    preprocessing = Preprocessing(
        (640, 480), (offset, offset, offset + width, offset + height), 128, 2 * block_radius + 1, threshold_c
    )
    coarse = np.random.default_rng(offset).integers(0, 256, (60, 80, 3) if is_colour else (60, 80), np.uint8)
    frame = cv2.resize(coarse, (640, 480))
    # OpenCV rounds a mean of exactly one half to even.
    assert (Preprocessor(preprocessing)(frame) != preprocess_with_opencv(frame, preprocessing)).mean() < 0.002


def test_binarised_image_is_unchanged(frames):
    preprocess = Preprocessor(Preprocessing())
    tactile = preprocess(read_image(frames[0] / "image_1.png")).copy()
    assert 0.1 < tactile.mean() / 255 < 0.3
    assert (preprocess(tactile) == tactile).all()
    assert (preprocess(cv2.cvtColor(tactile, cv2.COLOR_GRAY2BGR)) == tactile).all()


def test_256_px_threshold_gives_same_image_from_frame_crop_and_stored_image(frames):
    preprocessing = Preprocessing(
        crop_px=(190, 132, 446, 388),
        threshold_px=256,
        threshold_block_px=61,
        threshold_c=-5,
        saved_px=(190, 132, 446, 388),
    )
    frame = read_image(frames[0] / "image_1.png")
    crop = cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)[132:388, 190:446].copy()
    stored = cv2.adaptiveThreshold(crop, 255, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY, 61, -5)
    expected = cv2.resize(stored, (128, 128), interpolation=cv2.INTER_AREA)
    for image in (frame, crop, stored, expected):
        assert np.abs(Preprocessor(preprocessing)(image).astype(int) - expected).mean() < 0.1


def test_mask_clears_pixels_outside_its_radius(frames):
    tactile = Preprocessor(Preprocessing(mask_radius_px=30))(read_image(frames[0] / "image_1.png"))
    assert 27 < np.hypot(*(np.argwhere(tactile) - 63.5).T).max() <= 30


def test_wrong_frame_size_is_rejected():
    with pytest.raises(FrameSizeError, match=r"320x240.*640x480"):
        Preprocessor(Preprocessing())(np.zeros((240, 320), np.uint8))


def test_real_frames_reproduce_data_set_images_exactly(real_data):
    paths = sorted((real_data / "raw-frames").glob("*/*.png"))
    assert paths
    for path in paths:
        stored = read_image(real_data / path.parent.name / "real/csv_train/images" / path.name, grey=True)
        assert (Preprocessor(Preprocessing())(read_image(path)) == stored).all()


def test_full_size_threshold_gives_the_same_image_for_a_frame_and_its_stored_crop():
    preprocessing = Preprocessing(crop_px=(115, 10, 535, 430), threshold_px=256, threshold_c=-50, full_size_block_px=61)
    frame = np.random.default_rng(0).integers(0, 60, (480, 640, 3), np.uint8)
    for x_px in range(130, 520, 23):
        for y_px in range(25, 420, 23):
            cv2.circle(frame, (x_px, y_px), 4, (220, 220, 220), cv2.FILLED, cv2.LINE_AA)
    grey = cv2.cvtColor(frame[10:430, 115:535], cv2.COLOR_BGR2GRAY)
    stored = cv2.adaptiveThreshold(grey, 255, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY, 61, -50)
    expected = Preprocessor(preprocessing)(stored)
    assert expected.any()
    np.testing.assert_array_equal(Preprocessor(preprocessing)(frame), expected)
