import subprocess

import numpy as np
import pytest

from helpers.cli import run_cli_expect_error, run_cli_json
from helpers.polling import wait_until
from helpers.processes import THIGMO
from helpers.training import list_changed_networks
from thigmo.models.bundle import read_bundle
from thigmo.models.depth_images import convert_depth_to_map
from thigmo.models.runner import OnnxSession
from thigmo.models.sim.geometry.depth_renderer import render_depth_image
from thigmo.models.sim.geometry.edge_features import make_surface
from thigmo.models.sim.geometry.solids import Solid
from thigmo.models.sim.shapes import make_regular_polygon
from thigmo.realtime.perception import normalize_depth

pytestmark = pytest.mark.slow


def test_killed_command_resumes_to_the_same_bundle(tmp_path):
    command = ("train", "tacngen", "--steps", "40", "--seed", "5", "--out")
    killed = tmp_path / "killed"
    uninterrupted = tmp_path / "uninterrupted"
    with subprocess.Popen([THIGMO, *command, killed], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: list(tmp_path.glob(".killed.checkpoints/*.pt")), 300)
        finally:
            process.kill()
    assert not killed.exists()

    assert run_cli_json(*command, killed)["resumed"]
    assert not run_cli_json(*command, uninterrupted)["resumed"]

    assert list_changed_networks(killed, uninterrupted) == []
    assert list_changed_networks(uninterrupted) == ["tacngen"]
    assert (killed / "curves.csv").read_text() == (uninterrupted / "curves.csv").read_text()
    assert sorted(tmp_path.iterdir()) == [killed, uninterrupted]


def test_train_all_writes_a_bundle_that_a_later_command_can_extend(tmp_path):
    first = tmp_path / "all"
    second = tmp_path / "posenet"
    run_cli_json("train", "all", "--out", first, "--sensor", "tactip-127", "--steps", 2, "--batch", 8, "--adversarial")
    run_cli_json("train", "posenet", "--out", second, "--bundle", first, "--steps", 2, "--seed", 1)
    assert list_changed_networks(second, first) == ["posenet"]
    assert "tacsalnet_discriminator" in (first / "curves.csv").read_text()
    assert read_bundle(second).manifest.preprocessing.crop_px == (190, 132, 446, 388)
    for name, onnx_model in read_bundle(first).networks.items():
        assert b'.py", line' not in onnx_model, f"{name} contains source paths"


def test_tacsalnet_learns_a_surface_as_its_target(tmp_path):
    directory = tmp_path / "bundle"
    options = ("--target", "surface", "--steps", 300, "--batch", 24, "--contacts", 1000)
    run_cli_json("train", "tacsalnet", "--out", directory, *options)
    plane = make_surface(10, 30, 2)
    stud = Solid(np.add(make_regular_polygon(8, 3), (-4, 0)), 5)
    cluttered_mm = convert_depth_to_map(render_depth_image([plane, stud]))
    expected = normalize_depth(convert_depth_to_map(render_depth_image([plane])))

    bundle = read_bundle(directory)
    saliency = OnnxSession(bundle.networks["tacsalnet"])(cluttered_mm)

    assert np.abs(saliency - expected).sum() < np.abs(normalize_depth(cluttered_mm) - expected).sum() / 2
    assert bundle.manifest.target == "surface"
    assert "target is an edge" in run_cli_expect_error("evaluate", "pose", "--bundle", directory, "--out", tmp_path)
