"""The supervisor's handle on one loop process: its link, its heartbeat and its termination."""

import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import IO

import msgspec
import structlog
import zmq

from thigmo.daemon.config.schema import Config
from thigmo.daemon.devices.drivers import DeviceError, stop_arm
from thigmo.daemon.protocol.codec import encode_message
from thigmo.daemon.protocol.link import SEPARATOR, LoopRequest
from thigmo.daemon.protocol.messages import FaultFields
from thigmo.daemon.system import processes
from thigmo.daemon.system.heartbeat import Heartbeat, HeartbeatSide, create_heartbeat_file
from thigmo.daemon.transport.endpoints import Socket, bind

# The heartbeat timeout while the arm is at rest. In motion, `limits.max_heartbeat_age_s` applies.
HANG_TIMEOUT_S = 0.5
# The timeout for start-up, which may compile kernels, and for loading a model, which reads from disk.
LOAD_TIMEOUT_S = 120.0
_EXIT_GRACE_S = 5.0
_FINAL_MESSAGE_TIMEOUT_MS = 2
_MAX_MESSAGES_PER_ITERATION = 64

log = structlog.get_logger()


class LoopProcess:
    def __init__(self, config: Config, fault: FaultFields | None) -> None:
        """Start a loop process with `config`, and with `fault` already latched."""
        self._arm = config.arm
        with ExitStack() as cleanup:
            self._link_directory = tempfile.TemporaryDirectory(prefix="thigmo-")
            directory = cleanup.enter_context(self._link_directory)
            # A separate context has its own I/O thread, which a flood of client requests cannot occupy.
            context: zmq.Context[Socket] = cleanup.enter_context(zmq.Context())
            self.link: Socket = cleanup.enter_context(context.socket(zmq.PAIR))
            self.link.linger = 0
            endpoint = bind(self.link, f"ipc://{directory}/loop", cleanup)
            heartbeat_descriptor = create_heartbeat_file()
            cleanup.callback(os.close, heartbeat_descriptor)
            self._heartbeat = Heartbeat(heartbeat_descriptor, HeartbeatSide.SUPERVISOR)
            self._process = processes.spawn(
                "thigmo.daemon.loop.main",
                endpoint,
                str(heartbeat_descriptor),
                job=msgspec.json.encode((config, fault)),
                pass_fds=(heartbeat_descriptor,),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            self._cleanup = cleanup.pop_all()
        threading.Thread(target=_log_output, args=(self._process.stdout,), daemon=True).start()
        self.pid = self._process.pid
        self._is_ready = False
        self._started_s = time.monotonic()

    def mark_ready(self) -> None:
        """Record that the process has run its first tick, and so may hold the arm."""
        self._is_ready = True
        # The link is connected, so its socket file is deleted now, before a SIGKILL could leave it behind.
        self._link_directory.cleanup()

    def send_request(self, request: LoopRequest) -> bool:
        """Queue `request` without blocking, and return whether the link accepted it."""
        with suppress(zmq.Again):
            self.link.send(encode_message(request), zmq.NOBLOCK)
            return True
        return False

    def receive_messages(self) -> Iterator[tuple[str, bytes]]:
        """Yield the kind and the payload of a bounded number of queued messages."""
        with suppress(zmq.Again):
            for _ in range(_MAX_MESSAGES_PER_ITERATION):
                kind, _, payload = self.link.recv(zmq.NOBLOCK).partition(SEPARATOR)
                yield kind.decode(), payload

    def check_health(self, timeout_s: float) -> str | None:
        """Return the cause if the process has exited, or its heartbeat is older than `timeout_s`.

        This also updates the supervisor's own heartbeat, so call it on every iteration.
        """
        last_alive_s = self._heartbeat.update()
        if not self._is_ready:
            last_alive_s = self._started_s
            timeout_s = LOAD_TIMEOUT_S
        exit_status = self._process.poll()
        silence_s = time.monotonic() - last_alive_s
        # Poll briefly, so that a pending `failed` message is read before the exit status is reported.
        if exit_status is not None and not self.link.poll(_FINAL_MESSAGE_TIMEOUT_MS):
            if exit_status < 0:
                return f"the loop was killed by signal {-exit_status}"
            return f"the loop exited with status {exit_status}"
        if silence_s > timeout_s and not self.link.poll(0):
            return f"the loop hung for {silence_s * 1e3:.0f} ms"
        return None

    def close(self, graceful: bool) -> None:
        """Reap the process and stop the arm, or raise `DeviceError`. If `graceful`, it has 5 s to exit by itself."""
        arm = self._arm if self._is_ready else None
        if arm and not graceful:
            self._process.kill()
            # Reaping is slow, so try to stop the arm first. This may fail, or race with a final move command, so it
            # is repeated afterwards.
            with suppress(DeviceError):
                stop_arm(arm)
        exit_status = processes.terminate(self._process, _EXIT_GRACE_S if graceful and self._is_ready else 0)
        self._cleanup.close()
        if arm:
            # A process that exits with status 0 has stopped the arm itself.
            if exit_status != 0:
                stop_arm(arm)
            log.info("arm stopped")


def _log_output(output: IO[bytes]) -> None:
    """Pass what libraries print in the loop process through the log's queue, so that printing cannot block it."""
    with output:
        for line in output:
            log.warning(line.decode(errors="replace").rstrip())
