"""The base class of the pads' cameras: the shading of a ball or a grating, and ambient light."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import cv2
import numpy as np

from thigmo.models.sim.elastomer.specs import BALL_RADIUS_MM, PadSpec
from thigmo.models.sim.tactip.skin_model import Drag
from thigmo.realtime.array_types import Float32Array, Image
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.jit import compile_kernel

GRATING_RADIUS_MM = 5.0
# The direction of the light that illuminates each colour channel.
_LIGHT_DIRECTIONS = ((1.0, 0.0), (-0.5, 0.866), (-0.5, -0.866))


class Grating(NamedTuple):
    """A plate with a pattern of lines, or of dots."""

    has_dots: bool
    spacing_mm: float


class PadContact(NamedTuple):
    """A contact with `grating`, or with the ball if that is None, along the image's axes. The default is no contact."""

    right_mm: float = 0.0
    down_mm: float = 0.0
    depth_mm: float = 0.0
    drag: Drag = Drag()
    grating: Grating | None = None
    rotation_deg: float = 0.0


class PadCamera(ABC):
    """Renders frames in which the centre of `pad` is at `center_px` (column, row)."""

    def __init__(
        self, pad: PadSpec, preprocessing: Preprocessing, center_px: tuple[float, float], px_per_mm: float
    ) -> None:
        self.preprocessing = preprocessing
        self._pad = pad
        self._center_px = center_px
        self._px_per_mm = px_per_mm
        width, height = preprocessing.frame_px
        # Each pixel's coordinates, from -1 to 1.
        self._right, self._down = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
        self._ambient_light: Image | None = None

    def set_lighting(self, scene: int | None) -> None:
        """Set the ambient light. `scene` modulo 4 is uniform, a wide beam, a ring or a narrow beam; None is dark."""
        if scene is None:
            self._ambient_light = None
            return
        radius = np.hypot(self._right - 0.2, self._down + 0.1)
        patterns = (
            np.full_like(radius, 0.3),
            0.8 * np.exp(-(radius**2)),
            np.exp(-30 * (radius - 0.5) ** 2),
            np.exp(-12 * radius**2),
        )
        intensity = 255 * self._pad.transparency * patterns[scene % len(patterns)]
        self._ambient_light = np.dstack([intensity] * 3).astype(np.uint8)

    def render(self, contact: PadContact) -> Image:
        """Return the BGR frame of `contact`, with noise and the ambient light."""
        frame = self._render_contact(contact)
        return frame if self._ambient_light is None else np.asarray(cv2.add(frame, self._ambient_light))

    @abstractmethod
    def _render_contact(self, contact: PadContact) -> Image: ...

    def _add_shading(self, frame: Image, contact: PadContact, *, indentation_mm: float, contrast: float) -> None:
        """Shade the grating of `contact` and a depression of `indentation_mm`, at `contrast` grey levels per slope."""
        pattern = np.zeros(4, np.float32)
        if grating := contact.grating:
            # Both the elastomer and the pixels blur the pattern.
            blur_mm2 = self._pad.blur_mm**2 + 0.25 / self._px_per_mm**2
            attenuation = math.exp(-2 * math.pi**2 * blur_mm2 / grating.spacing_mm**2)
            amplitude = 0.35 * (min(contact.depth_mm / 0.3, 1) * attenuation)
            wavenumber = math.tau / grating.spacing_mm
            angle_rad = math.radians(contact.rotation_deg)
            cross_weight = 1.0 if grating.has_dots else 0.0
            pattern[:] = wavenumber * math.cos(angle_rad), wavenumber * math.sin(angle_rad), amplitude, cross_weight
        center_x_px, center_y_px = self._center_px
        _add_slope_shading(
            frame,
            x_px=float(center_x_px + contact.right_mm * self._px_per_mm),
            y_px=float(center_y_px + contact.down_mm * self._px_per_mm),
            px_per_mm=self._px_per_mm,
            depth_mm=float(indentation_mm),
            drag_x_mm=float(contact.drag.right_mm),
            drag_y_mm=float(contact.drag.down_mm),
            pattern=pattern,
            is_grating=grating is not None,
            contrast=contrast,
        )


@compile_kernel
def _add_slope_shading(
    frame: Image,
    x_px: float,
    y_px: float,
    px_per_mm: float,
    depth_mm: float,
    drag_x_mm: float,
    drag_y_mm: float,
    pattern: Float32Array,
    is_grating: bool,
    contrast: float,
) -> None:
    """Add the surface's slope toward each of three coloured lights. Drag raises the gel ahead of the contact."""
    wavenumber_x, wavenumber_y, amplitude, cross_weight = pattern[0], pattern[1], pattern[2], pattern[3]
    flat_radius_mm = GRATING_RADIUS_MM if is_grating else 0.0
    width_mm = 0.8 if is_grating else math.sqrt(BALL_RADIUS_MM * depth_mm) * 0.75 + 0.3
    extent_px = (flat_radius_mm + 3 * width_mm) * px_per_mm
    for row in range(max(int(y_px - extent_px), 0), min(int(y_px + extent_px), frame.shape[0])):
        for column in range(max(int(x_px - extent_px), 0), min(int(x_px + extent_px), frame.shape[1])):
            x, y = (column - x_px) / px_per_mm, (row - y_px) / px_per_mm
            radius = math.sqrt(x * x + y * y) + 1e-6
            distance = max(radius - flat_radius_mm, 0.0) / width_mm
            falloff = max(1 - distance * distance / 9, 0.0) ** 4
            slope_per_mm = depth_mm / width_mm * distance * falloff * (0.5 if is_grating else 1.0) / radius
            slope_x = slope_per_mm * x + 0.3 * falloff * drag_x_mm
            slope_y = slope_per_mm * y + 0.3 * falloff * drag_y_mm
            if radius < flat_radius_mm:
                wave = math.sin(wavenumber_x * x + wavenumber_y * y)
                cross_wave = cross_weight * math.sin(wavenumber_x * y - wavenumber_y * x)
                slope_x += amplitude * (wave + cross_wave)
                slope_y += amplitude * (wave - cross_wave)
            for channel, (light_x, light_y) in enumerate(_LIGHT_DIRECTIONS):
                change = contrast * (slope_x * light_x + slope_y * light_y - 0.2 * depth_mm * falloff)
                frame[row, column, channel] = min(max(frame[row, column, channel] + change + 0.5, 0.0), 255.0)
