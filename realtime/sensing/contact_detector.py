"""Find the height at which a slowly descending tip first touches, from the raw images alone."""

from collections import deque
from typing import NamedTuple

import numpy as np

from thigmo.realtime.array_types import Float32Array, Image

# The descent speed that the detector is designed for, and the depth past the contact that it needs frames from.
SPEED_MM_S = 1.5
FIT_DEPTH_MM = 0.8
_REST_FRAME_COUNT = 24
_CONFIRMING_FRAME_COUNT = 3
# A contact is a mean change that exceeds the camera's noise by the largest of these three margins.
_NOISE_MARGIN_STDS = 6.0
_NOISE_MARGIN_FRACTION = 0.15
_MIN_MARGIN_GREY = 0.05
# The skin can be indented this far before the change exceeds that threshold.
_UNDETECTED_DEPTH_MM = 0.7
_SAMPLE_SPACING_MM = 0.03
_MAX_SAMPLE_COUNT = round((_UNDETECTED_DEPTH_MM + 2 * FIT_DEPTH_MM) / _SAMPLE_SPACING_MM)
# A sphere's load grows as its depth to a power of about 3/2.
_CANDIDATE_EXPONENTS = np.array([1.0, 1.25, 1.5, 1.75, 2.0])


class _DescentSample(NamedTuple):
    z_mm: float
    difference: Float32Array


class ContactDetector:
    """Add frames at rest until it is `ready`, and then during the descent until `GROWTH_MM` below `coarse_z_mm`."""

    def __init__(self) -> None:
        self._rest_frames: list[Float32Array] = []
        self._reference: Float32Array | None = None
        self._threshold_grey = 0.0
        # The heights of the first consecutive frames above the threshold.
        self._changed_z_mm: list[float] = []
        self._samples: deque[_DescentSample] = deque(maxlen=_MAX_SAMPLE_COUNT)

    @property
    def is_ready(self) -> bool:
        """Whether enough frames at rest have been added to measure the noise."""
        return self._reference is not None

    @property
    def coarse_z_mm(self) -> float | None:
        """The approximate contact height, or None until three consecutive frames have shown a contact."""
        if len(self._changed_z_mm) < _CONFIRMING_FRAME_COUNT:
            return None
        return self._changed_z_mm[0] + _UNDETECTED_DEPTH_MM / 3

    def add_frame(self, image: Image | Float32Array, z_mm: float) -> None:
        """Add an `image` that was captured with the tip at the height `z_mm`."""
        values = image.astype(np.float32).ravel()
        if self._reference is None:
            self._add_rest_frame(values)
            return
        coarse_z_mm = self.coarse_z_mm
        if coarse_z_mm is not None and z_mm < coarse_z_mm - FIT_DEPTH_MM:
            return
        difference = _subtract_reference(values, self._reference)
        if not self._samples or z_mm < self._samples[-1].z_mm - _SAMPLE_SPACING_MM:
            self._samples.append(_DescentSample(z_mm, difference))
        if coarse_z_mm is not None:
            return
        if np.abs(difference).mean() > self._threshold_grey:
            self._changed_z_mm.append(z_mm)
        else:
            self._changed_z_mm.clear()

    def restart(self) -> None:
        """Prepare for another descent, keeping the reference and the noise level."""
        self._changed_z_mm.clear()
        self._samples.clear()

    def estimate_contact_z_mm(self) -> float:
        """Return the contact height in mm. `coarse_z_mm` must not be None.

        The deepest frame's difference image is applied as a matched filter, which detects a contact far below the
        noise. A power law is then fitted to the response against z.
        """
        *earlier_samples, last_sample = self._samples
        if not earlier_samples:
            return self._changed_z_mm[0]
        z_mm, responses = np.transpose(
            [(sample.z_mm, sample.difference @ last_sample.difference) for sample in earlier_samples]
        )
        candidates_mm = self._changed_z_mm[0] + np.arange(-0.2, _UNDETECTED_DEPTH_MM, 0.01)
        curves = np.maximum(candidates_mm[:, None] - z_mm, 0) ** _CANDIDATE_EXPONENTS[:, None, None]
        curves -= curves.mean(axis=2, keepdims=True)
        correlations = curves @ responses / (np.linalg.norm(curves, axis=2) + 1e-9)
        return float(candidates_mm[correlations.max(axis=0).argmax()])

    def _add_rest_frame(self, values: Float32Array) -> None:
        """Alternate frames give the reference and the noise, so that the noise is measured on independent ones."""
        self._rest_frames.append(values)
        if len(self._rest_frames) < _REST_FRAME_COUNT:
            return
        self._reference = reference = np.mean(self._rest_frames[::2], axis=0)
        noise = np.array([np.abs(_subtract_reference(frame, reference)).mean() for frame in self._rest_frames[1::2]])
        margin = max(_NOISE_MARGIN_STDS * noise.std(), _NOISE_MARGIN_FRACTION * noise.mean(), _MIN_MARGIN_GREY)
        self._threshold_grey = float(noise.mean() + margin)


def _subtract_reference(values: Float32Array, reference: Float32Array) -> Float32Array:
    """Return `values` less their least-squares multiple of `reference`, which removes a change of brightness."""
    difference: Float32Array = values - reference * (values @ reference / (reference @ reference + 1e-9))
    return difference
