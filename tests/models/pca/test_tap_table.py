"""Only a table's sensor readings become dimensions, and the location comes from the correct column."""

import numpy as np
import pytest

from helpers.cli import run_cli_json
from helpers.dataset_writers import TEST_ROWS, write_servo_control
from thigmo.models.pca.labels import TapLabels
from thigmo.realtime.errors import ThigmoError
from thigmo.training.tap_files import read_taps

TAP_COUNT = 6
SAMPLE_COUNT = 10
VALUES = np.random.default_rng(0).normal(500, 1, (TAP_COUNT, SAMPLE_COUNT, 2)).round(2)
TAP_INDEX, SAMPLE_INDEX = np.divmod(np.arange(TAP_COUNT * SAMPLE_COUNT), SAMPLE_COUNT)
ROW_INDEX = np.arange(len(TAP_INDEX))


def write_table(path, columns, separator=","):
    columns = {"what": np.where(TAP_INDEX < 3, "foam", "steel"), **columns}
    columns |= {"t1": VALUES[..., 0].ravel(), "t2": VALUES[..., 1].ravel()} if "t1" not in columns else {}
    rows = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("\n".join(separator.join(map(str, row)) for row in rows))
    return path


@pytest.mark.parametrize(
    "columns",
    [
        {"timestep": SAMPLE_INDEX * 0.06},
        {"Time (sec)": SAMPLE_INDEX * 0.06, "Unnamed: 0": ROW_INDEX},
        {"timestamp": 1.7e9 + ROW_INDEX / 100, "trial": TAP_INDEX},
        {"timestamp": 1.7e9 + ROW_INDEX // 4, "Trial No": TAP_INDEX % 3},
        {"timestamp": 1.7e9 + ROW_INDEX / 100, "frame": SAMPLE_INDEX, "object_id": TAP_INDEX // 3},
        {"trial": TAP_INDEX},
    ],
    ids="+".join,
)
def test_clocks_and_counters_are_not_taxels(tmp_path, columns):
    assert read_taps(write_table(tmp_path / "taps.csv", columns)).values.tolist() == VALUES.tolist()


@pytest.mark.parametrize("counter", [SAMPLE_INDEX * 0.06, ROW_INDEX**1.1, TAP_INDEX])
def test_counter_with_unknown_heading_is_reported(tmp_path, counter):
    with pytest.raises(ThigmoError, match="Zeit rises like a counter or a clock"):
        read_taps(write_table(tmp_path / "taps.csv", {"Zeit": counter}))


def test_text_clock_cannot_group_rows(tmp_path):
    with pytest.raises(ThigmoError, match="timestamp is not numeric"):
        read_taps(write_table(tmp_path / "taps.csv", {"timestamp": [f"00:00:0{index}" for index in SAMPLE_INDEX]}))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("1,234", "may mark decimals or thousands"),
        ("0.12 V", "must be a number, not '0.12 V'"),
        ("1,636.96", "not '1,636.96'"),
    ],
)
def test_ambiguous_taxel_values_are_reported(tmp_path, cell, message):
    columns = {"t1": VALUES[..., 0].ravel(), "t2": [cell] * len(ROW_INDEX)}
    with pytest.raises(ThigmoError, match=message):
        read_taps(write_table(tmp_path / "taps.tsv", columns, "\t"))


def test_two_spellings_of_one_identity_are_reported(tmp_path):
    path = write_table(tmp_path / "taps.csv", {"what": np.array(["foam", "Foam.", "steel"])[TAP_INDEX % 3]})
    with pytest.raises(ThigmoError, match=r"line 12: 'Foam\.' and 'foam' may be one identity or two"):
        read_taps(path)
    assert len(set(read_taps(path, columns=["what=what"]).what)) == 3


def test_test_labels_match_the_models_in_any_letter_case():
    labels = TapLabels.from_values(np.array(["foam", "steel"]), None)
    assert labels.encode(np.array(["STEEL", "Foam", "wood"])).tolist() == [1, 0, -1]


@pytest.mark.slow
def test_options_set_roles_and_the_output_names_them(tmp_path):
    path, model = write_table(tmp_path / "taps.csv", {"Zeit": SAMPLE_INDEX, "Temp": 20 + TAP_INDEX}), tmp_path / "m.npz"
    fit = run_cli_json("pca", "fit", path, "--out", model, "--column", "time=zeit", "--column", "ignore=te*")
    assert (fit["taps"], fit["samples"], fit["dimensions"]) == VALUES.shape
    assert fit["columns"] == {"what": ["what"], "time": ["Zeit"], "taxel": ["t1", "t2"]}
    classified = run_cli_json("pca", "classify", model, path, "--column", "time=zeit")
    assert classified["columns"] == fit["columns"]
    assert classified["ignored_columns"] == ["Temp"]


@pytest.mark.slow
@pytest.mark.parametrize("along_edge_range_mm", [0, 20])
def test_where_is_the_axis_that_crosses_the_edge(taps, tmp_path, along_edge_range_mm):
    table = write_servo_control(tmp_path, taps) / "train_data/targets.csv"
    header, *rows = table.read_text().split("\n")
    rng = np.random.default_rng(0)
    rows = [row.replace(",0,", f",{rng.uniform(0, along_edge_range_mm)},", 1) for row in rows]
    table.write_text("\n".join([header, *rows]))
    assert read_taps(tmp_path).where.tolist() == (-taps.pose[TEST_ROWS:, 0]).tolist()


@pytest.mark.slow
def test_named_training_directory_is_classified_itself(taps, tmp_path):
    write_servo_control(tmp_path, taps)
    assert len(read_taps(tmp_path / "train_data", "test")) == len(taps.pose) - TEST_ROWS
