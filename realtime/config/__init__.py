"""The settings that the control loop reads."""
