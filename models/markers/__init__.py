"""The marker networks: their weights, their runner, and the choice of a reference frame."""
