"""Column roles, units, and the ambiguous tables that must be rejected."""

import tracemalloc

import numpy as np
import pytest

from thigmo.models.io.csv_table import read_table
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.taceva.runner import choose_plan
from thigmo.tools.taceva.sample_table import read_samples


@pytest.fixture
def write_table(tmp_path):
    def write(text):
        (path := tmp_path / "table.csv").write_text(text)
        return path

    return write


def format_rows(header, rows):
    return "\n".join([header, *(",".join(f"{value:.4f}" for value in row) for row in rows)]) + "\n"


def generate_contacts(row_count=40):
    """Return rows of p_x, p_y, p_z, f_z and f_z_pred for a skin that stiffens with depth."""
    rng = np.random.default_rng(0)
    depth_mm = rng.uniform(0.2, 1.5, row_count)
    force_n = 2 * depth_mm**1.5
    return np.column_stack([*rng.uniform(-5, 5, (2, row_count)), depth_mm, force_n, rng.normal(force_n, 0.1)])


def test_units_in_headings_are_converted(write_table):
    samples = read_samples(write_table("Depth (µm),Fz (mN),Fz_pred (mN),x [cm]\n500,1500,1250,0.2\n"))
    assert [samples[name][0] for name in ("p_z", "f_z", "f_z_pred", "p_x")] == pytest.approx([0.5, 1.5, 1.25, 2])


@pytest.mark.parametrize(("heading", "expected"), [("Depth (in)", 25.4), ("Depth in mm", 1), ("Depth (c m)", 10)])
def test_unit_spellings_are_recognised(write_table, heading, expected):
    assert read_samples(write_table(f"{heading},fz\n0.1,1\n"))["p_z"] == pytest.approx([0.1 * expected])


def test_invalid_setting_error_names_value():
    with pytest.raises(ThigmoError, match=r"area_mm must be a list .*, not -3$"):
        choose_plan("quick", None, ["area_mm=[5,-3]"], "gel")


def test_column_options_replace_default_headings(write_table):
    path = write_table("f_z,Load (mN),Estimate,x,notes\n9,1500,1.25,3,a\n")
    samples = read_samples(path, ["f_z=load (mN)", "f_z_pred=Est*", "ignore=x"])
    assert {name: values.tolist() for name, values in samples.columns.items()} == {"f_z": [1.5], "f_z_pred": [1.25]}
    assert samples.headings == {"f_z": ["Load (mN)"], "f_z_pred": ["Estimate"]}
    assert samples.unused_headings == ["f_z", "x", "notes"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["force=fz"], "the roles are test, "),
        (["f_z"], "must be ROLE=HEADING"),
        (["p_x=east"], "p_x=east matches no column; the headings are fz, fz_pred, depth"),
        (["f_z=Load"], "f_z=Load matches no column"),
        (["f_x=fz", "f_y=fz"], "gives the column fz two roles"),
    ],
)
def test_invalid_column_option_is_rejected(write_table, options, message):
    with pytest.raises(ThigmoError, match=message):
        read_samples(write_table("fz,fz_pred,depth\n1,1,1\n"), options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fz\tfz_pred\n1,234\t987\n", "line 2: the comma in '1,234' may mark decimals or thousands"),
        ("fz;fz_pred\n1,234;9.5\n", "line 2: the comma in '1,234' may mark decimals or thousands"),
        ("fz;fz_pred\n1.234;9,5\n", "line 2: the point in '1.234' may mark decimals or thousands"),
        ('fz,fz_pred,notes\n1,1,"soft\n2,2,\n3,3,\n', "line 2: a cell opens with a quotation mark"),
        ("note,fz,fz_pred\n,1,1\n,2,2\nMean,1.5,1.5\nMax,2,2\n", "line 4: the last row is a mean"),
    ],
)
def test_ambiguous_table_is_rejected(write_table, text, message):
    with pytest.raises(ThigmoError, match=message):
        read_samples(write_table(text))


def test_decimal_comma_elsewhere_resolves_ambiguous_number(write_table):
    assert read_samples(write_table("fz\tfz_pred\n1,234\t0,987\n"))["f_z"].tolist() == [1.234]


@pytest.mark.parametrize("cell", ["1,636.96", "1.636,96", "1 636,96"])
def test_column_with_grouped_digits_is_reported(write_table, cell):
    table = read_table(write_table(f"what;left\nfoam;{cell}\n"), ["what"])
    assert table.has_numbers("left")
    with pytest.raises(ThigmoError, match="line 2: left must be a number"):
        table.parse_numbers("left")


def test_column_with_units_in_cells_is_reported(write_table):
    table = read_table(write_table("what,left\nfoam,0.12 V\n"), ["what"])
    assert table.has_numbers("left")
    with pytest.raises(ThigmoError, match=r"line 2: left must be a number, not '0\.12 V'; put the unit in the heading"):
        table.parse_numbers("left")


@pytest.mark.parametrize("read", [read_samples, lambda path: read_table(path, ["f_z"])])
@pytest.mark.parametrize("statistics", [[np.sum], [np.sum, np.mean]])
def test_unlabelled_sum_row_is_rejected(write_table, read, statistics):
    rows = generate_contacts()
    text = format_rows("p_x,p_y,p_z,f_z,f_z_pred", [*rows, *(function(rows, 0).round(2) for function in statistics)])
    with pytest.raises(ThigmoError, match="line 42: each number is the sum of those above it"):
        read(write_table(text))


def test_square_whose_last_vertex_is_the_sum_of_the_others_is_read(write_table):
    assert len(read_table(write_table("x_mm,y_mm\n0,40\n0,0\n40,0\n40,40\n"), ["x_mm"]).rows) == 4


@pytest.mark.parametrize(
    ("scale", "offset", "message"),
    [
        ((1, 1, 1), (300, -40, 0), "measured from the sensor's centre"),
        ((1, 1, -1), (0, 0, -40), "indentation from first contact"),
        ((1, 1, -1), (0, 0, -9), "does not tend to 0"),
        ((1, 1, -1), (0, 0, 4), "does not tend to 0"),
        ((0.001, 0.001, 0.001), (0, 0, 0), "suggests metres"),
    ],
)
def test_positions_outside_sensor_frame_are_rejected(write_table, scale, offset, message):
    rows = generate_contacts()
    assert len(read_samples(write_table(format_rows("p_x,p_y,p_z,f_z,f_z_pred", rows)))) == len(rows)
    rows[:, :3] = rows[:, :3] * scale + offset
    with pytest.raises(ThigmoError, match=f"not in the sensor's frame.*{message}"):
        read_samples(write_table(format_rows("p_x,p_y,p_z,f_z,f_z_pred", rows)))


def test_spellings_of_one_scene_are_merged(write_table):
    samples = read_samples(write_table("scene,fz\nRing light,1\nring\N{NO-BREAK SPACE}light,1\n"))
    assert samples["scene"].tolist() == ["Ring light"] * 2
    with pytest.raises(ThigmoError, match="scenes must all differ"):
        choose_plan("quick", None, ["scenes=[Torch,torch]"], "gel")


@pytest.mark.slow
def test_one_empty_cell_adds_little_memory(write_table):
    text = format_rows("p_x,p_y,p_z,f_z,f_z_pred", generate_contacts(1000))
    text += text.partition("\n")[2] * 79
    peak_bytes = []
    for last_row in ("1,1,1,2,2\n", "1,1,1,2,\n"):
        path = write_table(text + last_row)
        tracemalloc.start()
        samples = read_samples(path)
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert len(samples) == 80_001
    assert np.isnan(samples["f_z_pred"]).sum() == 1
    assert peak_bytes[1] < 1.5 * peak_bytes[0]


def test_quoted_line_break_at_chunk_boundary_is_read(write_table):
    rows = ["1,1,"] * 9999 + ['2,2,"first\nsecond"', "3,3,"]
    assert read_samples(write_table("\n".join(["fz,fz_pred,notes", *rows])))["f_z"][-3:].tolist() == [1, 2, 3]
