"""The run-time parts of a PCA model. Fitting is in `thigmo.models.pca`."""
