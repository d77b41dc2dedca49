"""The controllers, perception back ends and tasks that a client may select."""

from collections.abc import Collection

from thigmo.realtime.config.following import Following
from thigmo.realtime.controllers.registry import CONTROLLERS
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.registry import import_class
from thigmo.realtime.sensing.registry import BACKENDS
from thigmo.realtime.tasks.registry import TASKS
from thigmo.realtime.tasks.task import Task


class Plugins:
    """Imports the built-in classes and those that the config names, so that no command causes an import.

    `class_paths` is the config's `plugins`. The controller and the back end in `following` count as named too.
    """

    def __init__(self, class_paths: Collection[str], following: Following) -> None:
        selected = [name for name in (following.controller, following.backend) if ":" in name]
        classes = {path: import_class(path) for path in (*class_paths, *selected)}
        self.backend_names = [path for path in classes if BACKENDS.is_implementation(classes[path])]
        self._controller_names = [path for path in classes if CONTROLLERS.is_implementation(classes[path])]
        self._task_names = [path for path in classes if TASKS.is_implementation(classes[path])]
        for path in classes:
            if path not in (*self.backend_names, *self._controller_names, *self._task_names):
                raise ThigmoError(f"the plugin {path} must be a subclass of Controller, PerceptionBackend or Task")
        self.check_settings(following)
        for name in TASKS.built_in_names:
            TASKS.load(name)
        # A controller's constructor compiles its kernels, which must not happen during a tick.
        for name in (*CONTROLLERS.built_in_names, *self._controller_names):
            controller_class = CONTROLLERS.load(name)
            try:
                controller_class()
            except TypeError as error:
                raise ThigmoError(f"cannot construct the controller {name} with no arguments: {error}") from error

    def check_settings(self, following: Following) -> None:
        """Raise `ThigmoError` unless the controller and the back end in `following` may be selected."""
        CONTROLLERS.check_name(following.controller_name, self._controller_names)
        BACKENDS.check_name(following.backend, self.backend_names)

    def get_task_class(self, name: str) -> type[Task]:
        """Return the class of the task `name`, or raise `ThigmoError` if it may not be selected."""
        TASKS.check_name(name, self._task_names)
        return TASKS.load(name)
