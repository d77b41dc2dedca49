"""Kernel ridge regression on the principal components of the images, blended with the compact network.

With about a thousand images, the kernel fit predicts shear better than a convolutional network, and with more it is
worse. The blend weight of each output is therefore chosen on the validation images.
"""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

_COMPONENT_COUNT = 128
_MAX_CENTRE_COUNT = 1500
_CHUNK_SIZE = 256
# The total standard deviations to which the colour features and the optical-flow features are scaled.
_FEATURE_WEIGHTS = (0.5, 1.0)
_KERNEL_WIDTHS = (0.25, 1.0, 4.0, 16.0)
_RIDGE_PENALTIES = (1e-4, 1e-3, 1e-2)


class LabelledImages(NamedTuple):
    """Images as row x height x width x channel, and the target of each."""

    images: Tensor
    targets: Tensor


class _KernelFit(NamedTuple):
    validation_error: float
    width: float
    weights: Tensor
    validation_predictions: Tensor


class KernelRegressor(nn.Module):
    """Fits itself on construction to standardized targets. Its buffer names are stored in `regressor.onnx`."""

    def __init__(self, network: nn.Module, training: LabelledImages, validation: LabelledImages) -> None:
        super().__init__()
        self.network = network.cpu().eval()
        centre_rows = torch.randperm(len(training.images))[:_MAX_CENTRE_COUNT]
        centre_images = training.images[centre_rows]
        variances = (float(group.var(0).sum()) + 1e-6 for group in _downsample_planes(centre_images))
        self._gains = [weight / variance**0.5 for weight, variance in zip(_FEATURE_WEIGHTS, variances, strict=True)]

        features = self._extract_features(centre_images)
        self.mean = nn.Buffer(features.mean(0))
        component_count = min(_COMPONENT_COUNT, len(features))
        _, singular_values, axes = torch.svd_lowrank(features - self.mean, component_count, niter=4)
        self.axes = nn.Buffer(axes * (len(features) / 2 / singular_values.square().sum().clamp(min=1e-9)).sqrt())
        self.centres = nn.Buffer((features - self.mean) @ self.axes)

        fit = self._select_kernel_fit(training.targets[centre_rows].double(), validation)
        with torch.no_grad():
            network_predictions = torch.cat(
                [self.network(chunk) for chunk in torch.split(validation.images, _CHUNK_SIZE)]
            )
        difference = fit.validation_predictions - network_predictions
        network_residuals = validation.targets - network_predictions
        blend = ((difference * network_residuals).sum(0) / difference.square().sum(0).clamp(min=1e-12)).clamp(0, 1)
        self.width = fit.width
        self.weights = nn.Buffer(fit.weights * blend)
        # The network's weight in each output.
        self.kept = nn.Buffer((1 - blend).float())

    def forward(self, images: Tensor) -> Tensor:
        points = self._project(images)
        # The weights are large and nearly cancel, so float32 is not precise enough.
        rbf_kernel = ((points[:, None] - self.centres).double().square().sum(2) / -self.width).exp()
        return torch.addcmul((rbf_kernel @ self.weights).float(), self.network(images), self.kept)

    def _select_kernel_fit(self, centre_targets: Tensor, validation: LabelledImages) -> _KernelFit:
        """Return the fit, over all kernel widths and ridge penalties, that has the lowest validation error."""
        centres = self.centres.double()
        points = torch.cat([self._project(chunk) for chunk in torch.split(validation.images, _CHUNK_SIZE)]).double()
        centre_distances = torch.cdist(centres, centres).square()
        validation_distances = torch.cdist(points, centres).square()
        fits = []
        for width, penalty in itertools.product(_KERNEL_WIDTHS, _RIDGE_PENALTIES):
            kernel = (-centre_distances / width).exp()
            weights = torch.linalg.solve(kernel + penalty * torch.eye(len(centres)), centre_targets)
            predictions = (-validation_distances / width).exp() @ weights
            error = float((predictions - validation.targets).square().mean())
            fits.append(_KernelFit(error, width, weights, predictions))
        return min(fits, key=lambda fit: fit.validation_error)

    def _project(self, images: Tensor) -> Tensor:
        return (self._extract_features(images) - self.mean) @ self.axes

    def _extract_features(self, images: Tensor) -> Tensor:
        groups = _downsample_planes(images)
        return torch.cat([group * gain for group, gain in zip(groups, self._gains, strict=True)], 1)


def _downsample_planes(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the colour planes and the optical-flow planes, each average-pooled and flattened."""
    planes = images.float().permute(0, 3, 1, 2)
    return functional.avg_pool2d(planes[:, :3], 4).flatten(1), functional.avg_pool2d(planes[:, 3:], 8).flatten(1)
