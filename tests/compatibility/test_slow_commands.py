"""The --json keys of commands that take too long for every run of the suite."""

import os
from pathlib import Path

import pytest

from compatibility.adapter import write_paired_data_set
from compatibility.harness import assert_keys_match_snapshot, read_csv, run_and_compare_keys

pytestmark = [
    pytest.mark.skipif(not os.environ.get("THIGMO_SLOW_TESTS"), reason="set THIGMO_SLOW_TESTS=1 to run slow commands"),
    pytest.mark.usefixtures("golden"),
]

ARGUMENTS = {
    "pca report": "pca-model.npz",
    "data check": "{data_set}",
    "pca track": "{data_set}",
    "evaluate depth": "{data_set}",
    "evaluate pose": "--contacts 5",
    "evaluate saliency": "--contacts 5",
    "evaluate contour": "--shape square --controller pid --runs 1",
    "pca experiments": "whiskers",
    "train posenet": "--out new --steps 1",
    "train tacngen": "--out new --steps 1",
    "train condepnet": "{data_set} --out new --steps 1 --batch 4",
    "bench": "--rounds 1 --loop-seconds 1",
}


@pytest.fixture(scope="module")
def data_set(tmp_path_factory):
    write_paired_data_set(directory := tmp_path_factory.mktemp("data-set"))
    return directory


def test_demo_keeps_json_keys_and_columns():
    Path("tile.csv").write_text("x_mm,y_mm\n0,0\n40,0\n40,40\n0,40\n")
    run_and_compare_keys("demo", "--shape", "tile.csv", "--clutter", "none", "--out", "demo")
    assert_keys_match_snapshot("demo-columns", {name: read_csv(f"demo/{name}.csv") for name in ("trace", "contour")})


@pytest.mark.parametrize("command", ARGUMENTS)
def test_command_keeps_json_keys(command, data_set):
    run_and_compare_keys(command, *(word.format(data_set=data_set) for word in ARGUMENTS[command].split()))
