"""The Linux calls that Python's standard library lacks."""

import ctypes
import os
import signal

_LIBC = ctypes.CDLL(None, use_errno=True)
# Resolved here, because `set_parent_death_signal` runs between fork and exec, where the dynamic linker is not safe.
_PRCTL = _LIBC.prctl
_PR_SET_PDEATHSIG = 1
_PR_SET_TIMERSLACK = 29
# Lock current and future pages, but each only on first access: locking entire libraries would triple the memory use.
_MCL_CURRENT_FUTURE_ONFAULT = 7
_MFD_CLOEXEC = 1


def set_parent_death_signal(number: signal.Signals) -> None:
    """Make the kernel send the signal `number` to this process when the thread that created it exits."""
    _PRCTL(_PR_SET_PDEATHSIG, int(number), 0, 0, 0)


def minimize_timer_slack() -> None:
    """Set the calling thread's timer slack to 1 ns, so that the kernel does not extend its sleeps."""
    _PRCTL(_PR_SET_TIMERSLACK, 1, 0, 0, 0)


def lock_all_pages() -> bool:
    """Keep this process's memory from being swapped out, and return whether that succeeded."""
    return bool(_LIBC.mlockall(_MCL_CURRENT_FUTURE_ONFAULT) == 0)


def create_memory_file(name: str) -> int:
    """Return the descriptor of a new in-memory file. Portable builds of Python lack `os.memfd_create`."""
    descriptor: int = _LIBC.memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number), name)
    return descriptor
