"""Principal Components of Touch (Aquilina, Barton and Lepora, 2018), as docs/pca.md interprets it."""

from pathlib import Path

# A model of edges for the simulated tactip-331, which `thigmo sim pca` fits.
SHIPPED_PCA = Path(__file__).parent / "edges.npz"
