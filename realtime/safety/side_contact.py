"""Estimate the penetration of a contact on the dome's side, along the dome's normal, from the raw image.

A contact among the outer markers spreads them, and one beyond them displaces them inward. The estimate combines
those two signals.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from thigmo.realtime.config.sensor import Reference
from thigmo.realtime.safety.rim import BandIntrusion, OutlineIntrusion
from thigmo.realtime.safety.skin_monitor import SkinMonitor
from thigmo.realtime.sensing.marker_density import MarkerDensityEstimator
from thigmo.realtime.types import Pose, SideContact


class _Gains(NamedTuple):
    """The gains of a simulated design against a bolt of 10 mm diameter. A wall may read deeper."""

    intrusion_per_mm: float
    # The linear map from the outer markers' spread, on the calibrated indentation scale, to the penetration.
    spread_gain: float
    spread_offset_mm: float
    threshold_mm: float


# The TacTip designs of 331 and 127 markers.
_DENSE = _Gains(intrusion_per_mm=0.015, spread_gain=1.25, spread_offset_mm=0.0, threshold_mm=1.25)
_SPARSE = _Gains(intrusion_per_mm=0.005, spread_gain=1.8, spread_offset_mm=1.05, threshold_mm=3.0)
_MIN_DENSE_MARKER_COUNT = 200
# As fractions of the marker field's radius.
_OUTER_RADII = (0.72, 0.85)
_SPARSE_ONSET_INTRUSION = 0.004
_MAX_ONSET_INDENTATION_MM = 1.2
# The sine of the steepest contact angle that does not move a dense field's outline.
_INNER_CLOSING_RATIO = 0.65
# Such a contact is receding if it reads this much less than in one of the recent frames.
_RECEDING_MM = 0.3
_RECENT_FRAME_COUNT = 5
_RECEDING_CLOSING_RATIO = 0.25
# The drag of an ordinary contact can intrude almost as much as a side contact of this depth.
_MIN_CROSSING_MM = 1.5
_CROSSING_GAIN = 1.2


class SideContactEstimator:
    """Reads the frames that `skin` accepts. `contact` is None for a sensor with no markers."""

    def __init__(self, skin: SkinMonitor) -> None:
        self.contact: SideContact | None = None
        # The tip's pose in the latest frame that showed no side contact.
        self.clear_pose: Pose | None = None
        self._skin = skin
        self._reference: Reference | None = None
        self._signals: tuple[MarkerDensityEstimator, OutlineIntrusion | BandIntrusion] | None = None
        self._is_lateral_onset: bool | None = None
        self._peak_intrusion_mm = 0.0
        self._recent_spreads_mm: deque[float] = deque(maxlen=_RECENT_FRAME_COUNT)
        synthetic_markers = np.eye(3) + 1
        for rim in (OutlineIntrusion(synthetic_markers, synthetic_markers), BandIntrusion(synthetic_markers)):
            rim.measure_intrusion(synthetic_markers)  # Compile the kernels before the first tick.
        self._load_reference()

    def update(self, pose: Pose) -> None:
        """Process the frame that the skin monitor has just accepted. `pose` is the tip's at its capture."""
        skin = self._skin
        if skin.reference is not self._reference:
            self._load_reference()
        if self._signals is None:
            return
        outer_density, rim = self._signals
        gains = _DENSE if isinstance(rim, OutlineIntrusion) else _SPARSE
        intrusion = rim.measure_intrusion(skin.blobs)
        outer_deformation, _ = outer_density.measure(skin.blobs)
        spread_mm = gains.spread_offset_mm + gains.spread_gain * (outer_deformation / skin.sensor.deformation_per_mm)
        closing_ratio = 1.0
        if gains is _SPARSE:
            latest_mm = max(spread_mm, self._convert_sparse_intrusion(intrusion, pose))
        else:
            latest_mm, closing_ratio = self._combine_dense_signals(intrusion / gains.intrusion_per_mm, spread_mm)
        previous_mm = self.contact.latest_mm if self.contact else 0.0
        self.contact = SideContact(latest_mm, min(latest_mm, previous_mm), gains.threshold_mm, closing_ratio, pose)
        if not self.contact.is_detected:
            self.clear_pose = pose

    def _combine_dense_signals(self, intrusion_mm: float, spread_mm: float) -> tuple[float, float]:
        """Return the penetration in mm, and its closing ratio.

        As a contact crosses the outline its intrusion fades and its spread grows. So the intrusion's peak is held for
        as long as the spread shows the contact, and the two are added.
        """
        self._recent_spreads_mm.append(spread_mm)
        excess_mm = max(spread_mm - _DENSE.threshold_mm, 0.0)
        self._peak_intrusion_mm = max(self._peak_intrusion_mm, intrusion_mm) if excess_mm else intrusion_mm
        if self._peak_intrusion_mm > _MIN_CROSSING_MM:
            return self._peak_intrusion_mm + _CROSSING_GAIN * excess_mm, 1.0
        is_receding = spread_mm < max(self._recent_spreads_mm) - _RECEDING_MM
        return max(spread_mm, intrusion_mm), _RECEDING_CLOSING_RATIO if is_receding else _INNER_CLOSING_RATIO

    def _convert_sparse_intrusion(self, intrusion: float, pose: Pose) -> float:
        """Return the penetration in mm that `intrusion` indicates, with the tip at `pose`.

        On a sparse field the shear of an ordinary contact intrudes as much as a wall does, so an intrusion counts
        only if it began while the tip moved sideways with nothing under it.
        """
        if intrusion <= _SPARSE_ONSET_INTRUSION:
            self._is_lateral_onset = None
        elif self._is_lateral_onset is None:
            start = self.clear_pose or pose
            lateral_mm = math.dist((start.x_mm, start.y_mm), (pose.x_mm, pose.y_mm))
            is_lateral = lateral_mm > abs(start.z_mm - pose.z_mm)
            self._is_lateral_onset = is_lateral and self._skin.raw_indentation_mm < _MAX_ONSET_INDENTATION_MM
        if not self._is_lateral_onset:
            return 0.0
        return _SPARSE.threshold_mm + (intrusion - _SPARSE_ONSET_INTRUSION) / _SPARSE.intrusion_per_mm

    def _load_reference(self) -> None:
        self._reference = self._skin.reference
        markers = self._skin.rest_px
        self._signals = self.contact = None
        if self._reference and len(markers):
            blobs = np.array(self._reference.blobs, float)
            is_dense = len(markers) >= _MIN_DENSE_MARKER_COUNT
            rim = OutlineIntrusion(blobs, markers) if is_dense else BandIntrusion(markers)
            self._signals = MarkerDensityEstimator(blobs, float(np.median(markers[:, 2])), _OUTER_RADII), rim
