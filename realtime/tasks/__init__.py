"""Tasks: the motions that commands start, each with its own preconditions."""
