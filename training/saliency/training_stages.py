"""One stage of training: its batches, its losses, and the networks that it updates."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from thigmo.realtime.perception import normalize_depth
from thigmo.training.engine.context import TrainingContext
from thigmo.training.engine.optimizers import OptimizerSpec
from thigmo.training.engine.training_loop import Losses, optimize
from thigmo.training.saliency.losses import compute_map_loss, compute_pose_loss, compute_robust_pose_loss
from thigmo.training.saliency.networks import MAX_DEPTH_MM, MapNet, PoseNet, normalize_min_max
from thigmo.training.saliency.pix2pix import PaperGenerator, PatchDiscriminator
from thigmo.training.synthetic.augmentation import Rng, blur_maps, sample_rotated_batch
from thigmo.training.synthetic.contact_samples import ContactLabels, ContactSamples, PoseLabels

type ImageSource = Callable[[Rng], ContactSamples]
type MapSource = Callable[[Rng], ContactLabels]

# The largest value in each network's output.
FULL_SCALE = {"condepnet": MAX_DEPTH_MM, "tacsalnet": 1.0}
_MAP_POSE_WEIGHT = 0.1
_POSENET_BATCH_SIZE = 128
_POSENET_LEARNING_RATE = 0.004


class NetworkChain(NamedTuple):
    """The networks that lead from a tactile image to a pose, in order."""

    condepnet: MapNet
    tacsalnet: MapNet
    posenet: PoseNet


@dataclass(frozen=True, kw_only=True)
class StageConfig:
    """Each source supplies a part of every batch: images enter the chain at ConDepNet, and depth maps at TacSalNet.

    `name` labels the stage's checkpoint, curve and random stream. `image_pose_weight` and `saliency_weight` scale the
    pose loss on images and TacSalNet's map loss, relative to ConDepNet's map loss.
    """

    name: str
    trained_networks: Collection[str]
    image_sources: Sequence[ImageSource] = ()
    map_sources: Sequence[MapSource] = ()
    step_count: int
    learning_rate: float
    adversarial: bool
    image_pose_weight: float = 0.5
    saliency_weight: float = 4.0


def fit_posenet(context: TrainingContext, posenet: PoseNet, targets: ContactLabels, step_count: int) -> None:
    """Train `posenet` on the maps of `targets`. As in the paper, it never sees a target together with a distractor."""

    def compute_losses(rng: Rng) -> Losses:
        batch = sample_rotated_batch(targets, _POSENET_BATCH_SIZE, rng)
        maps = normalize_depth(blur_maps(batch.depth_mm.astype(np.float32), rng))
        return {"pose": compute_pose_loss(posenet(context.to_tensor(maps)), batch.poses)}

    optimize(context, "posenet", [OptimizerSpec(posenet, _POSENET_LEARNING_RATE)], compute_losses, step_count)


def fit_map_networks(context: TrainingContext, chain: NetworkChain, config: StageConfig) -> None:
    """Train ConDepNet, TacSalNet or both of `chain`, on their maps and on the pose that the chain predicts from them.

    The paper's generators use the paper's objective, which has no pose loss.
    """
    for name, network in chain._asdict().items():
        network.to(context.device).requires_grad_(name in config.trained_networks).eval()
    trained = [getattr(chain, name) for name in config.trained_networks]
    paper_generators = [network for network in trained if isinstance(network, PaperGenerator)]
    context.make_rng(config.name)  # seeds the discriminators' initial weights
    objective = _StageObjective(context, chain, config, uses_paper_objective=bool(paper_generators))

    if paper_generators:
        specs = [OptimizerSpec.make_pix2pix(network) for network in trained]
    else:
        specs = [OptimizerSpec(network, config.learning_rate) for network in trained]
    specs += [OptimizerSpec.make_pix2pix(discriminator) for discriminator in objective.discriminators.values()]
    for generator in paper_generators:
        generator.set_spectral_norm(True)
    optimize(context, config.name, specs, objective.compute_losses, config.step_count)
    for generator in paper_generators:
        generator.set_spectral_norm(False)


class _StageObjective:
    """The losses of one stage, with the discriminators that they need."""

    def __init__(
        self, context: TrainingContext, chain: NetworkChain, config: StageConfig, uses_paper_objective: bool
    ) -> None:
        self._to_tensor = context.to_tensor
        self._chain = chain
        self._config = config
        self._uses_paper_objective = uses_paper_objective
        self._map_weights = {"condepnet": 1.0, "tacsalnet": config.saliency_weight}
        self.discriminators = {
            name: PatchDiscriminator(FULL_SCALE[name], uses_paper_objective)
            for name in config.trained_networks
            if config.adversarial
        }

    def compute_losses(self, rng: Rng) -> Losses:
        """Sample a batch, whose rows from images come before those from maps, and return its losses."""
        config = self._config
        image_batches = [source(rng) for source in config.image_sources]
        map_batches = [source(rng) for source in config.map_sources]
        labels = [*(batch.labels for batch in image_batches), *map_batches]
        losses: Losses = {}

        depth_maps_mm = [self._to_tensor(batch.depth_mm) for batch in map_batches]
        if image_batches:
            tactile = self._to_tensor(np.concatenate([batch.tactile for batch in image_batches])[:, None])
            true_depth_mm = torch.cat([self._to_tensor(batch.labels.depth_mm) for batch in image_batches])
            predicted_mm = self._predict_maps("condepnet", tactile, true_depth_mm, losses)
            depth_maps_mm.insert(0, predicted_mm.detach() if self._uses_paper_objective else predicted_mm)
        if self._uses_paper_objective and "tacsalnet" not in config.trained_networks:
            return losses

        target_mm = torch.cat([self._to_tensor(part.target_mm) for part in labels])
        saliency = self._predict_maps("tacsalnet", torch.cat(depth_maps_mm), normalize_min_max(target_mm), losses)
        if self._uses_paper_objective:
            return losses

        true_poses = PoseLabels.concatenate([part.poses for part in labels])
        predicted_poses = self._chain.posenet(saliency)
        image_count = sum(map(len, image_batches))
        if image_batches:
            loss = compute_robust_pose_loss(predicted_poses[:image_count], true_poses[:image_count])
            losses["pose_from_images"] = config.image_pose_weight * loss
        if map_batches:
            loss = compute_pose_loss(predicted_poses[image_count:], true_poses[image_count:])
            losses["pose_from_maps"] = _MAP_POSE_WEIGHT * loss
        return losses

    def _predict_maps(self, name: str, inputs: Tensor, target: Tensor, losses: Losses) -> Tensor:
        """Return the output of the network `name`. If it is being trained, add its terms to `losses`."""
        network: MapNet = getattr(self._chain, name)
        unclipped = network.forward_unclipped(inputs)
        predicted = network.clip_output(unclipped)
        weight = self._map_weights[name]
        if name in self._config.trained_networks:
            losses[name] = weight * compute_map_loss(unclipped, target)
        if name in self.discriminators:
            generator_loss, discriminator_loss = self.discriminators[name].compute_losses(inputs, predicted, target)
            losses[f"{name}_discriminator"] = discriminator_loss
            losses[f"{name}_adversarial"] = weight * generator_loss
        return predicted
