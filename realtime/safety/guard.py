"""Connects the sensors to the gate: decides which of its checks apply, and supplies their measurements."""

from thigmo.realtime.faults import FaultCode
from thigmo.realtime.safety.gate import Gate
from thigmo.realtime.sensing.pipeline import SensorPipeline
from thigmo.realtime.types import ArmReading, Fault, Pose, Velocity

# A recording names the version of the rules that its commands were computed under. Version 1 guards descents only.
GUARD_VERSION = 2
SIDE_GUARD_VERSION = 2


class Guard:
    """A retraction is the way out of every contact fault, so it must not depend on the camera or the force sensor."""

    def __init__(self, gate: Gate, sensors: SensorPipeline) -> None:
        self._gate = gate
        self._sensors = sensors

    def find_fault(
        self, now_s: float, arm: ArmReading, heartbeat_s: float, overrun_s: float, is_retracting: bool
    ) -> Fault | None:
        """Run the gate's checks at the time `now_s`, and return the first failure, or None."""
        gate, sensors = self._gate, self._sensors
        if fault := gate.check_links(now_s, arm, heartbeat_s, overrun_s):
            return fault
        if is_retracting:
            return None
        if fault := gate.check_force(now_s, sensors.force.status):
            return fault
        if sensors.frame is None:
            return Fault(FaultCode.STALE_FRAME, "the camera has given no frame")
        return (
            gate.check_frame(now_s - sensors.arrived_s, sensors.frame_error)
            or gate.check_touch(sensors.touch, sensors.raw_indentation_mm)
            or gate.check_side(sensors.side_contact)
            or sensors.first_frame.fault
        )

    def advance(self, request: Velocity, dt_s: float, measured: Pose, is_retracting: bool) -> Fault | None:
        """Advance the gate's setpoint by `request` for `dt_s`, within the speeds that the sensed contact allows."""
        sensors = self._sensors
        side = None if is_retracting else sensors.side_contact
        surface_height_mm = self._estimate_surface_height_mm(measured)
        return self._gate.advance(request, dt_s, measured, surface_height_mm, side, sensors.raw_indentation_mm)

    def _estimate_surface_height_mm(self, measured: Pose) -> float:
        """Return an upper bound on the height of the surface under the tip, along the approach axis."""
        sensors, side = self._sensors, self._sensors.side_contact
        side_depth_mm = side.latest_mm if side and side.is_detected else 0.0
        tip_height_mm = self._gate.approach_axis.compute_height_mm(sensors.pose or measured)
        surface_height_mm = tip_height_mm + max(sensors.raw_indentation_mm, side_depth_mm)
        if (reference_height_mm := sensors.first_frame.unverified_z_mm) is None:
            return surface_height_mm
        # An unverified reference frame may itself have been indented to the limit.
        return max(surface_height_mm, reference_height_mm + self._gate.limits.max_indentation_mm)
