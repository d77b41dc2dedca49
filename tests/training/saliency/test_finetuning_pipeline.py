from itertools import islice

import numpy as np
import pytest
import torch

from helpers.cli import run_cli_expect_error, run_cli_json
from helpers.dataset_writers import UNSEEN_SENSOR, write_pbts
from helpers.images import read_rows
from helpers.training import list_changed_networks
from thigmo.models.bundle import FILES, RECORDS
from thigmo.models.datasets.layouts import read_splits
from thigmo.models.images import write_image
from thigmo.models.sim.tactip.renderer import PinCamera

pytestmark = pytest.mark.slow


def measure_test_errors(data_directory, bundle_directory, csv_path):
    """Return the mean y and Rz errors of `thigmo predict` within 3 mm of the edge, in the data set's convention."""
    split = read_splits(data_directory)["test"]
    run_cli_json("predict", split.images[0].parent, "--out", csv_path, "--bundle", bundle_directory)
    rows_by_image = {row["image"]: row for row in read_rows(csv_path)}
    split = split[np.flatnonzero(np.abs(split.poses.y_mm) <= 3)]
    rows = [rows_by_image[path.name] for path in split.images]
    y_errors_mm = [float(row["dataset_y_mm"]) for row in rows] - split.poses.y_mm
    rz_errors_deg = [float(row["dataset_rz_deg"]) for row in rows] - split.poses.rz_deg
    return np.abs(y_errors_mm).mean(), np.abs((rz_errors_deg + 180) % 360 - 180).mean()


def test_bundle_for_an_unseen_sensor_is_trained_scored_and_deployed(taps, tmp_path, start_daemon):
    data_directory = write_pbts(tmp_path / "data", taps)
    missing_image = data_directory / "frames_bw/frame_99_0.png"
    missing_image.unlink()
    bundle_directory = tmp_path / "bundle"
    camera = PinCamera(UNSEEN_SENSOR, np.random.default_rng(0))
    write_image(tmp_path / "frames/rest.png", camera.render(UNSEEN_SENSOR.layout.compute_rest_px()))
    daemon = start_daemon("--replay", tmp_path / "frames")
    command = ("train", "condepnet", data_directory, "--out", bundle_directory)

    result = run_cli_json(*command, "--steps", 200, "--batch", 32, "--deploy", "--commands", daemon.endpoint)

    y_error_mm, rz_error_deg = measure_test_errors(data_directory, bundle_directory, tmp_path / "poses.csv")
    assert y_error_mm < 1.0
    assert rz_error_deg < 12
    assert result["scores"]["test"]["near_y_mae_mm"] == pytest.approx(y_error_mm, abs=1e-3)
    assert result["scores"]["test"]["near_rz_mae_deg"] == pytest.approx(rz_error_deg, abs=1e-3)
    assert result["skipped_images"] == [str(missing_image)]
    assert list_changed_networks(bundle_directory) == ["condepnet"]
    assert {path.name for path in bundle_directory.iterdir()} == {*FILES, *RECORDS}
    status = daemon.client.status()
    assert status["bundle"] == result["deployed"]
    assert status["depth_offset_mm"] is None

    options = ("--data", data_directory, "--bundle", bundle_directory, "--contacts", 40, "--out", tmp_path)
    composites = run_cli_json("evaluate", "pose", *options)["tactile_images"]["second_contact"]
    assert composites["with_saliency"]["rz_mae_deg"] < composites["without_saliency"]["rz_mae_deg"]
    assert "--force" in run_cli_expect_error(*command)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--deploy"], "no daemon"),
        (["--commands", "ipc://unused"], "--commands names the daemon for --deploy"),
        (["--y-sign", 2], "y_sign must be one of -1, 1"),
        pytest.param(["--device", "cuda"], "CUDA", marks=pytest.mark.skipif(torch.cuda.is_available(), reason="GPU")),
    ],
)
def test_invalid_options_are_rejected_before_the_data_set_is_read(tmp_path, options, expected_message):
    command = ("train", "condepnet", tmp_path / "absent", "--out", tmp_path / "bundle")
    assert expected_message in run_cli_expect_error(*command, *options)
    assert not (tmp_path / "bundle").exists()


def test_skin_model_explains_real_pin_motion_and_finds_the_camera_rotation(real_data, tmp_path):
    result = run_cli_json("sim", "fit", real_data / "tactip-127", "--out", tmp_path)
    assert result["skin_fit"]["variance_explained"] > 0.85
    assert 10 < result["convention"]["rz_offset_deg"]["value"] < 17


def test_bundle_trained_on_real_contacts_is_accurate_and_matches_in_telemetry(real_data, tmp_path, start_daemon):
    data_directory = real_data / "edge-shear"
    bundle_directory = tmp_path / "bundle"
    csv_path = tmp_path / "poses.csv"
    run_cli_json("train", "condepnet", data_directory, "--out", bundle_directory, "--limit", 500, "--steps", 1000)
    y_error_mm, rz_error_deg = measure_test_errors(data_directory, bundle_directory, csv_path)
    assert y_error_mm <= 0.40
    assert rz_error_deg <= 4.4

    # Replay runs at the camera's frame rate, so only a sample of the processed images is replayed.
    sample_directory = tmp_path / "sample"
    sample_directory.mkdir()
    for path in read_splits(data_directory)["test"].images[::25]:
        path.copy_into(sample_directory)
    for index, image_directory in enumerate((sample_directory, real_data / "raw-frames")):
        csv_path = tmp_path / f"replayed-{index}.csv"
        run_cli_json("predict", image_directory, "--out", csv_path, "--bundle", bundle_directory)
        pending_rows = {row["image"]: row for row in read_rows(csv_path)}
        assert pending_rows
        ticks = start_daemon("--replay", image_directory, "--bundle", bundle_directory).client.ticks()
        for tick in islice(ticks, 10_000):
            if row := pending_rows.pop(tick["image"], None):
                for key in ("y_mm", "rz_deg"):
                    expected = float(row[key]) if float(row["confidence"]) >= 0.5 else None
                    assert tick[key] == pytest.approx(expected, abs=1e-5)
            if not pending_rows:
                break
        assert not pending_rows
