"""Hold the tip at the requested depth in a level surface."""

from thigmo.realtime.context import ControlContext
from thigmo.realtime.controllers.pid import Pid, PidGains
from thigmo.realtime.types import Pose

_GAINS = PidGains(kp=4.0, ki=0.2)


class IndentationController:
    def __init__(self) -> None:
        self.pid = Pid()

    def compute_z_velocity(self, context: ControlContext, surface_z_mm: float) -> float:
        """Return the z velocity in mm/s that takes the setpoint `following.indentation_mm` below `surface_z_mm`."""
        error_mm = compute_height_error_mm(context, surface_z_mm, context.setpoint)
        return self.pid.update(error_mm, context.applied.z_mm_s, context.dt_s, _GAINS, context.following.descent_mm_s)


def compute_height_error_mm(context: ControlContext, surface_z_mm: float, pose: Pose) -> float:
    """Return how far `pose` must rise to be `following.indentation_mm` below `surface_z_mm`."""
    return surface_z_mm - (context.following.indentation_mm or 0) - pose.z_mm
