"""The perception back ends that `following.backend` can name."""

from typing import TYPE_CHECKING

from thigmo.realtime.registry import Registry

if TYPE_CHECKING:
    from thigmo.realtime.sensing.backend import PerceptionBackend

NETWORK_BACKEND = "networks"

BACKENDS: Registry[PerceptionBackend] = Registry(
    "perception back end",
    "thigmo.realtime.sensing.backend:PerceptionBackend",
    {
        NETWORK_BACKEND: "thigmo.realtime.sensing.network_backend:NetworkBackend",
        "pca": "thigmo.realtime.sensing.pca_backend:PcaBackend",
    },
)
