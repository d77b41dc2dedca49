import pytest

from thigmo.daemon.config.schema import ArmConfig, CameraConfig, Config
from thigmo.models.sim.course import lay_course
from thigmo.models.sim.rigs.conditions import Conditions
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.models.sim.shapes import SHAPES
from thigmo.tools.emulators.rig_process import EmulatedHardware, build_rig_config


@pytest.fixture
def calibrated_rig():
    """The config and the simulated rig for a `LockstepClient`, with a reference edge at y = -40 and z = -40."""
    course = lay_course(SHAPES["square"], 0, "none")
    rig = EdgeFollowingRig(course, Conditions(), 0)
    hardware = EmulatedHardware(ArmConfig("lock-step"), CameraConfig("lock-step"), rig.calibrate_sensor())
    return build_rig_config(Config(), hardware, course, Conditions()), rig
