"""Fine-tune ConDepNet on a data set from the user's sensor."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from thigmo.models.bundle import Bundle
from thigmo.models.datasets.image_loader import LoadedSplit, find_preprocessing, load_split
from thigmo.models.datasets.layouts import Split, read_splits, sample_stratified_rows
from thigmo.models.datasets.pose_convention import Convention
from thigmo.models.pca.tap_table import describe_columns
from thigmo.models.sim.geometry.depth_renderer import render_depth_image
from thigmo.models.sim.geometry.edge_features import make_straight_edge
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.errors import ThigmoError
from thigmo.training.analysis.dataset_analysis import DatasetAnalysis, analyze_split
from thigmo.training.analysis.edge_contacts import EdgePoses
from thigmo.training.analysis.surface_sets import reject_surface_set
from thigmo.training.engine.context import TrainingContext
from thigmo.training.saliency.networks import MapNet
from thigmo.training.saliency.pipeline_common import (
    TrainingOptions,
    TrainingResult,
    build_examples,
    create_network,
    export_network,
    get_architecture,
    load_network,
    load_posenet,
    score_bundle,
)
from thigmo.training.saliency.training_stages import ImageSource, NetworkChain, StageConfig, fit_map_networks
from thigmo.training.synthetic.augmentation import sample_batch
from thigmo.training.synthetic.contact_samples import ContactLabels, ContactSamples
from thigmo.training.synthetic.digital_twin import DigitalTwin, TwinContact
from thigmo.training.synthetic.scene_generator import SceneMix

_VALIDATION_FRACTION = 0.1
_MAX_SKIPPED_FRACTION = 0.1
_LEARNING_RATE = 0.012
# By default, training takes `_MIN_STEPS` and `_STEPS_PER_CONTACT` more for each contact, up to `_MAX_DEFAULT_STEPS`.
_MIN_STEPS = 3500
_STEPS_PER_CONTACT = 2
_MAX_DEFAULT_STEPS = 12_000
# The fraction of each batch that comes from each source. All but the first are from the digital twin.
_REAL_FRACTION = 0.41
_ROTATED_FRACTION = 0.2
_SIMULATED_FRACTION = 0.34
_COMPOSITE_FRACTION = 0.05
# This has more surfaces than the simulator's own mix, because no real contact shows one.
_TWIN_SCENE_MIX = SceneMix(straight=0.46, bent=0.32, surface=0.16)
# The mean number of times that training samples each of the twin's contacts.
_TWIN_REUSE_COUNT = 3


def train_condepnet(
    context: TrainingContext,
    data_directory: Path,
    base: Bundle,
    max_contact_count: int | None,
    overrides: Mapping[str, Any],
    options: TrainingOptions,
    column_options: Sequence[str] = (),
) -> TrainingResult:
    """Return `base` with its ConDepNet fine-tuned on the data set in `data_directory`.

    `max_contact_count` limits the training and validation rows together. `overrides` holds the `Convention` fields that
    the user set, and `column_options` are `ROLE=HEADING` options. The test split is only scored, once, at the end.
    """
    base.require_edge_target("train condepnet")
    splits = read_splits(data_directory, "train", column_options)
    reject_surface_set(splits["train"])
    splits["train"] = splits["train"][sample_stratified_rows(splits["train"], max_contact_count, context.seed)]
    preprocessing = find_preprocessing(splits["train"], base.manifest.preprocessing)
    loaded_splits = {role: _load_usable_split(context, split, preprocessing) for role, split in splits.items()}
    contact_count = len(loaded_splits["train"])
    validation_rows, training_rows = np.split(np.arange(contact_count), [round(contact_count * _VALIDATION_FRACTION)])
    training = loaded_splits["train"][training_rows]

    analysis = analyze_split(training, preprocessing, overrides, context.progress)
    if error_message := analysis.find_validation_error():
        raise ThigmoError(error_message)
    samples = _label_split(training, analysis.convention)
    step_count = options.steps or min(_MAX_DEFAULT_STEPS, _MIN_STEPS + _STEPS_PER_CONTACT * len(training))
    condepnet = _fit_condepnet(context, base, samples, analysis, options, step_count)

    held_out = {"validation": _label_split(loaded_splits["train"][validation_rows], analysis.convention)}
    if "test" in loaded_splits:
        held_out["test"] = _label_split(loaded_splits["test"], analysis.convention)
    networks = {**base.networks, "condepnet": export_network("condepnet", condepnet, held_out["validation"])}
    provenance = {"data": data_directory.resolve().name, "contacts": contact_count}
    manifest = replace(
        base.manifest,
        preprocessing=preprocessing,
        ranges=samples.labels.poses.compute_ranges(),
        convention=analysis.convention,
        provenance={**base.manifest.provenance, "condepnet": provenance | options.describe(step_count, context.seed)},
        rest_pins_px=analysis.skin.layout.compute_rest_px().round(1).tolist(),
    )
    scores = {role: score_bundle(Bundle(manifest, networks), contacts) for role, contacts in held_out.items()}
    bundle = Bundle(replace(manifest, scores=scores), networks)
    skipped = [path for loaded in loaded_splits.values() for paths in loaded.defective_paths.values() for path in paths]
    report = {**analysis.describe(), "skipped_images": skipped, **describe_columns(splits["train"].columns)}
    return TrainingResult(bundle, build_examples(bundle, held_out["validation"]), report)


def _load_usable_split(context: TrainingContext, split: Split, preprocessing: Preprocessing) -> LoadedSplit:
    """Load `split`, or raise `ThigmoError` if too many of its images are defective."""
    loaded = load_split(split, preprocessing, context.progress)
    if len(loaded) < (1 - _MAX_SKIPPED_FRACTION) * len(split):
        kind, paths = max(loaded.defective_paths.items(), key=lambda item: len(item[1]))
        raise ThigmoError(
            f"only {len(loaded)} of {len(split)} rows of {split.table} are usable, and "
            f"{1 - _MAX_SKIPPED_FRACTION:.0%} are required; {len(paths)} images are {kind.replace('_', ' ')}, "
            f"such as {loaded.describe_file(paths[0])}. `thigmo data check` lists them"
        )
    return loaded


def _label_split(loaded: LoadedSplit, convention: Convention) -> ContactSamples:
    """Label with the data set's depth images if they match the camera images, or else render them from the poses."""
    labels = ContactLabels.allocate(len(loaded))
    paired_images = loaded.depth if convention.paired else None
    for row, pose in enumerate(EdgePoses.from_table(loaded.split.poses, convention).to_list()):
        depth_image = render_depth_image([make_straight_edge(*pose)]) if paired_images is None else paired_images[row]
        labels.set_row(row, depth_image, depth_image, pose)
    return ContactSamples(loaded.tactile, labels)


def _fit_condepnet(
    context: TrainingContext,
    base: Bundle,
    samples: ContactSamples,
    analysis: DatasetAnalysis,
    options: TrainingOptions,
    step_count: int,
) -> MapNet:
    """Train on `samples` and the digital twin, starting from the weights in `base` if the architecture is the same."""
    labels_key = samples.labels.poses.to_checkpoint_key()
    context.extend_checkpoint_key(base.networks, options, samples.stored_images, labels_key)
    context.make_rng("weights")
    if options.architecture == get_architecture(base, "condepnet"):
        condepnet = load_network(base, "condepnet")
    else:
        condepnet = create_network("condepnet", options.architecture)
    chain = NetworkChain(condepnet, load_network(base, "tacsalnet"), load_posenet(base))
    real_source = partial(sample_batch, samples, options.count_batch_fraction(_REAL_FRACTION))
    config = StageConfig(
        name="condepnet",
        trained_networks=["condepnet"],
        image_sources=[real_source, *_build_twin_sources(context, analysis, options, step_count)],
        step_count=step_count,
        learning_rate=_LEARNING_RATE,
        adversarial=options.uses_discriminator,
        image_pose_weight=0.25,
    )
    fit_map_networks(context, chain, config)
    return condepnet


def _build_twin_sources(
    context: TrainingContext, analysis: DatasetAnalysis, options: TrainingOptions, step_count: int
) -> list[ImageSource]:
    """Return sources of the contacts that the data set lacks.

    Trained on real edges alone, ConDepNet predicts an edge for every contact, and underestimates deep indentations.
    """
    twin = DigitalTwin(analysis)
    rng = context.make_rng("twin")
    generators: list[tuple[Callable[[], TwinContact], float]] = [
        (partial(twin.sample_rotated_contact, rng), _ROTATED_FRACTION),
        (partial(twin.simulate_contact, _TWIN_SCENE_MIX, rng), _SIMULATED_FRACTION),
    ]
    if twin.has_composites:
        generators.append((lambda: twin.sample_composite(rng).composite, _COMPOSITE_FRACTION))
    counts_per_batch = [options.count_batch_fraction(fraction) for _, fraction in generators]
    pool_sizes = [
        1 + min(step_count, 2 * _MAX_DEFAULT_STEPS) * count // _TWIN_REUSE_COUNT for count in counts_per_batch
    ]
    task = context.progress.add_task("simulating this sensor", total=sum(pool_sizes))
    return [
        partial(twin.build_pool(generate_contact, pool_size, partial(context.progress.advance, task)).sample, count)
        for (generate_contact, _), count, pool_size in zip(generators, counts_per_batch, pool_sizes, strict=True)
    ]
