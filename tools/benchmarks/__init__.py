"""Benchmarks of the control loop, the daemon and every user interface."""
