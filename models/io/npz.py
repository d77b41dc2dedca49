"""Read and write .npz files, without pickled objects and with a limit on the unpacked size."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thigmo.realtime.errors import ThigmoError

Arrays = dict[str, NDArray[Any]]


def read_npz(path: Path, max_bytes: int) -> Arrays:
    """Return the arrays in `path` by name. Raise `ThigmoError` if it is invalid or unpacks to over `max_bytes`."""
    if not path.is_file():
        raise ThigmoError(f"{path} is not a file")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > max_bytes:
                raise ThigmoError(f"{path} unpacks to more than the limit of {max_bytes >> 20} MB")
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name)) for name in archive.namelist()
            }
    except (zipfile.BadZipFile, zlib.error, TokenError, EOFError, MemoryError, RuntimeError, ValueError) as error:
        if "allow_pickle" in str(error):
            raise ThigmoError(
                f"{path} holds pickled objects, which could run code. Save plain arrays, and pad short taps with NaN"
            ) from error
        raise ThigmoError(f"{path} is not a readable .npz file: {error}") from error


def encode_npz(arrays: Mapping[str, Any]) -> bytes:
    """Return the content of an .npz file that holds `arrays`."""
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **arrays)
    return content.getvalue()
