"""The interface between a task and its controller."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple, Protocol

from thigmo.realtime.context import ControlContext, StartContext
from thigmo.realtime.estimation.edge_estimator import EdgeEstimate
from thigmo.realtime.types import Velocity


class EdgeTarget(NamedTuple):
    """What edge following asks of its controller on one tick."""

    # The point of the edge that is nearest to the setpoint.
    edge: EdgeEstimate
    # 1 to travel with the object on the left, and -1 with it on the right.
    direction_sign: int
    # The maximum speed along the edge.
    speed_mm_s: float
    # The rates that hold the indentation, and keep the edge's angle in the back end's range. Most controllers return
    # them unchanged.
    z_mm_s: float
    r_deg_s: float


class Controller[Target](Protocol):
    """Turns a task's target into a velocity, which the gate then limits.

    The constructor takes no arguments. It runs once at start-up, where it may compile kernels, and once for each task.
    A subclass must implement `compute_velocity`, which must not block.
    """

    # If set, the wrist rotates only when the back end cannot perceive an edge at every angle.
    holds_yaw: ClassVar[bool] = False

    def prepare(self, context: StartContext) -> None:
        """Raise `CommandRejectedError` if the controller cannot run, for example on the selected back end."""
        return

    @abstractmethod
    def compute_velocity(self, context: ControlContext, target: Target) -> Velocity:
        """Return the tip's velocity in the robot's frame, for this tick."""
