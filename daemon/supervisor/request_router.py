"""Routes each request to its handler, and matches the loop process's replies to the clients that await them."""

import itertools
import time
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import structlog

from thigmo.daemon.protocol.codec import to_message
from thigmo.daemon.protocol.commands import COMMANDS, MAX_PENDING_COMMANDS, Command, MergePolicy
from thigmo.daemon.protocol.replies import CommandResult, Reply
from thigmo.daemon.transport.rpc_server import ReplyAddress, RpcServer
from thigmo.realtime.errors import CommandRejectedError

_MAX_LOGGED_COMMANDS_PER_S = 20
# Under a flood, a real-time thread that never sleeps starves ZeroMQ's I/O threads, which deliver the next stop. So a
# batch of requests that takes longer than this is followed by a sleep of the same length.
_YIELD_S = 0.0004

log = structlog.get_logger()

# Returns the result, or None if the reply will be sent later. It may raise `CommandRejectedError`.
RequestHandler = Callable[[Command, ReplyAddress], CommandResult | None]


class PendingRequest(NamedTuple):
    """A command that awaits the loop process's reply, and every client that will receive that reply."""

    command: Command
    addresses: list[ReplyAddress]


class RequestRouter:
    def __init__(self, server: RpcServer, handlers: Mapping[str, RequestHandler]) -> None:
        """`handlers` holds a handler for each command name."""
        self._server = server
        self._handlers = handlers
        self._request_ids = itertools.count()
        self._pending: dict[int, PendingRequest] = {}
        self._log_second = 0
        self._log_count = 0

    @property
    def is_loading_model(self) -> bool:
        return any(request.command.spec.loads_model for request in self._pending.values())

    def serve_requests(self) -> None:
        """Pass a bounded batch of requests to their handlers, and send each reply that is known at once."""
        started_s = time.monotonic()
        for command, address in self._server.receive_requests():
            try:
                if (result := self._handlers[command.name](command, address)) is not None:
                    self._server.send_reply(address, Reply.from_result(result))
            except CommandRejectedError as error:
                self._server.send_reply(address, Reply.from_error(error))
        if time.monotonic() - started_s > _YIELD_S:
            time.sleep(_YIELD_S)

    def check_capacity(self, command: Command) -> None:
        """Raise `CommandRejectedError` (`busy`) if too many requests are pending to accept `command`."""
        if not command.spec.is_never_rejected and len(self._pending) >= MAX_PENDING_COMMANDS:
            raise CommandRejectedError("busy", f"{MAX_PENDING_COMMANDS} commands are already waiting")

    def add_pending(self, command: Command, address: ReplyAddress) -> int | None:
        """Record that `address` awaits a reply. Return a new request ID, or None if an existing request serves it."""
        if command.spec.loads_model and self.is_loading_model:
            raise CommandRejectedError("busy", "another bundle or model is being loaded")
        if request := self._find_mergeable_request(command):
            if not command.spec.is_never_rejected and len(request.addresses) >= MAX_PENDING_COMMANDS:
                raise CommandRejectedError(
                    "busy", f"{MAX_PENDING_COMMANDS} {command.name} requests are already waiting"
                )
            request.addresses.append(address)
            return None
        request_id = next(self._request_ids)
        self._pending[request_id] = PendingRequest(command, [address])
        return request_id

    def pop_pending(self, request_id: int) -> PendingRequest:
        """Remove and return the request with `request_id`."""
        return self._pending.pop(request_id)

    def pop_all_pending(self) -> list[PendingRequest]:
        """Remove and return every pending request, oldest first."""
        requests = list(self._pending.values())
        self._pending.clear()
        return requests

    def send_reply(self, command_name: str, addresses: Iterable[ReplyAddress], reply: Reply) -> None:
        """Send the deferred `reply` to all `addresses`, and log it if the log's rate limit allows."""
        for address in addresses:
            self._server.send_reply(address, reply)
        if COMMANDS[command_name].is_logged and self._acquire_log_slot():
            log.info("command", cmd=command_name, **(to_message(reply.error) if reply.error else {}))

    def _find_mergeable_request(self, command: Command) -> PendingRequest | None:
        candidates: Iterable[PendingRequest]
        match command.spec.merge_policy:
            case MergePolicy.NEVER:
                return None
            case MergePolicy.IF_CONSECUTIVE:
                candidates = itertools.islice(reversed(self._pending.values()), 1)
            case MergePolicy.ALWAYS:
                candidates = self._pending.values()
        for request in candidates:
            if request.command.name == command.name and request.command.fields == command.fields:
                return request
        return None

    def _acquire_log_slot(self) -> bool:
        second = int(time.monotonic())
        if second != self._log_second:
            self._log_second = second
            self._log_count = 0
        self._log_count += 1
        return self._log_count <= _MAX_LOGGED_COMMANDS_PER_S
