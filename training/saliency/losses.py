"""Loss functions for depth maps, saliency maps and poses."""

import torch
from torch import Tensor
from torch.nn import functional

from thigmo.training.synthetic.contact_samples import PoseLabels

# Above about this pose error, the robust loss grows only logarithmically.
_ROBUST_SCALE_MM = 0.3
_INDENTATION_WEIGHT = 0.3


def compute_map_loss(unclipped: Tensor, target: Tensor) -> Tensor:
    """Return the smooth L1 loss of the `unclipped` maps. A negative value is correct where `target` has no contact."""
    return functional.smooth_l1_loss(torch.where(target > 0, unclipped, unclipped.relu()), target, beta=0.01)


def compute_pose_loss(output: Tensor, labels: PoseLabels) -> Tensor:
    """Return the mean pose error in mm of PoseNet's `output`, plus its confidence loss."""
    errors_mm, confidence_loss = _compute_pose_terms(output, labels, mm_per_radian=4.0)
    return errors_mm.mean() + 0.5 * confidence_loss


def compute_robust_pose_loss(output: Tensor, labels: PoseLabels) -> Tensor:
    """Like `compute_pose_loss`, but flattened for large errors, so that ambiguous contacts do not dominate."""
    errors_mm, confidence_loss = _compute_pose_terms(output, labels, mm_per_radian=6.0)
    return _ROBUST_SCALE_MM * torch.log1p(errors_mm / _ROBUST_SCALE_MM).mean() + 0.1 * confidence_loss


def _compute_pose_terms(output: Tensor, labels: PoseLabels, mm_per_radian: float) -> tuple[Tensor, Tensor]:
    """Return each contact's pose error in mm, which is zero if it has no edge, and the batch's confidence loss."""
    to_tensor = output.new_tensor
    predicted_pose = output[:, :4]
    confidence_logits = output[:, 4]
    rz_rad = to_tensor(labels.rz_deg).deg2rad()
    target = torch.stack([to_tensor(labels.y_mm), rz_rad.sin(), rz_rad.cos(), to_tensor(labels.indentation_mm)], 1)
    errors = functional.smooth_l1_loss(predicted_pose, target, beta=0.005, reduction="none")
    errors_mm = errors @ to_tensor([1.0, mm_per_radian, mm_per_radian, _INDENTATION_WEIGHT])
    return (
        errors_mm * to_tensor(labels.has_edge),
        functional.binary_cross_entropy_with_logits(confidence_logits, to_tensor(labels.has_clear_edge)),
    )
