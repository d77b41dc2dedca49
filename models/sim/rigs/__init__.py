"""Simulated rigs: an arm, a sensor and a scene, advanced in fixed time steps."""
