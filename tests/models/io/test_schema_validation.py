"""Validation errors name the stored key, the value and what is allowed. They depend on msgspec's wording."""

from typing import Annotated, Literal

import msgspec
import pytest

from thigmo.models.io.schema_validation import validate
from thigmo.realtime.errors import ThigmoError


class Section(msgspec.Struct, forbid_unknown_fields=True):
    row_count: Annotated[int, msgspec.Meta(ge=1)] = msgspec.field(name="rows")
    mode: Literal["fast", "slow"] = "fast"


class Document(msgspec.Struct):
    section: Section = msgspec.field(name="table")


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        ({"rows": 0}, "table.rows must be an integer, at least 1, not 0"),
        ({"rows": 1, "mode": "quick"}, "table.mode must be one of 'fast', 'slow', not 'quick'"),
        ({}, "table.rows is missing; it must be an integer, at least 1"),
        ({"rows": 1, "row": 2}, "unknown key table.row; allowed keys: rows, mode"),
        (7, "table must be a table with the keys rows, mode, not 7"),
    ],
)
def test_error_names_the_encoded_key(section, expected):
    with pytest.raises(ThigmoError) as caught:
        validate({"table": section}, Document)
    assert str(caught.value) == expected
