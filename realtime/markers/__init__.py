"""Marker tracking at the camera's resolution, and the sensor-independent displacement field."""
