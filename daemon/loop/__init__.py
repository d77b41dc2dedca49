"""The loop process, which owns the devices and runs the control loop at a fixed rate."""
