import numpy as np
import pytest
import shapely

from thigmo.models.sim.shapes import SHAPES, load_shape
from thigmo.realtime.errors import ThigmoError

CLEAN = "x_mm,y_mm\n0,0\n40.5,0\n40.5,30\n-1,30\n"


def load_csv_shape(tmp_path, text):
    (tmp_path / "shape.csv").write_bytes(text.encode())
    return load_shape(str(tmp_path / "shape.csv"))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.upper().replace(",", ", "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "My bracket, second try\n\n" + CLEAN.replace("\n", "\n,\n"),
        CLEAN.replace("x_mm,y_mm", "X (mm),Y (mm)") + "0,0\n",
        "name,y_mm,x_mm\na,0,0\nb,0,40.5\nc,30,40.5\nd,30,-1\n",
    ],
)
def test_csv_dialects_give_the_same_shape(tmp_path, text):
    assert (
        load_csv_shape(tmp_path, text).tolist()
        == load_csv_shape(tmp_path, CLEAN).tolist()
        == [[0, 0], [40.5, 0], [40.5, 30], [-1, 30]]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n0,0\n", "x_mm, y_mm"),
        (CLEAN + "7,oops\n", "line 6: y_mm must be a number"),
        (CLEAN + "nan,1\n", "line 6: x_mm"),
        (CLEAN + "7\n", "line 6: y_mm"),
        (CLEAN.replace(".", ","), "line 3: 3 values"),
        (CLEAN + '"1,234",5\n', "decimals or thousands"),
        ("x_mm,y_mm\n0,0\n40,0\n", "2 points"),
        ("x_mm,y_mm\n0,0\n40,40\n40,0\n0,40\n", "Self-intersection"),
        ("x_mm,y_mm\n0,0\n0.04,0\n0,0.04\n", "0.04 mm across"),
    ],
)
def test_invalid_file_error_names_the_cause(tmp_path, text, message):
    with pytest.raises(ThigmoError, match=message):
        load_csv_shape(tmp_path, text)


def compute_turns_deg(outline_mm):
    steps = np.diff(shapely.orient_polygons(shapely.Polygon(outline_mm)).exterior.coords, axis=0) @ (1, 1j)
    return np.angle(steps / np.roll(steps, 1), deg=True)


@pytest.mark.parametrize(
    ("name", "convex", "concave"), [("square", 4, 0), ("foil", 1, 0), ("flower", 0, 6), ("volute", 1, 1)]
)
def test_named_shapes_have_the_documented_corners_and_lengths(name, convex, concave):
    turns = compute_turns_deg(SHAPES[name])
    assert (turns > 80).sum() == convex
    assert (turns < -80).sum() == concave
    assert 300 <= shapely.Polygon(SHAPES[name]).length <= 520
