from contextlib import closing
from typing import NamedTuple

import pytest

from helpers.processes import DaemonProcess
from helpers.rig import SQUARE, ThreadedRig
from thigmo.daemon.config.schema import ArmConfig, CameraConfig, Config
from thigmo.models.sim.rigs.conditions import Conditions
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.tools.emulators.lockstep_client import LockstepClient
from thigmo.tools.emulators.rig_process import EmulatedHardware, build_rig_config


class RigDaemon(NamedTuple):
    rig: ThreadedRig
    daemon: DaemonProcess
    initial_pose: dict


@pytest.fixture(scope="module")
def module_rig_daemon(tmp_path_factory):
    """An emulated rig and its daemon, which all tests of a module share."""
    directory = tmp_path_factory.mktemp("rig")
    with closing(ThreadedRig()) as rig:
        config_path = rig.write_config(directory / "rig.toml", extra="state_dir = 'state'")
        with DaemonProcess(directory, "--config", config_path) as daemon:
            yield RigDaemon(rig, daemon, daemon.client.status()["robot"])


@pytest.fixture
def rig_daemon(module_rig_daemon):
    """The module's rig and daemon, idle at the initial pose."""
    client, initial_pose = module_rig_daemon.daemon.client, module_rig_daemon.initial_pose
    client.stop()
    client.reset()
    for axes in ({"z_mm": initial_pose["z_mm"]}, initial_pose):
        client.move(**axes, speed_mm_s=40)
        client.wait(60)
    return module_rig_daemon


@pytest.fixture
def lockstep_client():
    """A client of a lock-step simulation, with the tip above the edge of a square."""
    rig = EdgeFollowingRig(SQUARE, Conditions(), 0)
    hardware = EmulatedHardware(ArmConfig("lock-step"), CameraConfig("lock-step"), rig.calibrate_sensor())
    return LockstepClient(build_rig_config(Config(), hardware, SQUARE, Conditions()), rig)
