"""Angles, interpolation, coordinate transforms and the shape of the tip."""
