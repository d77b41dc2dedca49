"""The image-based edge controller, with the policy's observation and action. Training uses the same functions."""

import math
from collections.abc import Callable

import numpy as np

from thigmo.realtime.array_types import Float32Array
from thigmo.realtime.context import ControlContext, StartContext
from thigmo.realtime.controllers.controller import Controller, EdgeTarget
from thigmo.realtime.errors import CommandRejectedError
from thigmo.realtime.estimation.edge_estimator import EdgeEstimator
from thigmo.realtime.geometry.tip import DEFAULT_TIP, TipGeometry, sample_map
from thigmo.realtime.jit import compile_kernel
from thigmo.realtime.types import Velocity

_GRID_SIZE = 13
_CELL_MM = 1.0
_LEAD_SCALE_MM = 4.0
# The map's scale barely changes with depth, so it is sampled at one nominal depth.
_NOMINAL_INDENTATION_MM = 3.0
OBSERVATION_SIZE = _GRID_SIZE * _GRID_SIZE + 2


class EdgePolicyController(Controller[EdgeTarget]):
    """Runs the back end's policy network on the saliency map of the latest frame that was not an outlier."""

    holds_yaw = True
    # `prepare` sets these.
    _policy: Callable[[Float32Array], Float32Array]
    _estimator: EdgeEstimator

    def prepare(self, context: StartContext) -> None:
        backend_name = context.following.backend_name
        if (policy := context.sensors.get_policy(backend_name)) is None:
            raise CommandRejectedError(
                "not_ready", f"the rl controller needs a policy network, and the back end {backend_name} has none"
            )
        self._policy = policy
        self._estimator = context.estimator.edge_estimator

    def compute_velocity(self, context: ControlContext, target: EdgeTarget) -> Velocity:
        frame, setpoint = self._estimator.sensor_frame, context.setpoint
        # The policy always keeps the object on its left, so the other direction mirrors its input and its output.
        mirror_sign = target.direction_sign * frame.handedness
        lead_right_mm, lead_down_mm = frame.to_image(setpoint.x_mm - frame.x_mm, setpoint.y_mm - frame.y_mm)
        observation = build_observation(
            self._estimator.saliency, lead_right_mm, lead_down_mm, mirror_sign, self._estimator.tip
        )
        right_mm_s, down_mm_s = convert_action_to_velocity(self._policy(observation), target.speed_mm_s)
        x_mm_s, y_mm_s = frame.to_robot(mirror_sign * right_mm_s, down_mm_s)
        return Velocity(x_mm_s, y_mm_s, target.z_mm_s, target.r_deg_s)


def build_observation(
    saliency: Float32Array, lead_right_mm: float, lead_down_mm: float, mirror_sign: int, tip: TipGeometry = DEFAULT_TIP
) -> Float32Array:
    """Return the policy's input: `saliency` around the setpoint, and then the setpoint's lead over the frame's centre.

    Centring on the setpoint takes the delays out of the policy's feedback loop. A `mirror_sign` of -1 mirrors the map.
    """
    cells_per_mm = tip.compute_map_scale(_NOMINAL_INDENTATION_MM)
    return _sample_observation(saliency, lead_right_mm, lead_down_mm, mirror_sign, cells_per_mm)


@compile_kernel
def _sample_observation(
    saliency: Float32Array, lead_right_mm: float, lead_down_mm: float, mirror_sign: int, cells_per_mm: float
) -> Float32Array:
    observation = np.empty(OBSERVATION_SIZE, np.float32)
    for row in range(_GRID_SIZE):
        for column in range(_GRID_SIZE):
            right_mm = mirror_sign * (column - _GRID_SIZE // 2) * _CELL_MM
            down_mm = (row - _GRID_SIZE // 2) * _CELL_MM
            value = sample_map(saliency, lead_right_mm + right_mm, lead_down_mm + down_mm, cells_per_mm)
            observation[row * _GRID_SIZE + column] = 2 * min(value, 1.0) - 1
    observation[-2] = math.tanh(mirror_sign * lead_right_mm / _LEAD_SCALE_MM)
    observation[-1] = math.tanh(lead_down_mm / _LEAD_SCALE_MM)
    return observation


def convert_action_to_velocity(action: Float32Array, speed_mm_s: float) -> tuple[float, float]:
    """Return the velocity in mm/s, right and down in the image. An `action` of length 1 or more gives `speed_mm_s`."""
    right, down = action.tolist()
    scale = speed_mm_s / max(math.hypot(right, down), 1.0)
    return right * scale, down * scale
