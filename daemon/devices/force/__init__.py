"""Force/torque sensor drivers."""
