"""The Muon optimizer (Jordan et al., 2024): momentum SGD with orthogonalized updates.

`torch.optim.Muon` does not accept convolution weights, and computes in bfloat16, which most CPUs lack.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_NEWTON_SCHULZ_STEPS = 5
# The coefficients of x, x^3 and x^5 in the iteration.
_LINEAR = 3.4445
_CUBIC = -4.7750
_QUINTIC = 2.0315


class Muon(torch.optim.Optimizer):
    """Optimizes weight matrices. A convolution's weight is treated as one row for each output channel."""

    def __init__(self, weights: Iterable[Tensor], peak_learning_rate: float) -> None:
        defaults = {"lr": peak_learning_rate, "peak": peak_learning_rate, "momentum": 0.9, "weight_decay": 0.03}
        super().__init__(weights, defaults)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Apply one update, with Nesterov momentum and decoupled weight decay."""
        (group,) = self.param_groups
        for weight in group["params"]:
            velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
            velocity.lerp_(weight.grad, 1 - group["momentum"])
            direction = weight.grad.lerp(velocity, group["momentum"])
            update = _compute_orthogonal_factor(direction.flatten(1)).reshape(weight.shape)
            weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])


def _compute_orthogonal_factor(matrix: Tensor) -> Tensor:
    """Return `matrix` with all singular values moved close to 1, by a quintic Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _compute_orthogonal_factor(matrix.T).T
    result: Tensor = matrix / (torch.linalg.norm(matrix) + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = result @ result.T
        higher_terms = torch.addmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
        result = torch.addmm(result, higher_terms, result, beta=_LINEAR)
    return result
