"""Check plain data against a msgspec type, with errors that name the key and what it allows."""

import re
import reprlib
from collections.abc import Callable
from functools import cache

import msgspec
from msgspec import inspect

from thigmo.realtime.errors import ThigmoError

_MAX_QUOTED_LENGTH = 200
# msgspec's `ValidationError` has no structured fields, so its text is the only source of the path and the cause.
_PATH_SEPARATOR = " - at `$"
_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)
_MISSING_FIELD = re.compile(r"Object missing required field `(.*)`")
_WRONG_VALUE_PREFIXES = ("Expected", "Invalid enum", "Number out of range")
_NUMBER_LIST = re.compile(rb"(?<=: )\[\n[-+\d\s.,e\[\]]*\]")
_get_type_info: Callable[[type], inspect.Type] = cache(inspect.type_info)


def validate[T](data: object, kind: type[T], *, strict: bool = True) -> T:
    """Convert `data` to the type `kind`, or raise `ThigmoError` with the key, its value and what is allowed.

    Unless `strict`, 61.0 and "61" are accepted for an integer, because other programs' files may have them.
    """
    try:
        return msgspec.convert(data, kind, strict=strict, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise ThigmoError(_format_error(str(error), _get_type_info(kind), data)) from None


def encode_readable_json(value: object) -> bytes:
    """Return `value` as indented JSON, with each list of numbers on one line."""
    text = msgspec.json.format(msgspec.json.encode(value))
    return _NUMBER_LIST.sub(lambda match: msgspec.json.format(match[0], indent=0), text) + b"\n"


def _format_error(message: str, node: inspect.Type, data: object) -> str:
    """Rewrite msgspec's `message` about `data`, whose expected type is `node`, in terms of the keys that users see."""
    cause, _, location = message.rpartition(_PATH_SEPARATOR) if _PATH_SEPARATOR in message else (message, "", "")
    path = location.strip(".`")
    for key in re.findall(r"[a-z_]\w*", path):
        node = _get_field_types(node).get(key, node)
    field_types = _get_field_types(node)
    prefix = f"{path}." if path else ""
    if match := _UNKNOWN_FIELD.match(cause):
        return f"unknown key {prefix}{match[1][:_MAX_QUOTED_LENGTH]}; allowed keys: {', '.join(field_types) or 'none'}"
    if match := _MISSING_FIELD.match(cause):
        requirement = f"; it must be {_describe_type(field_types[match[1]])}" if match[1] in field_types else ""
        return f"{prefix}{match[1]} is missing{requirement}"
    if path and cause.startswith(_WRONG_VALUE_PREFIXES):
        return f"{path.partition('[')[0]} must be {_describe_type(node)}{_format_actual_value(data, path)}"
    return f"{path}: {cause}" if path else cause[:_MAX_QUOTED_LENGTH]


def _format_actual_value(data: object, path: str) -> str:
    """Return ", not VALUE" for the scalar at msgspec's `path` in `data`, or nothing if there is no scalar there."""
    for key in re.findall(r"\w+|\.\.\.", path):
        if isinstance(data, dict) and key in data:
            data = data[key]
        elif isinstance(data, list | tuple) and key.isdecimal():
            data = data[int(key)]
        else:
            return ""
    return f", not {reprlib.repr(data)}" if isinstance(data, str | int | float) else ""


def _get_field_types(node: inspect.Type) -> dict[str, inspect.Type]:
    """Return the type of each field by its encoded key, which may differ from its attribute name."""
    if isinstance(node, inspect.UnionType):
        return {key: kind for member in node.types for key, kind in _get_field_types(member).items()}
    if isinstance(node, inspect.StructType | inspect.DataclassType):
        return {field.encode_name: field.type for field in node.fields}
    return {}


def _describe_type(node: inspect.Type) -> str:
    match node:
        case inspect.UnionType():
            return " or ".join(
                _describe_type(member) for member in node.types if not isinstance(member, inspect.NoneType)
            )
        case inspect.StructType():
            return "a table with the keys " + ", ".join(_get_field_types(node))
        case inspect.DictType():
            keys, values = _describe_type(node.key_type), _describe_type(node.value_type)
            return f"a table whose keys are each {keys}, and whose values {values}"
        case inspect.TupleType():
            return f"a list of {len(node.item_types)} values, each {_describe_type(node.item_types[0])}"
        case inspect.LiteralType():
            return "one of " + ", ".join(repr(value) for value in node.values)
        case inspect.IntType() | inspect.FloatType():
            bounds = {"above": node.gt, "at least": node.ge, "at most": node.le}
            limits = " and ".join(f"{words} {bound:g}" for words, bound in bounds.items() if bound is not None)
            noun = "an integer" if isinstance(node, inspect.IntType) else "a number"
            return f"{noun}, {limits}" if limits else noun
        case inspect.BytesType():
            return "binary data"
        case inspect.ListType() | inspect.VarTupleType():
            count = f" of {node.min_length or 0} to {node.max_length}" if node.max_length else ""
            return f"a list{count} whose values are each {_describe_type(node.item_type)}"
        case inspect.BoolType():
            return "true or false"
        case inspect.StrType():
            return "text" + (f" of {node.min_length or 0} to {node.max_length} characters" if node.max_length else "")
    return "a table"
