"""Driver for a V4L2 camera or a network stream, through OpenCV."""

import os
import time
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

from thigmo.daemon.config.schema import CameraConfig
from thigmo.daemon.devices.drivers import CameraDriver, DeviceError
from thigmo.realtime.array_types import Image

# If this is 1, Linux's USB camera driver delivers damaged frames with an error flag, which OpenCV ignores.
NODROP_PATH = Path("/sys/module/uvcvideo/parameters/nodrop")
MANUAL_EXPOSURE = 1

_STREAM_TIMEOUT_MS = 2000
_STREAM_PARAMETERS = [
    *(cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _STREAM_TIMEOUT_MS),
    *(cv2.CAP_PROP_READ_TIMEOUT_MSEC, _STREAM_TIMEOUT_MS),
    *(cv2.CAP_PROP_N_THREADS, 1),
]
_ENVIRONMENT_DEFAULTS = {
    # Otherwise FFmpeg probes a stream for seconds, and then returns the stale frames that it buffered.
    "OPENCV_FFMPEG_CAPTURE_OPTIONS": "probesize;32|analyzeduration;0|flags;low_delay",
    # FFmpeg's messages would fill the log while a camera is unplugged, and can contain a URL's password.
    "OPENCV_FFMPEG_LOGLEVEL": "-8",
    # Seconds before a stalled camera is reopened. OpenCV's default is 10.
    "OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT": "2",
}
# In the order that V4L2 requires: the format, then the size, then the rate.
_PROPERTY_IDS = {
    "fourcc": cv2.CAP_PROP_FOURCC,
    "width_px": cv2.CAP_PROP_FRAME_WIDTH,
    "height_px": cv2.CAP_PROP_FRAME_HEIGHT,
    "fps": cv2.CAP_PROP_FPS,
    "auto_exposure": cv2.CAP_PROP_AUTO_EXPOSURE,
    "exposure": cv2.CAP_PROP_EXPOSURE,
    "gain": cv2.CAP_PROP_GAIN,
    "auto_white_balance": cv2.CAP_PROP_AUTO_WB,
    "white_balance_k": cv2.CAP_PROP_WB_TEMPERATURE,
    "auto_focus": cv2.CAP_PROP_AUTOFOCUS,
    "focus": cv2.CAP_PROP_FOCUS,
    "zoom": cv2.CAP_PROP_ZOOM,
}
# For each manual setting, the property and value that disable its automatic control.
_MANUAL_MODES = {
    "exposure": ("auto_exposure", MANUAL_EXPOSURE),
    "white_balance_k": ("auto_white_balance", 0),
    "focus": ("auto_focus", 0),
}
_READ_BACK_RELATIVE_TOLERANCE = 0.01


class OpenCvCamera(CameraDriver):
    def __init__(self, config: CameraConfig, size_px: tuple[int, int]) -> None:
        for name, value in _ENVIRONMENT_DEFAULTS.items():
            os.environ.setdefault(name, value)
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        requested = _get_requested_settings(config)
        self._is_stream = isinstance(config.source, str) and "://" in config.source
        self._has_timestamps: bool | None = None
        if not self._is_stream:
            self._capture = cv2.VideoCapture(config.source, cv2.CAP_V4L2)
        elif requested:
            name = next(iter(requested))
            raise DeviceError(f"camera.{name} cannot be set through a URL; set it at the stream's source")
        else:
            self._capture = cv2.VideoCapture(str(config.source), cv2.CAP_FFMPEG, _STREAM_PARAMETERS)
        if not self._capture.isOpened():
            raise DeviceError("it cannot be opened; check camera.source, the cable and the video group")
        if not self._is_stream:
            width_px, height_px = size_px
            manual_modes = dict(_MANUAL_MODES[name] for name in requested if name in _MANUAL_MODES)
            self._apply_settings({"width_px": width_px, "height_px": height_px, **manual_modes, **requested})

    def read(self) -> tuple[Image, float | None]:
        has_frame, pixels = self._capture.read()
        if not has_frame:
            raise DeviceError("it has stopped sending frames; check its cable")
        timestamp_s = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1e3
        # Decided on the first frame only, so that a camera that later repeats an old frame is detected as stale.
        if self._has_timestamps is None:
            self._has_timestamps = timestamp_s > 0 and 0 <= time.monotonic() - timestamp_s < 1
        return np.asarray(pixels, np.uint8), timestamp_s if self._has_timestamps else None

    def close(self) -> None:
        self._capture.release()

    def settings(self) -> dict[str, float | str]:
        if self._is_stream:
            return {}
        # OpenCV returns -1 for a control that the camera lacks.
        values = {name: value for name, key in _PROPERTY_IDS.items() if (value := self._capture.get(key)) >= 0}
        with suppress(OSError, ValueError):
            values["uvcvideo_nodrop"] = int(NODROP_PATH.read_text())
        fourcc = int(values.get("fourcc", 0)).to_bytes(4, "little").decode("ascii", "replace")
        return {**values, "fourcc": fourcc}

    def _apply_settings(self, requested: dict[str, float | str]) -> None:
        """Set each property and read it back, because V4L2 substitutes unsupported values and reports success."""
        for name, key in _PROPERTY_IDS.items():
            if (value := requested.get(name)) is not None:
                self._capture.set(key, cv2.VideoWriter.fourcc(*value) if isinstance(value, str) else value)
        actual_settings = self.settings()
        for name, value in requested.items():
            actual = actual_settings.get(name, "no such control")
            if not _is_equal_setting(actual, value):
                self.close()
                raise DeviceError(
                    f"{name} = {value} was requested, but the camera reports {actual}; "
                    "`v4l2-ctl --list-formats-ext --list-ctrls` lists the supported values"
                )


def _get_requested_settings(config: CameraConfig) -> dict[str, float | str]:
    settings = {
        "fourcc": config.fourcc,
        "fps": config.fps,
        "exposure": config.exposure,
        "gain": config.gain,
        "white_balance_k": config.white_balance_k,
        "focus": config.focus,
        "zoom": config.zoom,
    }
    return {name: value for name, value in settings.items() if value is not None}


def _is_equal_setting(actual: float | str, requested: float | str) -> bool:
    if isinstance(actual, str) or isinstance(requested, str):
        return actual == requested
    return abs(actual - requested) <= _READ_BACK_RELATIVE_TOLERANCE * requested
