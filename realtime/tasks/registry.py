"""The tasks that the `task` command can start by name."""

from typing import TYPE_CHECKING

from thigmo.realtime.registry import Registry

if TYPE_CHECKING:
    from thigmo.realtime.tasks.task import Task

TASKS: Registry[Task] = Registry(
    "task",
    "thigmo.realtime.tasks.task:Task",
    {
        "touch_off": "thigmo.realtime.tasks.touch_off:TouchOffTask",
    },
)
