"""`thigmo data check` names each defect, and rejects a data set that is not of an edge with the true cause."""

import json
import shutil

import cv2
import numpy as np
import pytest

from helpers.cli import run_cli, run_cli_expect_error
from helpers.dataset_writers import TEST_ROWS, UNSEEN_SENSOR, write_gym, write_pbts, write_servo_control
from helpers.training import NO_PROGRESS
from thigmo.models.datasets.collector_metadata import get_default_convention
from thigmo.models.datasets.image_loader import load_split
from thigmo.models.datasets.layouts import read_splits
from thigmo.models.datasets.poses import Slides, TablePoses
from thigmo.models.images import write_image
from thigmo.models.sim.geometry.edge_features import make_surface
from thigmo.models.sim.tactip.skin_model import Drag, Skin
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.errors import ThigmoError
from thigmo.training.analysis.convention_inference import infer_convention
from thigmo.training.analysis.dataset_check import check_dataset
from thigmo.training.analysis.edge_contacts import ObservedContacts


def list_errors(directory, **overrides):
    return check_dataset(directory, Preprocessing(), overrides, 0, NO_PROGRESS)["problems"]


def test_sideways_tap_move_marks_a_surface_set(taps, tmp_path):
    settings_path = write_pbts(tmp_path, taps) / "meta.json"
    settings_path.write_text(json.dumps(json.loads(settings_path.read_text()) | {"tap_move": [0, 5, 0, 0, 0, 0]}))
    (error_message,) = list_errors(tmp_path, rz_sign=-1)
    assert "surface set" in error_message
    assert "pose_2 is the depth, and pose_6 the tilt" in error_message


@pytest.mark.parametrize(("heading", "format_value"), [("object_label", lambda _: "Surface"), ("pose_Rx", str)])
def test_label_or_tilt_marks_a_surface_set(taps, tmp_path, heading, format_value):
    table = write_servo_control(tmp_path, taps._replace(pose=taps.pose * (0, 1, 1))) / "train_data/targets.csv"
    header, *rows = table.read_text().split("\n")
    table.write_text("\n".join([f"{header},{heading}", *(f"{r},{format_value(i % 9)}" for i, r in enumerate(rows))]))
    assert "surface set" in list_errors(tmp_path)[0]


@pytest.mark.slow
def test_pin_motion_marks_a_wall_that_has_no_metadata(taps, tmp_path):
    depths_mm, tilts_deg = np.random.default_rng(0).uniform((1, -30), (4, 30), (60, 2)).T
    skin = Skin(UNSEEN_SENSOR.layout, UNSEEN_SENSOR.mechanics)
    walls = (make_surface(tilt, 70, depth) for tilt, depth in zip(tilts_deg, depths_mm, strict=True))
    pins_px = np.array([skin.simulate_contact([wall], Drag(0, 0))[0] for wall in walls])
    poses = TablePoses(x_mm=np.zeros(60), y_mm=depths_mm - 2.5, z_mm=np.zeros(60), rz_deg=tilts_deg)
    layout_default = get_default_convention(read_splits(write_pbts(tmp_path, taps))["train"])
    with pytest.raises(ThigmoError, match=r"surface set.*y as the depth and Rz as the tilt"):
        infer_convention(ObservedContacts(pins_px, poses, Slides.make_zero(60), None), layout_default, {})


@pytest.mark.slow
def test_report_names_each_defective_image_and_the_convention(taps, tmp_path):
    image_directory = write_pbts(tmp_path, taps) / "frames_bw"
    kinds = ("missing", "corrupt", "blank", "wrong_size")
    paths = {kind: image_directory / f"frame_{row}_0.png" for row, kind in enumerate(kinds, 40)}
    paths["missing"].unlink()
    paths["corrupt"].write_bytes(paths["corrupt"].read_bytes()[:50])
    write_image(paths["blank"], np.zeros((256, 256), np.uint8))
    write_image(paths["wrong_size"], taps.crops[0][:99])

    result = run_cli("data", "check", tmp_path, "--json")

    assert result.returncode == 1
    report = json.loads(result.stdout)
    assert {kind: report["train"][kind] for kind in kinds} == {kind: [str(path)] for kind, path in paths.items()}
    assert report["test"]["usable"] == TEST_ROWS
    assert report["needs_touch_off"]
    convention = report["convention"]
    assert [convention[name]["value"] for name in ("y_sign", "rz_sign", "z_sign")] == [1, -1, -1]
    assert abs(convention["rz_offset_deg"]["value"] - 12) < convention["rz_offset_deg"]["uncertainty"] < 3
    assert convention["z_offset_mm"] == {"value": 3.0, "source": "assumed", "uncertainty": None}


def test_depth_images_instead_of_camera_images_are_rejected(taps, tmp_path):
    real, sim = write_gym(tmp_path, taps) / "real/csv_train", tmp_path / "sim/128x128/csv_train"
    shutil.copy(real / "targets.csv", sim)
    with pytest.raises(ThigmoError, match="are depth images"):
        list_errors(sim)
    shutil.copy(sim / "images/image_40.png", real / "images/image_40.png")
    write_image(sim / "images/image_41.png", np.zeros((228, 228), np.uint8))
    loaded = load_split(read_splits(tmp_path)["train"], Preprocessing(), NO_PROGRESS)
    assert {kind: len(paths) for kind, paths in loaded.defective_paths.items() if paths} == {
        "wrong_kind": 1,
        "wrong_size": 1,
    }
    assert "it is 228x228; a depth image is 128x128" in loaded.describe_file(loaded.defective_paths["wrong_size"][0])


@pytest.mark.slow
def test_dark_markers_are_rejected_without_traceback(tmp_path):
    frame = np.full((240, 320), 115, np.uint8)
    for column, row in np.ndindex(9, 7):
        cv2.circle(frame, (24 + 34 * column, 20 + 33 * row), 9, 55, -1)
    write_image(tmp_path / "images/0.png", frame)
    (tmp_path / "targets.csv").write_text("sensor_image,pose_x,pose_y,pose_z,pose_Rz\n0.png,0,1,3,0\n")
    assert "dark markers on a light background" in run_cli_expect_error("data", "check", tmp_path)


@pytest.mark.slow
def test_column_options_map_a_data_sets_headings(taps, tmp_path):
    write_servo_control(tmp_path, taps)
    shutil.rmtree(tmp_path / "train_data")
    table = tmp_path / "val_data/targets.csv"
    table.write_text(table.read_text().replace("sensor_image,pose_y,pose_x,pose_Rz", "File,pose_y,Offset (cm),Yaw", 1))
    options = [f"--column={option}" for option in ("sensor_image=file", "pose_x=Offset (cm)", "pose_rz=yaw")]
    report = json.loads(run_cli("data", "check", tmp_path, "--json", *options).stdout)
    assert report["columns"]["pose_x"] == ["Offset (cm)"]
    assert report["test"]["usable"] == TEST_ROWS
    assert report["test"]["x_mm"][1] == pytest.approx(-10 * taps.pose[:TEST_ROWS, 0].min(), abs=0.01)
