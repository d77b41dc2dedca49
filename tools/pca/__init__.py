"""The report, the simulated experiments and the reference implementation of Principal Components of Touch."""
