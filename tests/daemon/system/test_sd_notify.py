import os
import signal
import socket

import pytest

from thigmo.daemon.system.sd_notify import SystemdNotifier


def test_notifier_reaches_abstract_socket(runtime_directory, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{runtime_directory}/notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{runtime_directory}/notify")
        systemd.settimeout(30)
        SystemdNotifier().send("READY=1")
        assert systemd.recv(4096) == b"READY=1"


@pytest.mark.slow
def test_watchdog_is_fed_only_while_ticks_advance(start_daemon, frames, runtime_directory, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", f"{runtime_directory}/notify")
    monkeypatch.setenv("WATCHDOG_USEC", "400000")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"{runtime_directory}/notify")
        systemd.settimeout(30)

        def receive_until(expected):
            messages = []
            while (message := systemd.recv(4096)) != expected:
                messages.append(message)
                assert len(messages) < 300, f"no {expected} among {set(messages)}"
            return messages

        daemon = start_daemon("--replay", frames[0])
        assert b"WATCHDOG=1" not in receive_until(b"READY=1")
        for _ in range(2):
            receive_until(b"WATCHDOG=1")
        os.kill(daemon.client.status()["loop_pid"], signal.SIGSTOP)
        receive_until(b"STATUS=fault: loop_lost")
        systemd.settimeout(0.5)
        with pytest.raises(TimeoutError):
            systemd.recv(4096)
        systemd.settimeout(30)
        daemon.client.reset()
        receive_until(b"WATCHDOG=1")
        daemon.process.terminate()
        receive_until(b"STOPPING=1")
        assert daemon.process.wait(30) == 0
