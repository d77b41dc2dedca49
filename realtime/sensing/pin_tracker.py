"""Match blobs with pins, from one frame and the pins' rest positions.

Pins can move further than their pitch, but the displacement field is smooth, and smallest at the rim. So the tracker
walks outward from a pin on the rim, and predicts each pin's position from its neighbours' displacements. A walk that
starts on the wrong blob leaves pins unmatched on the far side, and another walk is then tried.
"""

import math

import numpy as np
from numpy.typing import NDArray

from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.config.sensor import MAX_BLOB_COUNT, MIN_PIN_COUNT, TACTILE_PX, Preprocessing
from thigmo.realtime.geometry.neighbors import estimate_pin_pitch_px, find_nearest_distances_px
from thigmo.realtime.jit import compile_kernel

Int32Array = NDArray[np.int32]

_NEIGHBOR_COUNT = 12
# Walks start from this many sides of the rim, each from this many of the start pin's nearest blobs.
_WALK_COUNT = 6
_START_BLOB_COUNT = 3
# The displacement field's correlation length, and a pin's maximum distance from its predicted position.
_CORRELATION_LENGTH_PITCHES = 9.0
_GATE_PITCHES = 0.5
_MEASUREMENT_NOISE_VARIANCE = 0.003
# Relative to the pin's rest area. A smaller blob is a reflection, and a larger one is several pins.
_MIN_AREA_RATIO = 0.25
_MAX_AREA_RATIO = 2.2
# A walk that matches this fraction of the pins cannot be off by one pitch, so no other is tried.
_ACCEPTED_SCORE = 0.98
# Rings of pins also match when rotated by one pitch, but the rim hardly rotates. Per squared pitch of rotation.
_TWIST_COST = 0.2
# The spatial hash of the blobs.
_CELL_PX = 4
_CELLS_PER_SIDE = TACTILE_PX // _CELL_PX


class PinTracker:
    """`rest_pins` has a row of column, row and area in the tactile image for each pin, as blobs do.

    `track` overwrites `shift_px`, each pin's displacement, and `blob`, the index of each pin's blob. That index is -1
    for an unmatched pin, whose displacement is interpolated from its neighbours'.
    """

    def __init__(self, rest_pins: Float64Array) -> None:
        # Pins that are pushed toward the camera grow, and the smallest grow most.
        areas_px = np.maximum(rest_pins[:, 2], np.median(rest_pins[:, 2]))
        self._rest_pins = rest_pins = np.column_stack([rest_pins[:, :2], areas_px])
        pitch_px = estimate_pin_pitch_px(rest_pins)
        self.shift_px: Float64Array = np.zeros((len(rest_pins), 2))
        self.blob_indices: Int32Array = np.zeros(len(rest_pins), np.int32)
        self._gates_px = _GATE_PITCHES * np.maximum(find_nearest_distances_px(rest_pins, rest_pins, 1), pitch_px)
        positions = _to_complex(rest_pins)
        distances = np.abs(positions[:, None] - positions) / pitch_px
        # The dot product of these weights with the displacements is the rim's rotation in pitches.
        tangents = 1j * (positions - positions.mean())
        tangents *= np.abs(tangents).max() / np.vdot(tangents, tangents).real / pitch_px
        self._twist_weights = np.column_stack([tangents.real, tangents.imag])
        directions = np.exp(1j * math.tau * np.arange(_WALK_COUNT) / _WALK_COUNT)
        start_pins = (directions[:, None] * positions).real.argmax(axis=1)
        self._walk_orders = np.argsort(distances[start_pins]).astype(np.int32)
        # Each walk predicts a pin from those that it visits earlier. A last predictor uses all other pins.
        usable_masks = [ranks < ranks[:, None] for ranks in np.argsort(self._walk_orders)] + [distances > 0]
        neighbors, weights = zip(*(_fit_predictor(distances, is_usable) for is_usable in usable_masks), strict=True)
        self._neighbors = np.array(neighbors, np.int32)
        self._neighbor_weights = np.array(weights)
        self._cell_heads = np.zeros(_CELLS_PER_SIDE**2, np.int32)
        self._next_in_cell = np.zeros(MAX_BLOB_COUNT, np.int32)
        self._is_assigned = np.zeros(MAX_BLOB_COUNT, np.bool_)
        self._trial_shift_px = self.shift_px.copy()
        self._trial_blob = self.blob_indices.copy()

    def track(self, blobs: Float64Array) -> int:
        """Match the pins with `blobs`, and return how many have a blob."""
        _build_spatial_hash(blobs, self._cell_heads, self._next_in_cell)
        best_count, best_score = 0, -math.inf
        for start_rank in range(_START_BLOB_COUNT):
            for walk in range(_WALK_COUNT):
                matched_count = self._run_walk(blobs, walk, start_rank)
                twist_pitches = float(np.vdot(self._twist_weights, self._trial_shift_px))
                score = matched_count / len(self._rest_pins) - _TWIST_COST * twist_pitches**2
                if score > best_score:
                    best_count, best_score = matched_count, score
                    self.shift_px[:] = self._trial_shift_px
                    self.blob_indices[:] = self._trial_blob
                if best_score >= _ACCEPTED_SCORE:
                    return best_count
        return best_count

    def _run_walk(self, blobs: Float64Array, walk: int, start_rank: int) -> int:
        order = self._walk_orders[walk]
        state = (self._is_assigned, self._trial_shift_px, self._trial_blob)
        search = (self._rest_pins, self._gates_px, blobs, self._cell_heads, self._next_in_cell)
        matched_count = _start_walk(self._rest_pins, blobs, order[0], start_rank, *state)
        matched_count += _match_pins(order[1:], self._neighbors[walk], self._neighbor_weights[walk], *search, *state)
        # The unmatched pins now have neighbours on every side, which predict them better.
        if matched_count < len(order):
            matched_count += _match_pins(order, self._neighbors[-1], self._neighbor_weights[-1], *search, *state)
        return matched_count


def select_pins(blobs: Float64Array) -> Float64Array:
    """Return the `blobs` that are sized and spaced like their neighbours, without reflections and rim fragments."""
    if len(blobs) < MIN_PIN_COUNT:
        return blobs[:0]
    area_ratios = blobs[:, 2] / np.median(blobs[:, 2])
    pins = blobs[(area_ratios > 0.3) & (area_ratios < 3.2)]
    if len(pins) < MIN_PIN_COUNT:
        return pins
    positions, areas_px = _to_complex(pins), pins[:, 2]
    distances_px = np.abs(positions[:, None] - positions) + np.diag(np.full(len(pins), np.inf))
    neighbors = np.argsort(distances_px)[:, :4]
    nearest_px, _, third_nearest_px, _ = np.take_along_axis(distances_px, neighbors, 1).T
    local_pitch_px = np.median(third_nearest_px[neighbors], axis=1)
    is_in_lattice = (third_nearest_px < 1.65 * local_pitch_px) & (third_nearest_px < 2.2 * np.median(third_nearest_px))
    # Dust between pins is smaller than the pin that it is too close to.
    is_dust = (nearest_px < 0.6 * local_pitch_px) & (areas_px < areas_px[neighbors[:, 0]])
    return np.asarray(pins[is_in_lattice & ~is_dust])


def compute_camera_scale(preprocessing: Preprocessing) -> Float64Array:
    """Return the camera pixels per tactile pixel under `preprocessing`, horizontally and vertically."""
    left, top, right, bottom = preprocessing.crop_px
    return np.array([(right - left) / TACTILE_PX, (bottom - top) / TACTILE_PX])


def _to_complex(blobs: Float64Array) -> NDArray[np.complex128]:
    return np.asarray(blobs[:, 0] + 1j * blobs[:, 1])


def _fit_predictor(distances: Float64Array, is_usable: NDArray[np.bool_]) -> tuple[NDArray[np.intp], Float64Array]:
    """Return each pin's nearest usable neighbours, and the Gaussian-process weights of their displacements.

    `distances` is in pitches, and `is_usable[pin, other]` says whether `other` may predict `pin`.
    """
    count = min(_NEIGHBOR_COUNT, len(distances) - 1)
    neighbors = np.argpartition(np.where(is_usable, distances, np.inf), count)[:, :count]
    is_valid = np.take_along_axis(is_usable, neighbors, 1)
    covariance = _compute_matern32_kernel(distances[neighbors[:, :, None], neighbors[:, None]])
    covariance = np.where(is_valid[:, :, None] & is_valid[:, None], covariance, 0)
    cross_covariance = np.where(is_valid, _compute_matern32_kernel(np.take_along_axis(distances, neighbors, 1)), 0)
    weights = np.linalg.solve(covariance + _MEASUREMENT_NOISE_VARIANCE * np.eye(count), cross_covariance[..., None])
    return neighbors, np.asarray(weights[..., 0], float)


def _compute_matern32_kernel(distances: Float64Array) -> Float64Array:
    scaled = math.sqrt(3) * distances / _CORRELATION_LENGTH_PITCHES
    return np.asarray((1 + scaled) * np.exp(-scaled))


@compile_kernel
def _build_spatial_hash(blobs: Float64Array, cell_heads: Int32Array, next_in_cell: Int32Array) -> None:
    """Build a linked list of the blobs in each cell of the image. An index of -1 ends a list."""
    cell_heads[:] = -1
    for blob in range(len(blobs)):
        cell = _get_cell_index(blobs[blob, 1]) * _CELLS_PER_SIDE + _get_cell_index(blobs[blob, 0])
        next_in_cell[blob] = cell_heads[cell]
        cell_heads[cell] = blob


@compile_kernel
def _get_cell_index(coordinate_px: float) -> int:
    return min(max(int(coordinate_px * (1 / _CELL_PX)), 0), _CELLS_PER_SIDE - 1)


@compile_kernel
def _start_walk(
    rest_pins: Float64Array,
    blobs: Float64Array,
    pin: int,
    rank: int,
    is_assigned: NDArray[np.bool_],
    shift_px: Float64Array,
    blob_of_pin: Int32Array,
) -> int:
    """Clear all matches, and match `pin` with its nearest blob, or with `rank` 1 its second nearest, and so on.

    Return the number of pins matched, which is 0 if there is no blob.
    """
    shift_px[:] = 0
    blob_of_pin[:] = -1
    is_assigned[:] = False
    previous_squared = -1.0
    for _ in range(rank + 1):
        min_squared = math.inf
        for candidate in range(len(blobs)):
            squared = (blobs[candidate, 0] - rest_pins[pin, 0]) ** 2 + (blobs[candidate, 1] - rest_pins[pin, 1]) ** 2
            if previous_squared < squared < min_squared:
                min_squared, blob_of_pin[pin] = squared, candidate
        previous_squared = min_squared
    blob = blob_of_pin[pin]
    if blob < 0:
        return 0
    is_assigned[blob] = True
    shift_px[pin, 0], shift_px[pin, 1] = blobs[blob, 0] - rest_pins[pin, 0], blobs[blob, 1] - rest_pins[pin, 1]
    return 1


@compile_kernel
def _match_pins(
    order: Int32Array,
    neighbors: Int32Array,
    weights: Float64Array,
    rest_pins: Float64Array,
    gates_px: Float64Array,
    blobs: Float64Array,
    cell_heads: Int32Array,
    next_in_cell: Int32Array,
    is_assigned: NDArray[np.bool_],
    shift_px: Float64Array,
    blob_of_pin: Int32Array,
) -> int:
    """Match each unmatched pin in `order` with the free blob nearest to its predicted position. Return how many."""
    matched_count = 0
    for pin in order:
        if blob_of_pin[pin] >= 0:
            continue
        x, y = rest_pins[pin, 0], rest_pins[pin, 1]
        for slot in range(neighbors.shape[1]):
            neighbor = np.uint32(neighbors[pin, slot])
            x, y = x + weights[pin, slot] * shift_px[neighbor, 0], y + weights[pin, slot] * shift_px[neighbor, 1]
        gate_px = gates_px[pin]
        min_area, max_area = _MIN_AREA_RATIO * rest_pins[pin, 2], _MAX_AREA_RATIO * rest_pins[pin, 2]
        min_squared, nearest = gate_px * gate_px, -1
        for row in range(_get_cell_index(y - gate_px), _get_cell_index(y + gate_px) + 1):
            for column in range(_get_cell_index(x - gate_px), _get_cell_index(x + gate_px) + 1):
                blob = cell_heads[row * _CELLS_PER_SIDE + column]
                while blob >= 0:
                    squared = (blobs[blob, 0] - x) ** 2 + (blobs[blob, 1] - y) ** 2
                    if squared < min_squared and not is_assigned[blob] and min_area <= blobs[blob, 2] <= max_area:
                        min_squared, nearest = squared, blob
                    blob = next_in_cell[blob]
        if nearest >= 0:
            x, y = blobs[nearest, 0], blobs[nearest, 1]
            is_assigned[nearest] = True
            blob_of_pin[pin] = nearest
            matched_count += 1
        shift_px[pin, 0], shift_px[pin, 1] = x - rest_pins[pin, 0], y - rest_pins[pin, 1]
    return matched_count
