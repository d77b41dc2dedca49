"""The loop process's end of its link to the supervisor: requests come in, and replies and telemetry go out."""

from collections import deque
from collections.abc import Callable
from functools import partial

import msgspec
import zmq

from thigmo.daemon.protocol.codec import encode_message
from thigmo.daemon.protocol.commands import MAX_PENDING_COMMANDS, Command
from thigmo.daemon.protocol.link import SEPARATOR, LinkEvent, LoopReply, LoopRequest
from thigmo.daemon.protocol.messages import Topic
from thigmo.daemon.protocol.replies import CommandResult, PendingResult, Reply
from thigmo.daemon.transport.endpoints import Socket
from thigmo.realtime.errors import CommandRejectedError

# Every request that the supervisor lets wait, and a stop behind them.
_MAX_REQUESTS_PER_TICK = MAX_PENDING_COMMANDS + 1
_REQUEST_DECODER = msgspec.msgpack.Decoder(LoopRequest)
# pyzmq is faster with plain integers than with its enum members.
_EVENTS = int(zmq.EVENTS)
_POLLIN = int(zmq.POLLIN)
_NOBLOCK = int(zmq.NOBLOCK)


class SupervisorLink:
    """No method blocks. `dropped_count` counts the sends that failed because the supervisor's queue was full."""

    def __init__(self, socket: Socket) -> None:
        self.dropped_count = 0
        self._socket = socket
        self._deferred_request: LoopRequest | None = None
        self._pending_results: dict[int, PendingResult] = {}
        self._unsent_replies: deque[LoopReply] = deque()

    def send(self, kind: Topic | LinkEvent, message: object) -> bool:
        """Queue `message` for the supervisor, and return whether the queue accepted it."""
        try:
            self._socket.send(kind.encode() + SEPARATOR + encode_message(message), _NOBLOCK)
        except zmq.Again:
            self.dropped_count += 1
            return False
        return True

    def serve_requests(
        self, execute: Callable[[Command, bytes], CommandResult | PendingResult], is_idle: Callable[[], bool]
    ) -> None:
        """Poll the unfinished commands, and pass a bounded number of new ones to `execute` with their client's ID."""
        for request_id, poll_result in list(self._pending_results.items()):
            self._run_handler(request_id, poll_result)
        for index in range(_MAX_REQUESTS_PER_TICK):
            if (request := self._receive_request()) is None:
                return
            # Loading is slow, so a stop that came just before it must reach the arm first, at the end of this tick.
            if index > 0 and request.command.spec.loads_model and is_idle():
                self._deferred_request = request
                return
            self._run_handler(request.request_id, partial(execute, request.command, request.client_id))

    def send_replies(self) -> None:
        """Send the replies to finished commands. Those that the queue does not accept are kept for the next call."""
        while self._unsent_replies and self.send(LinkEvent.REPLY, self._unsent_replies[0]):
            self._unsent_replies.popleft()

    def _receive_request(self) -> LoopRequest | None:
        if request := self._deferred_request:
            self._deferred_request = None
            return request
        if int(self._socket.get(_EVENTS)) & _POLLIN:
            return _REQUEST_DECODER.decode(self._socket.recv())
        return None

    def _run_handler(self, request_id: int, handler: Callable[[], CommandResult | PendingResult | None]) -> None:
        try:
            result = handler()
        except CommandRejectedError as error:
            reply = Reply.from_error(error)
        else:
            if result is None:
                return
            if callable(result):
                self._pending_results[request_id] = result
                return
            reply = Reply.from_result(result)
        self._pending_results.pop(request_id, None)
        self._unsent_replies.append(LoopReply(request_id, reply))
