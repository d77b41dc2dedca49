"""Compare the tip with its no-contact reference before a task that relies on it."""

from thigmo.realtime.context import ControlContext, StartContext
from thigmo.realtime.errors import CommandRejectedError
from thigmo.realtime.faults import FaultCode
from thigmo.realtime.tasks.primitives import Done, Motion, MotionRequest, MotionSequence, create_lift
from thigmo.realtime.types import Fault

# A lift can explain a difference only if the tip was last seen clear at least this much higher.
_MIN_LIFT_MM = 0.2
_CLEARANCE_MM = 2.0


def prepend_reference_check(context: StartContext, motion: Motion) -> Motion:
    """Return `motion`, preceded by a lift and a second comparison if the tip differs because it is in contact.

    Raise `CommandRejectedError` if the tip differs from its reference and no lift could explain that.
    """
    skin, axis = context.sensors.skin, context.approach_axis
    if skin is None or not (difference := skin.compare_with_reference()):
        return motion
    height_mm = axis.compute_height_mm(context.arm.pose)
    clear_height_mm = axis.compute_height_mm(skin.last_clear_pose) if skin.last_clear_pose else None
    if clear_height_mm is None or clear_height_mm < height_mm + _MIN_LIFT_MM:
        raise CommandRejectedError("not_ready", difference)

    def compare_again(_: ControlContext) -> MotionRequest:
        context.estimator.reset()
        remaining_difference = skin.compare_with_reference()
        return Fault(FaultCode.SENSOR_CHANGED, remaining_difference) if remaining_difference else Done()

    lift = create_lift(clear_height_mm + _CLEARANCE_MM - height_mm)
    return MotionSequence(lift.update, compare_again, motion).update
