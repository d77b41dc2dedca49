"""The frame check, through `perceive`."""

import warnings

import cv2
import numpy as np
import pytest

from helpers.images import render_edge, shift_rows
from thigmo.models.images import list_images, read_image
from thigmo.realtime.perception import perceive


def zoom_frame(frame, scale):
    return cv2.warpAffine(frame, cv2.getRotationMatrix2D((304, 249), 0, scale), (640, 480))


UNUSABLE_FRAMES = {
    "black": (np.zeros_like, "is black"),
    "white": (lambda frame: np.full_like(frame, 255), "is white"),
    "underexposed": (lambda frame: frame // 7, "underexposed"),
    "floats from 0 to 1": (lambda frame: frame.astype(np.float32) / 255, "float32"),
    "12 bits": (lambda frame: frame.astype(np.uint16) * 16, "uint16"),
    "four channels": (lambda frame: cv2.cvtColor(frame, cv2.COLOR_BGR2BGRA), "grey or BGR"),
    "noise": (lambda frame: np.random.default_rng(0).integers(0, 256, frame.shape, np.uint8), "another sensor"),
    "127 pins": (lambda _: render_edge("tactip-127"), "another sensor"),
    "331 pins through another lens": (lambda frame: zoom_frame(frame, 1.2), "another sensor"),
    "torn": (lambda frame: shift_rows(frame, 240, 160), "torn"),
}


@pytest.mark.parametrize("name", UNUSABLE_FRAMES)
def test_perceive_reports_no_edge_and_names_the_cause(networks, name):
    corrupt, cause = UNUSABLE_FRAMES[name]
    with pytest.warns(UserWarning, match=cause):
        touch, _, _, saliency = perceive(networks, corrupt(render_edge()), True)
    assert not touch.has_edge
    assert saliency.max() == 0


@pytest.mark.parametrize("indentation_mm", [0, 2, 5, 6])
def test_perceive_accepts_contacts_up_to_the_safe_depth(networks, indentation_mm):
    with warnings.catch_warnings(action="error"):
        touch = perceive(networks, render_edge(indentation_mm=indentation_mm), True).touch
    assert touch.has_edge == (indentation_mm > 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["edge-shear", "edge-tap", "surface-shear"])
def test_perceive_accepts_real_contacts(networks, real_data, name):
    with warnings.catch_warnings(record=True, action="always") as caught:
        for path in list_images(real_data / name / "real/csv_val")[::5]:
            perceive(networks, read_image(path), True)
    assert [str(warning.message) for warning in caught if "is black" not in str(warning.message)] == []


def test_perceive_rejects_a_real_tactip_with_as_many_pins_in_other_positions(networks, real_data):
    for path in list_images(real_data / "cr-edge/val_data/processed_images")[::25]:
        image = cv2.resize(read_image(path, grey=True), (128, 128), interpolation=cv2.INTER_AREA)
        with pytest.warns(UserWarning, match="another sensor"):
            assert not perceive(networks, image, True).touch.has_edge
