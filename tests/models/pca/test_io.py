"""Every supported file layout gives the same taps, and the `thigmo pca` commands process them."""

import json
import re
import shutil

import numpy as np
import pytest
from scipy.io import savemat

from helpers.cli import run_cli_expect_error, run_cli_json
from helpers.dataset_writers import write_pbts
from helpers.images import read_rows
from thigmo.models.pca import SHIPPED_PCA
from thigmo.models.pca.model_io import read_model, write_model
from thigmo.realtime.errors import ThigmoError
from thigmo.training.tap_files import read_taps

NAMES = ["=1+1", "</script>$x^$", "cup"]
LOCATIONS = [-1.0, 0.0, 1.5, 2.0]
GRID = (np.arange(12).reshape(3, 4, 1, 1) * [[0, 0], [1, -2], [2, 1], [1, 0], [0, 0]] + 0.25).astype(float)
WHAT = np.repeat(NAMES, 4)
WHERE = np.tile(LOCATIONS, 3)
TAPS = GRID.reshape(12, 5, 2)


def write_csv(path, header="tap,what,where,left,right", separator=","):
    rows = [(f"t{n}", WHAT[n], WHERE[n], *values) for n, tap in enumerate(TAPS) for values in tap]
    lines = [separator.join(str(cell).replace(".", "." if separator == "," else ",") for cell in row) for row in rows]
    path.write_text("\n".join([header, *lines]))


def make_cell_array(values, shape):
    array = np.empty(len(values), object)
    for index, value in enumerate(values):
        array[index] = value
    return array.reshape(shape)


WRITERS = {
    "list.npz": lambda path: np.savez(path, taps=TAPS, what=WHAT, where=WHERE),
    "grid.npz": lambda path: np.savez(path, Taps=GRID, WHAT=NAMES, where=LOCATIONS),
    "array.mat": lambda path: savemat(path, {"taps": TAPS, "what": WHAT, "where": WHERE}),
    "cells.mat": lambda path: savemat(
        path, {"taps": make_cell_array(TAPS, (3, 4)), "what": make_cell_array(NAMES, 3), "where": LOCATIONS}
    ),
    "clean.csv": write_csv,
    "excel.CSV": lambda path: write_csv(path, "My taps\n\nTap;What;Where (mm);Left;Right\n;;;;", ";"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_layout_gives_the_same_taps(tmp_path, name):
    WRITERS[name](tmp_path / name)
    taps = read_taps(tmp_path / name)
    assert taps.values.tolist() == TAPS.tolist()
    assert taps.what.tolist() == WHAT.tolist()
    assert taps.where.tolist() == WHERE.tolist()


def test_rows_are_single_frames_unless_a_time_column_groups_them(tmp_path):
    (path := tmp_path / "a.csv").write_text("what,a,remarks\n1,5,fine\n1,6,\n2,7,\n")
    assert read_taps(path).values.shape == (3, 1, 1)
    assert read_taps(path).where is None
    path.write_text("what,time,a\n1,0,5\n1,1,6\n1,0,7\n1,1,8\n1,2,9\n2,3,1\n")
    assert read_taps(path).lengths.tolist() == [2, 3, 1]


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.npz", lambda path: np.savez(path, taps=make_cell_array([TAPS[0], TAPS[1, :3]], 2)), "pickled"),
        ("a.npz", lambda path: np.savez(path, data=TAPS), "no array named taps, only data"),
        ("a.npz", lambda path: np.savez(path, taps=TAPS, format_version=2), "format_version"),
        ("a.npz", lambda path: path.write_text("junk"), "not a readable .npz"),
        ("a.mat", lambda path: path.write_text("junk" * 99), "not a readable MATLAB"),
        ("a.csv", lambda path: path.write_text("tap,what,a\n1,x,1\n1,y,2\n"), "line 3: what changes within a tap"),
        ("a.csv", lambda path: path.write_text("what,a\n1,1\n2,oops\n"), "line 3: a must be a number"),
        ("a.xlsx", lambda path: path.write_text(""), "must be an .npz"),
    ],
)
def test_read_taps_rejects_invalid_files(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(ThigmoError, match=message):
        read_taps(tmp_path / name)


def test_read_model_rejects_any_truncated_array(tmp_path):
    arrays = dict(np.load(SHIPPED_PCA))
    for name, array in arrays.items():
        np.savez(tmp_path / "model.npz", **arrays | {name: array[..., :-1]})
        with pytest.raises(ThigmoError, match="cannot use the model"):
            read_model(tmp_path / "model.npz")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays: {"points": arrays["points"][:, :2]}, "points has 2 components"),
        (lambda arrays: {"what": np.zeros_like(arrays["what"])}, "what has a single identity"),
        (lambda arrays: {"weights": arrays["weights"][:, :2], "mean": arrays["mean"][:2]}, "weights has 2 outputs"),
        (lambda arrays: {"spatial": arrays["spatial"][:8], "origin": arrays["origin"][:8]}, "spatial has only 8 rows"),
    ],
)
def test_read_model_names_the_inconsistent_arrays(tmp_path, change, message):
    arrays = dict(np.load(SHIPPED_PCA))
    np.savez(tmp_path / "model.npz", **arrays | change(arrays))
    with pytest.raises(ThigmoError, match=message):
        read_model(tmp_path / "model.npz")


def test_written_model_has_the_stored_keys_and_values_of_the_original(tmp_path):
    write_model(read_model(SHIPPED_PCA), tmp_path / "model.npz")
    original, written = dict(np.load(SHIPPED_PCA)), dict(np.load(tmp_path / "model.npz"))
    assert json.loads(written.pop("about").tobytes()) == json.loads(original.pop("about").tobytes())
    np.testing.assert_equal(written, original)


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    """A directory with taps.csv, its model.npz, its report.html, and the exported figures."""
    directory = tmp_path_factory.mktemp("report")
    taps, model = directory / "taps.csv", directory / "model.npz"
    write_csv(taps)
    assert run_cli_json("pca", "fit", taps, "--out", model, "--paper", "--sections", 1)["identities"] == 3
    run_cli_json("pca", "report", model, "--out", directory / "report.html", "--export", directory / "figures")
    return directory


@pytest.mark.slow
def test_fit_classify_and_report_escape_user_text(report_directory, tmp_path):
    taps, model, page = (report_directory / name for name in ("taps.csv", "model.npz", "report.html"))
    predictions = tmp_path / "predictions.csv"
    assert read_model(model).metadata.options.sections == 1
    assert run_cli_json("pca", "classify", model, taps, "--out", predictions, "--details")["accuracy"] == 1
    rows = read_rows(predictions)
    assert [(row["tap"], row["what"], float(row["where"])) for row in rows[::6]] == [
        ("t0", "'=1+1", -1),
        ("t6", NAMES[1], 1.5),
    ]
    assert re.findall(r"<h2>(\w+ \w+)", page.read_text()) == ["Table II", *(f"Figure {n}" for n in range(3, 8))]
    assert NAMES[1] not in page.read_text()
    exported = [path.suffix for path in (report_directory / "figures").glob("figure-*")]
    assert sorted(exported) == sorted([".csv", ".json", ".pdf", ".svg"] * 5)
    assert len(json.loads((report_directory / "figures/figure-7-error.json").read_text())["model_sha256"]) == 64


@pytest.mark.slow
def test_commands_replace_neither_an_input_nor_another_models_files(report_directory, tmp_path):
    taps, model, export = (report_directory / name for name in ("taps.csv", "model.npz", "figures"))
    contents = {path: path.read_bytes() for path in export.iterdir()}
    other_model = shutil.copy(model, tmp_path / "other.npz")
    options = "--out", tmp_path / "other.html", "--export"
    assert "--force" in run_cli_expect_error("pca", "report", other_model, *options, export)
    assert {path: path.read_bytes() for path in export.iterdir()} == contents

    input_path = shutil.copy(taps, tmp_path / "figure-7-error.csv")
    assert "is an input" in run_cli_expect_error("pca", "report", model, input_path, *options, tmp_path, "--force")
    assert input_path.read_text() == taps.read_text()
    assert "--force" in run_cli_expect_error("pca", "fit", taps, "--out", model)
    assert "is an input" in run_cli_expect_error("pca", "classify", model, taps, "--out", taps, "--force")
    assert "1 dimensions" in run_cli_expect_error("pca", "classify", SHIPPED_PCA, write_single_taxel_csv(tmp_path))


def write_single_taxel_csv(directory):
    (path := directory / "one.csv").write_text("what,a\n1,5\n2,6\n")
    return path


@pytest.mark.slow
def test_image_data_set_is_fitted_tracked_and_classified(taps, tmp_path):
    data, model = write_pbts(tmp_path / "data", taps), tmp_path / "model.npz"
    (data / "frames_bw/frame_99_0.png").unlink()
    assert run_cli_json("pca", "fit", data, "--out", model)["dropped_taps"] == [70]
    assert run_cli_json("pca", "track", data)["unreadable"] == 1
    result = {
        name: run_cli_json("pca", "classify", model, data, "--classifier", name) for name in ("kernel", "nearest")
    }
    # These 30 test contacts give 14.3 and 32.1 degrees. test_estimator.py bounds the errors on a larger sample.
    assert result["kernel"]["what"]["mae"] < 16
    assert result["kernel"]["what"]["mae"] < result["nearest"]["what"]["mae"] < 35
    assert result["kernel"]["where"]["mae"] < 1
    assert run_cli_json("pca", "classify", model, data / "frames_bw", "--out", tmp_path / "a.csv")["taps"] == 129


@pytest.mark.slow
def test_experiments_have_the_papers_sizes_and_sensitivity_predicts_error(tmp_path):
    options = "--out", tmp_path / "a.html", "--save-taps", tmp_path
    results = run_cli_json("pca", "experiments", "icub", "whiskers", *options)["experiments"]
    assert [
        [result[key] for key in ("dimensions", "samples", "identities", "locations")] for result in results.values()
    ] == [
        [12, 51, 5, 3000],
        [8, 1000, 6, 400],
    ]
    for result in results.values():
        for classifier in ("nearest", "histogram"):
            assert result[classifier]["rank_correlation"] < -0.3
            assert result["by_our_rule"][classifier]["rms"] < result[classifier]["what"]["rms"]
    train, test = (read_taps(tmp_path / f"icub-{role}.npz").values for role in ("train", "test"))
    assert 0.9 < np.corrcoef(train[::50].ravel(), test[::50].ravel())[0, 1] < 0.9999
    assert "Simulated" in (tmp_path / "a.html").read_text()
