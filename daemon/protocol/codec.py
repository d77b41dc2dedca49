"""Conversion between messages and msgpack bytes. docs/protocol.md is the reference."""

from collections.abc import Mapping
from typing import Any

import msgpack
import msgspec

from thigmo.realtime.errors import CommandRejectedError

MAX_COMMAND_BYTES = 16 * 1024
MAX_COMMAND_DEPTH = 8

# A decoded msgpack map, as clients receive it.
Message = dict[str, Any]


def _convert_numpy_scalar(value: Any) -> object:
    return value.item()


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_convert_numpy_scalar)


def encode_message(message: object) -> bytes:
    """Return the msgpack encoding of a struct or a built-in value. Text that is not valid Unicode gets `?` marks."""
    try:
        return _ENCODER.encode(message)
    except UnicodeEncodeError:
        # A file name that is not UTF-8 must not stop the daemon.
        return _pack_builtins(_to_builtins(message))


def encode_reply(reply: msgspec.Struct, echoed_fields: Mapping[str, object]) -> bytes:
    """Return the msgpack encoding of `reply`, with `echoed_fields` exactly as `decode_request` returned them."""
    return _pack_builtins({**to_message(reply), **echoed_fields})


def to_message(*parts: msgspec.Struct | Message) -> Message:
    """Return one map of the fields of all `parts`, under their wire keys."""
    message: Message = {}
    for part in parts:
        message |= _to_builtins(part)
    return message


def decode_request(parts: list[bytes]) -> Message:
    """Return the map in a request's message `parts`, or raise `CommandRejectedError` (`malformed` or `too_large`)."""
    if len(parts) != 1:
        raise CommandRejectedError("malformed", f"a command must be one message part, not {len(parts)}")
    if len(parts[0]) > MAX_COMMAND_BYTES:
        raise CommandRejectedError("too_large", f"a command must be at most {MAX_COMMAND_BYTES} bytes")
    try:
        message = msgpack.unpackb(parts[0])
    except ValueError, TypeError, OverflowError, msgpack.UnpackException:
        message = None
    if not isinstance(message, dict):
        raise CommandRejectedError(
            "malformed", 'a command must be one msgpack map with text keys, such as {"cmd": "status"}'
        )
    if _is_nested_deeper(message, MAX_COMMAND_DEPTH):
        raise CommandRejectedError("too_large", f"a command must be nested at most {MAX_COMMAND_DEPTH} levels deep")
    return message


def _to_builtins(value: object) -> Any:
    return msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=_convert_numpy_scalar)


def _pack_builtins(value: object) -> bytes:
    return bytes(msgpack.packb(value, unicode_errors="replace"))


def _is_nested_deeper(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_is_nested_deeper(item, depth - 1) for item in items)
