"""Synthetic training data: random scenes, noise, augmentation, and the digital twin of a real sensor."""
