from contextlib import closing

import pytest

from thigmo.daemon.devices.arm_connection import ArmConnection


@pytest.fixture
def arm(rig):
    with closing(ArmConnection(rig.arm_config)) as arm:
        yield arm
