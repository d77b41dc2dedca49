import numpy as np
import pytest
import torch

from thigmo.models.depth_images import convert_depth_to_map
from thigmo.models.sim.geometry.depth_renderer import render_depth_image
from thigmo.models.sim.geometry.edge_features import make_straight_edge
from thigmo.training.markers.family import create_constants, standardize_constants
from thigmo.training.markers.fine_tuning import create_scenes
from thigmo.training.markers.fitted_skins import FITTED_SKINS
from thigmo.training.markers.scenes import label_scenes, render_maps
from thigmo.training.markers.skin import ShellModel
from thigmo.training.markers.soap import SoapOptimizer

CPU = torch.device("cpu")


def create_edges(*poses):
    return create_scenes(torch.tensor([[(*pose, 0, 0, 0, 0, 0) for pose in poses]], dtype=torch.float32))


def test_maps_and_labels_agree_with_the_depth_renderer():
    scenes = create_edges((1.5, 60, 3))
    depth_mm, target_mm = render_maps(scenes)
    expected_mm = convert_depth_to_map(render_depth_image([make_straight_edge(1.5, 60, 3)]))
    assert np.abs(depth_mm.view(40, 40).numpy() - expected_mm).sum() < 0.05 * expected_mm.sum()
    labels = label_scenes(scenes, depth_mm, target_mm)
    assert labels.y_mm.item() == pytest.approx(1.5, abs=1e-4)
    assert labels.inward.item() == pytest.approx(1j * np.exp(-1j * np.radians(60)), abs=1e-4)


def test_markers_spread_under_contact_rotate_with_it_and_rest_without_it():
    model, skin = ShellModel(CPU), create_constants(standardize_constants(FITTED_SKINS[0].constants)[None], CPU)
    ring = 0.4 * torch.exp(1j * torch.arange(12) * torch.pi / 6)
    deformation = model.solve_contact(skin, create_edges((0, 0, 3), (0, 90, 3), (0, 0, -1)))
    below, right, untouched = model.displace_markers(skin, deformation, ring[None])[0]
    assert (below * ring.conj()).real.mean() > 0.005
    assert (right - -1j * below.roll(-3)).abs().max() < 0.05 * below.abs().max()
    assert untouched.abs().max() < 1e-4


def test_soap_solves_an_ill_conditioned_regression():
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(200, 8, generator=generator) + 10 * torch.randn(200, 1, generator=generator)
    expected = torch.randn(8, 3, generator=generator)
    weights = torch.zeros(8, 3, requires_grad=True)
    optimizer = SoapOptimizer([weights])
    for step in range(1000):
        (inputs @ (weights - expected)).square().mean().backward()
        optimizer.apply_gradients(0.1 * (1 - step / 1000))
    assert (weights - expected).abs().max() < 0.05
