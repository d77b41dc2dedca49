import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from thigmo.models.bundle import read_bundle
from thigmo.models.runner import OnnxSession
from thigmo.training.edge_env import EPISODE_STEPS, EdgeFollowing


def compute_episode_reward(policy, action_gain, seed):
    environment = EdgeFollowing()
    observation, _ = environment.reset(seed=seed)
    total_reward = 0.0
    for _ in range(EPISODE_STEPS):
        observation, reward, terminated, truncated, _ = environment.step(action_gain * policy(observation))
        total_reward += reward
        if terminated or truncated:
            return total_reward
    pytest.fail(f"the episode did not end within {EPISODE_STEPS} steps")


def test_environment_passes_gymnasium_checks():
    check_env(EdgeFollowing(), skip_render_check=True)


@pytest.mark.slow
def test_reward_is_positive_only_for_forward_motion_along_the_edge():
    policy = OnnxSession(read_bundle().networks["policy"])
    forward, stationary, backward = (
        np.mean([compute_episode_reward(policy, action_gain, seed) for seed in range(8)]) for action_gain in (1, 0, -1)
    )
    assert forward > EPISODE_STEPS / 3
    assert stationary < 0
    assert backward < 0
