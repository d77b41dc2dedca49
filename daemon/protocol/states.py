"""Predicates on the `state` field of a tick or a status."""


def is_at_rest(state: str) -> bool:
    """Return whether no motion is in progress in `state`."""
    return state in ("idle", "fault")
