"""The controllers that `following.controller` can name."""

from typing import TYPE_CHECKING

from thigmo.realtime.registry import Registry

if TYPE_CHECKING:
    from thigmo.realtime.controllers.controller import Controller, EdgeTarget

CONTROLLERS: Registry[Controller[EdgeTarget]] = Registry(
    "controller",
    "thigmo.realtime.controllers.controller:Controller",
    {
        "pid": "thigmo.realtime.controllers.edge_pid:EdgePidController",
        "rl": "thigmo.realtime.controllers.edge_policy:EdgePolicyController",
    },
)
