"""The networks of the TacEva sensor benchmark, and their training."""
