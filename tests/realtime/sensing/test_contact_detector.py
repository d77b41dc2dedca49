"""Detection of the first contact, on synthetic images whose change grows as depth to the power 1.5."""

import numpy as np
import pytest

from thigmo.realtime.sensing.contact_detector import FIT_DEPTH_MM, SPEED_MM_S, ContactDetector

FRAME_STEP_MM = SPEED_MM_S / 30


class SyntheticSkin:
    def __init__(self, contact_z_mm):
        self._rng = np.random.default_rng(0)
        self._rest_image = self._rng.uniform(50, 200, (32, 32))
        self._pattern = self._rng.normal(0, 12, (32, 32))
        self._contact_z_mm = contact_z_mm

    def render_image(self, z_mm, brightness=1.0):
        load = max(self._contact_z_mm - z_mm, 0) ** 1.5
        return (brightness * self._rest_image + load * self._pattern + self._rng.normal(0, 2, (32, 32))).astype("f4")


def prepare_detector(skin):
    detector = ContactDetector()
    for _ in range(24):
        assert not detector.is_ready
        detector.add_frame(skin.render_image(3.0), 3.0)
    assert detector.is_ready
    return detector


@pytest.mark.parametrize("contact_z_mm", [0.0, 0.37, 1.01])
def test_contact_height_is_estimated_within_one_frame_of_travel(contact_z_mm):
    skin = SyntheticSkin(contact_z_mm)
    detector = prepare_detector(skin)
    for z_mm in np.arange(3.0, contact_z_mm - 2 * FIT_DEPTH_MM, -FRAME_STEP_MM):
        detector.add_frame(skin.render_image(z_mm), z_mm)
        assert z_mm < contact_z_mm or detector.coarse_z_mm is None
    assert detector.estimate_contact_z_mm() == pytest.approx(contact_z_mm, abs=FRAME_STEP_MM)


def test_brightness_change_and_two_disturbed_frames_are_not_contact():
    skin = SyntheticSkin(0.0)
    detector = prepare_detector(skin)
    for _ in range(5):
        detector.add_frame(skin.render_image(3.0, brightness=1.2), 3.0)
    for image_z_mm in (-2.0, -2.0, 3.0, -2.0):
        detector.add_frame(skin.render_image(image_z_mm), 3.0)
    assert detector.coarse_z_mm is None
