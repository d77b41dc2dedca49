"""Noise for a target's depth map, from TacNGen or from the paper's Gaussian ablation."""

import math

import cv2
import numpy as np

from thigmo.models.runner import OnnxSession
from thigmo.realtime.array_types import Float32Array
from thigmo.realtime.geometry.rotation import make_rotation_matrix
from thigmo.realtime.geometry.tip import MAP_PX
from thigmo.training.synthetic.contact_samples import ContactLabels

_BANK_SIZE = 5000
_PERFORATION_PROBABILITY = 0.25
_MAP_CENTRE = (MAP_PX - 1) / 2


def generate_tacngen_noise(onnx_decoder: bytes, rng: np.random.Generator, count: int = _BANK_SIZE) -> Float32Array:
    """Return a bank of `count` noise maps in mm. The paper found an augmented bank as good as decoding every time."""
    decoder = OnnxSession(onnx_decoder)
    return np.array([decoder(rng.standard_normal(decoder.input_shape)).copy() for _ in range(count)])


def generate_gaussian_noise(rng: np.random.Generator) -> Float32Array:
    """Return a bank of axis-aligned Gaussians in mm, about as large as the cones. `add_noise` rotates them."""
    offsets = np.arange(MAP_PX) - _MAP_CENTRE
    vertical, horizontal = np.exp(-((offsets / rng.uniform(1, 5, (2, _BANK_SIZE, 1))) ** 2) / 2)
    return np.asarray(rng.uniform(1, 7, (_BANK_SIZE, 1, 1)) * vertical[:, :, None] * horizontal[:, None], np.float32)


def add_noise(targets: ContactLabels, bank_mm: Float32Array, rng: np.random.Generator) -> ContactLabels:
    """Return `targets` with up to three randomly warped maps of `bank_mm` added to each depth map."""
    depth_mm = targets.target_mm.astype(np.float32)
    poses = targets.poses
    rows = zip(depth_mm, poses.y_mm.tolist(), poses.rz_deg.tolist(), poses.has_edge, strict=True)
    for (noisy_mm,), y_mm, rz_deg, has_edge in rows:
        for _ in range(rng.choice(4, p=[0.1, 0.55, 0.25, 0.1])):
            # Positions are in map cells, which are about 1 mm wide. Most noise goes on the free side of the edge.
            position = rng.normal(0, 5, 2)
            if has_edge and rng.random() < 0.85:
                position = np.array([position[0], -y_mm - rng.uniform(3, 14)]) @ make_rotation_matrix(-rz_deg)
            stretch = math.exp(rng.normal(0, 0.35))
            linear = make_rotation_matrix(rng.uniform(0, 360)) * (stretch, 1 / stretch) * rng.uniform(0.5, 1.1)
            warp = np.column_stack([linear, _MAP_CENTRE + position - linear @ (_MAP_CENTRE, _MAP_CENTRE)])
            noise_mm = bank_mm[rng.integers(len(bank_mm))] * np.float32(rng.uniform(0.4, 1.3))
            noisy_mm += cv2.warpAffine(noise_mm, warp, (MAP_PX, MAP_PX))
    return ContactLabels(depth_mm.astype(np.float16), targets.target_mm, poses)


def add_holes(labels: ContactLabels, rng: np.random.Generator) -> ContactLabels:
    """Return `labels` with random holes and grooves in some of the clutter: unlike a target, it may be rough."""
    depth_mm = labels.depth_mm.astype(np.float32)
    for (perforated_mm,), (target_mm,) in zip(depth_mm, labels.target_mm.astype(np.float32), strict=True):
        if rng.random() < _PERFORATION_PROBABILITY:
            grain_cells = np.exp(rng.uniform(0, (1, 3)))
            warp = np.column_stack([make_rotation_matrix(rng.uniform(0, 180)) / grain_cells[:, None], (0, 0)])
            noise = rng.standard_normal((MAP_PX, MAP_PX), np.float32)
            field = cv2.warpAffine(
                noise, warp, noise.shape, None, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_WRAP
            )
            perforated_mm -= (perforated_mm - target_mm) * np.clip(0.5 + 1.5 * (field - rng.uniform(-0.2, 0.6)), 0, 1)
    return ContactLabels(depth_mm.astype(np.float16), labels.target_mm, labels.poses)
