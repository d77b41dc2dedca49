"""Batch prediction, evaluation and training with the marker networks."""
