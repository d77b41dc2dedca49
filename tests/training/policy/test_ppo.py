import pytest

from helpers.cli import run_cli_json
from helpers.training import create_context, list_changed_networks
from thigmo.training.policy import ppo

pytestmark = pytest.mark.slow


def test_policy_learns_to_follow_an_edge(tmp_path):
    scores = run_cli_json("train", "policy", "--steps", 12, "--out", tmp_path / "bundle")["scores"]
    assert scores["simulated_policy"]["share_of_full_speed"] > 0.5
    assert scores["simulated_policy"]["mean_error_mm"] < 0.8
    assert "simulated_frames" in scores
    assert list_changed_networks(tmp_path / "bundle") == ["policy"]


def test_interrupted_training_resumes_to_the_same_policy(tmp_path, monkeypatch):
    monkeypatch.setattr(ppo, "_ENVIRONMENT_COUNT", 8)
    with pytest.raises(InterruptedError):
        ppo.train_policy(create_context(tmp_path / "resumed", interrupt_after_checkpoint=True), 3)
    resumed = create_context(tmp_path / "resumed")
    uninterrupted = create_context(tmp_path / "uninterrupted")
    assert ppo.train_policy(resumed, 3) == ppo.train_policy(uninterrupted, 3)
    assert resumed.resumed
    assert resumed.curves == uninterrupted.curves
