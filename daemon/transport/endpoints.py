"""Endpoints: their defaults, how clients discover them, and the locks that keep each one to a single daemon."""

import hashlib
import os
import re
import socket
import stat
from contextlib import ExitStack
from pathlib import Path

import zmq

from thigmo.realtime.errors import ThigmoError

_SOCKET_NAME = "daemon"
# The capacity of `sockaddr_un.sun_path`, without its terminator.
_MAX_PATH_BYTES = 107
# Sockets get the mode 0o660, so that only their owner and group can connect.
_SOCKET_UMASK = 0o117

Socket = zmq.Socket[bytes]


def get_default_command_endpoint() -> str:
    """Return an endpoint in systemd's runtime directory, or else in a private directory that is created if needed."""
    if systemd_directory := os.environ.get("RUNTIME_DIRECTORY"):
        return f"ipc://{systemd_directory}/{_SOCKET_NAME}"
    directory = _get_user_directory()
    directory.mkdir(mode=0o750, exist_ok=True)
    if not _is_private(directory):
        raise ThigmoError(f"{directory} can be changed by another user; remove it, or pass --commands")
    return f"ipc://{directory}/{_SOCKET_NAME}"


def get_service_directory() -> Path:
    """Return the directory of the systemd service's sockets."""
    return Path(os.environ.get("THIGMO_SERVICE_FOLDER", "/run/thigmo"))


def find_running_daemons() -> list[str]:
    """Return the default command endpoints, this user's and the service's, that accept connections."""
    directories = [get_service_directory()]
    if _is_private(_get_user_directory()):
        directories.insert(0, _get_user_directory())
    paths = [directory / _SOCKET_NAME for directory in directories]
    return [f"ipc://{path}" for path in paths if _is_listening(path)]


def derive_endpoint(command_endpoint: str, name: str) -> str:
    """Return the default for the endpoint `name`: an IPC path with that suffix, or a free port on the same address."""
    if command_endpoint.startswith("ipc://"):
        return f"{command_endpoint}.{name}"
    address, _, _ = command_endpoint.rpartition(":")
    return f"{address}:*"


def bind(target: Socket, endpoint: str, cleanup: ExitStack) -> str:
    """Bind `target` to `endpoint`, and return the resolved endpoint. `cleanup` removes an IPC socket's file."""
    if re.fullmatch(r"ipc://[^@*].*", endpoint):
        path = Path(endpoint.removeprefix("ipc://")).resolve()
        _reserve_path(path, cleanup)
        endpoint = f"ipc://{path}"
    elif not (re.fullmatch(r"tcp://[^/]+:(\d+|\*)", endpoint) and target.curve_server):
        raise ThigmoError(f"cannot listen on {endpoint}: use ipc://PATH, or tcp://ADDRESS:PORT with keys")
    previous_umask = os.umask(_SOCKET_UMASK)
    try:
        target.bind(endpoint)
    except zmq.ZMQError as error:
        raise ThigmoError(f"cannot listen on {endpoint}: {os.strerror(error.errno or 0)}") from error
    finally:
        os.umask(previous_umask)
    return target.getsockopt_string(zmq.LAST_ENDPOINT)


def acquire_lock(resource_name: str, cleanup: ExitStack) -> None:
    """Hold a machine-wide lock on `resource_name` until `cleanup` exits, or raise if another process holds it.

    The lock is an abstract socket, so the kernel releases it when this process dies.
    """
    lock = cleanup.enter_context(socket.socket(socket.AF_UNIX))
    try:
        lock.bind("\0thigmo-" + hashlib.sha256(os.fsencode(resource_name)).hexdigest())
    except OSError as error:
        raise ThigmoError(f"another thigmo daemon holds {resource_name}") from error


def _reserve_path(path: Path, cleanup: ExitStack) -> None:
    """Raise unless `path` is free. ZeroMQ deletes whatever is at a path that it binds, even a live socket or a file."""
    if len(bytes(path)) > _MAX_PATH_BYTES:
        raise ThigmoError(f"cannot listen on {path}: a socket's path must be at most {_MAX_PATH_BYTES} bytes")
    acquire_lock(f"ipc://{path}", cleanup)
    if path.exists() and (not path.is_socket() or _is_listening(path)):
        raise ThigmoError(f"cannot listen on {path}: a file or another program's socket already has that path")
    cleanup.callback(path.unlink, missing_ok=True)


def _get_user_directory() -> Path:
    runtime_directory = os.environ.get("XDG_RUNTIME_DIR")
    return Path(runtime_directory, "thigmo") if runtime_directory else Path(f"/tmp/thigmo-{os.getuid()}")


def _is_private(directory: Path) -> bool:
    try:
        status = directory.lstat()
    except OSError:
        return False
    is_writable_by_others = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not is_writable_by_others


def _is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return len(bytes(path)) <= _MAX_PATH_BYTES and probe.connect_ex(bytes(path)) == 0
