"""Persists a fault across every restart of the daemon, so that only an operator's `reset` clears it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import msgspec
import structlog
from msgspec import field

from thigmo.daemon.protocol.messages import FaultFields
from thigmo.models.io.outputs import write_atomic
from thigmo.realtime.faults import FaultCode
from thigmo.realtime.state_machine import State

FAULT_FILE_NAME = "fault.json"
_DAEMON_LOST = FaultFields(
    FaultCode.DAEMON_LOST.value, "the daemon was killed while the arm moved; check the tip, then reset"
)

log = structlog.get_logger()


class _FaultRecord(msgspec.Struct):
    """The content of `fault.json`."""

    format_version: Literal[1] = field(name="format_version")
    arm_name: str = field(name="arm")
    code: str = field(name="code")
    message: str = field(name="message")


class FaultStore:
    """Keeps a file with the fault that the next daemon for this arm must start with, if this one dies now."""

    def __init__(self, path: Path, arm_name: str | None) -> None:
        """Read `fault` from `path`. A file for another arm is ignored, and with no `arm_name` nothing is stored."""
        self._path = path
        self._arm_name = arm_name
        # The supervisor must keep its heartbeat, so only this thread waits on the disk.
        self._writer = ThreadPoolExecutor(1)
        self.fault = self._read_fault() if arm_name else None
        # Whether `fault` is only a precaution, written because the arm is moving.
        self._is_provisional = False

    def update(self, state: str, fault: FaultFields | None) -> None:
        """Persist `fault`, which is latched or pending. Without one, persist `daemon_lost` unless `state` is idle."""
        self._is_provisional = fault is None and state != State.IDLE.label
        self._store_fault(_DAEMON_LOST if self._is_provisional else fault)

    def close(self, clean: bool) -> None:
        """Finish writing. `clean` means that the arm was stopped normally, which clears only a provisional fault."""
        if clean and self._is_provisional:
            self._store_fault(None)
        self._writer.shutdown()

    def _store_fault(self, fault: FaultFields | None) -> None:
        if self._arm_name and fault != self.fault:
            self.fault = fault
            record = _FaultRecord(1, self._arm_name, fault.code, fault.message) if fault else None
            self._writer.submit(self._write_record, record)

    def _read_fault(self) -> FaultFields | None:
        try:
            record = msgspec.json.decode(self._path.read_bytes(), type=_FaultRecord)
        except FileNotFoundError, NotADirectoryError:
            return None
        except OSError, ValueError, msgspec.DecodeError:
            # The file exists only while there is a fault, so an unreadable one must still block motion.
            return _DAEMON_LOST
        return FaultFields(record.code, record.message) if record.arm_name == self._arm_name else None

    def _write_record(self, record: _FaultRecord | None) -> None:
        try:
            if record is None:
                self._path.unlink(missing_ok=True)
            else:
                self._path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
                write_atomic(self._path, msgspec.json.encode(record))
        except OSError as error:
            log.error("could not update the fault file, so a fault would not survive a restart", cause=str(error))
