"""Trains the marker networks on generated samples."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from thigmo.models.depth_images import GREY_PER_MM
from thigmo.realtime.geometry.tip import MAP_PX
from thigmo.realtime.markers.field import ZERNIKE_M
from thigmo.realtime.markers.outputs import REGRESSIONS, ContactFeature
from thigmo.training.markers.networks import MarkerChain
from thigmo.training.markers.samples import FieldSamples
from thigmo.training.markers.scenes import RandomTensors, SceneLabels
from thigmo.training.markers.soap import SoapOptimizer

_WARMUP_FRACTION = 0.03
# Maps cost more than everything else, so only this fraction of each batch trains them.
_MAP_FRACTION = 1 / 12
_MAP_LOSS_WEIGHT = 10.0
_SCALE_LOSS_WEIGHT = 0.3
# The outputs that assume a level top are trained on edges whose tilt has a smaller sine than this.
_MAX_LEVEL_TILT = 0.04
# The loss weight of each regression, and the error below which precision earns little more.
_REGRESSION_WEIGHTS = (1.0, 1.0, 0.3, 0.3, 0.4, 0.4, 0.4, 0.15, 0.15, 0.05)
_ERROR_FLOORS = (0.03, 0.005, 0.03, 0.005, 0.03, 0.002, 0.002, 0.1, 0.1, 0.005)
# The fractions of edges with an expected target within 3 mm and 30 degrees, and with an unrelated one.
_GOOD_EXPECTATION_FRACTION, _WRONG_EXPECTATION_FRACTION = 0.3, 0.06


def train_chain(
    chain: MarkerChain,
    compute_loss: Callable[[float], Tensor],
    step_count: int,
    learning_rate: float,
    on_progress: Callable[[int], None],
) -> None:
    """Train `chain` in place. `compute_loss` receives the fraction of the steps done, and `on_progress` 1 each step."""
    optimizer = SoapOptimizer(list(chain.parameters()))
    # Gradients of saturated units become denormal, which slows a CPU many times over.
    torch.set_flush_denormal(True)
    try:
        for index in range(step_count):
            progress = (index + 0.5) / step_count
            compute_loss(progress).backward()  # type: ignore[no-untyped-call]
            torch.nn.utils.clip_grad_norm_(chain.parameters(), 1.0)
            optimizer.apply_gradients(learning_rate * min(progress / _WARMUP_FRACTION, 1 - progress))
            on_progress(1)
    finally:
        torch.set_flush_denormal(False)


class ChainObjective:
    """Draws batches of `batch_size` from `samples`, mirrors and rotates them at random, and scores the networks.

    With `fits_scales` false, the errors on these samples do not train the standard deviations.
    """

    def __init__(self, samples: FieldSamples, batch_size: int, fits_scales: bool = True) -> None:
        self._scale_weight = _SCALE_LOSS_WEIGHT if fits_scales else 0.0
        device = samples.coefficients.device
        self._samples, self._random = samples, RandomTensors((batch_size,), device)
        self._map_count = math.ceil(_MAP_FRACTION * batch_size)
        self._frequencies = torch.tensor(1 - ZERNIKE_M, device=device)
        self._weights = torch.tensor(_REGRESSION_WEIGHTS, device=device)
        self._floors = torch.tensor(_ERROR_FLOORS, device=device)
        axis = (torch.arange(MAP_PX, device=device) + 0.5) * (2 / MAP_PX) - 1
        self._cells = axis + 1j * axis[:, None]

    def compute_loss(self, chain: MarkerChain, rotated_fraction: float = 1.0) -> Tensor:
        """Return the loss on a new batch, of which `rotated_fraction` is mirrored and rotated."""
        field, maps_mm, labels = self._draw_batch(rotated_fraction)
        embedding = chain.condepnet.embed_field(field)
        target_embedding = chain.tacsalnet.select_target(embedding, self._draw_expectations(labels))
        logits, values, cosines, log_scales = chain.posenet(target_embedding).split(
            [len(ContactFeature), len(REGRESSIONS), 2, len(REGRESSIONS)], 1
        )
        errors, is_labelled = _compute_errors(values, cosines, labels)
        errors = errors.abs()
        # Laplace likelihood fits the scales. The values descend the log of their error, which favours the likelier
        # of two edges over their mean, and does not depend on how well the scales have converged.
        scale_losses = errors.detach() * torch.exp(-log_scales) + log_scales
        value_losses = errors / (log_scales.detach().exp() + 5 * self._floors) * 2
        regression_loss = ((self._scale_weight * scale_losses + value_losses) * is_labelled).mean(0) @ self._weights
        # An angle's gradient vanishes as its sine and cosine grow.
        length_loss = (torch.hypot(values[:, 1:4:2], cosines) - 1).square().mean()

        depth_mm = chain.condepnet.decode_depth(embedding[: self._map_count])
        target_mm = chain.tacsalnet.mask_depth(depth_mm, target_embedding[: self._map_count])
        map_errors = functional.smooth_l1_loss(
            torch.stack([depth_mm, target_mm], 1), maps_mm, reduction="none", beta=0.3
        )
        map_loss = (
            map_errors.mean((1, 2, 3)) * (labels.feature[: self._map_count] != ContactFeature.INVALID.value)
        ).mean()
        feature_loss = functional.cross_entropy(logits, labels.feature)
        loss: Tensor = regression_loss + 0.1 * length_loss + feature_loss + _MAP_LOSS_WEIGHT * map_loss
        return loss

    def _draw_batch(self, rotated_fraction: float) -> tuple[Tensor, Tensor, SceneLabels]:
        samples, random, count = self._samples, self._random, self._map_count
        rows = torch.randint(len(samples.coefficients), random.shape, device=random.device)
        is_rotated = random.draw_flag(rotated_fraction)
        angle, handedness = (
            random.draw_uniform(0, math.tau) * is_rotated,
            1.0 - 2.0 * (random.draw_flag(0.5) & is_rotated),
        )

        def transform(vectors: Tensor, angle: Tensor, handedness: Tensor) -> Tensor:
            x, y, cosine, sine = vectors.real, vectors.imag * handedness, angle.cos(), angle.sin()
            return torch.complex(x * cosine - y * sine, x * sine + y * cosine)

        coefficients = transform(samples.coefficients[rows], angle[:, None] * self._frequencies, handedness[:, None])
        field = torch.cat([coefficients.real, coefficients.imag, samples.descriptors[rows]], 1)
        labels = SceneLabels(*(column[rows] for column in samples.labels))
        labels = labels._replace(
            inward=transform(labels.inward, angle, handedness),
            tilt=transform(labels.tilt, angle, handedness),
            slide_mm=transform(labels.slide_mm, angle, handedness),
            twist_rad=labels.twist_rad * handedness,
        )
        sources = transform(self._cells, (-angle * handedness)[:count, None, None], handedness[:count, None, None])
        maps_mm = samples.maps[rows[:count]].view(count, 2, MAP_PX, MAP_PX) / GREY_PER_MM
        return field, functional.grid_sample(maps_mm, torch.view_as_real(sources), align_corners=False), labels

    def _draw_expectations(self, labels: SceneLabels) -> Tensor:
        random = self._random
        choice, accuracy = random.draw_uniform(0, 1), random.draw_uniform(0.3, 1.6).clamp(max=1)
        is_good = (choice < _GOOD_EXPECTATION_FRACTION) & (labels.feature == ContactFeature.EDGE.value)
        y_mm = torch.where(is_good, labels.y_mm + accuracy * random.draw_uniform(-3, 3), random.draw_uniform(-7, 7))
        error_rad = random.draw_uniform(-1, 1) * torch.where(is_good, accuracy * math.radians(30), math.pi)
        rz_rad = torch.atan2(labels.inward.real, labels.inward.imag) + error_rad
        is_given = choice < _GOOD_EXPECTATION_FRACTION + _WRONG_EXPECTATION_FRACTION
        return torch.stack([torch.ones_like(y_mm), y_mm, rz_rad.sin(), rz_rad.cos()], 1) * is_given[:, None]


def _compute_errors(values: Tensor, cosines: Tensor, labels: SceneLabels) -> tuple[Tensor, Tensor]:
    """Return the error of each of `REGRESSIONS`, and whether the sample defines it."""
    y_mm, sine, tilted_y_mm, tilted_sine, *others = values.unbind(1)
    true_sine, true_cosine = labels.inward.real, labels.inward.imag

    def compute_angle_error(sine: Tensor, cosine: Tensor) -> Tensor:
        return torch.atan2(sine * true_cosine - cosine * true_sine, cosine * true_cosine + sine * true_sine + 1e-9)

    tilt, slide_mm = labels.tilt, labels.slide_mm
    true_others = labels.indentation_mm, tilt.real, tilt.imag, slide_mm.real, slide_mm.imag, labels.twist_rad
    errors = [
        y_mm - labels.y_mm,
        compute_angle_error(sine, cosines[:, 0]),
        tilted_y_mm - labels.y_mm,
        compute_angle_error(tilted_sine, cosines[:, 1]),
        *(value - true_value for value, true_value in zip(others, true_others, strict=True)),
    ]
    is_edge, is_valid = labels.feature == ContactFeature.EDGE.value, labels.feature != ContactFeature.INVALID.value
    is_level_edge = is_edge & (tilt.abs() < _MAX_LEVEL_TILT)
    has_target = is_edge | (labels.feature == ContactFeature.SURFACE.value)
    has_contact = is_valid & (labels.feature != ContactFeature.NONE.value)
    masks = [is_level_edge] * 2 + [is_edge] * 2 + [is_valid] + [has_target] * 2 + [has_contact] * 3
    return torch.stack(errors, 1), torch.stack(masks, 1)
