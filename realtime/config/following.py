"""The settings of edge following: the config's [following] table."""

from typing import Annotated, Literal

from msgspec import Meta

from thigmo.realtime.config.constraints import Depth, Positive, StrictStruct

FULL_CIRCLE_DEG = (-180.0, 180.0)
Gain = Annotated[float, Meta(ge=0, le=100)]
# A name in a registry, or "package.module:Class". The control loop checks it.
ImplementationName = Annotated[str, Meta(max_length=200)]
# The values of `controller` that need no plugin. "pca" means the PID controller on the PCA back end.
ControllerName = Literal["pid", "rl", "pca"]
# As seen from above, round an object. Round a hole it is the reverse.
Direction = Literal["anticlockwise", "clockwise"]

# By controller and back end. Every other pair, with less preview of the edge or an unknown one, gets the low speed.
_DEFAULT_SPEEDS_MM_S = {("pid", "networks"): 22.0, ("rl", "networks"): 15.0}
_LOW_DEFAULT_SPEED_MM_S = 10.0


class Following(StrictStruct, frozen=True):
    """How to follow an edge. The `set` command changes these while the daemon runs. docs/config.md describes each."""

    indentation_mm: Depth | None = None
    controller: ImplementationName = "pid"
    direction: Direction = "anticlockwise"
    speed_mm_s: Positive | None = None
    descent_mm_s: Annotated[float, Meta(gt=0, le=10)] = 4.0
    max_descent_mm: Positive = 15.0
    max_search_mm: Positive = 100.0
    max_distance_mm: Positive = 2000.0
    max_time_s: Positive = 600.0
    kp: Gain = 20.0
    ki: Gain = 0.5
    kd: Gain = 0.0
    saliency: bool = True
    backend: ImplementationName = "networks"

    @property
    def controller_name(self) -> str:
        """The controller that runs."""
        return "pid" if self.controller == "pca" else self.controller

    @property
    def backend_name(self) -> str:
        """The perception back end that runs."""
        return "pca" if self.controller == "pca" else self.backend

    @property
    def top_speed_mm_s(self) -> float:
        """`speed_mm_s`, or the default for the controller and the back end."""
        return self.speed_mm_s or _DEFAULT_SPEEDS_MM_S.get((self.controller, self.backend), _LOW_DEFAULT_SPEED_MM_S)

    @property
    def direction_sign(self) -> int:
        """1 with the object on the left, and -1 with it on the right."""
        return 1 if self.direction == "anticlockwise" else -1
