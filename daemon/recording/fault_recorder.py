"""The flight recorder: buffers the last seconds of the loop's messages, and saves them after a fault."""

import subprocess
import sys
import threading
import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

import msgpack
import structlog

_HISTORY_S = 10.0
_MAX_BUFFERED_BYTES = 64 * 2**20
# The save is delayed by this much, so that the recording includes the arm's stop.
_POST_FAULT_S = 0.5
_SAVE_TIMEOUT_S = 10.0

log = structlog.get_logger()


class BufferedMessage(NamedTuple):
    time_s: float
    topic: str
    payload: bytes


class _ScheduledSave(NamedTuple):
    due_s: float
    fault_code: str


class FaultRecorder:
    """Saves recordings in `directory`. The supervisor must keep its heartbeat, so a child process writes them."""

    def __init__(self, directory: Path) -> None:
        # The latest fault's recording, once it is written.
        self.saved_path: str | None = None
        self._directory = directory
        self._messages: deque[BufferedMessage] = deque()
        self._buffered_bytes = 0
        self._scheduled_save: _ScheduledSave | None = None
        self._save_thread: threading.Thread | None = None

    def record(self, topic: str, payload: bytes) -> None:
        """Buffer an encoded message, and drop the oldest ones beyond the limits on age and size."""
        now_s = time.monotonic()
        self._messages.append(BufferedMessage(now_s, topic, payload))
        self._buffered_bytes += len(payload)
        while self._messages[0].time_s < now_s - _HISTORY_S or self._buffered_bytes > _MAX_BUFFERED_BYTES:
            self._buffered_bytes -= len(self._messages.popleft().payload)

    def record_fault(self, fault_code: str) -> None:
        """Schedule a save named after `fault_code`, unless one is already scheduled."""
        self.saved_path = None
        if self._scheduled_save is None:
            self._scheduled_save = _ScheduledSave(time.monotonic() + _POST_FAULT_S, fault_code)

    def save_if_due(self) -> None:
        """Start the scheduled save in the background, if it is due and the previous one has finished."""
        is_due = self._scheduled_save and time.monotonic() > self._scheduled_save.due_s
        if is_due and not (self._save_thread and self._save_thread.is_alive()):
            self._start_scheduled_save()

    def close(self) -> None:
        """Finish the running save, and then the scheduled one."""
        self._wait_for_save()
        self._start_scheduled_save()
        self._wait_for_save()

    def _wait_for_save(self) -> None:
        if self._save_thread:
            self._save_thread.join(_SAVE_TIMEOUT_S)

    def _start_scheduled_save(self) -> None:
        if self._scheduled_save:
            arguments = (self._scheduled_save.fault_code, list(self._messages))
            self._scheduled_save = None
            self._save_thread = threading.Thread(target=self._save_messages, args=arguments)
            self._save_thread.start()

    def _save_messages(self, fault_code: str, messages: list[BufferedMessage]) -> None:
        unix_offset_s = time.time() - time.monotonic()
        command = [sys.executable, "-P", "-m", "thigmo.daemon.recording.fault_writer", str(self._directory), fault_code]
        try:
            with subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
            ) as child:
                assert child.stdin
                for time_s, topic, payload in messages:
                    child.stdin.write(msgpack.packb((time_s + unix_offset_s, topic, payload)))
                stdout, _ = child.communicate()
            # The child prints the recording's path, or the cause of its failure.
            output = stdout.decode(errors="replace").strip()
            if child.returncode:
                raise OSError(output)
        except OSError as error:
            log.error("could not save the fault's recording", cause=str(error))
            return
        self.saved_path = output
        log.info("fault recording saved", file=output)
