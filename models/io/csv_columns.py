"""Read a CSV file's declared columns as arrays, quickly enough for millions of rows."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thigmo.models.io.column_roles import ColumnMapping, Role, RoleAssigner
from thigmo.models.io.csv_table import Header, describe_sum_row, find_header, parse_table_body, read_lines
from thigmo.models.io.summary_rows import CANDIDATE_ROW_COUNT, SUMMARY_LABELS, find_sum_row
from thigmo.realtime.errors import ThigmoError

MAX_BYTES = 2**29
# Lines are parsed in chunks, so that an irregular cell costs time and memory only in its own chunk.
_CHUNK_LINE_COUNT = 10_000

type Columns = dict[str, NDArray[Any]]


def read_columns(
    path: Path, roles: Sequence[Role], column_options: Sequence[str], text_roles: Collection[str], requirement: str
) -> tuple[Columns, ColumnMapping]:
    """Return an array for each of `roles` that the file at `path` has, and the mapping that was used.

    Roles in `text_roles` give strings. The others give floats in the role's unit, with NaN for an empty cell.
    The header is the first row with two roles; `requirement` describes it in the error if there is none.
    """
    lines, role_names = read_lines(path, MAX_BYTES), {role.name for role in roles}
    assigner = RoleAssigner(roles, column_options)
    header = find_header(path, lines, assigner, lambda names: sum(map(role_names.__contains__, names)) > 1, requirement)
    names = [column.name for column in header.mapping.columns if column.role in role_names]
    numeric_names = [name for name in names if name not in text_roles]
    final_lines = _get_final_lines(lines, header)
    for line, first_cell in final_lines:
        if first_cell in SUMMARY_LABELS:
            raise ThigmoError(f"{path}, line {line}: the last row is a {first_cell}, and not a sample; delete it")
    parts: dict[str, list[NDArray[Any]]] = {name: [] for name in names}
    for line_offset, chunk in _split_chunks(lines, header.line_index + 1):
        columns = _parse_regular_chunk(chunk, header, names, numeric_names)
        if columns is None:
            table = parse_table_body(path, header, chunk, line_offset)
            columns = {name: np.array(table.get_cells(name), object) for name in names if name in text_roles}
            columns |= {name: table.parse_numbers(name, may_be_empty=True) for name in numeric_names}
        for name in names:
            parts[name].append(columns[name])
    if not sum(map(len, parts[names[0]])):
        raise ThigmoError(f"{path} has no rows")
    arrays = {name: np.concatenate(parts.pop(name)) for name in names}
    if (sum_index := find_sum_row(arrays[name] for name in numeric_names)) is not None:
        raise ThigmoError(describe_sum_row(path, final_lines[sum_index][0]))
    return arrays, header.mapping


def _get_final_lines(lines: list[str], header: Header) -> list[tuple[int, str]]:
    """Return the line number and the first non-empty cell, in lower case, of each of the last few non-empty lines."""
    padding = f'{header.separator}" \t'
    indices = (index for index in range(len(lines) - 1, header.line_index, -1) if lines[index].strip(padding))
    return [
        (index + 1, lines[index].strip(padding).partition(header.separator)[0].strip('" :').lower())
        for index in sorted(islice(indices, CANDIDATE_ROW_COUNT))
    ]


def _split_chunks(lines: list[str], start: int) -> Iterator[tuple[int, list[str]]]:
    """Yield each chunk's offset and lines. No chunk ends inside a quoted cell."""
    while start < len(lines):
        end = start + _CHUNK_LINE_COUNT
        quote_count = "".join(lines[start:end]).count('"')
        while quote_count % 2 and end < min(len(lines), start + 2 * _CHUNK_LINE_COUNT):
            quote_count += lines[end].count('"')
            end += 1
        yield start, lines[start:end]
        start = end


def _parse_regular_chunk(chunk: list[str], header: Header, names: list[str], numeric: list[str]) -> Columns | None:
    """Parse with NumPy, which is ten times as fast. Return None unless every cell is present and well formed."""
    if header.has_decimal_comma or not numeric or "".join(chunk).count('"') % 2:
        return None
    columns = header.mapping.columns
    dtype = [(str(index), float if column.name in numeric else object) for index, column in enumerate(columns)]
    with suppress(ValueError, UserWarning), warnings.catch_warnings(action="error"):
        rows = np.loadtxt(chunk, dtype, None, header.separator, quotechar='"', ndmin=1)
        arrays = {
            column.name: rows[str(index)] * column.scale if column.name in numeric else rows[str(index)].copy()
            for index, column in enumerate(columns)
            if column.name in names
        }
        if all(_is_well_formed(array) for array in arrays.values()):
            return arrays
    return None


def _is_well_formed(column: NDArray[Any]) -> bool:
    if column.dtype.kind == "f":
        return bool(np.isfinite(column).all())
    return all(cell == cell.strip() and '"' not in cell for cell in set(column.tolist()))
