"""The neighbour search of the paper's algorithm 1: the nearest tap of another identity, and more in its direction."""

import math
from typing import NamedTuple

import numpy as np

from thigmo.realtime.array_types import Float64Array, IndexArray
from thigmo.realtime.jit import compile_kernel

# Taps are grouped into compact blocks, so that a bounding sphere can exclude a block and its distances vectorise.
_BLOCK_SIZE = 64
# Rounding error must not exclude a block.
_PRUNING_MARGIN = 1 + 1e-9


class ConeNeighbors(NamedTuple):
    """Each of `taps` has a row of `neighbors`, by ascending distance. An absent neighbour's distance is infinite."""

    taps: IndexArray
    neighbors: IndexArray
    distances: Float64Array


def find_cone_neighbors(
    points: Float64Array, identity: IndexArray, taps: IndexArray, neighbor_count: int, cone_deg: float
) -> ConeNeighbors:
    """For each of the rows `taps` of `points`, find up to `neighbor_count` among them that have another `identity`.

    The first is the nearest, and the others are within `cone_deg` of its direction. The result reorders `taps`.
    """
    taps = _sort_into_blocks(points, taps)
    padded = np.pad(taps, (0, -len(taps) % _BLOCK_SIZE), "edge").reshape(-1, _BLOCK_SIZE)
    blocks = np.ascontiguousarray(points[padded].transpose(0, 2, 1))
    centers = blocks.mean(axis=2)
    radii = np.linalg.norm(blocks - centers[..., None], axis=1).max(axis=1)
    # From each block's centre to each block's bounding sphere.
    block_distances = np.sqrt(sum((column[:, None] - column) ** 2 for column in centers.T)) - radii
    block_order = np.argsort(block_distances)
    squared_distances = np.full((len(taps), neighbor_count), np.inf)
    neighbors = np.zeros((len(taps), neighbor_count), np.intp)
    _search_blocks(
        points=points,
        identity=identity,
        taps=taps,
        blocks=blocks,
        centers=centers,
        radii=radii,
        block_order=block_order,
        ordered_block_distances=np.take_along_axis(block_distances, block_order, 1),
        cone_rad=math.radians(cone_deg),
        scratch=np.zeros((3, max(_BLOCK_SIZE, points.shape[1]))),
        squared_distances=squared_distances,
        neighbors=neighbors,
    )
    return ConeNeighbors(taps, neighbors, np.sqrt(squared_distances))


def _sort_into_blocks(points: Float64Array, taps: IndexArray) -> IndexArray:
    """Return `taps` in the leaf order of a k-d tree, so that each run of `_BLOCK_SIZE` is compact."""
    if len(taps) <= _BLOCK_SIZE:
        return taps
    subset = points[taps]
    widest_component = np.ptp(subset[:: 1 + len(subset) // 32], axis=0).argmax()
    split = math.ceil(len(taps) / (2 * _BLOCK_SIZE)) * _BLOCK_SIZE
    taps = taps[np.argpartition(subset[:, widest_component], split)]
    return np.concatenate([_sort_into_blocks(points, taps[:split]), _sort_into_blocks(points, taps[split:])])


@compile_kernel
def _search_blocks(
    points: Float64Array,
    identity: IndexArray,
    taps: IndexArray,
    blocks: Float64Array,
    centers: Float64Array,
    radii: Float64Array,
    block_order: IndexArray,
    ordered_block_distances: Float64Array,
    cone_rad: float,
    scratch: Float64Array,
    squared_distances: Float64Array,
    neighbors: IndexArray,
) -> None:
    """Fill `neighbors` and `squared_distances`. One pass finds the nearest, and a second those in its cone."""
    block_squared, block_axial, axis = scratch[0], scratch[1], scratch[2]
    component_count = points.shape[1]
    cos, sin = math.cos(cone_rad), math.sin(cone_rad)
    for row in range(len(taps)):
        tap = taps[row]
        own_block = row // _BLOCK_SIZE
        for search_pass in range(2):
            is_cone_pass = search_pass == 1
            last_rank = squared_distances.shape[1] - 1 if is_cone_pass else 0
            if is_cone_pass and (last_rank == 0 or not 0 < squared_distances[row, 0] < math.inf):
                break
            for component in range(component_count):
                offset = points[neighbors[row, 0], component] - points[tap, component]
                axis[component] = offset / math.sqrt(squared_distances[row, 0]) if is_cone_pass else 0.0
            for block_rank in range(len(radii)):
                block = block_order[own_block, block_rank]
                search_radius = math.sqrt(squared_distances[row, last_rank]) * _PRUNING_MARGIN
                if ordered_block_distances[own_block, block_rank] - radii[own_block] > search_radius:
                    break

                # Skip the block if its bounding sphere is outside the search radius or the cone.
                squared = axial = 0.0
                for component in range(component_count):
                    offset = centers[block, component] - points[tap, component]
                    squared += offset * offset
                    axial += offset * axis[component]
                cone_gap = math.sqrt(max(squared - axial * axial, 0.0)) * cos - axial * sin if is_cone_pass else 0.0
                if squared > (search_radius + radii[block]) ** 2 or cone_gap > radii[block] * _PRUNING_MARGIN:
                    continue

                for slot in range(_BLOCK_SIZE):
                    block_squared[slot] = block_axial[slot] = 0.0
                for component in range(component_count):
                    coordinate, direction = points[tap, component], axis[component]
                    for slot in range(_BLOCK_SIZE):
                        offset = blocks[block, component, slot] - coordinate
                        block_squared[slot] += offset * offset
                        block_axial[slot] += offset * direction
                for slot in range(min(_BLOCK_SIZE, len(taps) - block * _BLOCK_SIZE)):
                    squared, axial = block_squared[slot], block_axial[slot]
                    if squared <= squared_distances[row, last_rank] and (
                        not is_cone_pass or axial * abs(axial) > cos * cos * squared
                    ):
                        other = taps[block * _BLOCK_SIZE + slot]
                        if identity[other] != identity[tap] and not (is_cone_pass and other == neighbors[row, 0]):
                            _insert_neighbor(squared_distances, neighbors, row, last_rank, squared, other)


@compile_kernel
def _insert_neighbor(
    squared_distances: Float64Array, neighbors: IndexArray, row: int, last_rank: int, squared: float, tap: int
) -> None:
    """Insert `tap` among the ranks up to `last_rank`, which are ordered by distance and then by tap index."""
    for rank in range(last_rank + 1):
        current = squared_distances[row, rank]
        if squared < current or (squared == current and tap < neighbors[row, rank]):
            squared_distances[row, rank], squared = squared, current
            neighbors[row, rank], tap = tap, neighbors[row, rank]
