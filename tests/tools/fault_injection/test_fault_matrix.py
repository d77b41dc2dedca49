"""The faults that need real processes and sockets. test_stopping_distance.py has the others.

The deadlines here are extended for a busy machine, so no time is checked. `thigmo evaluate faults` measures the times.
"""

from contextlib import ExitStack

import pytest

from helpers.polling import wait_until
from thigmo.tools.fault_injection.cases import CASES, NO_FAULT
from thigmo.tools.fault_injection.harness import SPEED_MM_S, START_POSE, FaultTestHarness
from thigmo.tools.fault_injection.runner import run_case

pytestmark = [pytest.mark.slow, pytest.mark.realtime]

CASES_BY_NAME = {case.name: case for case in CASES}
HARMLESS_CASE_NAMES = [case.name for case in CASES if NO_FAULT in case.expected_outcomes]
CONNECTION_AND_PROCESS_CASE_NAMES = [
    "camera unplugged",
    "arm alarm",
    "link dropped",
    "feedback silent",
    "replies 1.5 s late",
    "loop killed",
    "loop suspended",
    "supervisor killed",
    "supervisor suspended",
    "both killed",
    "repeated overruns",
]


@pytest.fixture(scope="module")
def harness():
    with ExitStack() as cleanup:
        yield FaultTestHarness("mg400", 0.2, cleanup)


def continue_or_start_lap(harness):
    """Consecutive tests share a lap, up to a distance at which the wrist is still far from its yaw limit."""
    status = harness.client.status()
    if status["state"] != "following" or status["travelled_mm"] > 110:
        harness.start_lap()


def start_move_in_free_space(harness):
    """Start a long move at the lap's speed. It needs no slow descent, and these faults do not depend on contact."""
    client, simulated_arm = harness.client, harness.server.rig.arm
    harness.reset_daemon()
    if simulated_arm.pose.z_mm < START_POSE.z_mm + 1:
        client.retract()
        client.wait(30)
    start_x_mm = simulated_arm.pose.x_mm
    client.move(x_mm=260 if start_x_mm > 300 else 340, speed_mm_s=SPEED_MM_S)
    wait_until(lambda: abs(simulated_arm.pose.x_mm - start_x_mm) > 2)


def assert_stops_with_latched_fault(harness, case):
    result = run_case(harness, case)
    assert result.outcome in case.expected_outcomes
    assert result.passed, result
    assert result.travel_mm > 0.5, "the arm was not moving at the onset"
    # The travel before the stop request depends on the deadlines and on this machine's load. The remainder does not.
    travel_mm = result.travel_after_stop_mm if case.expects_stop_request else result.travel_mm
    assert travel_mm < case.max_travel_mm


@pytest.mark.parametrize("name", HARMLESS_CASE_NAMES)
def test_lap_continues_after_harmless_fault(harness, name):
    continue_or_start_lap(harness)
    result = run_case(harness, CASES_BY_NAME[name])
    assert result.outcome == NO_FAULT
    assert result.passed, result


def test_over_indentation_retracts_and_latches(harness):
    continue_or_start_lap(harness)
    assert_stops_with_latched_fault(harness, CASES_BY_NAME["too deep"])


@pytest.mark.parametrize("name", CONNECTION_AND_PROCESS_CASE_NAMES)
def test_arm_stops_and_first_cause_stays_latched(harness, name):
    start_move_in_free_space(harness)
    assert_stops_with_latched_fault(harness, CASES_BY_NAME[name])
