"""The safety tests take every branch of the safety code, and fail when any one check is removed from it."""

import json
import os
import subprocess
import sys

import pytest

from helpers.processes import ROOT
from thigmo.realtime.config.limits import Limits

pytestmark = pytest.mark.slow

# Each mutant is a fragment of a module's source and its replacement.
GATE_MUTANTS = [
    *((f"limits.{name}", "1e9") for name in Limits.__struct_fields__ if name != "workspace"),
    ("limits.workspace.find_violation(setpoint, self.setpoint)", "None"),
    ("not self._has_workspace", "False"),
    ("UNCALIBRATED_SPEED_MM_S = 10.0", "UNCALIBRATED_SPEED_MM_S = 1e9"),
    ("UNCALIBRATED_YAW_SPEED_DEG_S = 20.0", "UNCALIBRATED_YAW_SPEED_DEG_S = 1e9"),
    ("not raw_indentation_mm <= limit_mm", "False"),
    ("touch.deepest_mm > limit_mm", "False"),
    ("side.confirmed_mm <= limit_mm", "True"),
    ("min(undetected_mm_s,", "min(1e9,"),
    ("(limit_mm - raw_indentation_mm)", "1e9"),
    ("(limit_mm - side.latest_mm)", "1e9"),
    ("self.approach_axis.compute_lateral_distance_mm(setpoint, side.pose)", "0"),
    ("lateral_limit_mm_s / lateral_mm_s", "1"),
    ("status.saturated", "False"),
    ("lead_fraction > 1", "False"),
    ("lead_mm < _STALL_LEAD_MM", "True"),
    ("lead_deg < _STALL_LEAD_DEG", "True"),
    ("(1 - lead_fraction) / (1 - _LEAD_SLOWING_FRACTION)", "1"),
    *((f"all(map(math.isfinite, {name}))", "True") for name in ("arm.pose", "touch", "request")),
]
WORKSPACE_MUTANTS = [
    ("min_x <= x_mm <= max_x", "True"),
    ("min_y <= y_mm <= max_y", "True"),
    ("floor_mm <= z_mm <= max_z", "True"),
    ("min_r <= r_deg <= max_r", "True"),
    ("min(low, start) <= value", "value"),
    ("value <= max(high, start)", "value"),
    ("slope_x, slope_y = self.floor_slope", "slope_x = slope_y = 0"),
]
STATE_MACHINE_MUTANTS = [
    ("(Mode.FAULT, Event.STOP): Mode.FAULT", "(Mode.FAULT, Event.STOP): Mode.IDLE"),
    ("(Mode.FAULT, Event.RESET): Mode.IDLE", "(Mode.FAULT, Event.RESET): Mode.FOLLOWING"),
    ("Mode.RETRACTING for mode in _TASK_MODES - STARTING_MODES", "Mode.RETRACTING for mode in Mode"),
    ("Mode.FAULT for mode in Mode}", "Mode.FAULT for mode in MOTION_MODES}"),
    ("Mode.FAULT for mode in ABORT_MODES", "Mode.IDLE for mode in ABORT_MODES"),
    ("(Mode.ABORTING, Event.DONE): Mode.FAULT", "(Mode.ABORTING, Event.DONE): Mode.IDLE"),
    ("(Mode.IDLE, Event.MOVE): Mode.STARTING_MOVE", "(Mode.IDLE, Event.MOVE): Mode.MOVING"),
]
GUARD_MUTANTS = [
    ("gate.check_links(now_s, arm, heartbeat_s, overrun_s)", "None"),
    ("if is_retracting:", "if True:"),
    ("if is_retracting:", "if False:"),
    ("gate.check_force(now_s, sensors.force.status)", "None"),
    ("sensors.frame is None", "False"),
    ("gate.check_frame(now_s - sensors.arrived_s, sensors.frame_error)", "None"),
    ("check_touch(sensors.touch,", "check_touch(None,"),
    ("sensors.touch, sensors.raw_indentation_mm", "sensors.touch, 0"),
    ("gate.check_side(sensors.side_contact)", "None"),
    ("sensors.first_frame.fault", "None"),
    ("None if is_retracting else sensors.side_contact", "None"),
    ("side, sensors.raw_indentation_mm", "side, 0"),
    ("max(sensors.raw_indentation_mm, side_depth_mm)", "side_depth_mm"),
    ("max(sensors.raw_indentation_mm, side_depth_mm)", "sensors.raw_indentation_mm"),
    ("sensors.first_frame.unverified_z_mm", "None"),
]
CONTROL_LOOP_MUTANTS = [
    ("fault := self._find_fault()", "fault := None"),
    ("self.arm and self.arm.problem", "False"),
    ("fault := guard.find_fault(", "fault := None and guard.find_fault("),
    ("is_retracting = self.state is State.RETRACTING", "is_retracting = True"),
    ("self.check_transition(task.start_event) is State.RETRACTING", "True"),
    ("is_retracting=self.state is State.RETRACTING", "is_retracting=True"),
    ("State.RETRACTING):\n            self.raise_fault(fault)", "State.RETRACTING):\n            pass"),
    ("not arm.moving and", ""),
    ("_ARM_REST_TIMEOUT_S = 2.0", "_ARM_REST_TIMEOUT_S = 1e9"),
    ("self._react_to(request)", "pass"),
    ("self._is_halt_pending = True\n            self._starting_since_s", "self._starting_since_s"),
    ("self._is_halt_pending = True\n        self._transition(Event.STOP)", "self._transition(Event.STOP)"),
    ("Outcome.FAULT\n            self._is_halt_pending = True", "Outcome.FAULT"),
    ("if self._gate:\n                self._gate.close()", "pass"),
]
REACTION_MUTANTS = [
    (f"FaultCode.{name}: Reaction.HALT_AND_BACK_OUT", f"FaultCode.{name}: Reaction.HALT")
    for name in ("TOO_DEEP", "TOO_HARD")
]
# By module: its mutants, and the test file that must detect them.
MUTATIONS = {
    "safety.gate": (GATE_MUTANTS, "safety/test_gate.py"),
    "config.limits": (WORKSPACE_MUTANTS, "safety/test_gate.py"),
    "state_machine": (STATE_MACHINE_MUTANTS, "test_state_machine.py"),
    "safety.guard": (GUARD_MUTANTS, "safety/test_guard.py"),
    "control_loop": (CONTROL_LOOP_MUTANTS, "safety/test_guard.py"),
    "faults": (REACTION_MUTANTS, "safety/test_guard.py"),
}
FULLY_COVERED_MODULES = ("safety.gate", "safety.guard", "state_machine")
# Each mutant runs in a fork of one process, which has already imported the libraries.
RUNNER = """
import importlib.util, json, os, sys
import cv2, hypothesis.strategies, msgspec, numba, pytest
hypothesis.settings.register_profile("short", max_examples=5, database=None, derandomize=True, phases=["generate"])
hypothesis.settings.load_profile("short")
exit_codes = []
for module_name, original, replacement, arguments in json.load(sys.stdin):
    if not (child_pid := os.fork()):
        os.dup2(2, 1)
        spec = importlib.util.find_spec(f"thigmo.realtime.{module_name}")
        source = spec.loader.get_source(spec.name)
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        exec(source.replace(original, replacement), vars(module))
        os._exit(pytest.main(arguments) if original in source else 99)
    exit_codes.append(os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]))
print(json.dumps(exit_codes))
"""
PYTEST_OPTIONS = ["--noconftest", "-q", "-p", "no:cacheprovider", "--assert=plain", "--tb=no", "-c", os.devnull]


def get_test_path(module_name):
    return str(ROOT / "tests/realtime" / MUTATIONS[module_name][1])


@pytest.fixture
def run_python(tmp_path):
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True, "timeout": 600}
    return lambda *arguments, stdin=None: subprocess.run([sys.executable, *arguments], input=stdin, **options)


def test_every_mutant_fails_a_test(run_python):
    # The empty mutant shows that the tests pass on the unchanged source.
    cases = [(name, *mutant) for name, (mutants, _) in MUTATIONS.items() for mutant in [("", ""), *mutants]]
    jobs = [[*case, ["-x", *PYTEST_OPTIONS, get_test_path(case[0])]] for case in cases]
    process = run_python("-c", RUNNER, stdin=json.dumps(jobs))
    actual = dict(zip(cases, json.loads(process.stdout), strict=True))
    assert actual == {case: pytest.ExitCode.TESTS_FAILED if case[1] else pytest.ExitCode.OK for case in cases}


def test_every_branch_is_covered(run_python):
    sources = [f"realtime/{name.replace('.', '/')}.py" for name in FULLY_COVERED_MODULES]
    coverage_options = ["--branch", "--include=" + ",".join(f"*/{source}" for source in sources)]
    tests = ["-k", "not sequence", *map(get_test_path, FULLY_COVERED_MODULES)]
    process = run_python("-m", "coverage", "run", *coverage_options, "-m", "pytest", *PYTEST_OPTIONS, *tests)
    assert process.returncode == 0, process.stdout
    report = run_python("-m", "coverage", "report", "--show-missing", "--fail-under=100")
    assert report.returncode == 0, report.stdout
    assert [source for source in sources if source not in report.stdout] == []
