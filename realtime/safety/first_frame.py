"""Verify that an uncalibrated sensor's reference, its first frame, was captured with no contact."""

from thigmo.realtime.faults import FaultCode
from thigmo.realtime.safety.skin_monitor import CONTACT_MM
from thigmo.realtime.types import Fault

# A tip in contact changes its image within this descent.
_VERIFYING_DESCENT_MM = 1.5
_MIN_DESCENT_MM = 0.1
_MIN_RISE_MM = 0.5


class FirstFrameCheck:
    """The reference is verified by a descent of 1.5 mm that leaves the image unchanged.

    `unverified_z_mm` is the tip's height in a reference that is not yet verified, and otherwise None. `fault` is set
    while the tip is below that height and the image has changed, since the indentation is then unknown.
    """

    def __init__(self, is_verified: bool) -> None:
        self.is_verified = is_verified
        self.unverified_z_mm: float | None = None
        self.fault: Fault | None = None
        self._was_touching = False

    def restart(self, z_mm: float) -> None:
        """Start the verification of a reference that was captured with the tip at `z_mm`."""
        self.is_verified = False
        self.unverified_z_mm = z_mm
        self.fault = None
        self._was_touching = False

    def is_better_reference(self, z_mm: float) -> bool:
        """Return whether a frame at `z_mm` should replace the reference. A higher tip is never indented further."""
        return self.unverified_z_mm is not None and z_mm > self.unverified_z_mm + _MIN_RISE_MM

    def update(self, z_mm: float, indentation_mm: float) -> None:
        """Process a frame that was captured with the tip at `z_mm`, and reads `indentation_mm`."""
        if self.is_verified:
            return
        if self.unverified_z_mm is None:
            self.unverified_z_mm = z_mm
        descent_mm = self.unverified_z_mm - z_mm
        is_touching = indentation_mm >= CONTACT_MM
        self.fault = None
        if is_touching and self._was_touching and descent_mm > _MIN_DESCENT_MM:
            self.fault = Fault(
                FaultCode.TOO_DEEP,
                f"the image changed {descent_mm:.1f} mm below the uncalibrated sensor's first frame, so that frame may "
                f"show a contact and the depth is unknown; start at least {_VERIFYING_DESCENT_MM + 0.5:g} mm clear",
            )
        elif descent_mm >= _VERIFYING_DESCENT_MM and not is_touching and not self._was_touching:
            self.is_verified = True
            self.unverified_z_mm = None
        self._was_touching = is_touching
