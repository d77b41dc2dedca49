"""CSV files as spreadsheets save them: any common separator, any letter case, title and empty rows."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from thigmo.models.io.column_roles import ColumnMapping, Role, RoleAssigner
from thigmo.models.io.summary_rows import find_sum_row
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.errors import ThigmoError

MAX_BYTES = 64 * 2**20
MAX_TITLE_ROWS = 20
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# The separator in such a number marks decimals in some locales and thousands in others.
_AMBIGUOUS_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL_COMMA = re.compile(r"(?:0|\d{4,}),\d+|\d+,(?:\d{1,2}|\d{4,})|\d+,\d+[eE][-+]?\d+")
_GROUPED_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?\d{1,3}(?:[.,'\s]\d{3})+(?:[.,]\d+)?")
_NUMBER_WITH_UNIT = re.compile(r"[-+\N{MINUS SIGN}]?\d+(?:[.,]\d+)*\s?(?:[^\W\d_]|[%°/]){1,5}")


class Header(NamedTuple):
    """A table's header row. `line_index` counts from 0."""

    line_index: int
    mapping: ColumnMapping
    separator: str
    has_decimal_comma: bool


@dataclass(frozen=True)
class Table:
    """The data rows of a CSV file, as text."""

    path: Path
    mapping: ColumnMapping
    rows: dict[int, list[str]]  # by line number
    has_decimal_comma: bool

    @cached_property
    def header(self) -> list[str]:
        """Each column's name: its role's if that takes one column, otherwise its normalised heading."""
        return [column.name for column in self.mapping.columns]

    def get_cells(self, column: str) -> list[str]:
        index = self.header.index(column)
        return [row[index] for row in self.rows.values()]

    def get_text(self, column: str) -> list[str]:
        """Return the cells of `column`. Raise `ThigmoError` if one is empty."""
        if "" in (cells := self.get_cells(column)):
            raise ThigmoError(f"{self.path}, line {list(self.rows)[cells.index('')]}: {column} is empty")
        return cells

    def has_values(self, column: str) -> bool:
        return any(self.get_cells(column))

    def has_numbers(self, column: str) -> bool:
        """Return whether any cell is a number. One with a unit or grouped digits counts, so it is not skipped."""
        return any(
            math.isfinite(_parse_number(cell)) or _NUMBER_WITH_UNIT.fullmatch(cell) or _GROUPED_NUMBER.fullmatch(cell)
            for cell in self.get_cells(column)
        )

    def parse_labels(self, column: str) -> np.ndarray:
        """Return numbers or names. In a column that is mostly numeric, a name is an error."""
        cells = self.get_text(column)
        numeric = 2 * sum(math.isfinite(_parse_number(cell)) for cell in cells) > len(cells)
        return self.parse_numbers(column) if numeric else np.array(cells)

    def parse_numbers(self, column: str, may_be_empty: bool = False) -> Float64Array:
        """Return the values of `column` in its role's unit. With `may_be_empty`, an empty cell is NaN."""
        cells = self.get_cells(column) if may_be_empty else self.get_text(column)
        scale = self.mapping.get_column(column).scale
        if not self.has_decimal_comma:
            with suppress(ValueError):  # plain numbers, many times faster
                if np.isfinite(values := np.array(cells, float)).all():
                    return np.asarray(values * scale)
        numbered_cells = zip(self.rows, cells, strict=True)
        return np.array([scale * self._parse_cell(line, column, cell, may_be_empty) for line, cell in numbered_cells])

    def _parse_cell(self, line: int, column: str, cell: str, may_be_empty: bool) -> float:
        if not math.isfinite(value := _parse_number(cell)) and not (may_be_empty and cell.lower() in ("", "nan")):
            hint = "; put the unit in the heading" if _NUMBER_WITH_UNIT.fullmatch(cell) else ""
            heading = self.mapping.get_column(column).heading
            raise ThigmoError(f"{self.path}, line {line}: {heading} must be a number, not {cell!r}{hint}")
        if (match := _AMBIGUOUS_NUMBER.fullmatch(cell)) and (match[1] == ",") != self.has_decimal_comma:
            raise ThigmoError(
                f"{self.path}, line {line}: the {'comma' if match[1] == ',' else 'point'} in {cell!r} may mark "
                "decimals or thousands; write all decimals with a point, and no thousands separator"
            )
        return value


def read_table(
    path: Path, *choices: Sequence[str], roles: Sequence[Role] = (), column_options: Sequence[str] = ()
) -> Table:
    """Read the rows below the first line that has all the columns of one of `choices`.

    `choices` hold column names as `Table.header` has them. `roles` declares what columns can mean, and
    `column_options` are the user's `ROLE=HEADING` options. `Table.mapping` records the result.
    """
    lines = read_lines(path, MAX_BYTES)

    def is_header(names: list[str]) -> bool:
        return any(set(choice) <= set(names) for choice in choices)

    requirement = f"the columns {'; or '.join(map(', '.join, choices))}"
    header = find_header(path, lines, RoleAssigner(roles, column_options), is_header, requirement)
    table = parse_table_body(path, header, lines[header.line_index + 1 :], header.line_index + 1)
    required = next(choice for choice in choices if set(choice) <= set(table.header))
    if repeated := [name for name in required if table.header.count(name) > 1]:
        raise ThigmoError(f"{path} has two columns named {repeated[0]}")
    rows, column_indices = table.rows.values(), (index for index, name in enumerate(table.header) if name)
    sum_index = find_sum_row(np.array([_parse_number(row[index]) for row in rows]) for index in column_indices)
    if sum_index is not None:
        raise ThigmoError(describe_sum_row(path, [*table.rows][sum_index]))
    return table


def describe_sum_row(path: Path, line: int) -> str:
    return f"{path}, line {line}: each number is the sum of those above it, so the row is a total; delete it"


def read_lines(path: Path, max_bytes: int) -> list[str]:
    """Return the lines of the UTF-8 file `path`. Raise `ThigmoError` if it is larger than `max_bytes`."""
    if path.stat().st_size > max_bytes:
        raise ThigmoError(f"{path} is larger than the limit of {max_bytes >> 20} MB")
    try:
        return path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise ThigmoError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error


def find_header(
    path: Path, lines: list[str], assigner: RoleAssigner, is_header: Callable[[list[str]], bool], requirement: str
) -> Header:
    """Return the first row whose column names satisfy `is_header`. `requirement` describes that in the error."""
    for line_index, line in enumerate(lines[:MAX_TITLE_ROWS]):
        # The most frequent separator is tried first, as a heading may contain another.
        for separator in sorted(",;\t|", key=line.count, reverse=True):
            with _add_path_to_errors(path):
                mapping = assigner.assign_roles(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
                if not is_header([column.name for column in mapping.columns]):
                    continue
                assigner.validate_mapping(mapping)
            data_lines = (line for line in lines[line_index + 1 :] if ('"' if separator == "," else ",") in line)
            cells = (cell for row in csv.reader(data_lines, delimiter=separator) for cell in row)
            with _add_path_to_errors(path):
                has_decimal_comma = any(_DECIMAL_COMMA.fullmatch(cell.strip(" -+\N{MINUS SIGN}")) for cell in cells)
            return Header(line_index, mapping, separator, has_decimal_comma)
    raise ThigmoError(f"{path} needs a header row with {requirement}")


def parse_table_body(path: Path, header: Header, lines: list[str], line_offset: int) -> Table:
    """Parse `lines` as data rows. `line_offset` is the number of lines before them in the file."""
    rows, column_count = {}, len(header.mapping.columns)
    # The extra empty line gives an empty record, unless an unclosed quote has consumed the remainder of the lines.
    reader = csv.reader([*lines, ""], delimiter=header.separator, skipinitialspace=True)
    with _add_path_to_errors(path):
        records = [(line_offset + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    if records[-1][1]:
        line = 1 + (records[-2][0] if len(records) > 1 else line_offset)
        raise ThigmoError(f"{path}, line {line}: a cell opens with a quotation mark that is never closed")
    for line, row in records:
        if any(row[column_count:]):
            raise ThigmoError(f"{path}, line {line}: {len(row)} values under {column_count} column names")
        if any(row):
            row += [""] * (column_count - len(row))
            rows[line] = row
    return Table(path, header.mapping, rows, header.has_decimal_comma)


@contextmanager
def _add_path_to_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (csv.Error, ThigmoError) as error:
        raise ThigmoError(f"{path}: {error}") from error


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as CSV text, with each cell formatted by `format_csv_cell`."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(format_csv_cell, row) for row in rows)
    return text.getvalue()


def format_csv_cell(value: object) -> object:
    """Return an empty cell for NaN, and prefix an apostrophe to text that a spreadsheet would run as a formula."""
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.14g}"
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


def _parse_number(cell: str) -> float:
    try:
        return float((cell or "nan").replace("\N{MINUS SIGN}", "-").replace(",", "."))
    except ValueError:
        return math.nan
