import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from thigmo.models.datasets.layouts import read_splits
from thigmo.models.depth_images import RAYS, SKIN_DISTANCE_MM
from thigmo.models.images import read_image
from thigmo.models.sim.geometry.depth_renderer import render_depth_image
from thigmo.models.sim.geometry.edge_features import make_straight_edge
from thigmo.models.sim.geometry.solids import Solid
from thigmo.models.sim.shapes import make_regular_polygon


@given(st.floats(-6, 6), st.floats(-180, 180), st.floats(0.1, 6))
def test_depth_images_follow_tactile_gyms_encoding(y_mm, rz_deg, indentation_mm):
    u, v = np.meshgrid(*[(np.arange(128) + 0.5 - 64) / 110.85] * 2)
    length = u**2 + v**2 + 1
    with np.errstate(invalid="ignore"):
        skin_mm = (35 + np.sqrt(35**2 - length * (35**2 - 20**2))) / length
    top_mm, rz = 55 - indentation_mm, np.radians(rz_deg)
    side = top_mm * (u * np.sin(rz) + v * np.cos(rz)) + y_mm
    expected = np.where((side > 0) & (top_mm < skin_mm), np.floor(51515 * (1 / top_mm - 1 / skin_mm)), 0)
    assert (render_depth_image([make_straight_edge(y_mm, rz_deg, indentation_mm)]) == expected)[abs(side) > 1e-9].all()


def test_depth_image_renders_a_concave_polygon_and_a_taller_distractor():
    star = make_regular_polygon(10, 1) * np.tile([[12], [4]], (5, 1))
    bolt = Solid(make_regular_polygon(6, 3) + np.array([6, 0]), 5)
    x_mm, y_mm = np.meshgrid(RAYS * 52, RAYS * 52)
    alone = render_depth_image([Solid(star, 3)])
    covered = shapely.contains_xy(shapely.Polygon(star), x_mm, y_mm)
    assert ((alone > 0) == covered)[SKIN_DISTANCE_MM > 52.1].all()
    assert (render_depth_image([bolt, Solid(star, 3)]) == np.maximum(alone, render_depth_image([bolt]))).all()


@pytest.mark.slow
def test_depth_images_match_those_of_a_real_data_set(real_data):
    contacts = read_splits(real_data / "edge-tap")["train"]
    rows = range(0, len(contacts), 25)
    poses = np.column_stack([contacts.poses.y_mm, contacts.poses.rz_deg, contacts.poses.z_mm - 2.2])
    rendered = np.array([render_depth_image([make_straight_edge(*poses[row])]) for row in rows], float)
    recorded = np.array([read_image(contacts.depth_images[row], grey=True) for row in rows])
    assert np.abs(rendered - recorded).sum() / recorded.sum() < 0.02
