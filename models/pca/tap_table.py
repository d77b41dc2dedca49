"""Read taps from a CSV table, with a row for each sample. docs/pca.md lists the columns' roles."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from thigmo.models.io.column_roles import ColumnMapping, Role, normalize_heading
from thigmo.models.io.csv_table import Table, read_table
from thigmo.models.pca.labels import normalize_label
from thigmo.models.pca.taps import Taps, build_taps
from thigmo.realtime.array_types import Float64Array, IndexArray
from thigmo.realtime.errors import ThigmoError

_NUMBER_SUFFIX = "(_?(id|no|nr|num|number|index|idx|count|counter))?"
_TIME_UNIT = "sec|secs|seconds|ms|msec|millis|milliseconds|micros|microseconds|nsec|nsecs"
# A heading that ends in a number, such as `t1` or `sample_3`, matches none of these and is a taxel.
_ROLES = (
    Role("what", "what_(deg|degrees|rad|mm|cm|m)"),
    Role("where", "where_(deg|degrees|rad|mm|cm|m)"),
    Role("tap", f"tap{_NUMBER_SUFFIX}"),
    Role("trial", f"(trial|repeat|repetition|rep|run|episode){_NUMBER_SUFFIX}", multiple=True),
    Role(
        "time",
        rf"(t|ts)(_(s|us|ns|{_TIME_UNIT}))?|{_TIME_UNIT}|(sample|frame|step|tick){_NUMBER_SUFFIX}"
        r"|(\w+_)?(time|timestamp|timestep|stamp|clock|elapsed)s?(_[^\W\d_]+)*",
        multiple=True,
    ),
    Role(
        "metadata",
        rf"unnamed(_\d+)+|level_0|(index|idx|id|row|seq|sequence|counter|label|class|session){_NUMBER_SUFFIX}"
        r"|\w+_id|date|datetime",
        multiple=True,
    ),
    Role("taxel", multiple=True),
)
# In a shorter table, a taxel can resemble a counter by chance.
_MIN_COUNTER_ROW_COUNT = 20


def read_tap_table(path: Path, column_options: Sequence[str] = (), channels: Sequence[str] | None = None) -> Taps:
    """Return the taps in the CSV file `path`.

    `column_options` are `ROLE=HEADING` options. The taxels are the columns that those name, otherwise a model's
    `channels`, otherwise every numeric column that has no role.
    """
    table = read_table(path, ("what",), ("tap",), ("where",), roles=_ROLES, column_options=column_options)
    if repeated := [name for name in table.header if name and table.header.count(name) > 1]:
        raise ThigmoError(f"{path} has two columns named {repeated[0]}")
    taxel_values = _read_taxels(table, column_options, channels)
    has_what, has_where = (name in table.header and table.has_values(name) for name in ("what", "where"))
    what = _read_identities(table, column_options) if has_what else None
    where = table.parse_numbers("where") if has_where else None
    labels = {name: values for name, values in (("what", what), ("where", where)) if values is not None}
    time = _read_time(table)
    tap_of_row = _group_rows(table, [*labels.values()], time)
    first_rows = np.unique(tap_of_row, return_index=True)[1]
    for name, values in labels.items():
        if (changed_rows := np.flatnonzero(values != values[first_rows][tap_of_row])).size:
            raise ThigmoError(f"{path}, line {list(table.rows)[changed_rows[0]]}: {name} changes within a tap")
    order = np.lexsort((tap_of_row if time is None else time, tap_of_row))
    series = np.split(np.column_stack([*taxel_values.values()])[order], np.cumsum(np.bincount(tap_of_row))[:-1])
    is_angle = has_what and normalize_heading(table.mapping.get_column("what").heading).startswith("what_deg")
    return build_taps(
        series,
        *(None if values is None else values[first_rows] for values in (what, where)),
        period=360.0 if is_angle else None,
        channels=[*taxel_values],
        names=[*dict.fromkeys(table.get_text("tap"))] if "tap" in table.header else None,
        columns=table.mapping.replace_role("taxel", [*taxel_values]),
    )


def describe_columns(columns: ColumnMapping | None) -> dict[str, object]:
    """Return the headings that were used for each role and those that were not, for a command's output."""
    if columns is None:
        return {}
    return {"columns": columns.get_used_headings(), "ignored_columns": columns.get_unused_headings()}


def _has_option(column_options: Sequence[str], role: str) -> bool:
    return any(normalize_heading(option.partition("=")[0]) == role for option in column_options)


def _read_identities(table: Table, column_options: Sequence[str]) -> np.ndarray:
    """Return the `what` column. Two spellings of one name are an error, unless an option names the column."""
    labels = table.parse_labels("what")
    if labels.dtype.kind != "U":
        return labels
    names = [unicodedata.normalize("NFC", name) for name in labels.tolist()]
    spellings: dict[str, str] = {}
    for name in () if _has_option(column_options, "what") else dict.fromkeys(names):
        if (other := spellings.setdefault(normalize_label(name), name)) != name:
            heading = table.mapping.get_column("what").heading
            raise ThigmoError(
                f"{table.path}, line {list(table.rows)[names.index(name)]}: {name!r} and {other!r} may be one identity "
                f"or two; spell them alike, or pass --column 'what={heading}' to take the names as written"
            )
    return np.array(names)


def _read_taxels(
    table: Table, column_options: Sequence[str], channels: Sequence[str] | None
) -> dict[str, Float64Array]:
    """Return each taxel column's values by its name, in the file's order."""
    has_option = _has_option(column_options, "taxel")
    if has_option:
        names = table.mapping.get_names("taxel")
    elif channels:
        if missing := [name for name in channels if name not in table.header]:
            raise ThigmoError(f"{table.path} lacks the model's column {missing[0]}")
        names = [name for name in table.header if name in channels]
    else:
        candidates = (column.name for column in table.mapping.columns if column.name and column.role in (None, "taxel"))
        names = [name for name in candidates if table.has_numbers(name)]
    if not (names and table.rows):
        raise ThigmoError(
            f"{table.path} needs rows, with a numeric column for each taxel; --column taxel=HEADING names one"
        )
    values = {name: table.parse_numbers(name) for name in names}
    if not (has_option or channels) and (name := next((name for name in names if _is_counter(values[name])), None)):
        heading = table.mapping.get_column(name).heading
        raise ThigmoError(
            f"{table.path}: the column {heading} rises like a counter or a clock, and may not be a taxel; pass "
            f"--column 'ignore={heading}', 'time={heading}' or 'tap={heading}', or name the taxels with "
            "--column taxel=HEADING, in which * matches any text"
        )
    return values


def _is_counter(values: Float64Array) -> bool:
    """Return whether `values` never fall, or rise in equal steps and fall only to restart from their minimum."""
    steps = np.diff(values)
    rises = steps[steps > 0]
    if len(values) < _MIN_COUNTER_ROW_COUNT or len(rises) < 4:
        return False
    if (steps >= 0).all():
        return len(rises) == len(steps) or bool((rises == 1).all())
    restarts = values[1:][steps < 0]
    has_equal_steps = np.allclose(rises, np.median(rises), rtol=0.1, atol=0)
    return bool(has_equal_steps and len(rises) >= 3 * len(restarts) and (restarts == values.min()).all())


def _read_time(table: Table) -> Float64Array | None:
    """Return the clock that orders each tap's rows. Of several, one that restarts is preferred."""
    names = [name for name in table.mapping.get_names("time") if table.has_values(name)]
    clocks = [table.parse_numbers(name) for name in names if table.has_numbers(name)]
    if names and not clocks and not ("tap" in table.header or table.mapping.get_names("trial")):
        heading = table.mapping.get_column(names[0]).heading
        raise ThigmoError(
            f"{table.path}: {heading} is not numeric, so it cannot show where a tap ends; add a tap column, or pass "
            f"--column 'ignore={heading}' if each row is a tap"
        )
    return max(clocks, key=lambda clock: bool((np.diff(clock) < 0).any()), default=None)


def _group_rows(table: Table, labels: list[np.ndarray], time: Float64Array | None) -> IndexArray:
    """Return each row's tap index, in order of first appearance."""
    if "tap" in table.header:
        indices: dict[str, int] = {}
        return np.array([indices.setdefault(name, len(indices)) for name in table.get_text("tap")])
    trials = [np.array(table.get_text(name)) for name in table.mapping.get_names("trial") if table.has_values(name)]
    if time is None and not trials:
        return np.arange(len(table.rows))
    ends_tap = np.full(len(table.rows) - 1, False)
    for values in (*labels, *trials):
        ends_tap |= values[1:] != values[:-1]
    if time is not None:
        steps = np.diff(time)
        # A clock that never restarts repeats a value only because its resolution is coarse.
        if (steps < 0).any() or not steps.any():
            ends_tap |= steps <= 0
    return np.append(0, np.cumsum(ends_tap))
