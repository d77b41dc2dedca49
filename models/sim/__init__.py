"""A simulated TacTip, arm and scene."""
