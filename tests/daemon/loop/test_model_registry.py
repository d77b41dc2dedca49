"""The problems that the model registry reports, in lock-step."""

import pytest

from helpers.lockstep_harness import LockstepHarness
from helpers.rig import SQUARE
from thigmo.daemon.config.schema import Config
from thigmo.daemon.loop.model_registry import ModelRegistry
from thigmo.models.bundle import SHIPPED
from thigmo.models.pca import SHIPPED_PCA
from thigmo.models.sim.rigs.conditions import Conditions
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.realtime.errors import CommandRejectedError

pytestmark = pytest.mark.slow


def test_missing_models_are_unusable_until_they_load(tmp_path):
    config = Config(bundle=str(tmp_path), pca=str(tmp_path / "missing.npz"))
    registry = ModelRegistry(LockstepHarness(None).control_loop, config)
    assert registry.problem_codes == {"bundle": "unusable", "pca": "unusable", "regressor": None}
    assert "has no file manifest.json" in registry.problems["bundle"]
    registry.load("bundle", str(SHIPPED))
    registry.load("pca", str(SHIPPED_PCA))
    assert registry.problems == registry.problem_codes == {"bundle": None, "pca": None, "regressor": None}


def test_models_of_another_sensor_are_reported_at_start_and_rejected_later():
    harness = LockstepHarness(None, rig=EdgeFollowingRig(SQUARE, Conditions("tactip-127"), 0))
    registry = ModelRegistry(harness.control_loop, Config(pca=str(SHIPPED_PCA)))
    assert registry.problem_codes == {"bundle": "other_sensor", "pca": "other_sensor", "regressor": None}
    with pytest.raises(CommandRejectedError, match="another sensor") as rejection:
        registry.load("bundle", str(SHIPPED))
    assert rejection.value.code == "bad_bundle"
