"""The resumable training loop that all supervised networks share."""

import time
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from thigmo.realtime.errors import ThigmoError
from thigmo.training.engine.context import TrainingContext
from thigmo.training.engine.optimizers import OptimizerSpec, set_learning_rate

type Losses = dict[str, Tensor]

_CURVE_POINT_COUNT = 100
_MAX_GRADIENT_NORM = 1.0
_CHECKPOINT_INTERVAL_S = 10.0
# Large networks are saved less often, so that saving takes at most this fraction of the time.
_MAX_SAVING_TIME_FRACTION = 0.02


def optimize(
    context: TrainingContext,
    stage: str,
    specs: Sequence[OptimizerSpec],
    compute_losses: Callable[[np.random.Generator], Losses],
    step_count: int,
) -> None:
    """Train the networks of `specs` for `step_count` steps, resuming from the checkpoint of `stage` if there is one.

    `compute_losses` samples a batch with the generator that it is given, and returns named losses to be summed.
    """
    networks = nn.ModuleList(spec.network for spec in specs).train()
    networks.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    scheduled = [optimizer for spec in specs if spec.is_scheduled for optimizer in spec.create_optimizers()]
    constant = [optimizer for spec in specs if not spec.is_scheduled for optimizer in spec.create_optimizers()]
    # Checkpoints store the states in this order.
    stateful_parts: list[nn.Module | Optimizer] = [networks, *scheduled, *constant]

    curve = context.curves[stage] = []
    if checkpoint := context.load(stage):
        curve += checkpoint["curve"]
        for part, state in zip(stateful_parts, checkpoint["parts"], strict=True):
            part.load_state_dict(state)
    last_recorded_step, task = context.start_progress_bar(stage, step_count)

    loss_sums: Counter[str] = Counter()
    next_save_s = 0.0
    for step in range(last_recorded_step + 1, step_count + 1):
        for optimizer in scheduled:
            set_learning_rate(optimizer, step, step_count)
        networks.zero_grad()
        losses = compute_losses(context.make_rng(stage, step))
        total_loss = torch.stack(list(losses.values())).sum()
        if not total_loss.isfinite():
            raise ThigmoError(f"training {stage} diverged at step {step}: the loss is {total_loss.item()}")
        _update_weights(networks, [*scheduled, *constant], total_loss)
        loss_sums.update({name: loss.item() for name, loss in losses.items()})

        steps_since_record = step - last_recorded_step
        if step == step_count or steps_since_record >= step_count / _CURVE_POINT_COUNT:
            curve.append((step, {name: total / steps_since_record for name, total in loss_sums.items()}))
            loss_sums.clear()
            last_recorded_step = step
            now_s = time.monotonic()
            if now_s > next_save_s or step == step_count:
                context.save(stage, {"curve": curve, "parts": [part.state_dict() for part in stateful_parts]})
                save_duration_s = time.monotonic() - now_s
                next_save_s = now_s + max(_CHECKPOINT_INTERVAL_S, save_duration_s / _MAX_SAVING_TIME_FRACTION)
        context.progress.advance(task)
    networks.eval()


def _update_weights(networks: nn.ModuleList, optimizers: list[Optimizer], loss: Tensor) -> None:
    torch.autograd.backward(loss)
    for network in networks:
        nn.utils.clip_grad_norm_(network.parameters(), _MAX_GRADIENT_NORM, foreach=True)
    for optimizer in optimizers:
        optimizer.step()
