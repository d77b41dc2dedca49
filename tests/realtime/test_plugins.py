"""Controllers and tasks from outside the package, and the rule that only the config can cause an import."""

import re
import runpy
import sys

import pytest
from msgspec.structs import replace

from helpers.lockstep_harness import LockstepHarness
from helpers.processes import ROOT
from thigmo.models.sim.rigs.conditions import FOLLOWING
from thigmo.realtime.control_loop import ControlLoop
from thigmo.realtime.errors import CommandRejectedError, ThigmoError

EXAMPLE_CONTROLLER = "pure_pursuit_controller:PurePursuitController"


@pytest.fixture(autouse=True)
def add_plugin_paths(monkeypatch, tmp_path):
    """Make the examples importable, and the manual's task as the module `my_tasks`."""
    page = (ROOT / "docs/extending.md").read_text()
    (tmp_path / "my_tasks.py").write_text(re.search(r"```python\n(# my_tasks.py.*?)```", page, re.DOTALL)[1])
    (tmp_path / "unnamed_plugin.py").write_text("class Plugin: ...")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")


@pytest.mark.slow
def test_example_controller_finishes_lap():
    variables = runpy.run_path(str(ROOT / "examples/pure_pursuit_controller.py"), run_name="__main__")
    assert variables["score"].verify_outcome(variables["run"].ending) == "lap"
    assert variables["score"].mean_error_mm < 0.2


def test_controller_named_in_plugins_can_be_selected_and_runs(networks, monkeypatch):
    harness = LockstepHarness(networks, plugins=[EXAMPLE_CONTROLLER])
    harness.control_loop.update_settings(replace(FOLLOWING, controller=EXAMPLE_CONTROLLER))
    monkeypatch.setattr("pure_pursuit_controller.LOOKAHEAD_MM", -1.0)
    start_mm = harness.rig.arm.pose.x_mm
    harness.start_sliding()
    assert harness.rig.arm.pose.x_mm < start_mm - 2


def test_task_in_manual_runs_by_name():
    harness = LockstepHarness(None, plugins=["my_tasks:DescendToContactTask"])
    task = harness.control_loop.create_task("my_tasks:DescendToContactTask", {"speed_mm_s": 4.0})
    assert harness.run_task(task) == "done"
    harness.run(0.3)
    assert 0.5 < harness.rig.penetration_mm < 3


@pytest.mark.parametrize("options", [{"sped": 1.0}, {"speed_mm_s": "fast"}])
def test_invalid_task_options_are_rejected(options):
    control_loop = ControlLoop(None, FOLLOWING, ["my_tasks:DescendToContactTask"])
    with pytest.raises(CommandRejectedError, match=next(iter(options))):
        control_loop.create_task("my_tasks:DescendToContactTask", options)


@pytest.mark.parametrize("name", ["unnamed_plugin:Plugin", "unnamed_plugin", "fuzzy", ""])
def test_commands_cannot_select_or_import_unnamed_class(name):
    control_loop = ControlLoop(None, FOLLOWING, [EXAMPLE_CONTROLLER])
    for key in ("controller", "backend"):
        with pytest.raises(CommandRejectedError, match="that the config names"):
            control_loop.update_settings(replace(FOLLOWING, **{key: name}))
    with pytest.raises(CommandRejectedError, match="that the config names"):
        control_loop.create_task(name, {})
    assert "unnamed_plugin" not in sys.modules
    assert control_loop.following == FOLLOWING


@pytest.mark.parametrize(
    ("controller", "expected_message"),
    [
        ("fuzzy", "controller must be pid, rl"),
        ("missing_module:Controller", "cannot load missing_module:Controller"),
        ("math:pi", "must be a class"),
        ("pathlib:Path", "must be a subclass of Controller"),
        ("thigmo.realtime.tasks.motion:MoveTask", "controller must be pid, rl"),
    ],
)
def test_invalid_controller_in_config_fails_at_start_up(controller, expected_message):
    with pytest.raises(ThigmoError, match=expected_message):
        ControlLoop(None, replace(FOLLOWING, controller=controller))


@pytest.mark.parametrize("settings", [{"controller": "pca"}, {"controller": "pid", "backend": "pca"}])
def test_controller_pca_means_pid_on_pca_backend(settings):
    following = replace(FOLLOWING, **settings)
    assert following.controller_name == "pid"
    assert following.backend_name == "pca"
    assert following.top_speed_mm_s == 10
