"""Classify objects from an iCub's grasps, and compare PCA with nearest neighbour on the raw data by cross-validation.

    python examples/icub_grasp.py icub-grasp

The data set is by Harold Soh, Yanyu Su and Yiannis Demiris (IROS 2012). Its grasps differ in length, and are
labelled with the object but no location.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from thigmo.models.pca.estimator import TouchPCA


def read_grasp(path):
    """Return an array of time steps by 60 taxels.

    After the first line, each time step is seven lines, of which the last five are the fingertips' taxels.
    """
    lines = [line.split() for line in path.read_text().splitlines()[1:] if line.strip()]
    return np.array([lines[step + 2 : step + 7] for step in range(0, len(lines), 7)], float).reshape(-1, 60)


def resample_grasp(grasp, sample_count):
    times = np.linspace(0, len(grasp) - 1, sample_count)
    return np.transpose([np.interp(times, range(len(grasp)), taxel) for taxel in grasp.T])


paths = sorted(Path(sys.argv[1]).glob("*_[0-9]*.txt"))
grasps = [read_grasp(path) for path in paths]
objects = [path.stem.rpartition("_")[0] for path in paths]
median_length = int(np.median([len(grasp) for grasp in grasps]))
raw_vectors = [resample_grasp(grasp, median_length).ravel() for grasp in grasps]
folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=4, random_state=0)
for name, estimator, data in (
    ("nearest neighbour on the raw data", KNeighborsClassifier(1), raw_vectors),
    ("the paper's method", TouchPCA(centring="mean", classifier="nearest"), grasps),
    ("thigmo's defaults", TouchPCA(), grasps),
):
    scores = cross_val_score(estimator, data, objects, cv=folds)
    print(f"{name}: {scores.mean():.1%}, with a standard deviation of {scores.std():.1%} between folds")
