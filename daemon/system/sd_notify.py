"""systemd's notification protocol: readiness, status text and the watchdog."""

import os
import socket
import time
from contextlib import suppress

_KEEPALIVES_PER_TIMEOUT = 4


class SystemdNotifier:
    """Sends notifications to `$NOTIFY_SOCKET`, and does nothing if that variable is unset."""

    def __init__(self) -> None:
        name = os.environ.get("NOTIFY_SOCKET", "")
        # A leading @ denotes Linux's abstract socket namespace.
        self._address = "\0" + name[1:] if name.startswith("@") else name
        watchdog_timeout_s = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6
        self._keepalive_period_s = watchdog_timeout_s / _KEEPALIVES_PER_TIMEOUT
        self._last_keepalive_s = 0.0

    def send(self, message: str) -> None:
        """Send `message`, such as `READY=1`, without blocking. Errors are ignored."""
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection, suppress(OSError):
                connection.sendto(message.encode(errors="replace"), socket.MSG_DONTWAIT, self._address)

    def on_tick(self) -> None:
        """Send the watchdog's keep-alive if one is due."""
        if self._keepalive_period_s and time.monotonic() - self._last_keepalive_s > self._keepalive_period_s:
            self._last_keepalive_s = time.monotonic()
            self.send("WATCHDOG=1")
