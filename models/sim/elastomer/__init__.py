"""Simulated elastomer pads with known properties, for testing the TacEva protocols."""
