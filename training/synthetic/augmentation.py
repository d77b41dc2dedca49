"""Batch sampling, with augmentations that keep the labels correct."""

from dataclasses import replace

import cv2
import numpy as np

from thigmo.realtime.array_types import Float32Array
from thigmo.realtime.geometry.tip import MAP_PX
from thigmo.training.synthetic.contact_samples import ContactLabels, ContactSamples

type Rng = np.random.Generator


def sample_batch[T: (ContactLabels, ContactSamples)](contacts: T, count: int, rng: Rng) -> T:
    """Return `count` rows of `contacts`, sampled with replacement."""
    return contacts[rng.integers(len(contacts), size=count)]


def sample_rotated_batch(labels: ContactLabels, count: int, rng: Rng) -> ContactLabels:
    """Sample `count` rows of `labels`, and apply one random symmetry to them all."""
    return apply_random_symmetry(sample_batch(labels, count, rng), rng)


def sample_mirrored_batch(samples: ContactSamples, count: int, rng: Rng) -> ContactSamples:
    """Sample `count` rows, flipped at random. Only a simulated sensor's mirror image is a unit of the same design."""
    batch = sample_batch(samples, count, rng)
    row_step, column_step = rng.choice([1, -1], 2)
    images = batch.tactile[:, ::row_step, ::column_step]
    return ContactSamples(images, _mirror_labels(batch.labels, row_step, column_step))


def apply_random_symmetry(labels: ContactLabels, rng: Rng) -> ContactLabels:
    """Return `labels` under one of the eight symmetries of a square."""
    labels = _mirror_labels(labels, *rng.choice([1, -1], 2))
    if rng.random() < 0.5:
        poses = replace(labels.poses, rz_deg=90 - labels.poses.rz_deg)
        return ContactLabels(labels.depth_mm.mT.copy(), labels.target_mm.mT.copy(), poses)
    return labels


def _mirror_labels(labels: ContactLabels, row_step: int, column_step: int) -> ContactLabels:
    """Reverse the maps along each axis whose step is -1, and adjust Rz to match."""
    rz_deg = labels.poses.rz_deg.astype(float) * row_step * column_step + (180 if row_step < 0 else 0)
    return ContactLabels(
        depth_mm=labels.depth_mm[..., ::row_step, ::column_step].copy(),
        target_mm=labels.target_mm[..., ::row_step, ::column_step].copy(),
        poses=replace(labels.poses, rz_deg=rz_deg.astype(np.float32)),
    )


def blur_maps(maps: Float32Array, rng: Rng) -> Float32Array:
    """Blend each of `maps` with a blurred copy of uneven gain, as ConDepNet's maps are less sharp than exact ones."""
    # The batch is blurred as one tall image. Contacts do not reach a map's border, so neighbours do not mix.
    blurred = cv2.GaussianBlur(maps.reshape(-1, MAP_PX), (5, 5), 1.0)
    gain = cv2.resize(rng.normal(1, 0.05, (len(maps) * 10, 10)).astype(np.float32), blurred.shape[::-1])
    blend_weights = rng.uniform(-0.4, 1, (len(maps), 1, 1, 1)).clip(0).astype(np.float32) ** 2
    return np.asarray(maps + blend_weights * ((blurred * gain).reshape(maps.shape) - maps))
