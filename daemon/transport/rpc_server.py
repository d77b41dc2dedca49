"""The daemon's public sockets, with their authentication and their limits on size and rate."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import NamedTuple

import zmq

from thigmo.daemon.config.schema import EndpointConfig
from thigmo.daemon.protocol.codec import MAX_COMMAND_BYTES, Message, decode_request, encode_reply
from thigmo.daemon.protocol.commands import COMMANDS, Command, parse_command
from thigmo.daemon.protocol.messages import Topic
from thigmo.daemon.protocol.replies import Reply
from thigmo.daemon.transport import endpoints
from thigmo.daemon.transport.endpoints import Socket
from thigmo.realtime.errors import CommandRejectedError, ThigmoError

COMMANDS_PER_S = 2000
MAX_PARTS = 8
MAX_UNREAD_BYTES = 64 * 2**20
_BURST_S = 1.0
# Up to this size an oversized command gets an error reply. Above it, ZeroMQ drops the connection.
_DISCONNECT_BYTES = 4 * 2**20
_MAX_SUBSCRIPTION_BYTES = 1024
_RECEIVE_QUEUE_LENGTH = 32
_SEND_QUEUE_LENGTH = 1000
_IMAGE_QUEUE_LENGTH = 500
_MAX_PARTS_PER_ITERATION = 64
# Replies of at least this size count toward `MAX_UNREAD_BYTES`.
_LARGE_REPLY_BYTES = 2**16
# pyzmq is faster with plain integers than with its enum members.
_NOBLOCK = int(zmq.NOBLOCK)
_SEND_MORE = int(zmq.SNDMORE)


class ReplyAddress(NamedTuple):
    """A request's ZeroMQ routing envelope, and the fields that its reply must echo."""

    envelope: list[bytes]
    echoed_fields: Message

    @property
    def client_id(self) -> bytes:
        return self.envelope[0]


class _UnreadReply(NamedTuple):
    client_id: bytes
    size_bytes: int
    tracker: zmq.MessageTracker


class RateLimiter:
    """Limits each client to `COMMANDS_PER_S`, with bursts of one second's worth (the generic cell rate algorithm)."""

    def __init__(self) -> None:
        # For each client that is ahead of the rate, the time at which it no longer will be.
        self._busy_until_s: dict[bytes, float] = {}
        self._last_pruned_s = 0.0

    def acquire(self, client_id: bytes, command_name: str, now_s: float) -> None:
        """Charge the command's cost to `client_id`, or raise `CommandRejectedError` (`too_fast`)."""
        if now_s - self._last_pruned_s > _BURST_S:
            self._last_pruned_s = now_s
            self._busy_until_s = {key: until_s for key, until_s in self._busy_until_s.items() if until_s > now_s}
        cost_s = COMMANDS[command_name].cost / COMMANDS_PER_S
        until_s = max(self._busy_until_s.get(client_id, 0.0), now_s) + cost_s
        if cost_s and until_s > now_s + _BURST_S:
            raise CommandRejectedError(
                "too_fast", f"a client may send {command_name} at most {1 / cost_s:.0f} times a second"
            )
        self._busy_until_s[client_id] = until_s


class RpcServer:
    """Binds the command, telemetry and image sockets. `endpoints` holds their resolved endpoints by name."""

    def __init__(self, config: EndpointConfig, cleanup: ExitStack) -> None:
        self._context: zmq.Context[Socket] = cleanup.enter_context(zmq.Context())
        commands = config.commands or endpoints.get_default_command_endpoint()
        telemetry = config.telemetry or endpoints.derive_endpoint(commands, "telemetry")
        images = config.images or endpoints.derive_endpoint(commands, "images")
        uses_tcp = any(endpoint.startswith("tcp://") for endpoint in (commands, telemetry, images))
        self._key_pair = _start_authenticator(self._context, config, cleanup) if uses_tcp else None
        self.endpoints: dict[str, str] = {}
        self.command_socket = self._bind_socket("commands", zmq.ROUTER, commands, _SEND_QUEUE_LENGTH, cleanup)
        self._telemetry_socket = self._bind_socket("telemetry", zmq.PUB, telemetry, _SEND_QUEUE_LENGTH, cleanup)
        self._image_socket = self._bind_socket("images", zmq.PUB, images, _IMAGE_QUEUE_LENGTH, cleanup)
        self._rate_limiter = RateLimiter()
        # The parts received so far of an incomplete request.
        self._parts: list[bytes] = []
        self._unread_replies: list[_UnreadReply] = []

    def publish(self, topic: str, payload: bytes) -> None:
        """Send an encoded message to the subscribers of `topic`, without blocking."""
        socket = self._telemetry_socket if topic == Topic.TICK else self._image_socket
        socket.send_multipart([topic.encode(), payload])

    def receive_requests(self) -> Iterator[tuple[Command, ReplyAddress]]:
        """Read a bounded number of message parts, yield the valid requests among them, and reject the others.

        ZeroMQ reads from the clients round-robin, so one client cannot delay another's request for long.
        """
        with suppress(zmq.Again):
            for _ in range(_MAX_PARTS_PER_ITERATION):
                part = self.command_socket.recv(_NOBLOCK, copy=False)
                # One part and one byte beyond the limits are enough to detect that they were exceeded.
                if len(self._parts) <= MAX_PARTS:
                    self._parts.append(bytes(part.buffer[: MAX_COMMAND_BYTES + 1]))
                if not part.more:
                    parts, self._parts = self._parts, []
                    if request := self._validate_request(parts):
                        yield request

    def send_reply(self, address: ReplyAddress, reply: Reply) -> None:
        """Send `reply` without blocking. A client with too many large replies unread gets `busy` instead of one."""
        payload = encode_reply(reply, address.echoed_fields)
        for part in address.envelope:
            self.command_socket.send(part, _SEND_MORE)
        if len(payload) < _LARGE_REPLY_BYTES:
            self.command_socket.send(payload)
        elif self._count_unread_bytes(address.client_id) > MAX_UNREAD_BYTES:
            error = CommandRejectedError("busy", f"this client has left {MAX_UNREAD_BYTES >> 20} MB of replies unread")
            self.command_socket.send(encode_reply(Reply.from_error(error), address.echoed_fields))
        elif tracker := self.command_socket.send(payload, copy=False, track=True):
            self._unread_replies.append(_UnreadReply(address.client_id, len(payload), tracker))

    def _count_unread_bytes(self, client_id: bytes) -> int:
        self._unread_replies = [reply for reply in self._unread_replies if not reply.tracker.done]
        return sum(reply.size_bytes for reply in self._unread_replies if reply.client_id == client_id)

    def _validate_request(self, parts: list[bytes]) -> tuple[Command, ReplyAddress] | None:
        # A REQ socket ends its envelope with an empty part. A DEALER socket need not send one.
        envelope_length = parts.index(b"") + 1 if b"" in parts[:-1] else 1
        address = ReplyAddress(parts[:envelope_length], {})
        try:
            if len(parts) > MAX_PARTS:
                raise CommandRejectedError(
                    "too_large", f"a message must have at most {MAX_PARTS} parts, including its envelope"
                )
            message = decode_request(parts[envelope_length:])
            if "id" in message:
                address.echoed_fields["id"] = message["id"]
            command = parse_command(message)
            self._rate_limiter.acquire(address.client_id, command.name, time.monotonic())
        except CommandRejectedError as error:
            self.send_reply(address, Reply.from_error(error))
            return None
        return command, address

    def _bind_socket(self, name: str, socket_type: int, endpoint: str, queue_length: int, cleanup: ExitStack) -> Socket:
        socket: Socket = cleanup.enter_context(self._context.socket(socket_type))
        socket.linger = 0
        socket.maxmsgsize = _DISCONNECT_BYTES if socket_type == zmq.ROUTER else _MAX_SUBSCRIPTION_BYTES
        socket.sndhwm = queue_length
        socket.rcvhwm = _RECEIVE_QUEUE_LENGTH
        if self._key_pair and endpoint.startswith("tcp://"):
            socket.curve_publickey, socket.curve_secretkey = self._key_pair
            socket.curve_server = True
        self.endpoints[name] = endpoints.bind(socket, endpoint, cleanup)
        return socket


class _AllowedKeys(frozenset[bytes]):
    """The public keys of authorized clients, as a credentials provider for pyzmq's authenticator."""

    def callback(self, domain: str, key: bytes) -> bool:
        return key in self


def _start_authenticator(
    context: zmq.Context[Socket], config: EndpointConfig, cleanup: ExitStack
) -> tuple[bytes, bytes]:
    """Return the daemon's key pair. Call this before binding: until then, ZeroMQ accepts any client's key."""
    from zmq.auth.thread import ThreadAuthenticator

    from thigmo.daemon.transport.curve_keys import read_key_pair, read_public_key

    if not (config.secret_key and config.allowed_keys):
        raise ThigmoError("a TCP endpoint needs endpoints.secret_key and endpoints.allowed_keys; see `thigmo keygen`")
    key_pair = read_key_pair(config.secret_key)
    allowed_keys = _AllowedKeys(map(read_public_key, config.allowed_keys))
    authenticator = ThreadAuthenticator(context)
    authenticator.configure_curve_callback("*", allowed_keys)
    authenticator.start()
    cleanup.callback(authenticator.stop)
    return key_pair
