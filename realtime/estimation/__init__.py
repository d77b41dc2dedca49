"""Estimators of the tip's pose and of the edge, in the robot's frame."""
