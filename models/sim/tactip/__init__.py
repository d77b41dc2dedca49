"""A simulated TacTip: the mechanics of its skin, and its camera frames."""
