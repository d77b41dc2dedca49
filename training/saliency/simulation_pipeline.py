"""Pipelines that train on the simulator: all five networks of a bundle, or one of them from scratch."""

from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from thigmo.models.bundle import FORMAT_VERSION, Bundle, Manifest, Ranges, read_bundle
from thigmo.models.datasets.pose_convention import Convention
from thigmo.models.runner import GEOMETRY
from thigmo.models.sim.tactip.specs import TacTipSpec, find_sensor
from thigmo.training.engine.context import TrainingContext
from thigmo.training.policy.ppo import evaluate_policy, train_policy
from thigmo.training.saliency import simulated_stages as stages
from thigmo.training.saliency.networks import PoseNet
from thigmo.training.saliency.pipeline_common import (
    EXAMPLE_COUNT,
    HeldOutContacts,
    TrainingOptions,
    TrainingResult,
    build_examples,
    create_network,
    export_network,
    get_labels,
    load_network,
    load_posenet,
    score_bundle,
)
from thigmo.training.saliency.simulated_stages import LEARNING_RATE, MapSampler, SaliencyOptions, clamp_contact_count
from thigmo.training.saliency.tacngen import fit_tacngen
from thigmo.training.saliency.training_stages import NetworkChain, fit_map_networks, fit_posenet
from thigmo.training.synthetic import scene_generator
from thigmo.training.synthetic.augmentation import sample_rotated_batch
from thigmo.training.synthetic.contact_samples import ContactLabels, ContactSamples, simulate_contacts, simulate_labels
from thigmo.training.synthetic.depth_noise import generate_tacngen_noise
from thigmo.training.synthetic.scene_generator import generate_random_scene, generate_sliding_scene


class _StepCounts(NamedTuple):
    """The length of each stage of `train all`, in order. The clutter stage is also `train tacsalnet`."""

    tacngen: int = 3000
    posenet: int = 9000
    pretraining: int = 6000
    joint: int = 15_000
    clutter: int = 8000
    sliding: int = 48_000
    policy: int = 350

    def scale_to(self, joint_step_count: int) -> _StepCounts:
        """Return all counts scaled in proportion, so that the joint stage has `joint_step_count` steps."""
        return _StepCounts(*(max(round(count * joint_step_count / self.joint), 1) for count in self))


_DEFAULT_STEPS = _StepCounts()
_MAX_CONTACT_COUNT = 200_000
_MAX_HELD_OUT_COUNT = 2000
_POLICY_SCORES_KEY = "simulated_policy"


def train_all(
    context: TrainingContext,
    sensor_name: str,
    contact_count: int | None,
    options: TrainingOptions,
    saliency: SaliencyOptions,
) -> TrainingResult:
    """Train all five networks from scratch, for the simulated sensor `sensor_name`.

    `contact_count` is the number of images for the joint stage; None derives it from the number of steps.
    """
    sensor = find_sensor(sensor_name)
    steps = _DEFAULT_STEPS.scale_to(options.steps or _DEFAULT_STEPS.joint)
    contact_count = contact_count or clamp_contact_count(steps.joint * options.batch_size, _MAX_CONTACT_COUNT)
    context.extend_checkpoint_key(sensor_name, contact_count, options, saliency)
    held_out_count = clamp_contact_count(contact_count // 10, _MAX_HELD_OUT_COUNT)
    held_out = _simulate_images(context, sensor, saliency, held_out_count, "held out")

    networks = {"tacngen": fit_tacngen(context, steps.tacngen)}
    targets = stages.simulate_targets(context, scene_generator.EDGES, steps.joint)
    posenet = _fit_new_posenet(context, targets, steps.posenet)
    context.make_rng("weights")
    condepnet = create_network("condepnet", options.architecture)
    chain = NetworkChain(condepnet, create_network("tacsalnet", options.architecture), posenet)
    if saliency.scene_mix != scene_generator.EDGES:
        targets = stages.simulate_targets(context, saliency.scene_mix, steps.joint)
    sample_noisy = stages.build_noisy_sampler(context, saliency, networks["tacngen"], targets)

    # The images take gigabytes, so they are freed before the next stages simulate their own.
    images = _simulate_images(context, sensor, saliency, contact_count, "contacts")
    _run_first_stages(context, chain, sample_noisy, images, options, saliency, steps)
    del images
    clutter = stages.simulate_clutter(context, sensor, saliency, stages.count_clutter_contacts(steps.clutter, options))
    config = stages.configure_clutter_stage(
        sample_noisy, clutter, options, steps.clutter, name="tacsalnet again", learning_rate=LEARNING_RATE / 2
    )
    fit_map_networks(context, chain, config)
    if clutter and saliency.scene_mix == scene_generator.EDGES:
        rng = context.make_rng("laps")
        sliding_images = simulate_contacts(sensor, generate_sliding_scene, 2 * contact_count, rng, context.progress)
        config = stages.configure_sliding_stage(sample_noisy, clutter, sliding_images, options, steps.sliding)
        fit_map_networks(context, chain, config)

    networks |= {name: export_network(name, network, held_out) for name, network in chain._asdict().items()}
    joint_provenance = {
        "data": f"simulated {sensor_name}",
        "contacts": contact_count,
        **options.describe(steps.joint, context.seed),
    }
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        preprocessing=sensor.preprocessing,
        geometry=GEOMETRY,
        ranges=Ranges(scene_generator.Y_RANGE_MM, (-180.0, 180.0), scene_generator.INDENTATION_RANGE_MM),
        convention=Convention(),
        provenance={
            "condepnet": joint_provenance,
            "tacsalnet": joint_provenance | saliency.describe(),
            "posenet": _describe_run(context, steps.posenet),
            "tacngen": _describe_run(context, steps.tacngen),
        },
        scores={},
        rest_pins_px=sensor.layout.compute_rest_px().round(1).tolist(),
        target=saliency.target,
    )
    bundle = train_edge_policy(context, Bundle(manifest, networks), steps.policy).bundle
    return _build_scored_result(bundle, held_out)


def train_tacsalnet(
    context: TrainingContext,
    base: Bundle,
    contact_count: int | None,
    options: TrainingOptions,
    saliency: SaliencyOptions,
) -> TrainingResult:
    """Return `base` with a new TacSalNet. `contact_count` is the number of cluttered images to simulate."""
    step_count = options.steps or _DEFAULT_STEPS.clutter
    context.extend_checkpoint_key(base.networks, contact_count, options, saliency)
    # A ConDepNet that was fine-tuned on a real sensor is unreliable on simulated frames, so use the shipped one.
    simulated_bundle = base if base.simulated_sensor else read_bundle()
    targets = stages.simulate_targets(context, saliency.scene_mix, step_count)
    sample_noisy = stages.build_noisy_sampler(context, saliency, base.networks["tacngen"], targets)
    context.make_rng("weights")
    tacsalnet = create_network("tacsalnet", options.architecture)
    chain = NetworkChain(load_network(simulated_bundle, "condepnet"), tacsalnet, load_posenet(base))
    sensor = find_sensor(str(simulated_bundle.simulated_sensor))
    image_count = contact_count or stages.count_clutter_contacts(step_count, options)
    clutter = stages.simulate_clutter(context, sensor, saliency, image_count)
    config = stages.configure_clutter_stage(
        sample_noisy, clutter, options, step_count, name="tacsalnet", learning_rate=LEARNING_RATE
    )
    fit_map_networks(context, chain, config)

    held_out = _simulate_held_out_maps(context, SaliencyOptions(saliency.target), step_count)
    provenance = {"data": "simulated", **options.describe(step_count, context.seed), **saliency.describe()}
    base = Bundle(replace(base.manifest, target=saliency.target), base.networks)
    bundle = _replace_network(base, "tacsalnet", export_network("tacsalnet", tacsalnet, held_out), provenance)
    return _build_scored_result(bundle, held_out)


def train_posenet(context: TrainingContext, base: Bundle, step_count: int | None) -> TrainingResult:
    """Return `base` with a new PoseNet. A `step_count` of None selects the default."""
    step_count = step_count or _DEFAULT_STEPS.posenet
    context.extend_checkpoint_key(step_count)
    posenet = _fit_new_posenet(context, stages.simulate_targets(context, scene_generator.EDGES, step_count), step_count)
    held_out = _simulate_held_out_maps(context, SaliencyOptions(base.manifest.target), step_count)
    onnx_posenet = export_network("posenet", posenet, held_out)
    bundle = _replace_network(base, "posenet", onnx_posenet, _describe_run(context, step_count))
    return _build_scored_result(bundle, held_out)


def train_tacngen(context: TrainingContext, base: Bundle, step_count: int | None) -> TrainingResult:
    """Return `base` with a new TacNGen. Only a later `train tacsalnet` uses it, so the scores remain valid."""
    step_count = step_count or _DEFAULT_STEPS.tacngen
    context.extend_checkpoint_key(step_count)
    onnx_decoder = fit_tacngen(context, step_count)
    noise_mm = generate_tacngen_noise(onnx_decoder, context.make_rng("examples"), 2 * EXAMPLE_COUNT)
    examples = {"TacNGen (mm)": noise_mm[:EXAMPLE_COUNT], "more samples (mm)": noise_mm[EXAMPLE_COUNT:]}
    bundle = _replace_network(base, "tacngen", onnx_decoder, _describe_run(context, step_count))
    return TrainingResult(bundle, examples, {})


def train_edge_policy(context: TrainingContext, base: Bundle, rollout_count: int | None) -> TrainingResult:
    """Return `base` with a new policy. It only consumes saliency maps, so the other scores remain valid."""
    rollout_count = rollout_count or _DEFAULT_STEPS.policy
    context.extend_checkpoint_key(rollout_count)
    onnx_policy = train_policy(context, rollout_count)
    scores, saliency_maps = evaluate_policy(context, onnx_policy)
    base = Bundle(replace(base.manifest, scores={**base.manifest.scores, _POLICY_SCORES_KEY: scores}), base.networks)
    bundle = _replace_network(base, "policy", onnx_policy, _describe_run(context, rollout_count))
    return TrainingResult(bundle, {"rendered saliency": saliency_maps}, {})


def _run_first_stages(
    context: TrainingContext,
    chain: NetworkChain,
    sample_noisy: MapSampler,
    images: ContactSamples,
    options: TrainingOptions,
    saliency: SaliencyOptions,
    steps: _StepCounts,
) -> None:
    """Pretrain TacSalNet, and then train it together with ConDepNet on `images`."""
    sample_solids = partial(sample_rotated_batch, images.labels) if saliency.noise == "mixed" else None
    pretraining = stages.configure_pretraining_stage(sample_noisy, sample_solids, options, steps.pretraining)
    fit_map_networks(context, chain, pretraining)
    joint = stages.configure_joint_stage(sample_noisy, sample_solids, images, options, steps.joint)
    fit_map_networks(context, chain, joint)


def _fit_new_posenet(context: TrainingContext, targets: ContactLabels, step_count: int) -> PoseNet:
    context.make_rng("weights")
    posenet = PoseNet()
    fit_posenet(context, posenet, targets, step_count)
    return posenet


def _simulate_images(
    context: TrainingContext, sensor: TacTipSpec, saliency: SaliencyOptions, count: int, stream_name: str
) -> ContactSamples:
    generate_scene = partial(generate_random_scene, saliency.scene_mix)
    return simulate_contacts(sensor, generate_scene, count, context.make_rng(stream_name), context.progress)


def _simulate_held_out_maps(context: TrainingContext, saliency: SaliencyOptions, step_count: int) -> ContactLabels:
    generate_scene = partial(generate_random_scene, saliency.scene_mix, context.make_rng("held out"))
    return simulate_labels(generate_scene, clamp_contact_count(step_count, _MAX_HELD_OUT_COUNT), context.progress)


def _describe_run(context: TrainingContext, step_count: int) -> dict[str, object]:
    return {"data": "simulated", "steps": step_count, "seed": context.seed}


def _replace_network(base: Bundle, name: str, onnx_model: bytes, provenance: dict[str, object]) -> Bundle:
    manifest = replace(base.manifest, provenance={**base.manifest.provenance, name: provenance})
    return Bundle(manifest, {**base.networks, name: onnx_model})


def _build_scored_result(bundle: Bundle, held_out: HeldOutContacts) -> TrainingResult:
    """Replace the bundle's pose scores with those on the contacts of `held_out` that have an edge."""
    key = "simulated_frames" if isinstance(held_out, ContactSamples) else "simulated_depth"
    edge_contacts = held_out[get_labels(held_out).poses.has_edge]
    scores = {
        key: score_bundle(bundle, edge_contacts),
        f"{key}_without_saliency": score_bundle(bundle, edge_contacts, use_saliency=False),
        _POLICY_SCORES_KEY: bundle.manifest.scores.get(_POLICY_SCORES_KEY, {}),
    }
    manifest = replace(bundle.manifest, scores={name: values for name, values in scores.items() if values})
    return TrainingResult(Bundle(manifest, bundle.networks), build_examples(bundle, held_out), {})
