"""Exact nearest-neighbour search among the training taps."""

import math

import numpy as np

from thigmo.realtime.array_types import Float64Array, IndexArray
from thigmo.realtime.jit import compile_kernel

_BLOCK_SIZE = 128


class NearestNeighborIndex:
    """An index of `points`, a row of components each, sorted into blocks by their first component."""

    def __init__(self, points: Float64Array) -> None:
        order = np.argsort(points[:, 0], kind="stable")
        self._block_rows = np.pad(order, (0, -len(order) % _BLOCK_SIZE), "edge").reshape(-1, _BLOCK_SIZE)
        # By block, component and point, so that the distances to a whole block vectorise.
        self._blocks = np.ascontiguousarray(points[self._block_rows].transpose(0, 2, 1))

    def query(self, queries: Float64Array, excluded_rows: IndexArray | None = None) -> tuple[IndexArray, Float64Array]:
        """Return the row of, and the distance to, each query's nearest point. A tie goes to the lowest row.

        Components of `queries` beyond the points' are ignored. `excluded_rows` gives one row to skip for each query.
        """
        rows = np.full(len(queries), -1) if excluded_rows is None else excluded_rows.copy()
        distances = np.empty(len(queries))
        _search_blocks(self._blocks, self._block_rows, queries, np.empty(_BLOCK_SIZE), rows, distances)
        return rows, distances


@compile_kernel
def _search_blocks(
    blocks: Float64Array,
    block_rows: IndexArray,
    queries: Float64Array,
    squared: Float64Array,
    rows: IndexArray,
    distances: Float64Array,
) -> None:
    """Search outward along the first component, until its difference alone exceeds the smallest distance so far.

    `rows` holds the excluded rows on entry, and the results on return.
    """
    for query in range(len(queries)):
        key = queries[query, 0]
        start_block = min(np.searchsorted(blocks[:, 0, -1], key), len(blocks) - 1)
        min_squared, nearest_row = math.inf, -1
        for step in (1, -1):
            for block in range(start_block if step > 0 else start_block - 1, len(blocks) if step > 0 else -1, step):
                if max(blocks[block, 0, 0] - key, key - blocks[block, 0, -1], 0.0) ** 2 > min_squared:
                    break
                squared[:] = 0.0
                for component in range(blocks.shape[1]):
                    query_value, values = queries[query, component], blocks[block, component]
                    for slot in range(len(squared)):
                        squared[slot] += (values[slot] - query_value) ** 2
                # This count vectorises, and skips the scalar loop for most blocks.
                candidate_count = 0
                for slot in range(len(squared)):
                    candidate_count += 1 if squared[slot] <= min_squared else 0
                if candidate_count == 0:
                    continue
                for slot in range(len(squared)):
                    row = block_rows[block, slot]
                    is_nearer = squared[slot] < min_squared or (squared[slot] == min_squared and row < nearest_row)
                    if is_nearer and row != rows[query]:
                        min_squared, nearest_row = squared[slot], row
        rows[query], distances[query] = nearest_row, math.sqrt(min_squared)
