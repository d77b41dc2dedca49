"""The two ways to obtain marker networks: training on simulation, and fine-tuning the shipped ones on a real set."""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import torch
from rich.progress import Progress

from thigmo.models.markers.convention import Y, estimate_convention
from thigmo.models.markers.labelled_sets import read_contacts
from thigmo.models.markers.loading import CONVENTION_NAME, load_marker_perception, process_images
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.markers.outputs import ContactFeature
from thigmo.training.markers.export import export_chain, restore_shipped_chain
from thigmo.training.markers.fine_tuning import fine_tune_chain
from thigmo.training.markers.fitted_skins import FITTED_SKINS
from thigmo.training.markers.networks import MarkerChain
from thigmo.training.markers.optimization import ChainObjective, train_chain
from thigmo.training.markers.samples import generate_samples

_BATCH_SIZE = 768
_LEARNING_RATE = 3e-3
_MIN_CONTACT_COUNT = 10
# By default, fine-tuning takes one step for every two contacts, within this range.
_FINE_TUNING_STEP_RANGE = (300, 1800)


def train_on_simulation(
    sample_count: int, step_count: int, excluded: Collection[str], seed: int, device_name: str, progress: Progress
) -> dict[str, bytes]:
    """Return the files of networks trained on the simulated family, without the skins fitted to the `excluded` sets."""
    device = _select_device(device_name)
    sources = sorted({skin.source for skin in FITTED_SKINS})
    if not set(excluded) < set(sources):
        raise ThigmoError(
            f"--exclude is {', '.join(excluded)}; it must name some, but not all, of {', '.join(sources)}"
        )
    fitted = [skin for skin in FITTED_SKINS if skin.source not in excluded]
    samples = generate_samples(
        fitted, sample_count, seed, device, _add_task(progress, "simulating contacts", sample_count)
    )
    chain, objective = MarkerChain().to(device), ChainObjective(samples, _BATCH_SIZE)
    on_progress = _add_task(progress, "training", step_count)
    train_chain(chain, lambda _: objective.compute_loss(chain), step_count, _LEARNING_RATE, on_progress)
    return export_chain(chain)


def fine_tune_on_data(
    directory: Path,
    reference: Path | None,
    limit: int | None,
    sample_count: int,
    step_count: int | None,
    seed: int,
    device_name: str,
    progress: Progress,
) -> dict[str, bytes]:
    """Return the files of the shipped networks fine-tuned on at most `limit` contacts of a data set's training split.

    `sample_count` simulated contacts are trained on beside them. The files include the data set's convention.
    """
    device = _select_device(device_name)
    contacts = read_contacts(directory, "train", reference)
    if contacts.kind == "probe":
        raise ThigmoError(f"{directory} varies both x and y; fine-tuning requires an edge, a surface or a wall")
    perception = load_marker_perception(contacts.reference, None, contacts.kind == "tilted_edge")
    rows = np.random.default_rng(seed).permutation(len(contacts.images))[:limit]
    fields, poses, features = [], [], []
    percepts = process_images(perception, [contacts.images[row] for row in rows])
    for percept in progress.track(percepts, total=len(rows), description="tracking markers"):
        fields.append(perception.encoder.encode_displacements(perception.tracker.displacement_px).copy())
        poses.append(percept.pose)
        features.append(percept.feature)

    expected_feature, labels = (
        ContactFeature.EDGE if contacts.has_edges else ContactFeature.SURFACE,
        contacts.labels[rows],
    )
    is_recognized, is_valid = np.equal(features, expected_feature), np.not_equal(features, ContactFeature.INVALID)
    if is_recognized.sum() < _MIN_CONTACT_COUNT:
        raise ThigmoError(
            f"only {is_recognized.sum()} of {len(rows)} images in {directory} show the feature "
            f"{expected_feature.name.lower()} against {contacts.reference}; at least {_MIN_CONTACT_COUNT} are required"
        )
    convention = estimate_convention(np.array(poses)[is_recognized], labels[is_recognized], contacts.has_edges)
    true_poses = convention.convert_to_poses(labels[is_valid])
    if not contacts.has_edges:
        true_poses[:, Y] = np.inf
    simulated = generate_samples(
        FITTED_SKINS, sample_count, seed, device, _add_task(progress, "simulating contacts", sample_count)
    )
    step_count = step_count or int(np.clip(len(rows) // 2, *_FINE_TUNING_STEP_RANGE))
    chain, on_progress = restore_shipped_chain().to(device), _add_task(progress, "fine-tuning", step_count)
    fine_tune_chain(chain, np.array(fields)[is_valid], true_poses, simulated, step_count, on_progress)
    return {**export_chain(chain), CONVENTION_NAME: msgspec.json.format(msgspec.json.encode(convention))}


def _select_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise ThigmoError("--device is cuda, but torch finds no CUDA device; use --device cpu")
    return torch.device(name)


def _add_task(progress: Progress, description: str, total: int) -> Callable[[int], None]:
    return partial(progress.advance, progress.add_task(description, total=total))
