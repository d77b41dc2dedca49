"""Commissioning a rig: diagnostics, calibration and data collection, all through the daemon."""
