"""The schemas that are generated for recordings."""

import json

import pytest
from mcap.reader import make_reader

from helpers.processes import ROOT
from thigmo.daemon.protocol.messages import ContactFields
from thigmo.daemon.recording.schemas import SCHEMAS, TICK, list_leaf_paths
from thigmo.models.contact.channels import FIELDS


def iterate_subschemas(schema):
    yield schema
    for child in (*schema.get("properties", {}).values(), *([schema["items"]] if "items" in schema else [])):
        yield from iterate_subschemas(child)


@pytest.mark.parametrize("topic", SCHEMAS)
def test_every_field_has_one_type_as_foxglove_requires(topic):
    for schema in iterate_subschemas(SCHEMAS[topic].schema):
        assert schema["type"] in ("object", "array", "string", "number", "integer", "boolean")
        assert schema.keys() <= {"type", "properties", "items", "contentEncoding"}


def test_tick_keeps_released_fields_in_released_order():
    with (ROOT / "tests/compatibility/golden/follow.mcap").open("rb") as file:
        schemas = {schema.name: json.loads(schema.data) for schema in make_reader(file).get_summary().schemas.values()}
    expected_paths = list(list_leaf_paths(schemas["thigmo.Tick"]))
    assert list(list_leaf_paths(TICK))[: len(expected_paths)] == expected_paths
    assert SCHEMAS["/camera"].schema == schemas["foxglove.CompressedImage"]


def test_contact_fields_are_regressor_channels():
    assert list(ContactFields.__annotations__) == list(FIELDS.values())
