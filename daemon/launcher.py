"""Runs a private daemon as a child process, for the demo, the benchmarks and commissioning."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from thigmo.daemon.client import Client, DaemonError
from thigmo.daemon.config.loader import get_state_directory
from thigmo.daemon.config.schema import Config, EndpointConfig
from thigmo.daemon.supervisor.main import serve
from thigmo.daemon.system import processes
from thigmo.realtime.errors import ThigmoError

_READY_POLL_S = 0.05
_EXIT_GRACE_S = 10.0


@contextmanager
def launch_daemon(config: Config, keep_state: bool = False) -> Iterator[tuple[Client, int]]:
    """Start a daemon on private endpoints, and yield a client and the supervisor's process ID once it is ready.

    With `keep_state`, the daemon uses the state directory of `config` instead of a temporary one. Its log is shown only
    if it fails to start.
    """
    with tempfile.TemporaryDirectory(prefix="thigmo-") as directory:
        endpoint = f"ipc://{directory}/daemon"
        log_path = Path(directory, "log")
        state_directory = str(get_state_directory(config)) if keep_state else directory
        private_config = replace(config, endpoints=EndpointConfig(endpoint), state_dir=state_directory)
        with log_path.open("wb") as log_file:
            process = spawn_daemon(private_config, stderr=log_file)
        try:
            if not wait_until_ready(process, endpoint):
                raise ThigmoError(f"the daemon did not start: {log_path.read_text(errors='replace').strip()}")
            with Client(endpoint) as client:
                yield client, process.pid
        finally:
            processes.terminate(process, _EXIT_GRACE_S)


def spawn_daemon(config: Config, **options: Any) -> subprocess.Popen[bytes]:
    """Start a daemon with `config`, and return its supervisor process at once. `options` go to `processes.spawn`."""
    return processes.spawn("thigmo.daemon.launcher", job=msgspec.json.encode(config), **options)


def wait_until_ready(process: subprocess.Popen[bytes], endpoint: str) -> bool:
    """Return True once the daemon replies at `endpoint`, or False if `process` exits first."""
    while process.poll() is None:
        with Client(endpoint, _READY_POLL_S) as client, suppress(DaemonError):
            client.status()
            return True
    return False


if __name__ == "__main__":
    try:
        serve(msgspec.json.decode(sys.stdin.buffer.read(), type=Config))
    except ThigmoError as error:
        sys.exit(str(error))
