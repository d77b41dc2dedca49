"""The control loop applies each of the gate's checks and each reaction. Stub sensors keep these tests fast."""

from types import SimpleNamespace

import pytest

from thigmo.realtime.config.following import Following
from thigmo.realtime.config.limits import Limits, Workspace
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.config.sensor_profiles import PROFILES
from thigmo.realtime.config.setup import Setup
from thigmo.realtime.errors import CommandRejectedError
from thigmo.realtime.faults import FaultCode
from thigmo.realtime.safety.force_monitor import ForceStatus
from thigmo.realtime.state_machine import Mode, State
from thigmo.realtime.tasks.motion import MoveTask, RetractTask
from thigmo.realtime.tasks.task import Task
from thigmo.realtime.tick import TickInputs
from thigmo.realtime.types import ArmReading, Fault, Pose, SideContact, Touch, Velocity

LIMITS = Limits(5, Workspace(*[(-50, 50)] * 4), max_force_n=3)
ORIGIN = Pose(0, 0, 0, 0)
DT_S = 0.004
# Each case: the fault's code, and the attributes of the sensors that cause it.
SENSOR_FAILURES = {
    "no frame": ("stale_frame", {"frame": None}),
    "old frame": ("stale_frame", {"arrived_s": -1.0}),
    "unusable frame": ("bad_frame", {"arrived_s": -1.0, "frame_error": "dark"}),
    "raw depth": ("too_deep", {"raw_indentation_mm": 6.0}),
    "estimated depth": ("too_deep", {"touch": Touch(0, 0, 3, 1, 6)}),
    "side depth": ("too_deep", {"side_contact": SideContact(6, 6, 1.25, 1, ORIGIN)}),
    "reference": (
        "too_deep",
        {"first_frame": SimpleNamespace(fault=Fault(FaultCode.TOO_DEEP, ""), unverified_z_mm=None)},
    ),
    "force": ("too_hard", {"force": SimpleNamespace(status=ForceStatus(9, 4, False, None), get_measurement=bool)}),
}
LINK_FAILURES = {
    "no_heartbeat": {"heartbeat_s": -1.0},
    "overrun": {"overrun_s": 1.0},
    "stale_feedback": {"arm": ArmReading(-1.0, ORIGIN, False)},
    "arm": {"arm": ArmReading(9.0, ORIGIN, False, "alarm")},
}


class StubSensors:
    """Healthy sensors that never go stale. A test assigns the attribute that should fail."""

    def __init__(self, *_, **__):
        self.frame, self.frame_error, self.arrived_s = object(), None, 9.0
        self.pose = self.touch = self.side = self.side_contact = self.backend = None
        self.raw_indentation_mm = 0.0
        self.first_frame = SimpleNamespace(fault=None, unverified_z_mm=None, is_verified=True)
        self.force = SimpleNamespace(status=ForceStatus(9, 0, False, None), get_measurement=bool)
        self.pose_history = SimpleNamespace(record=bool)
        self.select_backend = self.get_snapshot = lambda *_: None


class StubEstimator:
    def __init__(self, _mounting):
        self.apply_settings = lambda *_: None
        self.estimate_at = lambda _: SimpleNamespace(edge=None)


class ConstantTask(Task):
    def __init__(self, request):
        self.request = request

    def update(self, context):
        return self.request


class StubRig:
    """A control loop whose arm follows the setpoint with no delay."""

    def __init__(self, control_loop):
        self.control_loop, self.sensors, self.pose = control_loop, control_loop.sensors, ORIGIN
        self.step()

    def step(self, count=1, **overrides):
        for _ in range(count):
            now_s = self.control_loop.now_s + DT_S
            inputs = TickInputs(None, ArmReading(now_s, self.pose, False), now_s)._replace(**overrides)
            result = self.control_loop.step(now_s, inputs)
            self.pose = result.wrist_setpoint or self.pose
        return result

    def start(self, task):
        self.control_loop.start_task(task)
        assert self.step().setpoint is not None


@pytest.fixture
def stub_rig(monkeypatch):
    # Imported here, so that a mutation test's replacement of the module takes effect.
    from thigmo.realtime import control_loop

    monkeypatch.setattr(control_loop, "SensorPipeline", StubSensors)
    monkeypatch.setattr(control_loop, "StateEstimator", StubEstimator)
    monkeypatch.setattr(control_loop, "Plugins", lambda *_: SimpleNamespace(backend_names=[]))
    return StubRig(control_loop.ControlLoop(Setup(LIMITS, Mounting(), PROFILES["tactip"].sensor), Following()))


@pytest.mark.parametrize("case", SENSOR_FAILURES)
def test_sensor_failure_halts_running_task(stub_rig, case):
    expected_code, attributes = SENSOR_FAILURES[case]
    stub_rig.start(MoveTask({"x_mm": 20}, 10))
    vars(stub_rig.sensors).update(attributes)
    result = stub_rig.step()
    assert result.halt
    assert result.wrist_setpoint is None
    assert result.state is (State.RETRACTING if expected_code.startswith("too_") else State.FAULT)
    assert (result.fault or result.pending_fault).code == expected_code


@pytest.mark.parametrize("case", SENSOR_FAILURES)
def test_sensor_failure_rejects_every_task_but_retract(stub_rig, case):
    vars(stub_rig.sensors).update(SENSOR_FAILURES[case][1])
    assert stub_rig.step().state is State.IDLE
    with pytest.raises(CommandRejectedError) as rejection:
        stub_rig.control_loop.start_task(MoveTask({"x_mm": 20}, 10))
    assert rejection.value.code == "not_ready"
    stub_rig.start(RetractTask(0.1))
    assert stub_rig.step(100).outcome == "retracted"


@pytest.mark.parametrize("is_retracting", [False, True])
@pytest.mark.parametrize("expected_code", LINK_FAILURES)
def test_link_failure_halts_any_task(stub_rig, expected_code, is_retracting):
    stub_rig.start(RetractTask(10) if is_retracting else MoveTask({"x_mm": 20}, 10))
    result = stub_rig.step(**LINK_FAILURES[expected_code])
    assert result.halt
    assert result.wrist_setpoint is None
    assert result.fault.code == expected_code


@pytest.mark.parametrize(
    ("attributes", "velocity", "expected_mm_s"),
    [
        ({}, Velocity(30), 30),
        ({"side_contact": SideContact(0, 0, 1.25, 1, ORIGIN)}, Velocity(30), 17),
        ({"side_contact": SideContact(0, 0, 1.25, 1, ORIGIN), "raw_indentation_mm": 5}, Velocity(30), 2),
        ({"raw_indentation_mm": 4}, Velocity(z_mm_s=-30), 2),
        ({"side_contact": SideContact(4, 4, 1.25, 1, ORIGIN)}, Velocity(z_mm_s=-30), 2),
        ({"first_frame": SimpleNamespace(fault=None, unverified_z_mm=0)}, Velocity(z_mm_s=-30), 2),
    ],
)
def test_sensed_contact_limits_speed(stub_rig, attributes, velocity, expected_mm_s):
    vars(stub_rig.sensors).update(attributes)
    stub_rig.start(ConstantTask(velocity))
    assert stub_rig.step(30).applied.linear_speed_mm_s == pytest.approx(expected_mm_s)


def test_setpoint_rejected_by_gate_halts_without_backing_out(stub_rig):
    stub_rig.pose = Pose(49.9, 0, 0, 0)
    stub_rig.start(ConstantTask(Velocity(30)))
    assert stub_rig.step(20).fault.code == "workspace"
    assert stub_rig.pose.z_mm == 0


@pytest.mark.parametrize(
    ("code", "expected_halt", "expected_z_mm"),
    [(FaultCode.TASK_FAILED, True, 0), (FaultCode.EDGE_LOST, False, 10), (FaultCode.TOO_DEEP, True, 10)],
)
def test_task_fault_gets_its_reaction_and_then_latches(stub_rig, code, expected_halt, expected_z_mm):
    stub_rig.start(task := ConstantTask(Velocity()))
    task.request = Fault(code, "")
    assert stub_rig.step().halt is expected_halt
    assert stub_rig.step(300).fault.code == code
    assert stub_rig.pose.z_mm == pytest.approx(expected_z_mm, abs=0.01)


@pytest.mark.parametrize("invalid_request", [None, (1.0, 0.0, 0.0, 0.0)])
def test_request_of_wrong_type_halts(stub_rig, invalid_request):
    stub_rig.start(task := ConstantTask(Velocity()))
    task.request = invalid_request
    result = stub_rig.step()
    assert result.halt
    assert result.fault.code == "task_failed"


def test_gate_stays_closed_until_arm_is_at_rest(stub_rig):
    coasting = ArmReading(9.0, ORIGIN, moving=True)
    stub_rig.control_loop.start_task(MoveTask({"x_mm": 20}, 10))
    assert stub_rig.step(490, arm=coasting).wrist_setpoint is None
    assert stub_rig.control_loop.mode is Mode.STARTING_MOVE
    assert stub_rig.step(20, arm=coasting).fault.code == "arm"


def test_stop_halts_arm_and_closes_gate(stub_rig):
    stub_rig.start(MoveTask({"x_mm": 20}, 10))
    stub_rig.control_loop.stop()
    result = stub_rig.step()
    assert result.halt
    assert result.wrist_setpoint is None
    assert result.outcome == "stopped"
