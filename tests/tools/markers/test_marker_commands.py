import cv2
import numpy as np
import pytest

from helpers.cli import run_cli_expect_error, run_cli_json
from helpers.dataset_writers import write_pbts
from helpers.images import compute_mean_pose_errors, read_rows
from helpers.markers import SimulatedUnit
from thigmo.models.images import write_image
from thigmo.models.markers.reference import find_least_deformed
from thigmo.models.markers.runner import MarkerRunner
from thigmo.models.sim.contour import score_contour
from thigmo.models.sim.course import lay_course
from thigmo.models.sim.lockstep import run_lap
from thigmo.models.sim.shapes import load_shape
from thigmo.realtime.config.following import Following

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def small_frames(tmp_path_factory):
    """A directory of edges on a 127-pin tip in an unusual crop, their poses, and a reference frame outside it."""
    directory, unit = tmp_path_factory.mktemp("markers"), SimulatedUnit("tactip-127")
    poses = np.random.default_rng(0).uniform((-3, -180, 2), (3, 180, 3.5), (20, 3))
    true_poses = {f"frame_{index}.png": pose for index, pose in enumerate(poses)}
    for name, pose in true_poses.items():
        write_image(directory / "images" / name, unit.render_edge(*pose)[120:400, 150:500])
    write_image(directory / "rest.png", unit.reference[120:400, 150:500])
    write_image(directory / "images/black.png", np.zeros((280, 350), np.uint8))
    return directory / "images", true_poses, directory / "rest.png"


def test_predict_reads_an_unknown_sensor_and_rejects_a_black_frame(small_frames, tmp_path):
    images, true_poses, reference = small_frames
    out, maps = tmp_path / "poses.csv", tmp_path / "maps"
    result = run_cli_json("predict", images, "--reference", reference, "--out", out, "--maps", maps)
    assert list(result["rejected"]) == ["black.png"]
    black, *rows = read_rows(out)
    assert (black["feature"], black["y_mm"], float(black["confidence"])) == ("invalid", "nan", 0)
    assert {row["feature"] for row in rows} == {"edge"}
    assert (compute_mean_pose_errors(rows, true_poses) < (1.5, 2)).all()
    assert {"y_std_mm", "rz_std_deg", "rx_deg", "shear_rz_deg", "dataset_z_mm", "dataset_shear_x_mm"} < set(black)
    assert cv2.imread(str(maps / "saliency/frame_0.png")).max() > 200


def test_least_deformed_image_is_the_one_without_contact(small_frames):
    images, _, reference = small_frames
    assert find_least_deformed([*sorted(images.iterdir()), reference]) == reference


def test_predict_names_an_unusable_reference(small_frames, frames, tmp_path):
    images, _, reference = small_frames
    predict = "predict", "--out", tmp_path / "poses.csv", "--reference"
    assert "black.png: the reference frame shows 0 markers" in run_cli_expect_error(
        *predict, images / "black.png", images
    )
    assert "is 640x480; the reference frame is 350x280" in run_cli_expect_error(*predict, reference, frames[0])
    assert "--input depth" in run_cli_expect_error(*predict, reference, images, "--input", "depth")
    assert not (tmp_path / "poses.csv").exists()


def test_fine_tuning_improves_on_the_label_free_score(taps, tmp_path):
    data, networks = write_pbts(tmp_path / "data", taps), tmp_path / "networks"
    before = run_cli_json("evaluate", "markers", data)
    run_cli_json("train", "markers", "--data", data, "--out", networks, "--contacts", 128, "--steps", 40)
    after = run_cli_json("evaluate", "markers", data, "--networks", networks)
    assert (before["label_free"], after["label_free"]) == (True, False)
    assert after["mean_errors"]["y_mm"] < before["mean_errors"]["y_mm"] < 0.8
    assert after["mean_errors"]["rz_deg"] < 3
    assert after["coverage_of_90_percent_intervals"]["y_mm"] > 0.8


def test_training_on_simulation_writes_networks_that_load(tmp_path):
    run_cli_json("train", "markers", "--out", tmp_path, "--contacts", 64, "--steps", 2, "--exclude", "cr-edge")
    depth_mm, _, outputs = MarkerRunner(tmp_path).run_networks(np.zeros(309, np.float32), (0, 0, 0, 0))
    assert depth_mm.shape == (40, 40)
    assert np.isfinite(outputs).all()
    assert "--force" in run_cli_expect_error("train", "markers", "--out", tmp_path)


def test_the_back_end_follows_a_simulated_edge_without_a_bundle():
    course = lay_course(load_shape("disc"), seed=0, clutter="none")
    following = Following(indentation_mm=3.0, backend="thigmo.models.markers.backend:MarkerBackend")
    run = run_lap(course, None, seed=0, following=following)
    score = score_contour(course.outline_mm, run.trace)
    assert score.lap
    assert score.mean_error_mm < 1.5


@pytest.mark.parametrize("name", ["edge-shear", "tactip-127", "cr-edge"])
def test_real_edges_are_accepted_and_located(real_data, name):
    result = run_cli_json("evaluate", "markers", real_data / name)
    assert result["accepted_as_edge"] > 0.85
    assert result["mean_errors"]["y_mm"] < 0.45
    assert result["mean_errors"]["rz_deg"] < 4.2
