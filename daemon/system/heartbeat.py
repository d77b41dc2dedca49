"""The heartbeat between the supervisor and the loop process. It is in shared memory, so that no queue can delay it."""

import mmap
import os
import time
from enum import IntEnum

from thigmo.daemon.system import libc

# One float64 timestamp for each side.
_SIZE_BYTES = 16
# A gap this long between a process's own updates is a pause, which may have stalled the other process too, as happens
# on a busy virtual machine. The other process's silence is then counted from the end of the pause.
_MIN_PAUSE_S = 0.025
_MAX_EXCUSED_S = 0.25


class HeartbeatSide(IntEnum):
    """The values are indices into the shared memory."""

    SUPERVISOR = 0
    LOOP = 1


def create_heartbeat_file() -> int:
    """Return the descriptor of a new shared memory file, which each side passes to `Heartbeat`."""
    descriptor = libc.create_memory_file("thigmo-heartbeat")
    os.ftruncate(descriptor, _SIZE_BYTES)
    return descriptor


class Heartbeat:
    """One side's view of the heartbeat."""

    def __init__(self, descriptor: int, side: HeartbeatSide) -> None:
        self._timestamps_s = memoryview(mmap.mmap(descriptor, _SIZE_BYTES)).cast("d")
        self._local_index = int(side)
        self._peer_index = 1 - side
        self._resumed_s = self._timestamps_s[self._local_index] = time.monotonic()

    def update(self) -> float:
        """Write this side's timestamp, and return the monotonic time at which the other side last counted as alive."""
        now_s = time.monotonic()
        peer_s = self._timestamps_s[self._peer_index]
        if now_s - self._timestamps_s[self._local_index] > _MIN_PAUSE_S:
            self._resumed_s = now_s
        self._timestamps_s[self._local_index] = now_s
        return max(peer_s, min(self._resumed_s, peer_s + _MAX_EXCUSED_S))
