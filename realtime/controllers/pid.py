"""A PID controller whose anti-windup uses the output that the gate really applied."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from thigmo.realtime.jit import compile_kernel

_DERIVATIVE_FILTER_S = 0.05
# The output counts as saturated if the applied value fell short of it by this fraction of the limit.
_SATURATION_FRACTION = 0.05
# A NumPy record, which the kernel updates in place.
_STATE_DTYPE = np.dtype(
    [("p", float), ("i", float), ("d", float), ("previous_error", float), ("has_previous_error", bool)], align=True
)


class PidGains(NamedTuple):
    kp: float
    ki: float = 0.0
    kd: float = 0.0


class PidTerms(NamedTuple):
    """The proportional, integral and derivative terms of the latest output, in the output's unit."""

    p: float = 0.0
    i: float = 0.0
    d: float = 0.0


class Pid:
    """Conditional integration, and a first-order filter on the derivative."""

    def __init__(self) -> None:
        self.terms = PidTerms()
        self._state = np.zeros(1, _STATE_DTYPE)

    def update(self, error: float, applied: float, dt_s: float, gains: PidGains, limit: float) -> float:
        """Return the output for `error` after a step of `dt_s`. It and the integral term stay within ±`limit`.

        `applied` is the value that the previous output was reduced to downstream.
        """
        # An integer argument would make Numba compile the kernel again, during a tick.
        kp, ki, kd = gains
        output, p, i, d = _update_state(
            self._state, float(error), float(applied), float(dt_s), float(kp), float(ki), float(kd), float(limit)
        )
        self.terms = PidTerms(p, i, d)
        return output


@compile_kernel
def _update_state(
    states: NDArray[Any], error: float, applied: float, dt_s: float, kp: float, ki: float, kd: float, limit: float
) -> tuple[float, float, float, float]:
    """Update the one record in `states`. Return the output and its three terms."""
    state = states[0]
    shortfall = state.p + state.i + state.d - applied
    if dt_s > 0 and state.has_previous_error:
        # Integrating toward an output that was already reduced would only wind up.
        if shortfall * np.sign(error) <= _SATURATION_FRACTION * limit:
            state.i = min(max(state.i + ki * error * dt_s, -limit), limit)
        slope = (error - state.previous_error) / dt_s
        state.d += (kd * slope - state.d) * dt_s / (dt_s + _DERIVATIVE_FILTER_S)
    state.p = kp * error
    state.previous_error = error
    state.has_previous_error = True
    return min(max(state.p + state.i + state.d, -limit), limit), state.p, state.i, state.d
