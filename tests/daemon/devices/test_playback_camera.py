from contextlib import closing

import cv2
import numpy as np
import pytest

from helpers.polling import wait_until
from thigmo.daemon.config.schema import ReplayConfig
from thigmo.daemon.devices.cameras import playback
from thigmo.daemon.devices.cameras.playback import PlaybackCamera

NAMES = [f"image_{number}.png" for number in range(1, 13)]
IMAGES = np.random.default_rng(0).integers(0, 256, (len(NAMES), 48, 64, 3), np.uint8)


@pytest.fixture
def image_directory(tmp_path):
    for name, image in zip(NAMES, IMAGES, strict=True):
        cv2.imwrite(str(tmp_path / name), image)
    return tmp_path


def open_playback(path, fps=None):
    return closing(PlaybackCamera(ReplayConfig(str(path), fps), lambda *_: None))


def test_every_tick_gets_the_next_image_in_natural_order(image_directory):
    with open_playback(image_directory) as camera:
        frames = [camera.get_latest_frame(tick / 250) for tick in range(24)]
    assert [frame.seq for frame in frames] == list(range(24))
    assert [frame.name for frame in frames] == NAMES * 2


def test_frames_follow_the_configured_rate(image_directory):
    with open_playback(image_directory, fps=30) as camera:
        frame_numbers = {camera.get_latest_frame(5 + tick / 250).seq for tick in range(2500)}
    assert len(frame_numbers) == pytest.approx(300, abs=1)


def test_source_too_large_to_preload_loses_no_frame(image_directory, monkeypatch):
    monkeypatch.setattr(playback, "PRELOAD_BYTES", 2 * IMAGES[0].nbytes)
    with open_playback(image_directory) as camera:
        assert "as it plays" in camera.description
        for seq, name in enumerate(NAMES * 2):
            assert wait_until(lambda seq=seq: (frame := camera.get_latest_frame(0)).seq == seq and frame).name == name


def test_video_is_played_in_a_loop(tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 30, (64, 48))
    for image in IMAGES[:3]:
        writer.write(image)
    writer.release()
    with open_playback(tmp_path / "clip.avi") as camera:
        for image in [*IMAGES[:3]] * 2:
            np.testing.assert_array_equal(camera.get_latest_frame(0).pixels, image)
