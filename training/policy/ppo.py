"""Train the edge-following policy with PPO, and export its mean action."""

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv
from torch import nn

from thigmo.models.runner import OnnxSession
from thigmo.training.edge_env import EPISODE_STEPS, EdgeFollowing
from thigmo.training.engine.context import TrainingContext
from thigmo.training.engine.onnx_export import export_onnx

_STAGE = "policy"
_ENVIRONMENT_COUNT = 64
_LEARNING_RATE = 1e-3
_HIDDEN_WIDTHS = [128, 64]
_CHECKPOINT_COUNT = 50
_EVALUATION_EPISODE_COUNT = 60
_EXAMPLE_COUNT = 8


def train_policy(context: TrainingContext, rollout_count: int) -> bytes:
    """Train for `rollout_count` rollouts, each of 64 steps in 64 environments, and return the actor as ONNX."""
    model = PPO(
        "MlpPolicy",
        DummyVecEnv([EdgeFollowing] * _ENVIRONMENT_COUNT),
        n_steps=EPISODE_STEPS,
        batch_size=512,
        n_epochs=5,
        gamma=0.88,
        gae_lambda=0.8,
        policy_kwargs={"net_arch": _HIDDEN_WIDTHS, "activation_fn": nn.SiLU, "log_std_init": -0.8},
        seed=int(context.make_rng("policy weights").integers(2**31)),
        # For a network this small, transfers to a GPU cost more time than they save.
        device="cpu",
    )
    policy = model.policy
    curve = context.curves.setdefault(_STAGE, [])
    if checkpoint := context.load(_STAGE):
        curve += checkpoint["curve"]
        policy.load_state_dict(checkpoint["policy"])
        policy.optimizer.load_state_dict(checkpoint["optimiser"])
    completed_count, task = context.start_progress_bar(_STAGE, rollout_count)

    rollouts_per_checkpoint = max(rollout_count // _CHECKPOINT_COUNT, 1)
    while completed_count < rollout_count:
        count = min(rollouts_per_checkpoint, rollout_count - completed_count)
        learning_rate = _LEARNING_RATE * (1 - completed_count / rollout_count)
        model.set_random_seed(int(context.make_rng(_STAGE, completed_count).integers(2**31)))
        model.lr_schedule = lambda _, rate=learning_rate: rate  # type: ignore[misc]
        model.learn(count * EPISODE_STEPS * _ENVIRONMENT_COUNT)
        completed_count += count
        mean_reward = float(model.rollout_buffer.rewards.clip(max=1).mean())
        curve.append((completed_count, {"reward_missed": 1 - mean_reward}))
        state = {"curve": curve, "policy": policy.state_dict(), "optimiser": policy.optimizer.state_dict()}
        context.save(_STAGE, state)
        context.progress.advance(task, count)
    actor = nn.Sequential(policy.mlp_extractor.policy_net, policy.action_net, nn.Hardtanh())
    return export_onnx(actor, torch.from_numpy(model.rollout_buffer.observations[:_EXAMPLE_COUNT].copy()))


def evaluate_policy(context: TrainingContext, onnx_policy: bytes) -> tuple[dict[str, float], np.ndarray]:
    """Run `onnx_policy` in the environment, and return its scores and examples of the saliency maps that it saw."""
    policy = OnnxSession(onnx_policy)
    environment = EdgeFollowing()
    step_metrics = []
    saliency_maps = []
    lost_count = 0
    for seed in context.make_rng("policy trial").integers(2**31, size=_EVALUATION_EPISODE_COUNT).tolist():
        observation, _ = environment.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            observation, _, terminated, truncated, info = environment.step(policy(observation))
            step_metrics.append((info["error_mm"], info["progress"]))
        if terminated:
            lost_count += 1
        saliency_maps.append(environment.saliency)
    mean_error_mm, mean_progress = np.mean(step_metrics, axis=0).round(4).tolist()
    scores = {
        "episodes": _EVALUATION_EPISODE_COUNT,
        "lost": lost_count,
        "mean_error_mm": mean_error_mm,
        "share_of_full_speed": mean_progress,
    }
    return scores, np.array(saliency_maps[:_EXAMPLE_COUNT])
