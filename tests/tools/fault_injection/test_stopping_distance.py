"""The travel from a fault's onset to rest, in mid-lap at 20 mm/s with the default deadlines, simulated in lock-step."""

from functools import partial

import pytest
from msgspec.structs import replace

from helpers.lockstep_harness import LockstepHarness
from thigmo.models.runner import load_perception
from thigmo.models.sim.rigs.conditions import FOLLOWING
from thigmo.realtime.types import Pose
from thigmo.tools.fault_injection import sensor_faults
from thigmo.tools.fault_injection.cases import CASES
from thigmo.tools.fault_injection.faulty_bundle import NetworkFault, add_trigger, build_faulty_bundle
from thigmo.tools.fault_injection.harness import COURSE, SPEED_MM_S
from thigmo.tools.fault_injection.runner import compute_travel_mm

pytestmark = pytest.mark.slow

CASES_BY_NAME = {case.name: case for case in CASES}
# The longest of these stops, with a frozen camera, takes 5.8 mm.
MAX_TRAVEL_MM = 6.0


def filter_frames(frame_filter, harness, patch):
    pop_frame = harness.rig.pop_frame

    def pop_filtered_frame():
        frame = pop_frame()
        pixels = frame and frame_filter(frame.pixels)
        return None if pixels is None else frame._replace(pixels=pixels)

    patch.setattr(harness.rig, "pop_frame", pop_filtered_frame)


def freeze_camera(harness, patch):
    filter_frames(sensor_faults.create_freeze_filter(), harness, patch)


def freeze_input(field_name, harness, patch):
    """Make the control loop keep getting the current value of the `TickInputs` field `field_name`."""
    step, frozen = harness.control_loop.step, {}

    def step_with_frozen_input(now_s, inputs):
        frozen.setdefault(field_name, getattr(inputs, field_name))
        return step(now_s, inputs._replace(**frozen))

    patch.setattr(harness.control_loop, "step", step_with_frozen_input)


def ignore_moves(harness, patch):
    simulated_arm = harness.rig.arm
    step = simulated_arm.step
    accepted_moves = list(simulated_arm.queue)

    def step_without_new_moves():
        while simulated_arm.queue and simulated_arm.queue[-1] not in accepted_moves:
            simulated_arm.queue.pop()
        step()

    patch.setattr(simulated_arm, "step", step_without_new_moves)


def add_bolt(harness, _):
    sensor_faults.add_bolt_ahead(harness.rig)
    harness.run_until(lambda: sensor_faults.is_touching_bolt(harness.rig))


INJECTORS = {
    "camera frozen": freeze_camera,
    "camera stalled": partial(filter_frames, sensor_faults.drop_frame),
    "torn frames": partial(filter_frames, sensor_faults.corrupt_frame),
    "lights out": partial(filter_frames, sensor_faults.darken_frame),
    "network gives NaN": partial(filter_frames, partial(add_trigger, NetworkFault.NAN)),
    "wrong bundle, feeling nothing": partial(filter_frames, partial(add_trigger, NetworkFault.NO_CONTACT)),
    "contact lost": lambda harness, _: sensor_faults.remove_object(harness.rig),
    "too deep": lambda harness, _: sensor_faults.raise_object(harness.rig),
    "tall bolt head on": add_bolt,
    "feedback silent": partial(freeze_input, "arm"),
    "supervisor suspended": partial(freeze_input, "heartbeat_s"),
    "acknowledged, not moving": ignore_moves,
}


@pytest.fixture(scope="module")
def faulty_networks():
    return load_perception(build_faulty_bundle())


@pytest.mark.parametrize("name", INJECTORS)
def test_arm_stops_within_6_mm_and_fault_stays_latched(faulty_networks, name):
    course = COURSE._replace(start_mm=COURSE.start_mm - (20, 0))
    harness = LockstepHarness(faulty_networks, replace(FOLLOWING, speed_mm_s=SPEED_MM_S), course=course)
    control_loop, rig = harness.control_loop, harness.rig
    harness.start_sliding()
    harness.run(0.3)
    run_up_start = len(harness.path)
    harness.run(0.2)
    assert compute_travel_mm(harness.path[run_up_start - 1 :]) / 0.2 == pytest.approx(SPEED_MM_S, rel=0.1)

    solids = rig.solids
    with pytest.MonkeyPatch.context() as patch:
        INJECTORS[name](harness, patch)
        onset_index = len(harness.path) - 1
        harness.run_until(lambda: control_loop.fault and not rig.arm.moving)
    path, fault = harness.path[onset_index:], control_loop.fault
    assert fault.code in CASES_BY_NAME[name].expected_outcomes
    assert compute_travel_mm(path) < MAX_TRAVEL_MM
    has_retracted = path[-1].z_mm - min(pose.z_mm for pose in path) > 5
    assert has_retracted == (fault.code == "too_deep")

    rig.set_solids(solids)
    harness.run(0.4)
    assert control_loop.fault == fault
    assert rig.arm.pose == path[-1]


def test_travel_excludes_a_back_out_that_ends_behind_the_onset():
    path = [Pose(x_mm, 0, 0, 0) for x_mm in (10, 10, 11, 12, 12, 5, -5)]
    assert compute_travel_mm(path) == 2
