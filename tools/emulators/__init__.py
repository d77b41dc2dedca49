"""Emulators that present a simulated rig as real hardware, over loopback sockets and pseudo-terminals."""
