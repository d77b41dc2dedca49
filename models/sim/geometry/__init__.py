"""Solids, edge features and distractors, and their exact depth images."""
