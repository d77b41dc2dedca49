"""How a `Client` reaches a daemon: the `Transport` interface, and its implementation over ZeroMQ."""

import os
import time
from pathlib import Path
from typing import Protocol

import msgpack
import zmq

from thigmo.daemon.protocol.codec import Message
from thigmo.daemon.transport.endpoints import Socket, find_running_daemons, get_service_directory
from thigmo.realtime.errors import ThigmoError


class NoReplyError(ThigmoError):
    """No daemon replied in time, or none was found. The request will not be executed later."""


class Transport(Protocol):
    """Carries a client's requests to a daemon, which may be another process or a simulation in this one."""

    # The daemon's command endpoint.
    endpoint: str

    def exchange(self, request: Message, extra_timeout_s: float) -> Message:
        """Send `request` and return the reply. Raise `NoReplyError` after the normal timeout plus `extra_timeout_s`."""

    def subscribe(self, endpoint: str, topic: bytes) -> Socket:
        """Return a SUB socket for the topics that start with `topic`, at an `endpoint` from the daemon's status."""

    def sleep(self, seconds: float) -> None:
        """Let `seconds` pass on the daemon's clock."""

    def close(self) -> None: ...


def encode_request(request: Message) -> bytes:
    """Return the msgpack encoding of `request`, in which NumPy's numbers become floats."""
    return bytes(msgpack.packb(request, default=float))


class ZmqTransport:
    """A connection to the command `endpoint`, or if that is None, to the one daemon at a default endpoint.

    A TCP endpoint needs the files of this client's secret `key` and the daemon's public `server_key`.
    """

    def __init__(
        self, endpoint: str | None, timeout_s: float, key: str | Path | None, server_key: str | Path | None
    ) -> None:
        self.endpoint = endpoint or _find_daemon()
        self._timeout_s = timeout_s
        self._key_path = key or os.environ.get("THIGMO_KEY")
        self._server_key_path = server_key or os.environ.get("THIGMO_SERVER_KEY")
        self._socket = self._connect(zmq.DEALER, self.endpoint)

    def exchange(self, request: Message, extra_timeout_s: float) -> Message:
        payload = encode_request(request)
        has_reply = False
        try:
            self._socket.send(payload)
            has_reply = bool(self._socket.poll(round((self._timeout_s + extra_timeout_s) * 1e3)))
        except zmq.Again:
            pass
        finally:
            if not has_reply:
                # Replacing the socket drops the request, so that it is neither executed nor answered late.
                self._socket.close()
                self._socket = self._connect(zmq.DEALER, self.endpoint)
        if not has_reply:
            key_hint = ", or it does not allow this key" if self.endpoint.startswith("tcp://") else ""
            raise NoReplyError(f"no daemon answers at {self.endpoint}{key_hint}")
        return dict(msgpack.unpackb(self._socket.recv()))

    def subscribe(self, endpoint: str, topic: bytes) -> Socket:
        if self.endpoint.startswith("tcp://"):
            # A daemon that is bound to every interface cannot know the address by which this client reaches it.
            address, _, _ = self.endpoint.rpartition(":")
            endpoint = endpoint.replace("tcp://0.0.0.0", address)
        subscriber = self._connect(zmq.SUB, endpoint)
        subscriber.subscribe(topic)
        return subscriber

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def close(self) -> None:
        self._socket.close()

    def _connect(self, socket_type: int, endpoint: str) -> Socket:
        keys = self._read_keys() if endpoint.startswith("tcp://") else None
        socket: Socket = zmq.Context.instance().socket(socket_type)
        if keys:
            socket.curve_publickey, socket.curve_secretkey, socket.curve_serverkey = keys
        socket.linger = 0
        socket.immediate = 1
        socket.sndtimeo = round(self._timeout_s * 1e3)
        try:
            socket.connect(endpoint)
        except zmq.ZMQError as error:
            socket.close()
            raise ThigmoError(f"{endpoint} is not an endpoint such as ipc://PATH or tcp://HOST:PORT") from error
        return socket

    def _read_keys(self) -> tuple[bytes, bytes, bytes]:
        """Return this client's public and secret keys, and the daemon's public key."""
        from thigmo.daemon.transport.curve_keys import read_key_pair, read_public_key

        if not (self._key_path and self._server_key_path):
            raise ThigmoError(
                "TCP needs keys: set THIGMO_KEY to your secret key's file, "
                "and THIGMO_SERVER_KEY to the daemon's public key's file"
            )
        return *read_key_pair(self._key_path), read_public_key(self._server_key_path)


def _find_daemon() -> str:
    match find_running_daemons():
        case [endpoint]:
            return endpoint
        case [] if get_service_directory().is_dir() and not os.access(get_service_directory(), os.X_OK):
            raise NoReplyError("this user may not access the service; join the group thigmo, and log in again")
        case []:
            raise NoReplyError("no daemon is running; start one with `thigmo daemon`, or pass --commands")
        case endpoints:
            raise ThigmoError(f"daemons run at {' and '.join(endpoints)}; choose one with --commands")
