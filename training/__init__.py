"""Offline learning. This is the only package that imports torch."""
