"""The optimizers and the learning-rate schedule of each kind of network."""

from enum import Enum, auto
from typing import NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer

from thigmo.training.engine.muon import Muon

_WARM_UP_STEPS = 50
_PIX2PIX_LEARNING_RATE = 2e-4
_PIX2PIX_BETAS = (0.5, 0.999)


class OptimizerKind(Enum):
    # Muon for the weights, and Adam at half the learning rate for the other parameters.
    MUON = auto()
    ADAMW = auto()
    # Adam with the settings of pix2pix, at a constant learning rate.
    PIX2PIX_ADAM = auto()


class OptimizerSpec(NamedTuple):
    """A network to train, with its optimizer. `learning_rate` is the schedule's peak."""

    network: nn.Module
    learning_rate: float
    kind: OptimizerKind = OptimizerKind.MUON

    @classmethod
    def make_pix2pix(cls, network: nn.Module) -> OptimizerSpec:
        """Return the spec with which pix2pix trains `network`."""
        return cls(network, _PIX2PIX_LEARNING_RATE, OptimizerKind.PIX2PIX_ADAM)

    @property
    def is_scheduled(self) -> bool:
        return self.kind is not OptimizerKind.PIX2PIX_ADAM

    def create_optimizers(self) -> list[Optimizer]:
        """Return optimizers that together cover the network. A scheduled group holds its peak rate under "peak"."""
        match self.kind:
            case OptimizerKind.PIX2PIX_ADAM:
                return [torch.optim.Adam(self.network.parameters(), self.learning_rate, _PIX2PIX_BETAS)]
            case OptimizerKind.ADAMW:
                group = {"params": self.network.parameters(), "peak": self.learning_rate}
                return [torch.optim.AdamW([group], weight_decay=1e-4, fused=True)]
            case OptimizerKind.MUON:
                weights = [value for name, value in self.network.named_parameters() if name.endswith("weight")]
                others = [value for name, value in self.network.named_parameters() if not name.endswith("weight")]
                adam = torch.optim.Adam([{"params": others, "peak": self.learning_rate / 2}], fused=True)
                return [Muon(weights, self.learning_rate), adam]


def set_learning_rate(optimizer: Optimizer, step: int, step_count: int) -> None:
    """Set the rate for `step`, from 1 to `step_count`: a linear warm-up, then a linear decay toward zero."""
    for group in optimizer.param_groups:
        group["lr"] = group["peak"] * min(step / _WARM_UP_STEPS, (step_count + 1 - step) / step_count)
