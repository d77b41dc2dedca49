"""The Dobot Magician's serial protocol, on pydobot's `Message`: AA AA, length, ID, control, parameters, checksum.

This module adds what pydobot lacks: a correct checksum, and finding messages in a byte stream.
"""

from enum import IntEnum

from pydobot.message import Message

# Values of the control byte.
READ = 0
WRITE = 1
QUEUED = 3

_HEADER = b"\xaa\xaa"
_LENGTH_OFFSET = 2
_PAYLOAD_OFFSET = 3
# The payload always holds the ID and the control byte.
_MIN_PAYLOAD_BYTES = 2
_MAX_PAYLOAD_BYTES = 255


class CommandId(IntEnum):
    """The commands that the driver uses. pydobot's own enumeration has no forced stop."""

    GET_POSE = 10
    ALARMS = 20
    SET_LINEAR_SPEEDS = 81
    SET_SPEED_RATIOS = 83
    MOVE = 84
    START_QUEUE = 240
    PAUSE_QUEUE = 241
    FORCE_STOP = 242
    CLEAR_QUEUE = 245
    GET_COMPLETED_INDEX = 246


def build_message(command_id: int, control: int, params: bytes = b"") -> Message:
    """Return a pydobot message with the given command ID, control byte and packed parameters."""
    message = Message()
    message.id = command_id
    message.ctrl = control
    message.params = params
    return message


def encode_message(message: Message) -> bytes:
    """Return the bytes of `message`. pydobot's checksum is replaced, because it is wrong for 2 of its 256 values."""
    message.refresh()
    message.checksum = -(message.id + message.ctrl + sum(message.params)) % 256
    return bytes(message.bytes())


def pop_message(buffer: bytearray) -> Message | None:
    """Remove and return the first complete message with a valid checksum, or return None. Noise is discarded.

    The protocol has no escaping, so the header's bytes can also occur inside a message.
    """
    first_incomplete = None
    start = buffer.find(_HEADER)
    while start >= 0:
        length_index = start + _LENGTH_OFFSET
        payload_bytes = buffer[length_index] if length_index < len(buffer) else _MAX_PAYLOAD_BYTES
        end = start + _PAYLOAD_OFFSET + payload_bytes + 1
        if end > len(buffer):
            if first_incomplete is None:
                first_incomplete = start
            # After a stray AA, the header's second byte is read as the length. Otherwise the message is still arriving.
            if payload_bytes != _HEADER[0]:
                break
        elif payload_bytes >= _MIN_PAYLOAD_BYTES and sum(buffer[start + _PAYLOAD_OFFSET : end]) % 256 == 0:
            message = Message(bytes(buffer[start:end]))
            del buffer[:end]
            return message
        start = buffer.find(_HEADER, start + 1)
    # The last byte is retained because it may be the first half of a header.
    del buffer[: -1 if first_incomplete is None else first_incomplete]
    return None
