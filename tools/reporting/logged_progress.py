"""Progress on standard error: bars on a terminal, and one line per 10% in a log."""

import sys
from collections.abc import Iterable

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

_LOG_STEP_PERCENT = 10


class LoggedProgress(Progress):
    def __init__(self) -> None:
        # The last percentage that was logged, by task ID.
        self._logged_percent: dict[int, int] = {}
        super().__init__(
            "{task.description}",
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            console=Console(stderr=True),
            refresh_per_second=4,
            redirect_stdout=False,
        )

    def get_renderables(self) -> Iterable[RenderableType]:
        if sys.stderr.isatty():
            return super().get_renderables()
        for task in self.tasks:
            percent = int(task.percentage // _LOG_STEP_PERCENT) * _LOG_STEP_PERCENT
            if self._logged_percent.get(task.id) != percent:
                self._logged_percent[task.id] = percent
                remaining_min = (task.time_remaining or 0) / 60
                estimate = f", about {remaining_min:.0f} min left" if remaining_min >= 1 else ""
                print(f"{task.description}: {percent}%{estimate}", file=sys.stderr, flush=True)
        return []
