"""Real processes and sockets for the tests. Everything listens on loopback or in a private directory."""

import itertools
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgpack
import zmq

from helpers.polling import wait_until
from thigmo.daemon.client import Client

ROOT = Path(__file__).parents[2]
THIGMO = str(Path(sys.executable).with_name("thigmo"))
_DAEMON_INDICES = itertools.count()


def restore_sigint_handler():
    """Restore the default SIGINT handler; background shell jobs inherit `SIG_IGN`."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def list_child_pids(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


class DaemonProcess:
    """Runs `thigmo daemon` with `arguments` for the length of a `with` block. Its socket and log are in `directory`."""

    def __init__(self, directory, *arguments, default_endpoint=False, endpoint=None):
        stem = directory / f"d{next(_DAEMON_INDICES)}"
        self.endpoint = f"ipc://{directory}/thigmo/daemon" if default_endpoint else endpoint or f"ipc://{stem}"
        self._log_path = stem.with_suffix(".log")
        self._arguments = [*map(str, arguments), *([] if default_endpoint else ["--commands", self.endpoint])]

    def __enter__(self):
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen([THIGMO, "daemon", *self._arguments], stderr=log, start_new_session=True)
        wait_until(lambda: "] ready" in self.log or self.process.poll() is not None, 180)
        assert self.process.poll() is None, self.log
        self.endpoint = re.search(r"commands=(\S+)", self.log)[1]
        self.client = Client(self.endpoint, timeout_s=20)
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.terminate()
        self.process.wait(30)

    @property
    def log(self):
        return self._log_path.read_text()

    def wait_for_state(self, state):
        return wait_until(lambda: (status := self.client.status())["state"] == state and status)

    def send_raw(self, *parts, kind=zmq.REQ):
        """Send `parts`, packing those that are not bytes, on a new socket of `kind`. Return the decoded reply."""
        with zmq.Context.instance().socket(kind) as socket:
            socket.linger, socket.rcvtimeo = 0, 20_000
            socket.connect(self.endpoint)
            socket.send_multipart([part if isinstance(part, bytes) else msgpack.packb(part) for part in parts])
            return msgpack.unpackb(socket.recv())
