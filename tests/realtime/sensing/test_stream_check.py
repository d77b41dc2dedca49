"""Torn frames and impacts in the frames of a live camera."""

import cv2
import numpy as np
import pytest

from helpers.images import render_edge, shift_rows
from thigmo.models.sim.tactip.specs import SENSORS
from thigmo.realtime.config.sensor_profiles import PROFILES
from thigmo.realtime.safety.skin_monitor import CONTACT_MM, SkinMonitor


class NoisyStream:
    """Passes frames with camera noise to the skin monitor of a daemon with an arm."""

    def __init__(self, profile_name):
        self._monitor = SkinMonitor(PROFILES[profile_name].sensor, is_consecutive=True)
        self._noise = np.random.default_rng(0).integers(0, 4, 2**20, np.uint8)
        self._frame_count = 0

    def send_frame(self, pixels):
        """Return the indentation in mm, or None if the frame is rejected."""
        self._frame_count += 1
        noise = self._noise[self._frame_count * 101 :][: pixels.size].reshape(pixels.shape)
        return None if self._monitor.process_frame(cv2.add(pixels, noise)) else self._monitor.raw_indentation_mm


def render_gel():
    """Return a frame of a gel that is lit in three colours, from three sides."""
    across, down = np.meshgrid(np.linspace(0, 1, 320), np.linspace(0, 1, 240))
    return np.dstack([130 - 70 * across, 60 + 70 * down, 50 + 90 * across * (1 - down / 2)]).astype(np.uint8)


def truncate_jpeg(frame, fraction):
    encoded = cv2.imencode(".jpg", frame)[1].tobytes()
    truncated = encoded[: int(fraction * len(encoded))] + b"\xff\xd9"
    return cv2.imdecode(np.frombuffer(truncated, np.uint8), cv2.IMREAD_COLOR)


@pytest.mark.parametrize("profile_name", ["digit", "tactip"])
def test_single_torn_frame_never_reads_as_deep_indentation(profile_name):
    rest_frame = render_gel() if profile_name == "digit" else render_edge(indentation_mm=0)
    height, width, _ = rest_frame.shape
    rng = np.random.default_rng(0)
    torn_frames = [np.roll(rest_frame, height // 3, axis=0), truncate_jpeg(rest_frame, 0.6)]
    for index in range(60):
        first_row = rng.integers(height)
        end_row = first_row + rng.integers(8, 60) if index % 3 == 0 else None
        torn_frames.append(shift_rows(rest_frame, first_row, rng.integers(1, width), end_row))
    stream = NoisyStream(profile_name)
    stream.send_frame(rest_frame)
    for torn_frame in torn_frames:
        assert (stream.send_frame(torn_frame) or 0) < PROFILES[profile_name].max_indentation_mm / 2
        stream.send_frame(rest_frame)
        assert stream.send_frame(rest_frame) < CONTACT_MM


def test_impact_across_gel_is_detected_one_frame_late():
    stream = NoisyStream("digit")
    readings_mm = []
    for added_level in (0, 0, 40, 60):
        frame = render_gel()
        frame[100:140, :, 2] += added_level
        readings_mm.append(stream.send_frame(frame))
    assert readings_mm[2] is None
    assert readings_mm[3] > PROFILES["digit"].max_indentation_mm


@pytest.mark.parametrize("sensor_name", SENSORS)
def test_instant_indentation_of_tactip_is_detected_in_same_frame(sensor_name):
    stream = NoisyStream("tactip")
    stream.send_frame(render_edge(sensor_name, 0))
    assert stream.send_frame(render_edge(sensor_name, 4)) > 1


def test_white_first_frame_does_not_become_reference():
    stream = NoisyStream("tactip")
    assert stream.send_frame(np.full((480, 640, 3), 255, np.uint8)) is None
    assert stream.send_frame(render_edge(indentation_mm=0)) < CONTACT_MM
