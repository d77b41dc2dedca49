"""A data set's preprocessing must turn a live frame into the image that its collector would have stored."""

import json

import cv2
import msgspec
import numpy as np
import pytest

from helpers.dataset_writers import CROP, write_pbts, write_servo_control
from thigmo.models.datasets.image_loader import find_preprocessing
from thigmo.models.datasets.layouts import read_splits
from thigmo.models.images import write_image
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.sensing.preprocessing import Preprocessor


def read_preprocessing(directory, base=None):
    return find_preprocessing(read_splits(directory)["train"], base or Preprocessing())


def write_one_image_dataset(directory, image, capture, processing):
    write_image(directory / "processed_images/image_1.png", image)
    (directory / "targets_images.csv").write_text("sensor_image,pose_x,pose_y,pose_z,pose_Rz\nimage_1.png,1,0,3,0\n")
    (directory / "sensor_image_params.json").write_text(json.dumps(capture))
    (directory / "processed_image_params.json").write_text(json.dumps(processing))
    return directory


def insert_into_frame(crop):
    frame = np.zeros((480, 640), np.uint8)
    frame[CROP[1] : CROP[3], CROP[0] : CROP[2]] = crop
    return frame


@pytest.mark.parametrize(
    ("capture", "processing", "expected_crop"),
    [
        ({"bbox": [110, 0, 550, 440]}, {"bbox": [115, 10, 535, 430]}, (115, 10, 535, 430)),
        ({"bbox": [110, 0, 550, 440]}, {"BBox": [115, 10, 535, 430]}, (115, 10, 535, 430)),
        ({"bbox": [110, 0, 550, 440]}, {"bbox": [110, 0, 110, 0]}, (110, 0, 550, 440)),
        ({"bbox": [0, 0, 0, 0]}, {"bbox": [115, 10, 535, 430]}, (115, 10, 535, 430)),
        ({"bbox": [110, 0, 550, 440], "dims": [220, 220]}, {"bbox": [115, 5, 325, 215]}, (120, 10, 540, 430)),
    ],
)
def test_processed_crop_is_in_camera_coordinates(taps, tmp_path, capture, processing, expected_crop):
    assert (
        read_preprocessing(write_one_image_dataset(tmp_path, taps.images[0], capture, processing)).crop_px
        == expected_crop
    )


def test_threshold_and_mask_apply_after_the_resize_to_dims(taps, tmp_path):
    small = cv2.resize(taps.crops[0], (128, 128), interpolation=cv2.INTER_AREA)
    stored = cv2.adaptiveThreshold(small, 255, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY, 11, -20)
    processing = {"bbox": CROP, "dims": [128, 128], "thresh": [11, -20], "circle_mask_radius": 100}
    preprocessing = read_preprocessing(write_one_image_dataset(tmp_path, stored, {}, processing))
    assert preprocessing.mask_radius_px == 100
    assert (Preprocessor(preprocessing)(insert_into_frame(taps.crops[0])) == stored).all()


def test_pbts_frames_get_a_median_blur_and_a_gaussian_threshold(taps, tmp_path):
    pbts = read_preprocessing(write_pbts(tmp_path / "pbts", taps))
    preprocess = Preprocessor(pbts)
    blurred = cv2.medianBlur(taps.crops[0], 5)
    stored = cv2.adaptiveThreshold(blurred, 255, cv2.ADAPTIVE_THRESH_GAUSSIAN_C, cv2.THRESH_BINARY, 61, -5)
    expected = preprocess(stored).copy()
    assert (preprocess(insert_into_frame(taps.crops[0])) == expected).all()
    # Another collector's data set does not inherit them from the base bundle, and its manifest does not name them.
    servo = read_preprocessing(write_servo_control(tmp_path / "servo", taps), pbts)
    assert not {"median_blur_px", "threshold_weights"} & msgspec.to_builtins(servo).keys()


def test_conflicting_duplicate_key_is_rejected(taps, tmp_path):
    write_one_image_dataset(tmp_path, taps.images[0], {"bbox": [110, 0, 550, 440], "BBOX": [0, 0, 440, 440]}, {})
    with pytest.raises(ThigmoError, match=r"sensor_image_params\.json: the key bbox is given twice"):
        read_preprocessing(tmp_path)
