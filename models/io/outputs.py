"""The one routine that writes files: atomically, with one writer at a time, and never over an input.

`write_atomic` and `open_atomic` replace the program's own state. `Outputs` writes what a user's command produces.
"""

import fcntl
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Literal

from thigmo.realtime.errors import ThigmoError

# One line of checksums for each output in its directory that a later run of the same command may replace.
LEDGER_NAME = ".thigmo-outputs"

type ReplaceOwn = Literal["never", "same_inputs", "always"]
type _FileId = tuple[int, int]


class OutputError(ThigmoError, OSError):
    """A path was rejected, or could not be written. The message names its path and the cause."""


def write_atomic(path: Path, content: bytes | str, *, mode: int | None = None) -> None:
    """Replace `path` with `content`, as `open_atomic` does. Text is encoded as UTF-8."""
    with open_atomic(path, mode=mode) as file:
        file.write(_encode(content))


@contextmanager
def open_atomic(path: Path, *, mode: int | None = None) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` when the block ends; an exception leaves `path` unchanged.

    Missing directories are created, and a second writer waits for the first. `mode` gives the permission bits; by
    default a replaced file keeps its own. Raises `OutputError`.
    """
    with _open_replacement(path, mode=mode, blocking=True) as file:
        yield file


def write_directory_atomic(path: Path, contents: Mapping[str, bytes], *, replace: bool) -> None:
    """Create the directory `path` with `contents` by file name. One that is not empty is deleted only if `replace`."""
    with report_write_errors(path):
        destination = path.resolve()
        destination.parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=f".{destination.name}.", dir=destination.parent))
        new, old = staging / "new", staging / "old"
        try:
            new.mkdir()
            for name, content in contents.items():
                with (new / name).open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
            if replace and destination.exists():
                destination.rename(old)
            new.rename(destination)
        finally:
            if old.exists() and not destination.exists():
                old.rename(destination)
            shutil.rmtree(staging)


class Outputs:
    """The files that one run of a command writes.

    `command` is its name, such as "pca report". `inputs` are the files and directories that it reads (None is
    skipped): these are never replaced, under any name. Another existing file is replaced only if `force` is set, or if
    it is an unmodified output of the same command and `replace_own` allows that: "never" for measurements and models,
    "same_inputs" for a study's results, and "always" for results that are cheap to compute again.
    """

    def __init__(
        self,
        command: str,
        *,
        force: bool = False,
        inputs: Iterable[Path | None] = (),
        replace_own: ReplaceOwn = "never",
    ) -> None:
        self.command = command
        self.force = force
        self.replace_own = replace_own
        self.inputs = tuple(path for path in inputs if path is not None)
        self._written_files: dict[Path, _FileId | None] = {}
        self._ledgers: dict[Path, dict[str, set[str]]] = {}

    def check(self, *paths: Path | None) -> None:
        """Raise `OutputError` unless each of `paths` (None is skipped) may be written. Call it before long work."""
        destinations = set()
        for path in filter(None, paths):
            with report_write_errors(path):
                if _is_stream(path):
                    continue
                if (destination := path.resolve()) in destinations:
                    raise OutputError(f"{path} is given for two outputs; choose another path for one of them")
                destinations.add(destination)
                if destination.exists():
                    self._check_existing_file(path, destination)
                check_writable(path)

    def write(self, path: Path, content: bytes | str, *, mode: int | None = None) -> None:
        """Check `path`, and replace it atomically with `content`. Text is encoded as UTF-8."""
        with self.open(path, mode=mode) as file:
            file.write(_encode(content))

    @contextmanager
    def open(self, path: Path, *, mode: int | None = None) -> Iterator[BinaryIO]:
        """Check `path`, and yield a binary file as `open_atomic` does. A second writer is rejected."""
        self.check(path)
        with _open_replacement(path, mode=mode, blocking=False, before_rename=self._register_output) as file:
            yield file

    def create_log(self, path: Path) -> BinaryIO:
        """Check `path`, and return it empty and unbuffered, for a file that must be readable while it grows.

        Every other writer is rejected until the caller closes the file.
        """
        with self.open(path) as file:
            descriptor = os.dup(file.fileno())  # The duplicate shares the lock.
        return os.fdopen(descriptor, "wb", buffering=0)

    def _check_existing_file(self, path: Path, destination: Path) -> None:
        if destination.is_dir():
            raise OutputError(f"{path} is a directory; give the path of a file")
        file_id = _get_file_id(destination)
        if file_id in self._input_file_ids:
            raise OutputError(f"{path} is an input of `thigmo {self.command}`; choose another output path")
        if _is_locked(destination):
            raise OutputError(f"{path} is being written by another process; stop it, or choose another output path")
        if self._written_files.get(destination) == file_id:
            return
        earlier_inputs = self._find_earlier_inputs(destination)
        if not earlier_inputs and file_id in self._input_directory_file_ids:
            raise OutputError(
                f"{path} is in a directory that `thigmo {self.command}` reads, and may be an input; "
                "choose another output path, or delete the file"
            )
        if self.force:
            return
        if not earlier_inputs or self.replace_own == "never":
            raise OutputError(f"{path} exists; pass --force to replace it")
        if self.replace_own == "same_inputs" and self._inputs_checksum not in earlier_inputs:
            raise OutputError(f"{path} exists, and was written for other inputs; pass --force to replace it")

    def _find_earlier_inputs(self, destination: Path) -> set[str]:
        """Return a checksum of the inputs of each run of this command that wrote the content of `destination`."""
        if (directory := destination.parent) not in self._ledgers:
            self._ledgers[directory] = _read_ledger(directory)
        ledger = self._ledgers[directory]
        return ledger.get(self._hash_output(destination.name, destination), set()) if ledger else set()

    def _register_output(self, path: Path, temporary_path: Path) -> None:
        # Another process may have written `path` between the first check and the lock.
        self.check(path)
        destination = path.resolve()
        self._written_files[destination] = _get_file_id(temporary_path)
        if self.replace_own != "never" or not self._input_directories.isdisjoint(destination.parents):
            checksum = self._hash_output(destination.name, temporary_path)
            if self._inputs_checksum not in self._ledgers.get(destination.parent, {}).get(checksum, ()):
                with (destination.parent / LEDGER_NAME).open("a") as ledger:
                    ledger.write(f"{checksum} {self._inputs_checksum}\n")

    def _hash_output(self, name: str, content_path: Path) -> str:
        prefix = os.fsencode(f"{self.command}\0{name}\0")
        with content_path.open("rb") as file:
            return hashlib.file_digest(file, lambda: hashlib.sha256(prefix)).hexdigest()[:32]

    @cached_property
    def _inputs_checksum(self) -> str:
        paths = sorted(os.fsencode(path.resolve()) for path in self.inputs)
        return hashlib.sha256(b"\0".join(paths)).hexdigest()[:16]

    @cached_property
    def _input_file_ids(self) -> set[_FileId | None]:
        return {_get_file_id(path) for path in self.inputs}

    @cached_property
    def _input_directories(self) -> set[Path]:
        return {path.resolve() for path in self.inputs if path.is_dir()}

    @cached_property
    def _input_directory_file_ids(self) -> set[_FileId | None]:
        """Identify everything below the input directories, through symbolic links too."""
        file_ids: set[_FileId | None] = set()
        pending = list(self._input_directories)
        while pending:
            if (file_id := _get_file_id(path := pending.pop())) not in file_ids:
                file_ids.add(file_id)
                with suppress(NotADirectoryError, PermissionError, FileNotFoundError):
                    pending.extend(path.iterdir() if file_id else ())
        return file_ids


def check_writable(path: Path) -> None:
    """Raise `OutputError` unless an entry can be created at `path`. Nothing is created."""
    directory = next(parent for parent in path.resolve().parents if parent.exists())
    if not directory.is_dir():
        raise OutputError(f"cannot write {path}: {directory} is not a directory")
    if not os.access(directory, os.W_OK | os.X_OK):
        raise OutputError(f"cannot write {path}: the directory {directory} is not writable")


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Turn an `OSError` of the block, such as a full disk, into an `OutputError` that names `path`."""
    try:
        yield
    except OutputError, BrokenPipeError:
        raise
    except OSError as error:
        failure = OutputError(f"cannot write {path}: {error.strerror or error}")
        failure.errno = error.errno
        raise failure from error


@contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """Reject every other writer of `path`, which may be a directory, during the block."""
    with report_write_errors(path):
        lock_path, descriptor = _lock_destination(path, blocking=False)
    try:
        yield
    finally:
        lock_path.unlink(missing_ok=True)
        os.close(descriptor)


@contextmanager
def _open_replacement(
    path: Path, *, mode: int | None, blocking: bool, before_rename: Callable[[Path, Path], None] | None = None
) -> Iterator[BinaryIO]:
    with report_write_errors(path):
        if _is_stream(path):
            with path.open("wb") as stream:
                yield stream
            return
        destination = path.resolve()
        temporary_path, descriptor = _lock_destination(path, blocking, 0o666 if mode is None else mode)
        try:
            os.ftruncate(descriptor, 0)
            # Some libraries close the file that they are given, which must not release the lock.
            with os.fdopen(descriptor, "w+b", closefd=False) as file:
                yield file
            if mode is None and destination.exists():
                mode = stat.S_IMODE(destination.stat().st_mode)
            if mode is not None and mode != stat.S_IMODE(os.fstat(descriptor).st_mode):
                os.fchmod(descriptor, mode)
            os.fsync(descriptor)
            if before_rename:
                before_rename(path, temporary_path)
            temporary_path.replace(destination)
        except BaseException:
            temporary_path.unlink(missing_ok=True)
            raise
        finally:
            os.close(descriptor)


def _lock_destination(path: Path, blocking: bool, mode: int = 0o666) -> tuple[Path, int]:
    """Return the temporary file of `path`, and a descriptor with its exclusive lock. A killed writer's is reused."""
    destination = path.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = destination.with_name(f".{destination.name}.part")
    while True:
        descriptor = os.open(temporary_path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, mode)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
        except BaseException as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                raise OutputError(f"{path} is being written by another process") from None
            raise
        status = os.fstat(descriptor)
        if _get_file_id(temporary_path) == (status.st_dev, status.st_ino):
            return temporary_path, descriptor
        os.close(descriptor)  # The previous holder of the lock has renamed or deleted this file.


def _is_locked(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _is_stream(path: Path) -> bool:
    """A pipe, or a device such as /dev/stdout, has no content to protect and must not be replaced by a file."""
    return path.is_fifo() or path.is_char_device()


def _get_file_id(path: Path) -> _FileId | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _read_ledger(directory: Path) -> dict[str, set[str]]:
    ledger: dict[str, set[str]] = {}
    with suppress(FileNotFoundError):
        for line in (directory / LEDGER_NAME).read_text(errors="replace").splitlines():
            output_checksum, _, inputs_checksum = line.partition(" ")
            ledger.setdefault(output_checksum, set()).add(inputs_checksum)
    return ledger


def _encode(content: bytes | str) -> bytes:
    return content.encode(errors="surrogateescape") if isinstance(content, str) else content
