"""What the control loop passes to tasks and controllers."""

from typing import NamedTuple

from thigmo.realtime.config.following import Following
from thigmo.realtime.config.limits import Limits
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.estimation.state_estimator import StateEstimate, StateEstimator
from thigmo.realtime.geometry.approach_axis import ApproachAxis
from thigmo.realtime.sensing.pipeline import SensorPipeline
from thigmo.realtime.types import ArmReading, Pose, Touch, Velocity


class StartContext(NamedTuple):
    """Passed before a task starts. The pose in `arm` is the tip's."""

    now_s: float
    arm: ArmReading
    following: Following
    limits: Limits
    mounting: Mounting
    approach_axis: ApproachAxis
    sensors: SensorPipeline
    estimator: StateEstimator
    # The task that the new one would replace, or None.
    running_task: object


class ControlContext(NamedTuple):
    """Passed on each tick of a task. Poses are the tip's, in the robot's frame."""

    now_s: float
    dt_s: float
    # The pose that the arm was last told to reach. The arm itself, in `arm`, lags behind it.
    setpoint: Pose
    # The velocity that the gate applied on the previous tick.
    applied: Velocity
    arm: ArmReading
    touch: Touch | None
    # The indentation that the raw image shows, independent of the perception back end.
    raw_indentation_mm: float
    estimate: StateEstimate
    following: Following
    limits: Limits
    approach_axis: ApproachAxis
