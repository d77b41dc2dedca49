from functools import partial

import numpy as np
import pytest

from helpers.training import NO_PROGRESS
from thigmo.models.bundle import read_bundle
from thigmo.models.sim.geometry.depth_renderer import render_depth_image
from thigmo.models.sim.geometry.edge_features import EdgePose, compute_edge_pose, make_straight_edge
from thigmo.models.sim.tactip.specs import SENSORS
from thigmo.training.synthetic.augmentation import apply_random_symmetry
from thigmo.training.synthetic.contact_samples import ContactLabels, PoseLabels, simulate_contacts, simulate_labels
from thigmo.training.synthetic.depth_noise import add_noise, generate_gaussian_noise, generate_tacngen_noise
from thigmo.training.synthetic.scene_generator import EDGES, STRAIGHT_EDGES, generate_random_scene


def label_straight_edge(pose):
    labels = ContactLabels.allocate(1)
    depth_image = render_depth_image([make_straight_edge(*pose)])
    labels.set_row(0, depth_image, depth_image, pose)
    return labels


@pytest.mark.slow
def test_simulated_contacts_are_seeded_and_include_clutter():
    generate_scene = partial(generate_random_scene, EDGES)
    first, second = (
        simulate_contacts(SENSORS["tactip-331"], generate_scene, 40, np.random.default_rng(3), NO_PROGRESS)
        for _ in range(2)
    )
    np.testing.assert_array_equal(first.tactile, second.tactile)
    assert (first.labels.depth_mm >= first.labels.target_mm).all()
    cluttered_count = (first.labels.depth_mm > first.labels.target_mm).any(axis=(1, 2, 3)).sum()
    assert 10 < cluttered_count < 35


def test_edge_pose_is_recovered_from_its_solid():
    assert compute_edge_pose(make_straight_edge(-2, 130, 3)) == pytest.approx((-2, 130, 3))


def test_all_eight_symmetries_keep_the_pose_label_correct():
    labels = label_straight_edge(EdgePose(1, 25, 3))
    rng = np.random.default_rng(0)
    angles_deg = set()
    for _ in range(80):
        augmented = apply_random_symmetry(labels, rng)
        poses = augmented.poses
        expected = label_straight_edge(EdgePose(poses.y_mm.item(), poses.rz_deg.item(), poses.indentation_mm.item()))
        assert np.abs(augmented.depth_mm - expected.depth_mm).mean() < 0.002
        angles_deg.add(poses.rz_deg.item() % 360)
    assert len(angles_deg) == 8


@pytest.mark.parametrize("noise", ["tacngen", "gaussian"])
def test_noise_varies_in_height_and_leaves_the_target_unchanged(noise):
    rng = np.random.default_rng(0)
    generate_scene = partial(generate_random_scene, STRAIGHT_EDGES, rng, clutter_probability=0)
    targets = simulate_labels(generate_scene, 200, NO_PROGRESS)
    if noise == "tacngen":
        bank_mm = generate_tacngen_noise(read_bundle().networks["tacngen"], rng, count=500)
    else:
        bank_mm = generate_gaussian_noise(rng)
    low_mm, high_mm = np.percentile(bank_mm.max(axis=(1, 2)), [10, 90])
    assert 0.3 < low_mm < high_mm / 2 < 5

    noisy = add_noise(targets, bank_mm, rng)

    np.testing.assert_array_equal(noisy.target_mm, targets.target_mm)
    assert 0.7 < (noisy.depth_mm - noisy.target_mm > 0.1).any(axis=(1, 2, 3)).mean() < 0.975


@pytest.mark.parametrize(("low_deg", "high_deg"), [(-45, 45), (135, 225), (-179, 179)])
def test_covered_range_of_rz_handles_wraparound(low_deg, high_deg):
    poses = PoseLabels.allocate(400)
    poses.rz_deg[:] = (np.linspace(low_deg, high_deg, len(poses)) + 180) % 360 - 180
    assert poses.compute_ranges().rz_deg == pytest.approx((low_deg, high_deg))
