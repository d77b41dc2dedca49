"""The daemon's TOML config and the calibration file that it names."""
