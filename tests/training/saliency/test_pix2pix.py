from functools import partial

import numpy as np
import pytest
import torch

from helpers.training import NO_PROGRESS, create_context
from thigmo.models.sim.tactip.specs import SENSORS
from thigmo.training.saliency.networks import PoseNet, TacSalNet
from thigmo.training.saliency.pipeline_common import create_network
from thigmo.training.saliency.pix2pix import PatchDiscriminator
from thigmo.training.saliency.training_stages import NetworkChain, StageConfig, fit_map_networks
from thigmo.training.synthetic.contact_samples import simulate_contacts
from thigmo.training.synthetic.scene_generator import EDGES, generate_random_scene


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


def test_paper_discriminator_has_the_published_size():
    discriminator = PatchDiscriminator(1.0, paper=True)
    assert count_parameters(discriminator) == 2_763_712
    assert discriminator(*torch.rand(2, 1, 1, 40, 40)).shape == (1, 1, 8, 8)


@pytest.mark.slow
def test_paper_generator_has_the_published_size_and_learns_without_pose_loss(tmp_path):
    context = create_context(tmp_path)
    context.save = lambda *_: None  # a checkpoint would take half a gigabyte
    context.make_rng("weights")
    generator = create_network("condepnet", "paper")
    assert count_parameters(generator) == 41_815_041
    parameter_names = set(generator.state_dict())
    generate_scene = partial(generate_random_scene, EDGES)
    samples = simulate_contacts(SENSORS["tactip-331"], generate_scene, 2, np.random.default_rng(3), NO_PROGRESS)
    config = StageConfig(
        name="condepnet",
        trained_networks=["condepnet"],
        image_sources=[lambda _: samples],
        step_count=2,
        learning_rate=0,
        adversarial=True,
    )

    fit_map_networks(context, NetworkChain(generator, TacSalNet(), PoseNet()), config)

    (_, first_losses), (_, last_losses) = context.curves["condepnet"]
    assert set(last_losses) == {"condepnet", "condepnet_adversarial", "condepnet_discriminator"}
    assert last_losses["condepnet"] < first_losses["condepnet"]
    assert set(generator.state_dict()) == parameter_names


def test_each_adversarial_loss_trains_only_its_own_network():
    discriminator = PatchDiscriminator(1.0, paper=False)
    inputs, target = torch.rand(2, 2, 1, 40, 40)
    predicted = torch.rand(2, 1, 40, 40, requires_grad=True)
    generator_loss, discriminator_loss = discriminator.compute_losses(inputs, predicted, target)

    def has_gradient(loss, tensor):
        (gradient,) = torch.autograd.grad(loss, tensor, retain_graph=True, allow_unused=True)
        return gradient is not None

    discriminator_weight = next(discriminator.parameters())
    assert has_gradient(generator_loss, predicted)
    assert not has_gradient(generator_loss, discriminator_weight)
    assert has_gradient(discriminator_loss, discriminator_weight)
    assert not has_gradient(discriminator_loss, predicted)
