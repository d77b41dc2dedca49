import cv2
import numpy as np
import pytest

from thigmo.realtime.sensing.blob_detector import BlobDetector


@pytest.mark.parametrize("white_fraction", [0, 0.05, 0.5, 0.6, 0.95, 1])
def test_blobs_match_opencv_connected_components(white_fraction):
    image = (np.random.default_rng(0).random((128, 128)) < white_fraction).astype(np.uint8) * 255
    _, _, statistics, centroids = cv2.connectedComponentsWithStats(image, connectivity=4)
    expected = np.column_stack([centroids, statistics[:, cv2.CC_STAT_AREA]])[1:]
    assert np.sort(BlobDetector().detect(image), axis=0) == pytest.approx(np.sort(expected, axis=0))
