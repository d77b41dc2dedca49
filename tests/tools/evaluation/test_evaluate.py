import itertools
from pathlib import Path

import numpy as np
import pytest
import shapely

from helpers.cli import run_cli_json
from thigmo.models.depth_images import convert_depth_to_map, render_saliency_image
from thigmo.models.sim.geometry.depth_renderer import render_depth_image
from thigmo.models.sim.geometry.distractors import OBJECTS, generate_contacts
from thigmo.models.sim.geometry.edge_features import make_straight_edge, make_surface
from thigmo.models.sim.geometry.solids import Relief, Solid
from thigmo.models.sim.shapes import make_regular_polygon
from thigmo.realtime.perception import normalize_depth
from thigmo.tools.evaluation.saliency_metrics import compute_saliency_metrics


def test_saliency_metrics_match_worked_example():
    true, predicted = np.array([[0, 0, 0, 100, 100], [0, 0, 60, 40, 100]], np.uint8)
    # One of the three negatives ranks between the two positives. Both images have a mean of 40.
    expected = ((0.5 + 1) / 2 / 3 + 2 / 3, 0.2 + 0.5, 6000 / np.sqrt(12000 * 7200), 30 / np.sqrt(1440))
    assert compute_saliency_metrics(predicted, true) == pytest.approx(expected)
    assert compute_saliency_metrics(true, true)[:3] == pytest.approx((1, 1, 1))
    assert compute_saliency_metrics(0 * true, true) == (0.5, 0, 0, 0)


def test_saliency_image_keeps_edges_of_depth_image():
    depth = render_depth_image([make_straight_edge(0.3, 20, 3)])
    saliency = render_saliency_image(normalize_depth(convert_depth_to_map(depth)), depth)
    assert np.abs(saliency - depth * (255 / depth.max())).max() < 1


@pytest.mark.parametrize("name", OBJECTS)
def test_distractor_is_7_to_14_mm_from_edge_and_protrudes_up_to_3_mm(name):
    scenes = generate_contacts(name, np.random.default_rng(0), y_mm=3, rz_deg=45, corner=False, reference="side")
    for edge, parts, _ in itertools.islice(scenes, 30):
        assert 7 <= min(shapely.Polygon(edge.outline_mm).distance(shapely.Polygon(p.outline_mm)) for p in parts) <= 14
        assert 0 <= max(part.top_mm for part in parts) - edge.top_mm <= 3


def test_depth_renderer_draws_tilted_surface_and_cone():
    tilted = convert_depth_to_map(render_depth_image([make_surface(15, 0, 2)]))
    assert tilted.max() == pytest.approx(2, abs=0.2)
    assert np.unravel_index(tilted.argmax(), tilted.shape) == pytest.approx((19.5, 19.5 + 5.2), abs=1.5)
    cone = convert_depth_to_map(render_depth_image([Solid(make_regular_polygon(24, 9), 3, Relief(taper=1.0))]))
    assert (cone > 0.05).sum() == pytest.approx(np.pi * 2.95**2, rel=0.3)


@pytest.mark.slow
def test_evaluate_saliency_ranks_bundle_between_unfiltered_and_perfect_maps(tmp_path):
    result = run_cli_json("evaluate", "saliency", "--contacts", 100, "--out", tmp_path)
    for kind, shape in itertools.product(("depth_images", "camera_frames"), ("straight_edges", "corners")):
        cc = {name: row["cc"] for name, row in result[kind][shape].items()}
        assert cc["unfiltered"] < cc["bundle"] < cc["perfect"] == 1
        assert shape == "corners" or cc["gaussian_noise"] < cc["tacngen_noise"]
    assert all(Path(picture).stat().st_size > 10_000 for picture in result["pictures"])


@pytest.mark.slow
def test_evaluate_pose_shows_saliency_gain_and_edge_confidence(tmp_path):
    result = run_cli_json("evaluate", "pose", "--contacts", 100, "--out", tmp_path)
    for kind in ("depth_images", "camera_frames"):
        for name in OBJECTS:
            errors = result[kind][name]
            assert errors["with_saliency"]["rz_mae_deg"] < errors["without_saliency"]["rz_mae_deg"] / 2
        edge_fractions = {name: row["taken_for_an_edge"] for name, row in result["confidence"][kind].items()}
        assert min(edge_fractions[name] for name in ("straight_edge", "curved_edge", "corner")) > 0.75
        assert max(edge_fractions["no_contact"], edge_fractions["flat_surface"]) < 0.1
        # In a camera frame a bolt's head resembles a corner: 27% count as edges, with a standard error of 6% here.
        assert edge_fractions["bolt_alone"] < (0.1 if kind == "depth_images" else 0.45)
    assert result["confidence"]["depth_images"]["corner"]["rz_mae_deg"] < 3
    assert len(result["pictures"]) == 4
