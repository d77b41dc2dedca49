"""The daemon's log. Lines pass through a bounded queue, so that a blocked pipe or a full disk blocks no caller."""

import os
import queue
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import structlog

_MAX_QUEUED_LINES = 1000
_FLUSH_TIMEOUT_S = 1.0
_FLUSH_POLL_S = 0.005
_STDERR_DESCRIPTOR = 2


class _QueuedLogger:
    """A structlog logger whose thread writes to standard error. Lines that exceed the queue are dropped and counted."""

    def __init__(self) -> None:
        self._lines: queue.Queue[str] = queue.Queue(_MAX_QUEUED_LINES)
        self._dropped_count = 0
        threading.Thread(target=self._write_lines, daemon=True).start()

    def enqueue_line(self, line: str) -> None:
        notice = f"({self._dropped_count} lines were dropped)\n" if self._dropped_count else ""
        try:
            self._lines.put_nowait(f"{notice}{line}\n")
            self._dropped_count = 0
        except queue.Full:
            self._dropped_count += 1

    # structlog calls the method that is named after the level.
    info = warning = error = enqueue_line

    def flush(self) -> None:
        deadline_s = time.monotonic() + _FLUSH_TIMEOUT_S
        while self._lines.unfinished_tasks and time.monotonic() < deadline_s:
            time.sleep(_FLUSH_POLL_S)

    def _write_lines(self) -> None:
        while True:
            line = self._lines.get()
            # A blocked write through `sys.stderr` would hold that object's lock, and block other threads.
            with suppress(OSError):
                os.write(_STDERR_DESCRIPTOR, line.encode(errors="replace"))
            self._lines.task_done()


@contextmanager
def start_queued_logging() -> Iterator[None]:
    """Route structlog through the queue. On exit, wait up to 1 s for the queued lines to be written."""
    logger = _QueuedLogger()
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty()),
        ],
        logger_factory=lambda *_: logger,
    )
    try:
        yield
    finally:
        logger.flush()
