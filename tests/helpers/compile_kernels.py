"""Fill Numba's kernel cache and Python's bytecode cache before the test workers start."""

import numpy as np
import torch._dynamo  # noqa: F401

from helpers.lockstep_harness import LockstepHarness
from thigmo.models.bundle import read_bundle
from thigmo.models.pca import SHIPPED_PCA
from thigmo.models.pca.fitting import fit
from thigmo.models.pca.runtime_loader import load_runtime_model
from thigmo.models.pca.taps import build_taps
from thigmo.models.runner import load_perception

LockstepHarness(load_perception(read_bundle())).start_sliding()
load_runtime_model(SHIPPED_PCA)
fit(build_taps(np.random.default_rng(0).random((20, 4, 3)), np.arange(20) % 4, np.arange(20) // 4)).filtered_map  # noqa: B018
