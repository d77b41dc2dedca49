"""Injects faults into a real daemon on the emulated rig, for `thigmo evaluate faults`."""
