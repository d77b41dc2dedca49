"""Blocking operations on an `ArmConnection`, and on the emulated arm behind it."""

import pytest

from helpers.polling import wait_until
from thigmo.models.sim.rigs.arm import Waypoint


def recover_and_wait(arm):
    arm.recover()
    wait_until(lambda: not arm.recovering)


def wait_for_arrival(arm, goal):
    wait_until(
        lambda: arm.error_message or (arm.read().pose == pytest.approx(goal, abs=1e-3) and not arm.read().moving)
    )
    assert arm.error_message is None


def queue_slow_move(rig):
    """Put a move that takes minutes into the emulated arm's queue, as a client that has since died would."""
    simulated_arm = rig.rig.arm
    rig.call(simulated_arm.queue.append, Waypoint(simulated_arm.pose._replace(y_mm=100), 1, blend=False))
