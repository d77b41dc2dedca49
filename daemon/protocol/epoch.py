"""The epoch: a random token that a motion command must quote, so that a stale request cannot move the arm."""

import os


def generate_epoch() -> str:
    """Return a new epoch, as 16 hexadecimal digits."""
    return os.urandom(8).hex()
