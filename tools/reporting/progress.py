"""Opens the progress display. It imports rich only then, so that a command's start-up does not pay for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


@contextmanager
def open_progress_bars() -> Iterator[Progress]:
    """Yield a running `Progress` that writes to standard error."""
    from thigmo.tools.reporting.logged_progress import LoggedProgress

    with LoggedProgress() as progress:
        yield progress
