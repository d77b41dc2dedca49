"""The defaults for each kind of sensor, which apply until it is calibrated."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from thigmo.realtime.config.sensor import Preprocessing, Sensor

ProfileName = Literal["tactip", "digit", "gelsight-mini"]


class SensorProfile(NamedTuple):
    """The makers state no safe depth. These values are conservative, and a gel's scale is an estimate."""

    sensor: Sensor
    max_frame_age_s: float
    max_indentation_mm: float
    # Defaults for further keys of the config's [limits] table.
    extra_limits: Mapping[str, float] = {}
    # Defaults for the config's [camera] table. Without them OpenCV requests 30 fps and prefers YUYV.
    v4l2_settings: Mapping[str, float | str] = {}

    def get_limit_defaults(self) -> dict[str, Any]:
        """Return this sensor's defaults for the config's [limits] table."""
        return {
            "max_frame_age_s": self.max_frame_age_s,
            "max_indentation_mm": self.max_indentation_mm,
            **self.extra_limits,
        }

    def get_camera_defaults(self, camera_table: object) -> dict[str, Any]:
        """Return the defaults for `camera_table`, the config's [camera] table before validation.

        They are empty for a stream URL and for a custom driver, neither of which takes V4L2 settings.
        """
        if not isinstance(camera_table, dict):
            return {}
        is_v4l2 = camera_table.get("driver", "opencv") == "opencv" and "://" not in str(camera_table.get("source"))
        return dict(self.v4l2_settings) if is_v4l2 else {}


PROFILES: dict[ProfileName, SensorProfile] = {
    # It is thresholded at 256 px, because the pins may be small in a crop that has not been fitted to them.
    "tactip": SensorProfile(
        Sensor(Preprocessing(threshold_px=256, threshold_block_px=21), colour=False, deformation_per_mm=0.14),
        max_frame_age_s=0.15,
        max_indentation_mm=5.0,
    ),
    # Its 640x480 mode is reported to corrupt frames. The zoom control drives its LEDs, and 4095 is full brightness.
    "digit": SensorProfile(
        Sensor(Preprocessing(frame_px=(320, 240), crop_px=(0, 0, 320, 240)), colour=True, deformation_per_mm=0.3),
        max_frame_age_s=0.1,
        max_indentation_mm=1.0,
        v4l2_settings={"fps": 60, "zoom": 4095},
    ),
    # The border shows the housing. Users measure 15 to 18 fps and a decode of up to 87 ms. The deadline covers the
    # decode and three periods of 67 ms: the transfer, the wait for the next frame, and one skipped frame. The press
    # speed is halved to match, so that the tip still descends at most 0.3 mm without a frame.
    "gelsight-mini": SensorProfile(
        Sensor(
            Preprocessing(frame_px=(3280, 2464), crop_px=(468, 352, 2812, 2112)), colour=True, deformation_per_mm=0.3
        ),
        max_frame_age_s=0.3,
        max_indentation_mm=1.0,
        extra_limits={"max_press_mm_s": 1.0},
        v4l2_settings={"fourcc": "MJPG"},
    ),
}
