"""An append-only CSV file that an interrupted data collection can resume."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from thigmo.models.io.outputs import report_write_errors
from thigmo.realtime.errors import ThigmoError


class CsvJournal:
    """Each append is on the disk when it returns. A failed append leaves no part of its rows in the file."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path = path
        self._file = file

    @property
    def size_bytes(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def append(self, rows: bytes) -> None:
        """Append the encoded `rows` and sync them. Raise `OutputError` on failure, such as a full disk."""
        previous_size_bytes = self.size_bytes
        with report_write_errors(self.path):
            try:
                while rows:
                    rows = rows[self._file.write(rows) :]
                os.fsync(self._file.fileno())
            except BaseException:
                self.truncate(previous_size_bytes)
                raise

    def truncate(self, size_bytes: int) -> None:
        """Discard everything after the first `size_bytes` bytes, such as a row that a kill left incomplete."""
        self._file.truncate(size_bytes)


@contextmanager
def open_csv_journal(path: Path, command_name: str) -> Iterator[CsvJournal]:
    """Open or create the file at `path` and its directory, and hold an exclusive lock on the file.

    If another process holds the lock, raise `ThigmoError` naming `thigmo COMMAND_NAME`.
    """
    with report_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("ab", buffering=0)
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ThigmoError(f"another `thigmo {command_name}` is writing to {path.parent}") from None
        yield CsvJournal(path, file)
