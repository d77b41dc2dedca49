"""The loop process's commands, in a lock-step simulation."""

import pytest
from msgspec.structs import replace

from helpers.rig import SQUARE
from thigmo.daemon.client import DaemonError
from thigmo.daemon.config.schema import ArmConfig, CameraConfig, Config
from thigmo.daemon.protocol.commands import Command
from thigmo.models.bundle import SHIPPED, Bundle, read_bundle, write_bundle
from thigmo.models.datasets.pose_convention import Convention, Evidence
from thigmo.models.sim.rigs.conditions import Conditions
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.realtime.errors import CommandRejectedError
from thigmo.tools.emulators.lockstep_client import LockstepClient
from thigmo.tools.emulators.rig_process import EmulatedHardware, build_rig_config


def write_bundle_variant(directory, **manifest_changes):
    shipped = read_bundle()
    write_bundle(Bundle(replace(shipped.manifest, **manifest_changes), shipped.networks), directory, force=False)
    return directory


def create_client_for_other_sensor(bundle):
    conditions = Conditions("tactip-127")
    rig = EdgeFollowingRig(SQUARE, conditions, 0)
    hardware = EmulatedHardware(ArmConfig("lock-step"), CameraConfig("lock-step"), rig.calibrate_sensor())
    return LockstepClient(build_rig_config(Config(bundle=bundle), hardware, SQUARE, conditions), rig)


def measure_speed_mm_s(client, duration_s=0.5):
    start_mm = client.status()["travelled_mm"]
    client.sleep(duration_s)
    return (client.status()["travelled_mm"] - start_mm) / duration_s


def test_no_contact_gives_no_pose(lockstep_client):
    status = lockstep_client.status()
    assert status["frame"] is not None
    assert status["y_mm"] is None
    assert status["rz_deg"] is None
    assert set(status["problem_codes"].values()) == {None}


def test_set_none_restores_default_speed(lockstep_client):
    client = lockstep_client
    assert client.set(speed_mm_s=5)["following"]["speed_mm_s"] == 5
    assert client.set(kp=20)["following"]["speed_mm_s"] == 5
    assert client.set(speed_mm_s=None)["following"]["speed_mm_s"] is None
    client.move(y_mm=30, speed_mm_s=0.5)
    with pytest.raises(DaemonError, match="busy"):
        client.set(indentation_mm=None)


@pytest.mark.parametrize("fields", [{"controller": "pdi"}, {"controller": "os:system"}, {"backend": "os:system"}])
def test_set_rejects_class_that_config_does_not_name(lockstep_client, fields):
    following = lockstep_client.status()["following"]
    with pytest.raises(DaemonError, match="bad_argument"):
        lockstep_client.set(**fields)
    assert lockstep_client.status()["following"] == following


@pytest.mark.slow
def test_set_during_lap_changes_speed_at_once(lockstep_client):
    client = lockstep_client
    client.set(speed_mm_s=4)
    client.follow()
    for _ in range(100):
        if client.status()["travelled_mm"] < 2:
            client.sleep(0.1)
    assert measure_speed_mm_s(client) == pytest.approx(4, abs=1.5)
    client.set(speed_mm_s=10, controller="rl", direction="clockwise")
    start_x_mm = client.status()["robot"]["x_mm"]
    client.sleep(0.3)
    assert measure_speed_mm_s(client) == pytest.approx(10, abs=2)
    assert client.status()["robot"]["x_mm"] > start_x_mm + 4  # The direction applies only from the next lap.


@pytest.mark.slow
def test_task_command_starts_registered_task_as_motion(lockstep_client):
    client = lockstep_client
    assert client.task("touch_off")["motion_command"] == "task"
    assert client.wait(60)["outcome"] == "touched_off"
    with pytest.raises(DaemonError, match="os:system"):
        client.task("os:system")


@pytest.mark.slow
def test_bundle_with_assumed_depth_origin_needs_touch_off(lockstep_client, tmp_path):
    client = lockstep_client
    convention = Convention(evidence={"z_offset_mm": Evidence("assumed")})
    client.load(write_bundle_variant(tmp_path / "assumed", convention=convention))
    with pytest.raises(DaemonError, match="touch_off first"):
        client.follow()
    client.touch_off()
    assert abs(client.wait(120)["depth_offset_mm"]) < 0.6
    assert client.follow()["state"] == "descending"


def test_follow_rejects_bundle_for_surfaces(lockstep_client, tmp_path):
    lockstep_client.load(write_bundle_variant(tmp_path / "surface", target="surface"))
    with pytest.raises(DaemonError, match=r"not_ready.*surface"):
        lockstep_client.follow()


@pytest.mark.parametrize("command_name", ["load", "deploy"])
def test_bundle_for_another_sensor_is_rejected(command_name):
    client = create_client_for_other_sensor("the-previous-bundle")
    with pytest.raises(CommandRejectedError, match="another sensor") as raised:
        client.transport.dispatcher.dispatch(Command(command_name, {"bundle": str(SHIPPED)}), b"")
    assert raised.value.code == "bad_bundle"
    assert client.status()["bundle"] == "the-previous-bundle"


@pytest.mark.parametrize(("bundle", "expected_code"), [(None, "other_sensor"), ("absent", "unusable")])
def test_status_gives_code_for_unusable_bundle(bundle, expected_code):
    status = create_client_for_other_sensor(bundle).status()
    assert status["problem_codes"]["bundle"] == expected_code
    assert status["problem_codes"].keys() == status["problems"].keys()
