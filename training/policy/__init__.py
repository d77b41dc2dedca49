"""Reinforcement learning of the edge-following policy."""
