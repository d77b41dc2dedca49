"""Each topic's JSON schema, generated from its message struct, for Foxglove and the CSV export.

Foxglove accepts no references and only one type for each field, so `msgspec.json.schema` cannot be used. A union is
described by its first member, and any field may also be null.
"""

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct, inspect

from thigmo.daemon.protocol.messages import Input, SetupMessage, Tick
from thigmo.daemon.recording.preview_encoder import PREVIEWS

Schema = dict[str, Any]
_Integer = Annotated[int, Meta(extra_json_schema={"type": "integer"})]


class SequenceGap(Struct):
    """The range of sequence numbers, inclusive, that are missing from `topic`."""

    first: int
    last: int
    topic: str


class Timestamp(Struct):
    sec: _Integer
    nsec: _Integer


class CompressedImage(Struct):
    """Foxglove's `foxglove.CompressedImage`."""

    timestamp: Timestamp
    frame_id: str
    data: bytes
    format: str


class NamedSchema(NamedTuple):
    name: str
    schema: Schema


def derive_schema(message_type: type) -> Schema:
    """Return the JSON schema of the msgspec type `message_type`."""
    return _convert_type(inspect.type_info(message_type))


def list_leaf_paths(schema: Schema, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yield the keys that lead to each field of `schema` that is not an object, after the prefix `path`."""
    for name, field in schema["properties"].items():
        if "properties" in field:
            yield from list_leaf_paths(field, (*path, name))
        else:
            yield (*path, name)


def _convert_type(info: inspect.Type) -> Schema:
    match info:
        case inspect.Metadata(type=inner, extra_json_schema=overrides):
            return _convert_type(inner) | (overrides or {})
        case inspect.UnionType(types=types):
            return _convert_type(next(member for member in types if not isinstance(member, inspect.NoneType)))
        case inspect.TypedDictType(cls=cls):
            # msgspec sorts a TypedDict's fields, but the CSV export's columns must keep their declared order.
            properties = {name: derive_schema(annotation) for name, annotation in cls.__annotations__.items()}
            return {"type": "object", "properties": properties}
        case inspect.StructType(fields=fields):
            return {"type": "object", "properties": {field.encode_name: _convert_type(field.type) for field in fields}}
        case inspect.DictType():
            return {"type": "object", "properties": {}}
        case inspect.NamedTupleType(fields=fields):
            return {"type": "array", "items": _merge_item_schemas([_convert_type(field.type) for field in fields])}
        case (
            inspect.TupleType(item_types=(item, *_))
            | inspect.VarTupleType(item_type=item)
            | inspect.ListType(item_type=item)
        ):
            return {"type": "array", "items": _convert_type(item)}
        case inspect.BytesType():
            return {"type": "string", "contentEncoding": "base64"}
        case inspect.StrType() | inspect.LiteralType(values=(str(), *_)):
            return {"type": "string"}
        case inspect.BoolType():
            return {"type": "boolean"}
        case inspect.IntType() | inspect.FloatType() | inspect.LiteralType():
            return {"type": "number"}
    raise TypeError(f"no JSON schema is defined for {info}")


def _merge_item_schemas(schemas: list[Schema]) -> Schema:
    """Foxglove takes one schema for all items of an array, so an array of objects lists the properties of each."""
    if schemas[0]["type"] != "object":
        return schemas[0]
    properties = {name: field for schema in schemas for name, field in schema["properties"].items()}
    return {"type": "object", "properties": properties}


TICK = derive_schema(Tick)
_IMAGE = NamedSchema("foxglove.CompressedImage", derive_schema(CompressedImage))
SCHEMAS: dict[str, NamedSchema] = {
    "/tick": NamedSchema("thigmo.Tick", TICK),
    "/input": NamedSchema("thigmo.Input", derive_schema(Input)),
    "/setup": NamedSchema("thigmo.Setup", derive_schema(SetupMessage)),
    "/gap": NamedSchema("thigmo.Gap", derive_schema(SequenceGap)),
    **{f"/{name}": _IMAGE for name in PREVIEWS},
}
