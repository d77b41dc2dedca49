"""Detect the total or mean rows that spreadsheets have below their data, which would be read as samples."""

from collections.abc import Iterable

import numpy as np

from thigmo.realtime.array_types import Float64Array

SUMMARY_LABELS = ("total", "totals", "grand total", "sum", "mean", "average")
# A sum may be followed by other statistics, so this many rows at the end are candidates.
CANDIDATE_ROW_COUNT = 3
_MIN_DATA_ROW_COUNT = 3
# A sum within its columns' ranges could be a coincidence unless there are this many rows.
_MIN_DATA_ROW_COUNT_IN_RANGE = 6
# A spreadsheet exports a sum as it displays it, rounded.
_RELATIVE_TOLERANCE = 0.005


def find_sum_row(columns: Iterable[Float64Array]) -> int | None:
    """Return the negative index of a final row whose every number is the sum of those above it, or None.

    `columns` are equally long, with NaN for an empty cell. They are consumed only while a candidate row remains.
    """
    # For each candidate: the number of columns that matched, and whether a sum exceeded all the values above it.
    candidates = dict.fromkeys(range(-CANDIDATE_ROW_COUNT, 0), (0, False))
    row_count = 0
    for column in columns:
        row_count = len(column)
        for index, (match_count, is_outlier) in [*candidates.items()]:
            if row_count + index < _MIN_DATA_ROW_COUNT:
                del candidates[index]
            elif not np.isnan(value := column[index]):
                values = np.nan_to_num(column[:index])
                max_magnitude = np.abs(values).max()
                if abs(value - values.sum()) > _RELATIVE_TOLERANCE * max(abs(value), max_magnitude):
                    del candidates[index]
                elif value:
                    candidates[index] = match_count + 1, is_outlier or abs(value) > 1.01 * max_magnitude
        if not candidates:
            return None
    for index, (match_count, is_outlier) in candidates.items():
        if is_outlier or (match_count > 1 and row_count + index >= _MIN_DATA_ROW_COUNT_IN_RANGE):
            return index
    return None
