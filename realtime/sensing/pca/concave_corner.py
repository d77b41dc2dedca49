"""Compensate the PCA back end's error on entering a concave corner.

A single pose cannot describe two edges. The two sides of a concave corner are read as one slanted edge that cuts the
corner off, so the true edge lies further into the object than estimated.
"""

import math

from thigmo.realtime.geometry.angles import wrap_deg

# Decay lengths of two leaky integrators of heading change: one estimates curvature, the other the accumulated angle.
_CURVATURE_DECAY_MM = 1.0
_ACCUMULATED_DECAY_MM = 8.0
_CORRECTION_MM_PER_DEG = 0.3
_MAX_CORRECTION_MM = 1.8
# The correction fades out between these accumulated angles, or it would carry the tip onto the side after the corner.
_FADE_START_DEG = 20.0
_FADE_END_DEG = 35.0


class ConcaveCornerCompensator:
    """An `EdgeCorrection` that detects a concave corner from the change of the edge's heading."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Clear the heading history."""
        self._previous_inward_deg: float | None = None
        self._recent_change_deg = 0.0
        self._accumulated_change_deg = 0.0

    def estimate_correction_mm(self, inward_deg: float, moved_mm: float, direction_sign: int) -> float:
        """Return how much further into the object the edge lies than this frame shows. See `EdgeCorrection`."""
        previous_deg = self._previous_inward_deg
        change_deg = 0.0 if previous_deg is None else direction_sign * wrap_deg(previous_deg - inward_deg)
        self._previous_inward_deg = inward_deg
        recent_deg = (self._recent_change_deg + change_deg) * math.exp(-moved_mm / _CURVATURE_DECAY_MM)
        accumulated_deg = (self._accumulated_change_deg + change_deg) * math.exp(-moved_mm / _ACCUMULATED_DECAY_MM)
        self._recent_change_deg, self._accumulated_change_deg = recent_deg, accumulated_deg
        weight = min(max((_FADE_END_DEG - accumulated_deg) / (_FADE_END_DEG - _FADE_START_DEG), 0.0), 1.0)
        return weight * min(max(recent_deg * _CORRECTION_MM_PER_DEG, 0.0), _MAX_CORRECTION_MM)
