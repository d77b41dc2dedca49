"""Files that version 0.1.0 wrote open with the same content, and new files keep their keys."""

import hashlib
import json
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

from compatibility import adapter
from compatibility.harness import (
    assert_contains,
    assert_keys_match_snapshot,
    assert_values_match_snapshot,
    list_keys,
    read_csv,
    read_json,
    run_and_compare_keys,
    run_cli_json,
)
from thigmo.models.pca.estimator import TouchPCA
from thigmo.training.tap_files import read_taps

pytestmark = pytest.mark.usefixtures("golden")

# Networks differ in their last digits between processors.
NETWORK_TOLERANCE = 0.01
RELEASED_BUNDLE_CHECKSUM = "3f59e6b37f90ee08584a485e146ad0124a25732adb67d8e3e7d21752996ca3d1"


def skip_unless_released_bundle_is_shipped():
    """Only the networks decide this, since the encoding of the manifest is under test."""
    shipped = {name: hashlib.sha256(data).hexdigest() for name, data in adapter.encode_bundle(None).items()}
    if not read_json("shipped-networks.json").items() <= shipped.items():
        pytest.skip("the shipped networks are no longer those of version 0.1.0")


def list_npz_keys(path):
    """Return a mapping of each array's name to None, or to its content if that is JSON."""
    with np.load(path) as arrays:
        return {
            name: json.loads(arrays[name].tobytes()) if name.endswith(("about", "pins")) else None for name in arrays
        }


def test_config_keeps_every_value(golden):
    expected = tomllib.loads(Path("every-key.toml").read_text())
    expected["calibration"] = read_json("calibration.json")
    actual = json.dumps(adapter.decode_config(golden / "every-key.toml")).replace(f"{golden}/", "")
    assert_contains(json.loads(actual), expected)


def test_calibration_round_trips():
    assert_contains(adapter.decode_calibration(Path("calibration.json")), read_json("calibration.json"))


def test_taught_points_round_trip():
    path = Path(".calibration.json.marks")
    assert adapter.decode_taught_points(path) == read_json(path)


def test_bundle_is_encoded_to_same_bytes_and_checksum():
    files = {path.name: path.read_bytes() for path in Path("bundle").iterdir()}
    assert adapter.encode_bundle(Path("bundle")) == files
    assert adapter.compute_bundle_checksum(Path("bundle")) == hashlib.sha256(files["manifest.json"]).hexdigest()


def test_bundle_gives_same_predictions():
    run_and_compare_keys("predict", "frames", "--bundle", "bundle", "--out", "poses.csv")
    assert_values_match_snapshot("golden-bundle-poses", read_csv("poses.csv"), NETWORK_TOLERANCE)


def test_shipped_bundle_keeps_checksum_and_predictions():
    skip_unless_released_bundle_is_shipped()
    assert adapter.compute_bundle_checksum() == RELEASED_BUNDLE_CHECKSUM
    run_cli_json("predict", "frames", "--out", "poses.csv")
    assert_values_match_snapshot("shipped-bundle-poses", read_csv("poses.csv"), NETWORK_TOLERANCE)


def test_bundle_can_be_fine_tuned():
    assert_values_match_snapshot("parameter-counts", adapter.restore_trainable_weights(Path("bundle")))
    manifest = read_json("bundle/manifest.json")
    manifest["provenance"]["condepnet"]["arch"] = "paper"
    Path("bundle/manifest.json").write_text(json.dumps(manifest))
    assert adapter.get_architecture(Path("bundle"), "condepnet") == "paper"


def test_training_resumes_from_checkpoint_and_writes_same_keys():
    options = "--bundle bundle --out trained --steps 1 --batch 4 --contacts 20 --noise gaussian"
    assert run_and_compare_keys("train tacsalnet", *options.split())["resumed"]
    assert_keys_match_snapshot("trained-manifest", read_json("trained/manifest.json"))
    released, trained = (onnx.load(f"{directory}/tacsalnet.onnx").graph for directory in ("bundle", "trained"))
    weights = {tensor.name for tensor in released.initializer if tensor.name.endswith(("weight", "bias"))}
    assert weights
    assert weights <= {tensor.name for tensor in trained.initializer}


@pytest.mark.parametrize("name", ["tactip-v2-train.npz", "train.mat", "train.csv"])
def test_taps_have_same_values_in_each_format(name):
    taps = read_taps(f"taps/{name}")
    with np.load("taps/tactip-v2-train.npz") as expected:
        np.testing.assert_allclose(taps.values, expected["taps"], rtol=1e-6)
        np.testing.assert_array_equal(taps.what, expected["what"])
        np.testing.assert_array_equal(taps.where, expected["where"])


@pytest.mark.parametrize(("name", "taps_path"), [("pca-model", "taps/tactip-v2-test.npz"), ("grid-model", "grid.npz")])
def test_pca_model_keeps_options_answers_and_arrays(name, taps_path):
    model, taps = TouchPCA.load(f"{name}.npz"), read_taps(taps_path)
    assert_contains(model.get_params(), list_npz_keys(f"{name}.npz")["about"]["facts"]["options"])
    what, where = model.classify(taps.values)
    answers = {"what": what.tolist(), "where": where.tolist(), "components": model.transform(taps.values).tolist()}
    assert_values_match_snapshot(f"{name}-answers", answers, 1e-4)
    model.save("saved.npz")
    assert_contains(list_npz_keys("saved.npz"), list_npz_keys(f"{name}.npz"))
    with np.load(f"{name}.npz") as expected, np.load("saved.npz") as actual:
        for key in (key for key in expected if not key.endswith("about")):
            np.testing.assert_array_equal(actual[key], expected[key], key)


def test_pca_commands_write_same_keys_and_columns():
    run_and_compare_keys("pca fit", "grid.npz", "--out", "refitted.npz")
    assert list_keys(list_npz_keys("refitted.npz")) >= list_keys(list_npz_keys("grid-model.npz"))
    run_cli_json("pca", "fit", "taps/tactip-v2-train.npz", "--out", "model.npz")
    run_and_compare_keys("pca classify", "model.npz", "taps/tactip-v2-test.npz", "--out", "answers.csv", "--details")
    assert_values_match_snapshot("pca-answers", {key: read_csv("answers.csv")[key] for key in ("what", "where", "tap")})
    assert_keys_match_snapshot("pca-answer-columns", read_csv("answers.csv"))


def test_recording_is_exported_with_same_columns_and_values():
    run_and_compare_keys("export", "follow.mcap", "--out", "ticks.csv")
    assert_values_match_snapshot("exported-ticks", {key: cells[::40] for key, cells in read_csv("ticks.csv").items()})


def test_recording_of_free_motions_replays_to_same_commands():
    result = run_and_compare_keys("replay", "move.mcap", "--out", "velocities.csv")
    assert (result["same"], result["gap_count"], result["commands_not_compared"]) == (True, 0, 0)
    assert result["commands_compared"] == 31
    assert_keys_match_snapshot("replay-columns", read_csv("velocities.csv"))


def test_recording_of_following_replays_to_same_poses_and_commands():
    skip_unless_released_bundle_is_shipped()
    result = run_cli_json("replay", "follow.mcap")
    assert max(result["mean_pose_difference"].values()) < NETWORK_TOLERANCE
    assert (result["same"], result["gap_count"], result["commands_not_compared"]) == (True, 0, 0)
    assert result["commands_compared"] == 94


def test_interrupted_taceva_run_resumes():
    record, progress = read_json("taceva-run/run.json"), read_json("taceva-run/progress.json")
    table = Path("taceva-run/samples.csv").read_text()
    options = "--plan", "plan.toml", "--sim", "gel", "--lock-step", "--no-grade"
    assert run_and_compare_keys("taceva run", *options, "--out", "taceva-run")["already_there"] == progress["visits"]
    assert Path("taceva-run/samples.csv").read_text().startswith(table)
    assert read_json("taceva-run/progress.json").keys() >= progress.keys()
    assert read_json("taceva-run/progress.json")["finished"]
    assert read_csv("taceva-run/samples.csv")["test"][-1] == "hysteresis"

    run_cli_json("taceva", "run", "tests=[surface]", *options, "--out", "new-run")
    record["plan"]["tests"] = ["surface"]
    assert_contains(read_json("new-run/run.json"), record, tolerance=0.1)
    assert read_csv("new-run/samples.csv").keys() >= read_csv("taceva-run/samples.csv").keys()


def test_taceva_report_keeps_keys_and_errors():
    run_and_compare_keys("taceva report", "taceva-table.csv", "--out", "new-report")
    actual, expected = read_json("new-report/report.json"), read_json("taceva-report/report.json")
    assert not list_keys(expected) - list_keys(actual)
    assert_contains(actual["calibration"], expected["calibration"])


def test_taceva_report_can_be_compared():
    result = run_and_compare_keys("taceva compare", "taceva-report", "--out", "comparison.html")
    assert_values_match_snapshot("taceva-scorecard", result["sensors"])


def test_keygen_writes_same_files():
    run_and_compare_keys("keygen", "new")
    for suffix in ("key", "key_secret"):
        actual, expected = (
            [
                line.partition("=")[0]
                for line in Path(f"{stem}.{suffix}").read_text().splitlines()
                if "#" not in line[:1]
            ]
            for stem in ("new", "keys/client")
        )
        assert actual == expected
