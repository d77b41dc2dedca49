"""The gate and the monitors that protect the tip, whichever back end and controller run."""
