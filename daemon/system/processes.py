"""Starting and stopping processes. A child never outlives its parent."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

from thigmo.daemon.system import libc

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def install_stop_handlers() -> list[signal.Signals]:
    """Return a list to which each received stop signal is appended, so that a loop can exit between iterations."""
    received_signals: list[signal.Signals] = []
    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, _: received_signals.append(signal.Signals(number)))
    return received_signals


def spawn(
    module: str, *arguments: str, job: bytes = b"", env: Mapping[str, str] = os.environ, **options: Any
) -> subprocess.Popen[bytes]:
    """Run `module` with `arguments` as a child that reads `job` from stdin, and gets SIGTERM if this thread exits.

    The child has its own session, so that Ctrl-C reaches only the parent, which shuts down in the correct order.
    `options` are passed to `subprocess.Popen`.
    """
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        env={**env, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        start_new_session=True,
        preexec_fn=partial(libc.set_parent_death_signal, signal.SIGTERM),
        stdin=subprocess.PIPE,
        **options,
    )
    assert process.stdin
    with process.stdin as stdin:
        stdin.write(job)
    return process


def terminate(process: subprocess.Popen[bytes], grace_s: float) -> int:
    """Send SIGTERM to `process`, then SIGKILL if it still runs after `grace_s`. Return its exit status."""
    process.terminate()
    try:
        return process.wait(grace_s)
    except subprocess.TimeoutExpired:
        process.kill()
        return process.wait()
