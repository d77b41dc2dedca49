"""Bundles that clients upload: received into memory, checked by a child process, and kept across restarts.

The supervisor must keep its heartbeat while the arm moves, so only the child and a worker thread wait on the disk.
"""

import hashlib
import os
import shutil
import subprocess
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Literal

import msgspec
from msgspec import field

from thigmo.daemon.config.loader import get_state_directory
from thigmo.daemon.config.schema import Config
from thigmo.daemon.protocol.replies import Reply
from thigmo.daemon.system import libc, processes
from thigmo.daemon.transport import endpoints
from thigmo.models.bundle import FILES, MANIFEST
from thigmo.models.io.outputs import write_atomic
from thigmo.realtime.errors import CommandRejectedError, ThigmoError

MAX_UPLOAD_BYTES = 128 * 2**20
UPLOAD_IDLE_TIMEOUT_S = 10.0
CHECK_TIMEOUT_S = 120.0
_RECORD_FILE_NAME = "deployed.json"
_DIRECTORY_PREFIX = "bundle-"
_DIRECTORY_ID_BYTES = 6
_DIRECTORY_PATTERN = _DIRECTORY_PREFIX + "[0-9a-f]" * (2 * _DIRECTORY_ID_BYTES)


class _DeploymentRecord(msgspec.Struct):
    """The content of `deployed.json`."""

    format_version: Literal[1] = field(name="format_version")
    directory_name: str = field(name="folder")
    # The configured bundle at the time of deployment. A change to it is a later choice, and overrides the deployment.
    configured_bundle_id: str = field(name="instead_of")


class BundleDeployer:
    """Takes one upload at a time through `receive_chunk`, `start_check`, `poll_check`, `finish` and `poll_reply`."""

    def __init__(self, config: Config, cleanup: ExitStack) -> None:
        # A bundle that was deployed for recorded frames must never be loaded for an arm.
        self._directory = get_state_directory(config) / ("replay" if config.replay else "camera")
        self._configured_bundle_id = _compute_bundle_id(config.bundle)
        self._cleanup = cleanup
        self._has_directory_lock = False
        self._files: dict[str, IO[bytes]] = {}
        self._uploader_id = b""
        self._last_activity_s = 0.0
        self._validator: subprocess.Popen[bytes] | None = None
        self._candidate_directory: Path | None = None
        self._disk_worker = cleanup.enter_context(ThreadPoolExecutor(1))
        self._commit: Future[Reply] | None = None
        cleanup.callback(self.discard)

    def get_current_bundle(self) -> str | None:
        """Return the directory of the deployed bundle that this daemon should start with, if there is one."""
        path = self._directory / _RECORD_FILE_NAME
        try:
            record = msgspec.json.decode(path.read_bytes(), type=_DeploymentRecord)
        except FileNotFoundError, NotADirectoryError:
            return None
        except msgspec.DecodeError as error:
            raise ThigmoError(f"{path} is damaged; delete it to use the configured bundle") from error
        if record.configured_bundle_id != self._configured_bundle_id:
            return None
        return str(self._directory / record.directory_name)

    def receive_chunk(self, client_id: bytes, file_name: str, offset: int, data: bytes) -> int:
        """Append `data` at `offset` in `file_name`, and return the upload's size in bytes so far.

        The manifest's first chunk begins a new upload.
        """
        is_other_upload_active = self._files and client_id != self._uploader_id and not self._is_upload_abandoned()
        if self._candidate_directory or self._commit or is_other_upload_active:
            raise CommandRejectedError("busy", "another bundle is being uploaded or checked")
        if file_name not in FILES:
            raise CommandRejectedError("bad_argument", f"upload: file must be one of {', '.join(FILES)}")
        if file_name == MANIFEST and offset == 0:
            self.discard()
        elif client_id != self._uploader_id or not self._files:
            raise CommandRejectedError("bad_argument", f"upload: begin with {MANIFEST} at offset 0")

        self._uploader_id = client_id
        self._last_activity_s = time.monotonic()
        if file_name not in self._files:
            self._files[file_name] = os.fdopen(libc.create_memory_file("thigmo-upload"), "w+b", buffering=0)
        expected_offset = self._files[file_name].tell()
        if offset != expected_offset:
            raise CommandRejectedError(
                "bad_argument", f"upload: the next offset in {file_name} is {expected_offset}, not {offset}"
            )
        total_bytes = len(data) + sum(file.tell() for file in self._files.values())
        if total_bytes > MAX_UPLOAD_BYTES:
            self.discard()
            raise CommandRejectedError("too_large", f"an upload must be at most {MAX_UPLOAD_BYTES >> 20} MB")
        self._files[file_name].write(data)
        return total_bytes

    def start_check(self, client_id: bytes, is_arm_moving: bool) -> None:
        """Start the child that checks the upload of `client_id`. This reads the disk, so the arm must be at rest."""
        if self._candidate_directory or self._commit:
            raise CommandRejectedError("busy", "another bundle is being checked")
        if client_id != self._uploader_id or not self._files:
            raise CommandRejectedError("not_ready", "upload a bundle's files first")
        if is_arm_moving:
            self.discard()
            raise CommandRejectedError(
                "busy", "a bundle is deployed only while the daemon is idle, and the arm is moving"
            )
        self._lock_directory()
        self._candidate_directory = self._directory / f"{_DIRECTORY_PREFIX}{os.urandom(_DIRECTORY_ID_BYTES).hex()}"
        self._last_activity_s = time.monotonic()
        descriptors = {name: file.fileno() for name, file in self._files.items()}
        self._validator = processes.spawn(
            "thigmo.daemon.supervisor.bundle_validator",
            str(self._candidate_directory),
            job=msgspec.json.encode(descriptors),
            pass_fds=tuple(descriptors.values()),
            stdout=subprocess.PIPE,
        )

    def poll_check(self) -> str | None:
        """Return the directory of a bundle that has just passed its check, or raise for one that has just failed.

        This also discards an abandoned upload.
        """
        validator = self._validator
        if validator is None:
            if self._files and not self._candidate_directory and self._is_upload_abandoned():
                self.discard()
            return None
        if validator.poll() is None:
            if time.monotonic() - self._last_activity_s < CHECK_TIMEOUT_S:
                return None
            raise CommandRejectedError("bad_bundle", f"the check of the bundle took more than {CHECK_TIMEOUT_S:g} s")
        self._validator = None
        assert validator.stdout
        with validator.stdout as output:
            cause = output.read().decode(errors="replace").strip()
        if validator.returncode:
            raise CommandRejectedError("bad_bundle", cause or "the bundle crashed the process that checked it")
        return str(self._candidate_directory)

    def finish(self, reply: Reply) -> None:
        """Keep the bundle if `reply` is a success, or else delete it. `poll_reply` then gives the final reply."""
        accepted_directory = self._candidate_directory if reply.ok else None
        if accepted_directory:
            self._candidate_directory = None
        self.discard()
        self._commit = self._disk_worker.submit(self._commit_bundle, accepted_directory, reply)

    def poll_reply(self) -> Reply | None:
        """Return the reply to `deploy`, once, when the worker thread has recorded or deleted the bundle."""
        if self._commit is None or not self._commit.done():
            return None
        commit, self._commit = self._commit, None
        return commit.result()

    def discard(self) -> None:
        """Drop the upload and its check. This returns at once, and the worker thread releases their resources."""
        if self._files or self._validator or self._candidate_directory:
            self._disk_worker.submit(_delete_upload, self._files, self._validator, self._candidate_directory)
        self._files = {}
        self._validator = None
        self._candidate_directory = None

    def _lock_directory(self) -> None:
        if self._has_directory_lock:
            return
        try:
            endpoints.acquire_lock(f"the state directory {self._directory}", self._cleanup)
        except ThigmoError as error:
            raise CommandRejectedError("not_ready", f"{error}; give each daemon its own state_dir") from None
        self._has_directory_lock = True

    def _commit_bundle(self, bundle_directory: Path | None, reply: Reply) -> Reply:
        if bundle_directory is None:
            return reply
        record = _DeploymentRecord(1, bundle_directory.name, self._configured_bundle_id)
        try:
            write_atomic(self._directory / _RECORD_FILE_NAME, msgspec.json.encode(record))
        except OSError as error:
            return Reply.from_error(
                CommandRejectedError("not_ready", f"the bundle is in use, but will not survive a restart: {error}")
            )
        for directory in self._directory.glob(_DIRECTORY_PATTERN):
            if directory != bundle_directory:
                shutil.rmtree(directory, ignore_errors=True)
        return reply

    def _is_upload_abandoned(self) -> bool:
        return time.monotonic() - self._last_activity_s > UPLOAD_IDLE_TIMEOUT_S


def _delete_upload(
    files: dict[str, IO[bytes]], validator: subprocess.Popen[bytes] | None, directory: Path | None
) -> None:
    if validator:
        processes.terminate(validator, 0)
        assert validator.stdout
        validator.stdout.close()
    if directory:
        shutil.rmtree(directory, ignore_errors=True)
    for file in files.values():
        file.close()


def _compute_bundle_id(bundle: str | None) -> str:
    """Return the SHA-256 of the manifest in the directory `bundle`, or else its path, or `shipped` for None."""
    if not bundle:
        return "shipped"
    with suppress(OSError):
        return hashlib.sha256(Path(bundle, MANIFEST).read_bytes()).hexdigest()
    return bundle
