"""Assign a table's columns to declared roles, by their headings or by `--column ROLE=HEADING` options."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple, Self

from thigmo.realtime.errors import ThigmoError

IGNORE = "ignore"
_MAX_LISTED_HEADINGS = 6
_GRAM_N = 9.80665e-3
# For each unit that a role can have: the units that a heading may state, and their conversion factors.
_UNIT_SCALES = {
    "mm": {"mm": 1.0, "um": 1e-3, "\N{GREEK SMALL LETTER MU}m": 1e-3, "cm": 10.0, "m": 1e3, "in": 25.4},
    "N": {"n": 1.0, "mn": 1e-3, "kn": 1e3, "g": _GRAM_N, "gf": _GRAM_N, "kgf": 1e3 * _GRAM_N, "lbf": 4.4482216},
}


class Role(NamedTuple):
    """What a column means to its reader.

    A column has the role if its normalised heading equals `name` or fully matches the regular expression `pattern`.
    With `multiple`, any number of columns may have it. With `unit`, the heading may also state a unit of the same
    dimension, as in `Fz (mN)`, and the values are converted to `unit`.
    """

    name: str
    pattern: str = ""
    multiple: bool = False
    unit: Literal["mm", "N"] | None = None


class Column(NamedTuple):
    """`heading` is as the file has it. `name` is the key in `Table.header`. Values are multiplied by `scale`."""

    heading: str
    name: str
    role: str | None = None
    scale: float = 1.0


@dataclass(frozen=True)
class ColumnMapping:
    """The role of each of a table's columns, in the file's order."""

    columns: tuple[Column, ...]

    def get_names(self, role: str | None) -> list[str]:
        """Return the names of the columns that have `role`, or with None, of the named columns that have no role."""
        return [column.name for column in self.columns if column.role == role and column.name]

    def get_column(self, name: str) -> Column:
        return next(column for column in self.columns if column.name == name)

    def replace_role(self, role: str, names: Sequence[str]) -> Self:
        """Return a copy in which the columns called `names` have `role`."""
        columns = (column._replace(role=role) if column.name in names else column for column in self.columns)
        return type(self)(tuple(columns))

    def get_used_headings(self) -> dict[str, list[str]]:
        """Return each role's headings as the file has them, for a command's output."""
        headings: dict[str, list[str]] = {}
        for column in self.columns:
            if column.role and column.role != IGNORE:
                headings.setdefault(column.role, []).append(column.heading)
        return headings

    def get_unused_headings(self) -> list[str]:
        return [column.heading for column in self.columns if column.heading and column.role in (None, IGNORE)]


def normalize_heading(heading: str) -> str:
    """Return the words of `heading` in lower case, joined by underscores: `Time (sec)` gives `time_sec`."""
    return "_".join(re.findall(r"[^\W_]+", heading.casefold()))


def format_headings(headings: dict[str, list[str]]) -> str:
    """Format the result of `get_used_headings` as one line, in the syntax of `--column`."""
    return "; ".join(_format_role(role, names) for role, names in headings.items())


def _format_role(role: str, headings: list[str]) -> str:
    if len(headings) > _MAX_LISTED_HEADINGS:
        return f"{role}={headings[0]} ... {headings[-1]} ({len(headings)} columns)"
    return role if headings == [role] else f"{role}={', '.join(headings)}"


class RoleAssigner:
    """Applies `roles` and the user's `ROLE=HEADING` options to a row of headings.

    An option replaces its role's default headings. HEADING may contain `*`, and the role `ignore` excludes a column.
    """

    def __init__(self, roles: Sequence[Role] = (), options: Sequence[str] = ()) -> None:
        self._roles = {role.name: role for role in (*roles, Role(IGNORE, multiple=True))}
        self._options: list[tuple[Role, str]] = []
        for option in options:
            name, _, heading = (part.strip() for part in option.partition("="))
            if name.lower() not in self._roles or not heading:
                raise ThigmoError(
                    f"--column must be ROLE=HEADING, not {option!r}; the roles are {', '.join(self._roles)}"
                )
            self._options.append((self._roles[name.lower()], heading))
        # An exact heading takes precedence over a wildcard that also matches it.
        self._options.sort(key=lambda option: "*" in option[1])
        self._default_roles = [role for role in roles if all(role != other for other, _ in self._options)]

    def assign_roles(self, headings: Sequence[str]) -> ColumnMapping:
        """Return the mapping for `headings`, without validating it: the row may not be the header."""
        return ColumnMapping(tuple(self._assign_role(heading.strip()) for heading in headings))

    def validate_mapping(self, mapping: ColumnMapping) -> None:
        """Raise `ThigmoError` if an option matches no column, or two columns have a role that takes one."""
        headings = [column.heading for column in mapping.columns]
        for role, pattern in self._options:
            if not any(_is_option_match(heading, pattern) for heading in headings):
                raise ThigmoError(
                    f"--column {role.name}={pattern} matches no column; the headings are {', '.join(headings[:30])}"
                )
        roles_by_heading: dict[str, str] = {}
        for role, pattern in self._options:
            if "*" not in pattern and roles_by_heading.setdefault(normalize_heading(pattern), role.name) != role.name:
                raise ThigmoError(f"--column gives the column {pattern} two roles; the second is {role.name}")
        for name, matches in mapping.get_used_headings().items():
            if len(matches) > 1 and not self._roles[name].multiple:
                raise ThigmoError(
                    f"there are two columns for {name}: {matches[0]} and {matches[1]}; "
                    f"rename one, or choose with --column {name}=HEADING"
                )

    def _assign_role(self, heading: str) -> Column:
        name = normalize_heading(heading)
        role = next((role for role, pattern in self._options if _is_option_match(heading, pattern)), None)
        role = role or next((role for role in self._default_roles if _is_role_match(name, role)), None)
        if role is None:
            # A column that is named like a role which an option gave to another column must not be read as that role.
            return Column(heading, "" if name in self._roles else name)
        if role.name == IGNORE:
            return Column(heading, "", IGNORE)
        return Column(heading, name if role.multiple else role.name, role.name, _split_unit(name, role)[1])


def _is_option_match(heading: str, pattern: str) -> bool:
    if "*" in pattern:
        return fnmatchcase(normalize_heading(heading), "*".join(map(normalize_heading, pattern.split("*"))))
    return normalize_heading(heading) == normalize_heading(pattern)


def _is_role_match(name: str, role: Role) -> bool:
    return name == role.name or bool(role.pattern and re.fullmatch(role.pattern, _split_unit(name, role)[0]))


def _split_unit(name: str, role: Role) -> tuple[str, float]:
    """Return `name` without the unit that it states, and the factor that converts that unit to the role's."""
    scales = _UNIT_SCALES[role.unit] if role.unit else {}
    words = name.split("_")
    for end in range(len(words), 1, -1):
        # A prefix may stand apart from its unit, as in `m N`.
        for start in range(max(end - 2, 1), end):
            if (unit := "".join(words[start:end])) in scales and (unit != "in" or end == len(words)):
                return "_".join(words[:start] + words[end:]).removesuffix("_in"), scales[unit]
    return name, 1.0
