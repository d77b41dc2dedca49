"""The Python client. docs/protocol.md describes each command and its result."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import msgpack

from thigmo.daemon.protocol.arrays import decode_array
from thigmo.daemon.protocol.codec import Message
from thigmo.daemon.protocol.command_fields import UPLOAD_CHUNK_BYTES
from thigmo.daemon.protocol.commands import COMMANDS, CommandSpec
from thigmo.daemon.protocol.states import is_at_rest
from thigmo.daemon.transport.client_transport import NoReplyError, Transport, ZmqTransport
from thigmo.daemon.transport.endpoints import Socket
from thigmo.realtime.errors import ThigmoError

_POLL_S = 0.01
# After a backlog this long, more old ticks may be queued in the daemon or the network, where a poll cannot see them.
_MAX_BACKLOG_COUNT = 100
# An unknown command is still sent, so that the daemon can reject it with its own list of commands.
_UNKNOWN_COMMAND = CommandSpec()


class DaemonError(ThigmoError):
    """A command failed. `code` is the protocol's error code, or `no_reply`, and `message` is the text after it."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message


class Client:
    """A connection to a daemon, for use by one thread. Each command returns its result or raises `DaemonError`.

    Motions other than `tap` return as soon as the daemon accepts them; `wait` blocks until the motion ends.

    The client fetches the epoch before its first motion and keeps it. So after a fault, or another client's stop or
    retract, a running script cannot restart the arm: its motions fail with `stale_epoch` until it calls `reset`.
    """

    def __init__(
        self,
        commands: str | None = None,
        timeout_s: float = 2.0,
        key: str | Path | None = None,
        server_key: str | Path | None = None,
        *,
        transport: Transport | None = None,
    ) -> None:
        """Connect to the endpoint `commands`, by default that of the running daemon, and wait `timeout_s` for replies.

        TCP needs the files of your secret `key` and the daemon's public `server_key`, which default to $THIGMO_KEY and
        $THIGMO_SERVER_KEY. A `transport` replaces the ZeroMQ connection, for example with a simulation.
        """
        try:
            self._transport = transport or ZmqTransport(commands, timeout_s, key, server_key)
        except NoReplyError as error:
            raise DaemonError("no_reply", str(error)) from None
        self.endpoint = self._transport.endpoint
        self._timeout_s = timeout_s
        self._epoch: str | None = None
        # The ID of this client's latest motion, or of the daemon's latest when the epoch was fetched or the job began.
        self._motion_id = 0
        # Whether `wait` has yet to report the outcome of that motion.
        self._is_outcome_pending = False
        # Whether a `stopping_on_exit` block is open, and whether this client has started a motion in it.
        self._is_in_job = False
        self._has_job_moved = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection. This does not stop a motion that is in progress."""
        self._transport.close()

    def status(self) -> Message:
        """Return the daemon's state, latest measurements and settings."""
        return self.request("status")

    def follow(self) -> Message:
        """Start to descend, find an edge and follow it for one lap."""
        return self.request("follow")

    def touch_off(self) -> Message:
        """Start to indent the surface below the tip once, to measure the bundle's depth offset."""
        return self.request("touch_off")

    def tap(self, **fields: float | bool) -> Message:
        """Tap the object below the tip, and return the PCA model's `what` and `where` once the tip has lifted.

        `fields` are any of `top_mm`, `depth_mm`, `active`, `max_taps` and `raw`.
        """
        return _decode_array_field(self.request("tap", **fields), "series")

    def move(self, **fields: float) -> Message:
        """Start a straight move to any of `x_mm`, `y_mm`, `z_mm` and `r_deg`, optionally at `speed_mm_s`."""
        return self.request("move", **fields)

    def velocity(self, **fields: float) -> Message:
        """Move at any of `x_mm_s`, `y_mm_s`, `z_mm_s` and `r_deg_s`. The command expires after 100 ms."""
        return self.request("velocity", **fields)

    def retract(self, **fields: float) -> Message:
        """End any motion and start to lift the tip, by `distance_mm` or 10 mm."""
        return self.request("retract", **fields)

    def task(self, name: str, /, **options: float | bool | str) -> Message:
        """Start the task `name`, such as one of the config's `plugins`, with `options` as its arguments."""
        return self.request("task", name=name, options=options)

    def stop(self) -> Message:
        """Halt the arm. The daemon never rejects this command."""
        return self.request("stop")

    def reset(self) -> Message:
        """Clear a latched fault. The arm does not move."""
        return self.request("reset")

    def set(self, **fields: float | bool | str | None) -> Message:
        """Change keys of the config's [following] table. None restores the default `speed_mm_s` or `indentation_mm`."""
        return self.request("set", **fields)

    def tare(self) -> Message:
        """Zero the force sensor, and return its `offset`, `noise_n` and `threshold_n`."""
        return self.request("tare")

    def relight(self) -> Message:
        """Make the current illumination the reference for frame checks. The force sensor must show no contact."""
        return self.request("relight")

    def load(self, bundle: str | Path | None = None, **other: str | Path) -> Message:
        """Load the directory `bundle`, or the model file given as `pca` or `regressor`, until the daemon restarts."""
        paths = {kind: str(Path(path).absolute()) for kind, path in {"bundle": bundle, **other}.items() if path}
        return self.request("load", **paths)

    def deploy(self, bundle: str | Path) -> Message:
        """Upload the directory `bundle` for the daemon to validate, load and keep. This waits for the arm to rest."""
        from thigmo.models.bundle import read_bundle

        files = read_bundle(Path(bundle)).serialize_files()
        while not is_at_rest(self.status()["state"]):
            self.sleep(_POLL_S)
        for name, content in files.items():
            for offset in range(0, len(content), UPLOAD_CHUNK_BYTES):
                self.request("upload", file=name, offset=offset, data=content[offset : offset + UPLOAD_CHUNK_BYTES])
        return self.request("deploy")

    def snapshot(self, size_px: int | None = None) -> Message:
        """Return the latest frame as the NumPy array `image`, with the pose and force at its capture.

        With `size_px`, the image is the frame's crop, resized to a square of that many pixels.
        """
        return _decode_array_field(self.request("snapshot", size_px=size_px), "image")

    def contour(self) -> Message:
        """Return the latest lap's measured edge: rows of x, y and z as `points_mm`, and the lap's `ending`."""
        return self.request("contour")

    def wait(self, timeout_s: float = float("inf")) -> Message:
        """Return the status once the arm is idle, with the `outcome` of this client's motion.

        Raises `DaemonError`: `fault`; `stale_epoch` if another client interrupted the motion; `busy` after `timeout_s`.
        A client that has no motion of its own waits for the one in progress.
        """
        deadline_s = time.monotonic() + timeout_s
        status = self.status()
        epoch = self._epoch or status["epoch"]
        motion_id = self._motion_id if self._is_outcome_pending else None
        while True:
            _raise_if_interrupted(status, epoch, motion_id)
            if status["state"] == "idle":
                self._is_outcome_pending = False
                return status
            if time.monotonic() > deadline_s:
                raise DaemonError("busy", f"still {status['state']} after {timeout_s:g} s")
            self.sleep(_POLL_S)
            status = self.status()

    def require_uninterrupted(self) -> None:
        """Raise as `wait` does if there was a fault, a stop or another client's motion since this client's last.

        Call it after a measurement and before storing it, since the arm may have left the commanded pose.
        """
        if self._epoch is None:
            self._fetch_epoch()
        _raise_if_interrupted(self.status(), self._epoch, self._motion_id)

    def sleep(self, seconds: float) -> None:
        """Wait for `seconds` on the daemon's clock, which in a lock-step simulation is not real time."""
        self._transport.sleep(seconds)

    @contextmanager
    def stopping_on_exit(self) -> Iterator[None]:
        """Run the block as one job. Any exception, Ctrl-C, `sys.exit`, SIGTERM or SIGHUP in it stops the arm.

        Any motion of another client cancels the job, even between two of its own: its next motion raises
        `stale_epoch`. Only Ctrl-C then stops the arm, so that the job's exit does not halt an operator's retract.
        """
        was_in_job = self._is_in_job
        if not was_in_job:
            self._start_job()
        try:
            with _exit_on_termination_signals():
                yield
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) or self._is_stop_needed(error):
                self.stop()
            raise
        finally:
            self._is_in_job = was_in_job

    def ticks(self, every_tick: bool = False) -> Iterator[Message]:
        """Yield the latest tick's telemetry, skipping ticks that arrived while the caller was busy.

        With `every_tick`, for a logger, none is skipped until ZeroMQ's queues are full, which leaves a gap in `seq`.
        """
        while True:
            with self.subscribe("telemetry", b"tick") as subscriber:
                while True:
                    if not subscriber.poll(round(self._timeout_s * 1e3)):
                        raise DaemonError("no_reply", f"no telemetry for {self._timeout_s:g} s")
                    parts = subscriber.recv_multipart() if every_tick else _receive_latest(subscriber)
                    if parts is None:
                        break  # A new subscription has no backlog.
                    _, payload = parts
                    yield msgpack.unpackb(payload)

    def subscribe(self, name: str, topic: bytes = b"") -> Socket:
        """Return a SUB socket on the endpoint `name`, `telemetry` or `images`, for `topic` or else every topic."""
        return self._transport.subscribe(self.status()["endpoints"][name], topic)

    def request(self, cmd: str, **fields: Any) -> Message:
        """Send the command `cmd` with `fields`, adding the epoch to a motion, and return the result."""
        spec = COMMANDS.get(cmd, _UNKNOWN_COMMAND)
        if spec.moves_arm and "epoch" not in fields:
            fields["epoch"] = self._epoch or self._fetch_epoch()
            # An operator's `ctl retract --wait` is a job too, and must not lose a race with the job that it interrupts.
            if self._is_in_job and (self._has_job_moved or cmd != "retract"):
                fields["after_motion"] = self._motion_id
        try:
            reply = self._transport.exchange({"cmd": cmd, **fields}, spec.extra_timeout_s)
        except NoReplyError as error:
            raise DaemonError("no_reply", str(error)) from None
        if not reply["ok"]:
            if spec.replies_when_done and reply["error"]["code"] == "not_ready":
                self._record_failed_motion(cmd)
            raise DaemonError(reply["error"]["code"], reply["error"]["message"])

        result = dict(reply["result"])
        if spec.moves_arm:
            self._epoch = result["epoch"]
            self._motion_id = result["motion_id"]
            self._is_outcome_pending = not spec.replies_when_done
            self._has_job_moved = True
        elif spec.clears_client_epoch:
            self._epoch = None
            self._is_outcome_pending = False
        return result

    def _fetch_epoch(self) -> str:
        status = self.status()
        self._epoch = status["epoch"]
        self._motion_id = status["motion_id"]
        return str(status["epoch"])

    def _start_job(self) -> None:
        status = self.status()
        self._epoch = self._epoch or status["epoch"]
        if self._motion_id != status["motion_id"]:
            self._motion_id = status["motion_id"]
            self._is_outcome_pending = False
        self._is_in_job = True
        self._has_job_moved = False

    def _record_failed_motion(self, cmd: str) -> None:
        """Record the ID of a motion that started and then failed, since an error reply has no `motion_id`."""
        status = self.status()
        if status["motion_id"] == self._motion_id + 1 and status["motion_command"] == cmd:
            self._motion_id = status["motion_id"]
            self._is_outcome_pending = False

    def _is_stop_needed(self, error: BaseException) -> bool:
        """Return whether a job that ends with `error` may have left the arm moving. If that is unknown, return True."""
        error_code = error.code if isinstance(error, DaemonError) else None
        if error_code == "no_reply":
            return True
        try:
            status = self.status()
        except DaemonError:
            return True
        if self._epoch not in (None, status["epoch"]):
            return False  # A stop, a fault or a retract has already ended the job's motion.
        if isinstance(error, ThigmoError) and status["state"] == "idle":
            return False  # No request is in flight, and a stop would only cancel other clients' epochs.
        is_own_motion = self._has_job_moved and status["motion_id"] == self._motion_id
        return is_own_motion or error_code not in ("stale_epoch", "busy")


def _raise_if_interrupted(status: Message, epoch: str | None, motion_id: int | None) -> None:
    if fault := status["fault"]:
        raise DaemonError("fault", f"{fault['code']}: {fault['message']}")
    if status["epoch"] != epoch:
        raise DaemonError("stale_epoch", "the motion was stopped, or interrupted by a retract or a fault")
    if motion_id not in (None, status["motion_id"]):
        raise DaemonError("stale_epoch", f"another client's {status['motion_command']} has since moved the arm")


def _receive_latest(subscriber: Socket) -> list[bytes] | None:
    """Return the last queued message, or None if more than `_MAX_BACKLOG_COUNT` are queued."""
    for _ in range(_MAX_BACKLOG_COUNT):
        parts = subscriber.recv_multipart()
        if not subscriber.poll(0):
            return parts
    return None


@contextmanager
def _exit_on_termination_signals() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into `SystemExit`, unless the program handles or ignores them itself."""

    def raise_exit(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    with ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) == signal.SIG_DFL:
                    previous_handler = signal.signal(number, raise_exit)
                    cleanup.callback(signal.signal, number, previous_handler)
        yield


def _decode_array_field(result: Message, key: str) -> Message:
    if encoded := result.get(key):
        result[key] = decode_array(encoded)
    return result
