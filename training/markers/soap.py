"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariances."""

import torch
from torch import Tensor

_MOMENTUM_DECAY = 0.93
_VARIANCE_DECAY = 0.98
_COVARIANCE_DECAY = 0.95
_COVARIANCE_INTERVAL_STEPS = 3
# Both are multiples of the covariance's interval.
_FIRST_BASIS_STEP = 12
_BASIS_INTERVAL_STEPS = 48
_WEIGHT_DECAY = 0.05


class SoapOptimizer:
    """Updates `parameters` from their gradients. Vectors get plain Adam."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self._states = [_ParameterState(parameter) for parameter in parameters]

    @torch.no_grad()
    def apply_gradients(self, learning_rate: float) -> None:
        """Take one step, and clear the gradients."""
        for state in self._states:
            if state.parameter.grad is not None:
                state.apply_gradient(state.parameter.grad, learning_rate)
                state.parameter.grad = None


class _ParameterState:
    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        self._step_count = 0
        # Both moments are stored in the eigenbasis.
        self._momentum, self._variance = torch.zeros_like(parameter), torch.zeros_like(parameter)
        sizes = parameter.shape if parameter.ndim == 2 else ()
        self._covariances = [parameter.new_zeros(size, size) for size in sizes]
        self._bases = [torch.eye(size, device=parameter.device) for size in sizes]

    def apply_gradient(self, gradient: Tensor, learning_rate: float) -> None:
        self._step_count += 1
        rotated = self._bases[0].T @ gradient @ self._bases[1] if self._bases else gradient
        self._momentum.lerp_(rotated, 1 - _MOMENTUM_DECAY)
        self._variance.lerp_(rotated.square(), 1 - _VARIANCE_DECAY)
        update = self._momentum / self._variance.sqrt().add_(1e-9)
        if self._bases:
            update = self._bases[0] @ update @ self._bases[1].T
            self.parameter.mul_(1 - learning_rate * _WEIGHT_DECAY)
            self._update_bases(gradient)
        bias_correction = (1 - _VARIANCE_DECAY**self._step_count) ** 0.5 / (1 - _MOMENTUM_DECAY**self._step_count)
        self.parameter.add_(update, alpha=-learning_rate * bias_correction)

    def _update_bases(self, gradient: Tensor) -> None:
        if self._step_count % _COVARIANCE_INTERVAL_STEPS:
            return
        for covariance, rows in zip(self._covariances, (gradient, gradient.T), strict=True):
            covariance.addmm_(rows, rows.T, beta=_COVARIANCE_DECAY)
        if self._step_count % _BASIS_INTERVAL_STEPS != _FIRST_BASIS_STEP:
            return
        bases = [torch.linalg.eigh(_regularize(covariance)).eigenvectors for covariance in self._covariances]
        left, right = (new.T @ old for new, old in zip(bases, self._bases, strict=True))
        self._momentum = left @ self._momentum @ right.T
        self._variance = left.square() @ self._variance @ right.T.square()
        self._bases = bases


def _regularize(covariance: Tensor) -> Tensor:
    """Scale to unit trace and add a small ridge, without which the eigensolver can fail to converge."""
    return covariance / (covariance.trace() + 1e-20) + 1e-8 * torch.eye(len(covariance), device=covariance.device)
