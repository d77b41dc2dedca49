"""The simulated family of marker sensors, and the training of the marker networks on it."""
