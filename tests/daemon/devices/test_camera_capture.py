import time
from contextlib import closing

import cv2
import numpy as np
import pytest

from helpers.polling import wait_until
from thigmo.daemon.config.schema import CameraConfig
from thigmo.daemon.devices.camera_capture import CameraCapture
from thigmo.daemon.devices.cameras import opencv
from thigmo.realtime.errors import ThigmoError

MJPG = cv2.VideoWriter.fourcc(*"MJPG")


class FakeV4l2Capture:
    """Like V4L2, it substitutes unsupported values and reports success. It delivers 20 fps, whatever it reports."""

    def __init__(self, source, backend):
        self.values = {
            cv2.CAP_PROP_AUTO_EXPOSURE: 3,
            cv2.CAP_PROP_EXPOSURE: 500,
            cv2.CAP_PROP_FPS: 30,
            cv2.CAP_PROP_FOURCC: cv2.VideoWriter.fourcc(*"YUYV"),
        }
        self.frame_count = 0
        self.start_s = time.monotonic()

    def set(self, key, value):
        if key == cv2.CAP_PROP_FPS:
            value = min(value, 60 if self.values[cv2.CAP_PROP_FOURCC] == MJPG else 30)
        is_automatic = key == cv2.CAP_PROP_EXPOSURE and self.values[cv2.CAP_PROP_AUTO_EXPOSURE] != 1
        if key != cv2.CAP_PROP_ZOOM and not is_automatic:
            self.values[key] = value
        return True

    def get(self, key):
        return (time.monotonic() - 0.2) * 1e3 if key == cv2.CAP_PROP_POS_MSEC else self.values.get(key, -1)

    def read(self):
        self.frame_count += 1
        time.sleep(max(self.start_s + self.frame_count / 20 - time.monotonic(), 0))
        return True, np.zeros((480, 640, 3), np.uint8)

    def isOpened(self):  # noqa: N802
        return True

    def release(self):
        pass


def open_camera(source, **options):
    return closing(CameraCapture(CameraConfig(source, **options), (640, 480)))


@pytest.mark.slow
def test_stream_gives_timestamped_frames_and_reopens_without_logging_credentials(rig):
    url = rig.hardware.camera.source.replace("//", "//user:secret@") + "?token=secret"
    with open_camera(url, delay_s=0.5) as camera:
        first = camera.get_latest_frame(0)
        assert first.pixels.shape == (480, 640, 3)
        assert time.monotonic() - first.captured_s >= first.delay_s == 0.5
        rig.plugged_in = False
        rig.disconnect_clients(rig.camera_clients)
        assert "secret" not in wait_until(lambda: camera.error_message)
        last = camera.get_latest_frame(0)
        rig.plugged_in = True
        wait_until(lambda: camera.get_latest_frame(0).seq > last.seq + 2)
        assert camera.error_message is None
        assert camera.get_latest_frame(0).captured_s > last.captured_s


def test_missing_camera_is_reported(tmp_path):
    with open_camera(str(tmp_path / "video9")) as camera:
        assert "cannot be opened" in camera.error_message


def test_settings_for_a_stream_are_rejected(rig):
    with open_camera(rig.hardware.camera.source, exposure=100) as camera:
        assert "camera.exposure cannot be set through a URL" in camera.error_message


def test_file_is_rejected_as_a_camera():
    with pytest.raises(ThigmoError, match="--replay"):
        open_camera(__file__)


@pytest.mark.slow
def test_settings_are_applied_in_order_and_the_true_rate_is_measured(monkeypatch, tmp_path):
    (tmp_path / "nodrop").write_text("1\n")
    monkeypatch.setattr(opencv, "NODROP_PATH", tmp_path / "nodrop")
    monkeypatch.setattr(cv2, "VideoCapture", FakeV4l2Capture)
    with open_camera(0, fourcc="MJPG", fps=60, exposure=120) as camera:
        wait_until(lambda: camera.get_latest_frame(0).seq > 15)
        health = camera.get_health(time.monotonic())
        assert time.monotonic() - camera.get_latest_frame(0).captured_s >= 0.2
    assert health["settings"] == {
        "fourcc": "MJPG",
        "width_px": 640,
        "height_px": 480,
        "fps": 60,
        "auto_exposure": 1,
        "exposure": 120,
        "uvcvideo_nodrop": 1,
    }
    assert health["fps"] == pytest.approx(20, rel=0.4)
    assert health["latency_s"] >= 0.2


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"fps": 60}, "fps = 60 was requested, but the camera reports 30"),
        ({"zoom": 4095}, "zoom = 4095 was requested, but the camera reports no such control"),
    ],
)
def test_substituted_setting_is_reported(monkeypatch, options, expected_message):
    monkeypatch.setattr(cv2, "VideoCapture", FakeV4l2Capture)
    with open_camera("/dev/v4l/by-id/fake", **options) as camera:
        assert camera.get_latest_frame(0) is None
        assert expected_message in camera.error_message
