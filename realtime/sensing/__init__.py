"""Frame checks, preprocessing and the perception back ends: the sense step of a tick."""
