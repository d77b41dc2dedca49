"""Read a file's checksum, or its settings within a size limit."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from thigmo.realtime.errors import ThigmoError


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of the file `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_settings[T](path: Path, parse: Callable[[str], T], max_bytes: int = 2**20) -> T:
    """Return `parse` of the UTF-8 text in `path`, which may have up to `max_bytes`. Every error names `path`."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise ThigmoError(f"larger than the limit of {max_bytes >> 20} MB")
        return parse(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ThigmoError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (ThigmoError, ValueError, RuntimeError) as error:
        raise ThigmoError(f"{path}: {error}") from error
