"""Calibration on the lock-step rig, whose misalignment it must recover."""

import json
from functools import cache
from unittest.mock import create_autospec

import pytest
from msgspec.structs import replace

from thigmo.daemon.config.loader import read_calibration
from thigmo.daemon.config.schema import ArmConfig, CameraConfig, Config
from thigmo.models.datasets.collection_metadata import read_collection
from thigmo.models.images import list_images, read_image
from thigmo.models.sim.course import lay_course
from thigmo.models.sim.rigs.conditions import TABLE_MM, Conditions, Misalignment
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.models.sim.shapes import SHAPES
from thigmo.realtime.config.limits import Limits
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.types import Pose
from thigmo.tools.cli import app
from thigmo.tools.commands.ctl import DaemonTarget
from thigmo.tools.commissioning import tip_replacement
from thigmo.tools.commissioning.calibrator import Calibrator
from thigmo.tools.commissioning.jog_client import JogClient
from thigmo.tools.commissioning.point_teaching import TaughtPoints, prompt_for_points
from thigmo.tools.commissioning.preprocessing_calibration import find_preprocessing
from thigmo.tools.emulators.lockstep_client import LockstepClient

pytestmark = pytest.mark.slow

COURSE = lay_course(SHAPES["square"], 0, "none")
UNCALIBRATED_CONFIG = Config(
    sensor="tactip", arm=ArmConfig("lock-step"), camera=CameraConfig("lock-step"), limits=Limits(5)
)
# The true edge is at y = -40. The taught points are slightly off it, as an operator's would be.
POINTS = TaughtPoints(
    format_version=1,
    corners=(Pose(240, -60, -25, -150), Pose(360, 60, -25, 150)),
    edge=(Pose(280, -40.8, -35, 0), Pose(320, -39.4, -35, 0)),
    top=Pose(300, -10, -35, 0),
)


def create_uncalibrated_rig(sensor="tactip-331", seed=0):
    rig = EdgeFollowingRig(COURSE, Conditions(sensor, misalignment=Misalignment.sample(seed)), seed)
    return rig, JogClient(LockstepClient(UNCALIBRATED_CONFIG, rig))


@cache
def calibrate_rig(sensor, seed):
    rig, jog_client = create_uncalibrated_rig(sensor, seed)
    calibration, summary = Calibrator(jog_client, POINTS).run(lambda _: None)
    assert jog_client.status["fault"] is None
    assert rig.penetration_mm == 0
    return calibration, summary


@pytest.mark.parametrize(
    ("sensor", "pin_count", "seed", "is_mirrored"), [("tactip-127", 127, 21, False), ("tactip-331", 331, 22, True)]
)
def test_calibration_recovers_simulated_mounting_delay_and_slope(sensor, pin_count, seed, is_mirrored):
    calibration, summary = calibrate_rig(sensor, seed)
    expected = Misalignment.sample(seed)
    mounting, edge, workspace = calibration.mounting, calibration.edge, calibration.workspace
    assert mounting.mirrored == expected.mounting.mirrored == is_mirrored
    assert wrap_deg(mounting.camera_yaw_deg - expected.mounting.camera_yaw_deg) == pytest.approx(0, abs=1)
    assert mounting.tip_x_mm == pytest.approx(expected.mounting.tip_x_mm, abs=0.2)
    assert mounting.tip_y_mm == pytest.approx(expected.mounting.tip_y_mm, abs=0.2)
    assert calibration.delay_s == pytest.approx(0.06, abs=0.006)
    assert edge.slope == workspace.floor_slope == pytest.approx(expected.slope, abs=0.005)
    assert workspace.z_mm[0] + 5 == pytest.approx(TABLE_MM[2] + expected.height_mm, abs=0.25)
    assert edge.start_mm[1] == pytest.approx(-40, abs=0.5)
    assert edge.end_mm[1] == pytest.approx(-40, abs=0.5)
    assert summary["pins"] == pytest.approx(pin_count, abs=4)


def test_new_tip_command_remeasures_the_tip_and_trains_on_its_contacts(tmp_path, monkeypatch, capsys):
    from thigmo.training.saliency import finetuning_pipeline

    old, _ = calibrate_rig("tactip-331", 22)
    misalignment = Misalignment.sample(22)
    mounting = replace(misalignment.mounting, tip_x_mm=1.0, tip_y_mm=-1.0)
    misalignment = replace(misalignment, mounting=mounting, height_mm=misalignment.height_mm + 0.5)
    rig = EdgeFollowingRig(COURSE, Conditions(misalignment=misalignment), 4)
    config = replace(
        UNCALIBRATED_CONFIG,
        calibration=old,
        camera=CameraConfig("lock-step", delay_s=old.delay_s),
        limits=Limits(5, old.workspace),
        mounting=old.mounting,
    )
    monkeypatch.setattr(DaemonTarget, "connect", lambda _: LockstepClient(config, rig))
    monkeypatch.setattr(tip_replacement, "CONTACT_COUNT", 2)
    # Fine-tuning has its own tests.
    train_bundle = create_autospec(tip_replacement.train_bundle, return_value={"bundle": "new-tip", "scores": {}})
    monkeypatch.setattr(tip_replacement, "train_bundle", train_bundle)
    train_condepnet = create_autospec(finetuning_pipeline.train_condepnet)
    monkeypatch.setattr(finetuning_pipeline, "train_condepnet", train_condepnet)
    monkeypatch.chdir(tmp_path)
    app(["calibrate", "--new-tip", "--steps", "1", "--json"], result_action="return_value")

    new = read_calibration(tmp_path / "calibration.json")
    assert new.mounting.tip_x_mm == pytest.approx(1, abs=0.2)
    assert new.mounting.tip_y_mm == pytest.approx(-1, abs=0.2)
    assert new.workspace.z_mm[0] - old.workspace.z_mm[0] == pytest.approx(0.5, abs=0.2)
    assert new.workspace.x_mm == old.workspace.x_mm
    assert new.workspace.r_deg == old.workspace.r_deg
    pipeline, output_directory, _ = train_bundle.call_args.args
    assert output_directory.name == "new-tip"
    pipeline(None)
    _, data_directory, *_, options = train_condepnet.call_args.args
    assert options.steps == 1
    assert read_collection(data_directory).preprocessing == new.sensor.preprocessing
    assert len(list_images(data_directory / "images")) == 2
    assert "thigmo ctl deploy new-tip" in json.loads(capsys.readouterr().out)["next"]
    assert not (tmp_path / ".calibration.json.new-tip").exists()


def test_taught_point_with_no_surface_below_is_reported():
    _, jog_client = create_uncalibrated_rig()
    with pytest.raises(ThigmoError, match="nothing was touched"):
        Calibrator(jog_client, replace(POINTS, top=Pose(300, -64, -35, 0))).run(lambda _: None)


def test_teaching_prompts_again_after_invalid_input_and_orients_the_edge():
    lines = iter(
        ["z 9", "ok", "ok", "up", "x 999", "x 30 y 30 r 30", "OK", "ok", "x -10", "ok", "x -20", "ok", "y 30", "ok"]
    )
    messages = []
    _, jog_client = create_uncalibrated_rig()
    points = prompt_for_points(jog_client, lambda _: next(lines), messages.append)
    for expected_message in ("x_mm must differ", "at most 360", "go further"):
        assert expected_message in "\n".join(messages)
    assert [pose.x_mm for pose in points.edge] == pytest.approx([295, 325], abs=0.2)


def test_real_frames_give_the_crop_and_threshold_of_their_data_set(real_data):
    paths = list_images(real_data / "raw-frames")
    assert paths
    for path in paths:
        preprocessing, pin_count = find_preprocessing(read_image(path))
        assert preprocessing.crop_px == pytest.approx((80, 25, 530, 475), abs=8)
        assert preprocessing.threshold_c == pytest.approx(-30, abs=6)
        assert pin_count == pytest.approx(331, abs=6)
