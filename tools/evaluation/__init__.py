"""Evaluations of bundles, controllers and guards, in simulation and on real data sets."""
