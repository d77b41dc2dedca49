"""CURVE keys, stored in ZeroMQ's certificate files."""

import os
import stat
import tempfile
from pathlib import Path

import zmq.auth
from zmq.utils import z85

from thigmo.models.io.outputs import Outputs, report_write_errors
from thigmo.realtime.errors import ThigmoError

_MAX_FILE_BYTES = 4096
_KEY_BYTES = 32


def generate_keys(stem: Path) -> tuple[Path, Path]:
    """Write a new key pair, and return the paths `stem`.key and `stem`.key_secret.

    An existing file is never replaced. Only the owner can read the secret file.
    """
    public_path = Path(f"{stem}.key")
    secret_path = Path(f"{stem}.key_secret")
    for path in (public_path, secret_path):
        if os.path.lexists(path):
            raise ThigmoError(f"{path} exists; choose another name")
    outputs = Outputs("keygen")
    outputs.check(public_path, secret_path)
    with report_write_errors(secret_path):
        stem.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=stem.parent) as private_directory:
            certificate_paths = zmq.auth.create_certificates(private_directory, "new")
            public_text, secret_text = (Path(path).read_text() for path in certificate_paths)
    # The secret file holds both keys, so a failure between the two writes leaves no public key without its secret.
    outputs.write(secret_path, secret_text, mode=0o600)
    outputs.write(public_path, public_text, mode=0o644)
    return public_path, secret_path


def read_public_key(path: str | Path) -> bytes:
    """Return the Z85-encoded public key in the public or secret certificate at `path`."""
    public_key, _ = _read_certificate(Path(path))
    return public_key


def read_key_pair(path: str | Path) -> tuple[bytes, bytes]:
    """Return the Z85-encoded public and secret keys at `path`. A file that all users can access is rejected."""
    public_key, secret_key = _read_certificate(Path(path))
    if secret_key is None:
        raise ThigmoError(f"{path} holds no secret key; name the file that ends in .key_secret")
    if Path(path).stat().st_mode & stat.S_IRWXO:
        raise ThigmoError(f"any user can open the secret key {path}; run chmod o= on it")
    return public_key, secret_key


def _read_certificate(path: Path) -> tuple[bytes, bytes | None]:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(f"the file is larger than {_MAX_FILE_BYTES} bytes")
        public_key, secret_key = zmq.auth.load_certificate(path)
        if any(len(z85.decode(key)) != _KEY_BYTES for key in (public_key, secret_key or public_key)):
            raise ValueError(f"a key is not {_KEY_BYTES} bytes long")
    except OSError as error:
        raise ThigmoError(f"cannot read the key {path}: {error.strerror or 'it is not a file'}") from error
    except Exception as error:  # The decoder's errors have no narrower common base class.
        raise ThigmoError(f"{path} is not a key from `thigmo keygen`") from error
    return public_key, secret_key
