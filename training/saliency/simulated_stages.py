"""The data sources and the stage configurations for training ConDepNet and TacSalNet on the simulator."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from thigmo.models.sim.tactip.specs import TacTipSpec
from thigmo.training.engine.context import TrainingContext
from thigmo.training.saliency.pipeline_common import TrainingOptions
from thigmo.training.saliency.training_stages import ImageSource, MapSource, StageConfig
from thigmo.training.synthetic import scene_generator
from thigmo.training.synthetic.augmentation import Rng, sample_batch, sample_mirrored_batch, sample_rotated_batch
from thigmo.training.synthetic.contact_samples import ContactLabels, ContactSamples, simulate_contacts, simulate_labels
from thigmo.training.synthetic.depth_noise import add_holes, add_noise, generate_gaussian_noise, generate_tacngen_noise
from thigmo.training.synthetic.scene_generator import SceneMix, generate_random_scene

# Returns a batch of the given size.
type MapSampler = Callable[[int, Rng], ContactLabels]

LEARNING_RATE = 0.012
_MIN_CONTACT_COUNT = 20
_MAX_TARGET_COUNT = 120_000
_TARGETS_PER_STEP = 32
_MAX_CLUTTER_CONTACT_COUNT = 50_000
_CLUTTER_IMAGE_FRACTION = 0.4
_BOTH_NETWORKS = ("condepnet", "tacsalnet")


class SaliencyOptions(NamedTuple):
    """TacSalNet's target feature and its training noise. `mixed` noise is TacNGen's together with simulated solids."""

    target: Literal["edge", "surface"] = "edge"
    noise: Literal["mixed", "tacngen", "gaussian"] = "mixed"
    edges: Literal["all", "straight"] = "all"

    @property
    def scene_mix(self) -> SceneMix:
        if self.target == "surface":
            return scene_generator.SURFACES
        return scene_generator.EDGES if self.edges == "all" else scene_generator.STRAIGHT_EDGES

    def format_checkpoint_key(self) -> str:
        """Return the options in the fixed format that checkpoint names hash."""
        return f"Saliency(target={self.target!r}, noise={self.noise!r}, edges={self.edges!r})"

    def describe(self) -> dict[str, object]:
        """Return the entries of a manifest's `provenance`."""
        return {"target": self.target, "noise": self.noise, "edges": self.edges}


class ClutterData(NamedTuple):
    """Cluttered scenes: tactile `images`, which expose TacSalNet to ConDepNet's errors, and exact crowded maps."""

    images: ContactSamples
    sample_crowded_maps: MapSampler


def clamp_contact_count(requested_count: int, max_count: int) -> int:
    """Return `requested_count`, limited to between 20 and `max_count`."""
    return min(max_count, max(requested_count, _MIN_CONTACT_COUNT))


def count_clutter_contacts(step_count: int, options: TrainingOptions) -> int:
    """Return the default number of images to simulate for a clutter stage of `step_count` steps."""
    image_count = step_count * options.count_batch_fraction(_CLUTTER_IMAGE_FRACTION)
    return clamp_contact_count(image_count, _MAX_CLUTTER_CONTACT_COUNT)


def simulate_targets(context: TrainingContext, mix: SceneMix, step_count: int) -> ContactLabels:
    """Return enough exact maps of uncluttered scenes from `mix` for `step_count` steps."""
    generate_scene = partial(generate_random_scene, mix, context.make_rng("targets"), clutter_probability=0)
    count = clamp_contact_count(_TARGETS_PER_STEP * step_count, _MAX_TARGET_COUNT)
    return simulate_labels(generate_scene, count, context.progress)


def build_noisy_sampler(
    context: TrainingContext, saliency: SaliencyOptions, onnx_tacngen: bytes, targets: ContactLabels
) -> MapSampler:
    """Return a sampler of `targets` with added noise, which is Gaussian or from the decoder `onnx_tacngen`."""
    bank_rng = context.make_rng("noise")
    if saliency.noise == "gaussian":
        noise_bank_mm = generate_gaussian_noise(bank_rng)
    else:
        noise_bank_mm = generate_tacngen_noise(onnx_tacngen, bank_rng)
    return lambda count, rng: add_noise(sample_batch(targets, count, rng), noise_bank_mm, rng)


def simulate_clutter(
    context: TrainingContext, sensor: TacTipSpec, saliency: SaliencyOptions, image_count: int
) -> ClutterData | None:
    """Return `image_count` images from `sensor` and three times as many maps, or None unless the noise is `mixed`."""
    if saliency.noise != "mixed":
        return None
    # Scaling the mix down leaves more scenes with clutter but no target, whose saliency must be zero.
    mix = SceneMix._make(0.82 * probability for probability in saliency.scene_mix)
    generate_scene = partial(generate_random_scene, mix)
    images = simulate_contacts(sensor, generate_scene, image_count, context.make_rng("clutter"), context.progress)
    generate_crowded_scene = partial(generate_scene, context.make_rng("crowds"), clutter_probability=0.9, crowded=True)
    crowded_maps = simulate_labels(generate_crowded_scene, 3 * image_count, context.progress)
    return ClutterData(images, lambda count, rng: add_holes(sample_rotated_batch(crowded_maps, count, rng), rng))


def configure_pretraining_stage(
    sample_noisy: MapSampler, sample_solids: MapSampler | None, options: TrainingOptions, step_count: int
) -> StageConfig:
    """Return the stage that trains TacSalNet on exact depth maps."""
    return StageConfig(
        name="tacsalnet",
        trained_networks=["tacsalnet"],
        map_sources=_build_map_sources(sample_noisy, sample_solids, options, batch_fraction=1.0),
        step_count=step_count,
        learning_rate=LEARNING_RATE,
        adversarial=options.uses_discriminator,
    )


def configure_joint_stage(
    sample_noisy: MapSampler,
    sample_solids: MapSampler | None,
    images: ContactSamples,
    options: TrainingOptions,
    step_count: int,
) -> StageConfig:
    """Return the stage that trains ConDepNet and TacSalNet together, on `images` and on exact depth maps."""
    return StageConfig(
        name="condepnet",
        trained_networks=_BOTH_NETWORKS,
        image_sources=[_build_image_source(images, options, batch_fraction=1.0)],
        map_sources=_build_map_sources(sample_noisy, sample_solids, options, batch_fraction=0.5),
        step_count=step_count,
        learning_rate=LEARNING_RATE,
        adversarial=options.uses_discriminator,
    )


def configure_clutter_stage(
    sample_noisy: MapSampler,
    clutter: ClutterData | None,
    options: TrainingOptions,
    step_count: int,
    *,
    name: str,
    learning_rate: float,
) -> StageConfig:
    """Return the stage that trains TacSalNet on noisy targets and on any `clutter`."""
    sample_solids = clutter.sample_crowded_maps if clutter else None
    return StageConfig(
        name=name,
        trained_networks=["tacsalnet"],
        image_sources=[_build_image_source(clutter.images, options, _CLUTTER_IMAGE_FRACTION)] if clutter else [],
        map_sources=_build_map_sources(sample_noisy, sample_solids, options, batch_fraction=1.0),
        step_count=step_count,
        learning_rate=learning_rate,
        adversarial=options.uses_discriminator,
        image_pose_weight=0.2,
    )


def configure_sliding_stage(
    sample_noisy: MapSampler,
    clutter: ClutterData,
    sliding_images: ContactSamples,
    options: TrainingOptions,
    step_count: int,
) -> StageConfig:
    """Return the stage that trains both networks on the contacts of a lap.

    Edge following reads the outline ahead from the saliency map, so this stage weights the map above the pose.
    """
    return StageConfig(
        name="sliding",
        trained_networks=_BOTH_NETWORKS,
        image_sources=[
            _build_image_source(sliding_images, options, batch_fraction=0.75),
            _build_image_source(clutter.images, options, batch_fraction=0.25),
        ],
        map_sources=_build_map_sources(sample_noisy, clutter.sample_crowded_maps, options, batch_fraction=0.4),
        step_count=step_count,
        learning_rate=LEARNING_RATE / 2,
        adversarial=options.uses_discriminator,
        image_pose_weight=0.2,
        saliency_weight=20.0,
    )


def _build_image_source(images: ContactSamples, options: TrainingOptions, batch_fraction: float) -> ImageSource:
    return partial(sample_mirrored_batch, images, options.count_batch_fraction(batch_fraction))


def _build_map_sources(
    sample_noisy: MapSampler, sample_solids: MapSampler | None, options: TrainingOptions, batch_fraction: float
) -> list[MapSource]:
    if sample_solids is None:
        return [partial(sample_noisy, options.count_batch_fraction(batch_fraction))]
    return [
        partial(sample_noisy, options.count_batch_fraction(0.3 * batch_fraction)),
        partial(sample_solids, options.count_batch_fraction(0.7 * batch_fraction)),
    ]
