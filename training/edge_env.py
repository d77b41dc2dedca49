"""Edge following as a Gymnasium environment. Saliency is rendered from the outline, with no skin or camera."""

import math
from collections import deque
from functools import cache
from typing import Any, NamedTuple

import cv2
import gymnasium
import numpy as np
import shapely

from thigmo.models.depth_images import convert_depth_to_map
from thigmo.models.sim.geometry.depth_renderer import render_depth_image
from thigmo.models.sim.geometry.solids import Solid
from thigmo.models.sim.shapes import compute_turn_angles_deg, generate_random_shape
from thigmo.realtime.array_types import Float32Array, Float64Array
from thigmo.realtime.controllers.edge_policy import OBSERVATION_SIZE, build_observation, convert_action_to_velocity
from thigmo.realtime.geometry.rotation import make_rotation_matrix
from thigmo.realtime.perception import normalize_depth

STEP_S = 1 / 30
EPISODE_STEPS = 64
# Shape seeds start above every seed that a command accepts, so that no evaluation uses a training shape.
_FIRST_SHAPE_SEED = 2**32
_SHAPE_COUNT = 300
_SPEED_RANGE_MM_S = (8.0, 28.0)
_DELAY_RANGE_STEPS = (2, 9)
_INDENTATION_RANGE_MM = (2.3, 4.0)
_ACCELERATION_MM_S2 = 400.0
_MIN_CORNER_DEG = 20.0
_CORNER_START_PROBABILITY = 0.7
_LOST_DISTANCE_MM = 5.0
_LOST_PENALTY = 10.0
_PENALTY_PER_MM = 1.5
# The networks' maps differ from exact ones by rounded corners, blur, a correlated pose error and rejected frames.
_ROUNDING_RANGE_MM = (0.01, 4.0)
_BLUR_RANGE_CELLS = (0.4, 1.4)
_JITTER_STD_MM = 0.25
_JITTER_STD_DEG = 3.0
_JITTER_CORRELATION = 0.7
_DROPOUT_START_PROBABILITY = 0.02
_DROPOUT_END_PROBABILITY = 0.3


class _TrainingShape(NamedTuple):
    """An outline, with each corner's distance along it and probability of being chosen as the start."""

    outline_mm: Float64Array
    corner_distances_mm: Float64Array
    corner_probabilities: Float64Array


class EdgeFollowing(gymnasium.Env[Float32Array, Float32Array]):
    """Follow a random outline for about two seconds, usually into a corner, with the object on the left.

    The observation and the action are those of `realtime.controllers.edge_policy`, in the image's axes. The observed
    frame is delayed by the latency of the camera and the arm. The reward is the progress along the edge as a fraction
    of full speed, minus 1.5 for each mm of distance from the edge and 3 for each mm that is cut off a corner.
    """

    observation_space = gymnasium.spaces.Box(-1, 1, (OBSERVATION_SIZE,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Float32Array, dict[str, Any]]:
        """Start an episode with a random shape, speed, indentation and latency, and return the first observation."""
        super().reset(seed=seed)
        rng = self.np_random
        shape = _generate_shape(int(rng.integers(_SHAPE_COUNT)))
        self._contour = shapely.LinearRing(shape.outline_mm @ make_rotation_matrix(rng.uniform(0, 360)))
        radius_mm = rng.uniform(*_ROUNDING_RANGE_MM)
        rounded = shapely.Polygon(self._contour).buffer(-radius_mm, 3).buffer(2 * radius_mm, 3).buffer(-radius_mm, 3)
        self._sensed_outline_mm = shapely.get_coordinates(rounded.exterior)
        self._speed_mm_s = rng.uniform(*_SPEED_RANGE_MM_S)
        self._indentation_mm = rng.uniform(*_INDENTATION_RANGE_MM)
        self._blur_cells = rng.uniform(*_BLUR_RANGE_CELLS)

        start_mm = rng.uniform(0, self._contour.length)
        if len(shape.corner_distances_mm) and rng.random() < _CORNER_START_PROBABILITY:
            corner_mm = rng.choice(shape.corner_distances_mm, p=shape.corner_probabilities)
            start_mm = corner_mm - rng.uniform(0, 0.7) * self._speed_mm_s * STEP_S * EPISODE_STEPS
        self._position_mm = rng.normal(self._contour.interpolate(start_mm % self._contour.length).coords[0], 0.8)
        self._along_mm = self._contour.project(shapely.Point(self._position_mm))
        self._position_history = deque([self._position_mm], maxlen=int(rng.integers(*_DELAY_RANGE_STEPS)) + 1)
        self._velocity_mm_s = np.zeros(2)
        self._jitter_mm = np.zeros(2)
        self._jitter_deg = 0.0
        self._is_dropping_frames = False
        self._step_count = 0
        return self._build_observation(), {}

    def step(self, action: Float32Array) -> tuple[Float32Array, float, bool, bool, dict[str, Any]]:
        """Apply `action` for 1/30 s. The episode terminates beyond 5 mm from the edge, and is truncated at 64 steps."""
        change_mm_s = convert_action_to_velocity(action, self._speed_mm_s) - self._velocity_mm_s
        self._velocity_mm_s += change_mm_s / max(math.hypot(*change_mm_s) / (_ACCELERATION_MM_S2 * STEP_S), 1)
        self._position_mm = self._position_mm + self._velocity_mm_s * STEP_S
        self._position_history.append(self._position_mm)
        self._step_count += 1

        point = shapely.points(self._position_mm)
        error_mm = float(self._contour.distance(point))
        along_mm = self._contour.project(point)
        length_mm = self._contour.length
        advance_mm = float((along_mm - self._along_mm + length_mm / 2) % length_mm - length_mm / 2)
        self._along_mm = along_mm
        full_step_mm = self._speed_mm_s * STEP_S
        progress = min(advance_mm / full_step_mm, 1.0)
        # The nearest point on the outline jumps ahead where the path cuts across a corner.
        skipped_mm = max(advance_mm - 1.5 * full_step_mm, 0.0)
        reward = progress - _PENALTY_PER_MM * (error_mm + 2 * skipped_mm)
        is_lost = error_mm > _LOST_DISTANCE_MM
        if is_lost:
            reward -= _LOST_PENALTY

        if self._is_dropping_frames:
            self._is_dropping_frames = self.np_random.random() > _DROPOUT_END_PROBABILITY
        else:
            self._is_dropping_frames = self.np_random.random() < _DROPOUT_START_PROBABILITY
        info = {"error_mm": error_mm, "progress": progress}
        return self._build_observation(), reward, is_lost, self._step_count >= EPISODE_STEPS, info

    def _build_observation(self) -> Float32Array:
        if not self._is_dropping_frames:
            self._render_frame()
        right_mm, down_mm = (self._position_mm - self._frame_position_mm).tolist()
        return build_observation(self.saliency, right_mm, down_mm, 1)

    def _render_frame(self) -> None:
        """Set `saliency` to the map at the delayed position, with jitter and blur."""
        innovation_std = math.sqrt(1 - _JITTER_CORRELATION**2)
        translation_noise = self.np_random.normal(0, innovation_std, 2)
        rotation_noise = self.np_random.normal(0, innovation_std)
        self._jitter_mm = _JITTER_CORRELATION * self._jitter_mm + translation_noise * _JITTER_STD_MM
        self._jitter_deg = _JITTER_CORRELATION * self._jitter_deg + rotation_noise * _JITTER_STD_DEG
        self._frame_position_mm = self._position_history[0]
        outline_mm = self._sensed_outline_mm - (self._frame_position_mm + self._jitter_mm)
        solid = Solid(outline_mm @ make_rotation_matrix(self._jitter_deg), self._indentation_mm)
        depth_mm = cv2.GaussianBlur(convert_depth_to_map(render_depth_image([solid])), (7, 7), self._blur_cells)
        self.saliency = normalize_depth(np.asarray(depth_mm, np.float32))


@cache
def _generate_shape(index: int) -> _TrainingShape:
    # The image's y axis points down, so a clockwise outline has the object on the left.
    polygon = shapely.Polygon(generate_random_shape(_FIRST_SHAPE_SEED + index))
    outline_mm = shapely.get_coordinates(shapely.orient_polygons(polygon, exterior_cw=True))
    vertex_distances_mm = np.cumsum(np.abs(np.diff(outline_mm, axis=0) @ (1, 1j)))
    angles_deg = compute_turn_angles_deg(outline_mm[1:])
    is_corner = np.abs(angles_deg) > _MIN_CORNER_DEG
    sharpness = angles_deg[is_corner] ** 2
    return _TrainingShape(outline_mm, vertex_distances_mm[is_corner], sharpness / sharpness.sum())
