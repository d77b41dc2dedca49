"""A real daemon on the emulated indentation rig, whose force sensor it reads over HTTP and UDP."""

import time
from contextlib import ExitStack, closing

import cv2
import onnx
import pytest
from msgspec.structs import replace

from helpers.polling import wait_until
from thigmo.daemon.client import DaemonError
from thigmo.daemon.launcher import launch_daemon
from thigmo.models.contact.regressor import RegressorMetadata, attach_metadata
from thigmo.models.sim.elastomer.specs import PADS
from thigmo.models.sim.rigs.conditions import TABLE_MM
from thigmo.models.sim.rigs.indentation import IndentationRig
from thigmo.realtime.config.sensor_profiles import PROFILES
from thigmo.tools.emulators.rig_process import add_timeout_margin
from thigmo.tools.emulators.rig_thread import RigThread
from thigmo.tools.taceva.simulated_rig import CONDITIONS, build_pad_config

pytestmark = [pytest.mark.slow, pytest.mark.realtime]

SURFACE_Z_MM = TABLE_MM[2]


@pytest.fixture
def server():
    with closing(RigThread(IndentationRig(PADS["gel"]._replace(max_force_n=0.8), 0, CONDITIONS))) as server:
        yield server


@pytest.fixture
def launch_client(server):
    with ExitStack() as cleanup:

        def launch(**config_changes):
            config = add_timeout_margin(replace(build_pad_config(server.rig, server.hardware), **config_changes), 0.5)
            client, _ = cleanup.enter_context(launch_daemon(replace(config, loop=replace(config.loop, rate_hz=125))))
            wait_until(lambda: client.status()["force"])
            return client

        yield launch


def move_to_depth(client, depth_mm):
    client.move(z_mm=SURFACE_Z_MM - depth_mm)
    client.wait(20)


def write_brightness_regressor(path, metadata):
    """Write a regressor whose only output is the mean of its input image."""
    text = """<ir_version: 9, opset_import: ["": 13]> mean (uint8[1,112,112,3] x) => (float[1,1,1,1] y) {
        values = Cast<to = 1>(x)
        y = ReduceMean(values) }"""
    path.write_bytes(attach_metadata(onnx.parser.parse_model(text).SerializeToString(), metadata))
    return path


def test_force_is_measured_and_limited_and_sensor_faults_stop_the_arm(server, launch_client):
    client, emulator = launch_client(), server.force_sensor
    tare = client.tare()
    assert tare["threshold_n"] == 0.02 > 5 * tare["noise_n"] > 0
    move_to_depth(client, 0.1)
    wait_until(lambda: client.snapshot()["force"]["z_n"] == pytest.approx(-0.096, abs=0.01))
    time.sleep(0.5)
    for command in (client.tare, client.relight):
        with pytest.raises(DaemonError, match="retract first"):
            command()
    with pytest.raises(DaemonError, match="too_hard: the force is"):
        move_to_depth(client, 1.4)
    assert server.rig.arm.pose.z_mm > SURFACE_Z_MM + 5
    for attribute, faulty_value, expected_code in (
        ("silent", True, "stale_force"),
        ("frozen", True, "stale_force"),
        ("status", 0x80000004, "force_sensor"),
        ("range_n", 1, "too_hard"),
    ):
        client.reset()
        wait_until(lambda: client.status()["force"])
        client.move(z_mm=SURFACE_Z_MM, speed_mm_s=0.5)
        normal_value = getattr(emulator, attribute)
        setattr(emulator, attribute, faulty_value)
        with pytest.raises(DaemonError, match=expected_code):
            client.wait(20)
        setattr(emulator, attribute, normal_value)


def test_gelsight_mini_frames_reach_a_regressor(server, launch_client, tmp_path):
    sensor = PROFILES["gelsight-mini"].sensor
    preprocessing = sensor.preprocessing
    server.frame_filter = lambda pixels: cv2.resize(pixels, preprocessing.frame_px, interpolation=cv2.INTER_NEAREST)
    calibration = build_pad_config(server.rig, server.hardware).calibration
    calibration = replace(calibration, profile="gelsight-mini", sensor=sensor)
    client = launch_client(sensor="gelsight-mini", calibration=calibration)
    metadata = RegressorMetadata(1, "compact", ["f_z"], preprocessing.frame_px, preprocessing.crop_px)
    for changes, expected_message in (
        ({"architecture": "resnet18"}, "too slow"),
        ({"frame_px": (2900, 2200)}, "another sensor"),
    ):
        with pytest.raises(DaemonError, match=expected_message):
            client.load(regressor=write_brightness_regressor(tmp_path / "invalid.onnx", replace(metadata, **changes)))
    client.load(regressor=write_brightness_regressor(tmp_path / "mean.onnx", metadata))
    contact = wait_until(lambda: client.status()["contact"])
    assert contact["f_z_n"] == pytest.approx(client.snapshot(224)["image"].mean(), abs=0.5)
    assert client.snapshot()["image"].shape == (2464, 3280, 3)
