"""Adapts trained marker networks to one real sensor, from its labelled contacts."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from thigmo.models.markers.convention import RZ, SHEAR, SHEAR_RZ, TILT, Y, Z, wrap_angles
from thigmo.realtime.array_types import Float32Array, Float64Array
from thigmo.realtime.markers.field import COEFFICIENT_COUNT
from thigmo.realtime.markers.outputs import EXPECTATION_SIZE, REGRESSIONS, ContactFeature
from thigmo.realtime.markers.perception import decode_outputs
from thigmo.training.markers.networks import MarkerChain
from thigmo.training.markers.optimization import ChainObjective, train_chain
from thigmo.training.markers.samples import FieldSamples, encode_maps
from thigmo.training.markers.scenes import label_scenes, render_maps
from thigmo.training.markers.solids import ABSENT_MM, DistractorBatch, SceneBatch, compute_normal, create_target

_LEARNING_RATE = 1e-3
_REAL_BATCH_SIZE = 256
# Simulated samples stay in training, so that the networks still recognize what the real set lacks.
_SIMULATED_BATCH_SIZE = 128
_SIMULATED_WEIGHT = 0.5
# Rotated copies multiply the data, but a real sensor is not quite symmetric, so they stop at this progress.
_ROTATION_END = 0.6
# Sets of at least this size keep a tenth of their contacts out of training, to calibrate the standard deviations.
_MIN_CALIBRATED_COUNT = 500
# The column of a pose that each of `REGRESSIONS` estimates.
_POSE_COLUMNS = [Y, RZ, Y, RZ, Z, TILT.start + 1, TILT.start, SHEAR.start, SHEAR.start + 1, SHEAR_RZ]


def fine_tune_chain(
    chain: MarkerChain,
    fields: Float32Array,
    poses: Float64Array,
    simulated: FieldSamples,
    step_count: int,
    on_progress: Callable[[int], None],
) -> None:
    """Train `chain` in place on real `fields`, which are in random order, and their `poses` in thigmo's convention.

    A pose whose y is infinite is one on a surface.
    """
    device = simulated.coefficients.device
    held_out_count = len(fields) // 10 * (len(fields) >= _MIN_CALIBRATED_COUNT)
    real_fields = torch.tensor(fields, device=device)
    # The networks memorize a small set, so its training errors would make the standard deviations far too small.
    real_samples = _create_samples(real_fields[held_out_count:], poses[held_out_count:])
    real = ChainObjective(real_samples, _REAL_BATCH_SIZE, fits_scales=False)
    replayed = ChainObjective(simulated, _SIMULATED_BATCH_SIZE)

    def compute_loss(progress: float) -> Tensor:
        rotated_fraction = 0.8 if progress < _ROTATION_END else 0.0
        return real.compute_loss(chain, rotated_fraction) + _SIMULATED_WEIGHT * replayed.compute_loss(chain)

    train_chain(chain, compute_loss, step_count, _LEARNING_RATE, on_progress)
    if held_out_count:
        _calibrate_scales(chain, real_fields[:held_out_count], poses[:held_out_count])


def create_scenes(poses: Tensor) -> SceneBatch:
    """Return a lone straight edge for each pose in the last dimension, or a plane where its y is infinite."""
    y_mm, rz_deg, depth_mm, rx_deg, ry_deg, *slide_mm, twist_deg = poses.unbind(-1)
    zeros, inward = torch.zeros_like(y_mm), 1j * torch.exp(-1j * rz_deg.deg2rad())
    target = create_target(y_mm.clamp(max=100), inward, depth_mm, zeros, zeros, zeros)
    real_zeros, complex_zeros = zeros[..., None], zeros[..., None] + 0j
    absent = DistractorBatch(
        complex_zeros,
        complex_zeros,
        complex_zeros,
        real_zeros,
        real_zeros,
        real_zeros + ABSENT_MM,
        real_zeros,
        complex_zeros,
    )
    normal = compute_normal(rx_deg.deg2rad(), ry_deg.deg2rad())
    return SceneBatch(target, absent, normal, torch.complex(*slide_mm), twist_deg.deg2rad())


def _create_samples(fields: Tensor, poses: Float64Array) -> FieldSamples:
    scenes = create_scenes(fields.new_tensor(poses))
    maps_mm = render_maps(scenes)
    real_parts, imaginary_parts, descriptors = fields.tensor_split([COEFFICIENT_COUNT, 2 * COEFFICIENT_COUNT], 1)
    coefficients = torch.complex(real_parts, imaginary_parts)
    return FieldSamples(coefficients, descriptors, encode_maps(*maps_mm), label_scenes(scenes, *maps_mm))


@torch.no_grad()
def _calibrate_scales(chain: MarkerChain, fields: Tensor, poses: Float64Array) -> None:
    """Scale each standard deviation so that 1.645 of them cover 90% of the errors on these unseen contacts."""
    embedding = chain.condepnet.embed_field(fields)
    outputs = chain.posenet(chain.tacsalnet.select_target(embedding, fields.new_zeros(len(fields), EXPECTATION_SIZE)))
    for index, column in enumerate(_POSE_COLUMNS):
        decoded = [decode_outputs(row, REGRESSIONS[index].startswith("tilted")) for row in outputs.tolist()]
        errors = np.array([pose[column] for _, _, pose, _ in decoded]) - poses[:, column]
        ratios = np.abs(wrap_angles(errors) if column == RZ else errors) / [std[column] for *_, std in decoded]
        if column in (Y, RZ):
            ratios = ratios[[feature == ContactFeature.EDGE for feature, *_ in decoded] & np.isfinite(poses[:, Y])]
        if len(ratios) and np.ptp(poses[:, column].clip(-1e3, 1e3)) > 0:
            chain.posenet.head.bias[index - len(REGRESSIONS)] += float(np.log(np.quantile(ratios, 0.9) / 1.645))
