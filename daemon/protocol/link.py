"""The private messages between the supervisor and the loop process, which always run the same version."""

from enum import StrEnum

from msgspec import Struct

from thigmo.daemon.protocol.commands import Command
from thigmo.daemon.protocol.replies import LoopSettings, Reply
from thigmo.daemon.protocol.status import DeviceHealth, LoopInfo

# Each message from the loop process is a `Topic` or a `LinkEvent`, this separator, and a msgpack payload.
SEPARATOR = b" "


class LinkEvent(StrEnum):
    """The messages from the loop process that are not published."""

    READY = "ready"  # A `LoopReady`, sent once after the first tick.
    HEALTH = "health"  # A `DeviceHealth`.
    REPLY = "reply"  # A `LoopReply`.
    FAILED = "failed"  # The message of the error that ends the process.


class LoopRequest(Struct, array_like=True):
    """`client_id` is the ZeroMQ identity of the client's socket."""

    request_id: int
    client_id: bytes
    command: Command


class LoopReply(Struct, array_like=True):
    request_id: int
    reply: Reply


class LoopReady(Struct):
    info: LoopInfo
    settings: LoopSettings
    health: DeviceHealth
