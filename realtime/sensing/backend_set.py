"""The perception back ends that a control loop can select, and why any of them cannot be used."""

from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.errors import CommandRejectedError, ThigmoError
from thigmo.realtime.sensing.backend import BackendResources, PerceptionBackend
from thigmo.realtime.sensing.registry import BACKENDS


class BackendSet:
    """One instance of each back end in `names`, all constructed from the same `resources`.

    Construction imports the classes, and raises `ThigmoError` if one cannot be imported or constructed.
    """

    def __init__(self, names: tuple[str, ...], resources: BackendResources) -> None:
        self.names = names
        self.resources = resources
        # For each back end that does not suit the sensor, the reason.
        self.mismatch_reasons: dict[str, str | None] = {}
        self._backends = {name: _construct_backend(name, resources) for name in names}

    def get_backend(self, name: str) -> PerceptionBackend:
        """Return the back end `name`, or raise `CommandRejectedError` if it is not one of `names`."""
        if name not in self._backends:
            raise CommandRejectedError(
                "not_ready", f"following.backend is {name!r}; the loaded back ends are {', '.join(self.names)}"
            )
        return self._backends[name]

    def check_compatibility(self, rest_pins: Float64Array) -> None:
        """Set `mismatch_reasons` for a sensor whose reference frame shows `rest_pins`."""
        self.mismatch_reasons = {
            name: backend.check_compatibility(rest_pins) for name, backend in self._backends.items()
        }


def _construct_backend(name: str, resources: BackendResources) -> PerceptionBackend:
    backend_class = BACKENDS.load(name)
    try:
        return backend_class(resources)
    except Exception as error:  # A user's class can raise anything.
        raise ThigmoError(f"cannot construct the perception back end {name!r}: {error!r}") from error
