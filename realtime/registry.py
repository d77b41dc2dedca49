"""Look up the implementations of an interface by name."""

import pkgutil
from collections.abc import Collection, Mapping
from typing import cast

from thigmo.realtime.errors import ThigmoError


class Registry[T]:
    """The built-in implementations of one interface. Nothing is imported until a class is loaded.

    `kind` names the interface in error messages. `base_path` and the values of `built_in` have the form
    "package.module:Class".
    """

    def __init__(self, kind: str, base_path: str, built_in: Mapping[str, str]) -> None:
        self._kind = kind
        self._base_path = base_path
        self._built_in = built_in

    @property
    def built_in_names(self) -> tuple[str, ...]:
        return tuple(self._built_in)

    def check_name(self, name: str, plugins: Collection[str] = ()) -> None:
        """Raise `ThigmoError` unless `name` is built in, or is one of the class paths in `plugins`."""
        if name not in self._built_in and not (":" in name and name in plugins):
            raise ThigmoError(
                f"{self._kind} must be {', '.join(self._built_in)}, or a PACKAGE.MODULE:CLASS that the config names, "
                f"not {name!r}"
            )

    def load(self, name: str) -> type[T]:
        """Import and return the class `name`, or raise `ThigmoError`.

        An import executes code, so `name` must come from the config or have passed `check_name`.
        """
        self.check_name(name, plugins=(name,))
        implementation = import_class(self._built_in.get(name, name))
        if not self.is_implementation(implementation):
            raise ThigmoError(f"the {self._kind} {name} must be a subclass of {self._base_path}")
        return cast(type[T], implementation)

    def is_implementation(self, candidate: type) -> bool:
        """Return whether `candidate` explicitly subclasses the interface."""
        return import_class(self._base_path) in candidate.__mro__[1:]


def import_class(class_path: str) -> type:
    """Import and return the class at `class_path`, of the form "package.module:Class", or raise `ThigmoError`."""
    try:
        resolved = pkgutil.resolve_name(class_path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise ThigmoError(
            f"cannot load {class_path}: {error}; it must be a PACKAGE.MODULE:CLASS on Python's import path"
        ) from error
    if not isinstance(resolved, type):
        raise ThigmoError(f"{class_path} must be a class, not a {type(resolved).__name__}")
    return resolved
