"""Polling with a timeout."""

import time

_POLL_PERIOD_S = 0.01


def wait_until(predicate, timeout_s=60):
    """Call `predicate` until it returns a true value, and return that value. Fail after `timeout_s` seconds."""
    __tracebackhide__ = True
    deadline_s = time.monotonic() + timeout_s
    while not (result := predicate()):
        if time.monotonic() >= deadline_s:
            name = getattr(predicate, "__qualname__", predicate)
            raise AssertionError(f"wait_until: {name} was still false after timeout_s={timeout_s}")
        time.sleep(_POLL_PERIOD_S)
    return result
