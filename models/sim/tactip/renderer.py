"""Render a TacTip's camera frame: its pins, housing and LEDs, with uneven illumination and noise."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from thigmo.models.sim.tactip.specs import TacTipSpec
from thigmo.realtime.array_types import Float32Array, Float64Array, Image
from thigmo.realtime.jit import compile_kernel

_NOISE_GREY_LEVELS = 2.5
_EXTRA_NOISE_ROW_COUNT = 256
_PIN_BGR = (205.0, 150.0, 115.0)
_SKIN_BGR = (30.0, 20.0, 17.0)
_HOUSING_BGR = (150.0, 165.0, 170.0)
_RIM_BLUR_PX = 2.0
_PIN_BLUR_PX = 2.2


class SensorNoise:
    """Gaussian noise for frames of `shape`. Each frame takes a random slice of one precomputed sequence."""

    def __init__(self, shape: tuple[int, ...], rng: np.random.Generator) -> None:
        noise = rng.standard_normal((shape[0] + _EXTRA_NOISE_ROW_COUNT) * shape[1] * 3, np.float32)
        self._rng = rng
        self._noise = np.rint(noise * _NOISE_GREY_LEVELS).astype(np.int8)

    def add(self, frame: Image) -> Image:
        """Add noise to `frame` in place, and return it."""
        start = self._rng.integers(self._noise.size - frame.size)
        _add_noise(frame.reshape(-1), self._noise[start:])
        return frame


class PinCamera:
    """The camera of one unit. `rng` samples its illumination, reflections and pin position errors, then its noise."""

    def __init__(self, sensor: TacTipSpec, rng: np.random.Generator) -> None:
        self._rng = rng
        rest_px = sensor.layout.compute_rest_px()
        outward = (rest_px - rest_px[0]) / sensor.layout.radius_px
        self._position_error_px = rng.normal(0, 0.08 * sensor.pin_radius_px, rest_px.shape)
        self._radius_px = sensor.pin_radius_px * rng.normal(1, 0.04, len(rest_px))
        # Outer pins are viewed obliquely, so they are foreshortened along the radius.
        self._foreshortening = 0.5 * outward
        illumination = 1 + outward @ rng.normal(0, 0.08, 2) - rng.uniform(0, 0.15) * (outward**2).sum(axis=1)
        self._colors = np.outer(illumination * rng.uniform(0.9, 1.1) * rng.normal(1, 0.03, len(illumination)), _PIN_BGR)
        self._background = _render_background(sensor, rest_px[0], rng)
        self._noise = SensorNoise(self._background.shape, rng)

    def render(self, pins_px: Float64Array) -> Image:
        """Return the BGR frame with a pin at each (column, row) of `pins_px`."""
        frame = self._background.copy()
        flicker = self._rng.normal(1, 0.01)
        _draw_pins(
            frame, pins_px + self._position_error_px, self._radius_px, self._foreshortening, self._colors * flicker
        )
        return self._noise.add(frame)


def _render_background(sensor: TacTipSpec, center_px: Float64Array, rng: np.random.Generator) -> Image:
    width, height = sensor.preprocessing.frame_px
    center_x_px, center_y_px = center_px.tolist()
    x = np.arange(width, dtype=np.float32) - center_x_px
    y = np.arange(height, dtype=np.float32) - center_y_px
    rim_px = sensor.rim_radius_px

    def render_spot(angle: float, distance_px: float, sigma_px: float) -> Float32Array:
        row_profile = np.exp(-np.minimum(((x - distance_px * math.cos(angle)) / sigma_px) ** 2 / 2, 30))
        column_profile = np.exp(-np.minimum(((y - distance_px * math.sin(angle)) / sigma_px) ** 2 / 2, 30))
        return np.outer(column_profile, row_profile)

    radius_px = np.hypot(x, y[:, None])
    led_angles = rng.uniform(0, math.tau) + np.arange(6) * math.tau / 6
    housing = 0.45 + 0.75 * np.exp(-np.abs(radius_px - rim_px) / (0.45 * rim_px))
    housing += sum(rng.uniform(0.6, 1.0) * render_spot(angle, 1.08 * rim_px, 0.1 * rim_px) for angle in led_angles)
    reflections = sum(render_spot(angle, 0.93 * rim_px, 0.02 * rim_px) for angle in led_angles)
    dust = sum(0.6 * render_spot(rng.uniform(0, math.tau), rng.uniform(0.3, 0.95) * rim_px, 1.5) for _ in range(5))
    housing_mask = np.clip((radius_px - rim_px) / _RIM_BLUR_PX + 0.5, 0, 1)
    channels = [
        housing_mask * housing * housing_level + (1 - housing_mask) * (skin_level + 200 * (reflections + dust))
        for housing_level, skin_level in zip(_HOUSING_BGR, _SKIN_BGR, strict=True)
    ]
    return np.asarray(cv2.convertScaleAbs(cv2.merge(channels)), np.uint8)


@compile_kernel
def _draw_pins(
    frame: Image, pins_px: Float64Array, radius_px: Float64Array, foreshortening: Float64Array, colors: Float64Array
) -> None:
    height, width, _ = frame.shape
    for pin in range(len(pins_px)):
        x, y = pins_px[pin, 0], pins_px[pin, 1]
        extent_px = radius_px[pin] + _PIN_BLUR_PX / 2
        for row in range(max(0, int(y - extent_px) + 1), min(height, int(y + extent_px) + 1)):
            for column in range(max(0, int(x - extent_px) + 1), min(width, int(x + extent_px) + 1)):
                dx, dy = column - x, row - y
                radial = dx * foreshortening[pin, 0] + dy * foreshortening[pin, 1]
                distance_px = math.sqrt(dx * dx + dy * dy + 3 * radial * radial)
                coverage = min((extent_px - distance_px) / _PIN_BLUR_PX, 1.0)
                if coverage > 0:
                    for channel in range(3):
                        background = frame[row, column, channel]
                        frame[row, column, channel] = min(
                            background + coverage * (colors[pin, channel] - background), 255.0
                        )


@compile_kernel
def _add_noise(values: Image, noise: NDArray[np.int8]) -> None:
    for index in range(values.size):
        values[index] = min(max(np.int16(values[index] + noise[index]), np.int16(0)), np.int16(255))
