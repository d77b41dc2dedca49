"""Another client's motion cancels `collect`, a tap grid and `taceva run`, and no pose out of contact is stored."""

from unittest.mock import Mock

import pytest
from rich.progress import Progress

from helpers.images import read_rows
from thigmo.daemon.client import Client, DaemonError
from thigmo.models.sim.elastomer.specs import PADS
from thigmo.models.sim.rigs.conditions import TABLE_MM
from thigmo.models.sim.rigs.indentation import IndentationRig
from thigmo.realtime.types import Pose
from thigmo.tools.commands.commissioning import _prompt_and_save_points
from thigmo.tools.commissioning import point_teaching
from thigmo.tools.commissioning.contact_collector import collect_contacts
from thigmo.tools.commissioning.reference_fixture import ReferenceFixture
from thigmo.tools.commissioning.tap_grid_collector import TapGrid, collect_grid
from thigmo.tools.emulators.lockstep_client import LockstepTransport
from thigmo.tools.taceva.indenter_client import IndenterClient
from thigmo.tools.taceva.simulated_rig import CONDITIONS, build_pad_config

pytestmark = pytest.mark.slow

RETRACT = {"cmd": "retract", "distance_mm": 8}
MOVE_UP = {"cmd": "move", "z_mm": TABLE_MM[2] + 8}


class InterruptingTransport(LockstepTransport):
    """A second client runs `motion` to its end, just before the first command for which `is_trigger` is true."""

    def __init__(self, config, rig, motion, is_trigger):
        super().__init__(config, rig)
        self._rig = rig
        self._motion = motion
        self._is_trigger = is_trigger
        self._pose_after_interruption = None

    def exchange(self, request, extra_timeout_s):
        if self._pose_after_interruption is None and self._is_trigger(request["cmd"]):
            self.execute(self._motion | {"epoch": self.dispatcher.epoch}, client_id=b"operator")
            self.sleep(2.0)
            assert self.control_loop.state.label == "idle"
            self._pose_after_interruption = self._rig.arm.pose
        return super().exchange(request, extra_timeout_s)

    def assert_not_moved_since_interruption(self):
        self.sleep(0.5)
        assert self._rig.arm.pose == pytest.approx(self._pose_after_interruption, abs=0.05)


@pytest.mark.parametrize(
    ("motion", "trigger_command", "expected_row_count"),
    [(RETRACT, "status", 0), (MOVE_UP, "snapshot", 0), (RETRACT, "move", 1)],
)
def test_collect_is_cancelled_and_stores_only_contacts(
    calibrated_rig, tmp_path, motion, trigger_command, expected_row_count
):
    config, rig = calibrated_rig
    transport = InterruptingTransport(
        config, rig, motion, lambda command: command == trigger_command and rig.arm.pose.z_mm < TABLE_MM[2] - 0.5
    )
    client = Client(transport=transport)
    fixture = ReferenceFixture.from_status(client.status())
    with pytest.raises(DaemonError, match="stale_epoch"), client.stopping_on_exit():
        collect_contacts(client, fixture, tmp_path, 3, 0, Progress(disable=True))
    depths_mm = [float(row["pose_z"]) for row in read_rows(tmp_path / "targets.csv")]
    assert len(depths_mm) == expected_row_count
    assert all(depth_mm > 0.5 for depth_mm in depths_mm)
    transport.assert_not_moved_since_interruption()


def test_tap_grid_is_cancelled_between_approach_and_tap(calibrated_rig, tmp_path):
    transport = InterruptingTransport(*calibrated_rig, RETRACT, lambda command: command == "tap")
    client = Client(transport=transport)
    fixture = ReferenceFixture.from_status(client.status())
    grid = TapGrid.from_options((0, 330, 30), (0, 0, 1), (), 2.0)
    with pytest.raises(DaemonError, match="stale_epoch"), client.stopping_on_exit():
        collect_grid(client, fixture, grid, tmp_path / "taps.npz", pytest.fail, Progress(disable=True))
    assert list(tmp_path.iterdir()) == []
    transport.assert_not_moved_since_interruption()


@pytest.mark.parametrize("measure", [IndenterClient.measure_force, IndenterClient.sample])
def test_taceva_measurement_fails_after_retract(measure):
    rig = IndentationRig(PADS["gel"], 0, CONDITIONS)
    is_trigger = Mock(return_value=False)
    client = Client(transport=InterruptingTransport(build_pad_config(rig, None), rig, RETRACT, is_trigger))
    with client.stopping_on_exit():
        indenter = IndenterClient(client, Pose(**client.status()["robot"]), 112)
        indenter.tare()
        indenter.move_to(x_mm=0.5)
        is_trigger.return_value = True
        with pytest.raises(DaemonError, match="stale_epoch"):
            measure(indenter)


def test_interrupted_teaching_keeps_earlier_taught_points(tmp_path, monkeypatch):
    path = tmp_path / ".calibration.json.marks"
    path.write_text("earlier points")
    monkeypatch.setattr(point_teaching, "prompt_for_points", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        _prompt_and_save_points(None, path)
    assert path.read_text() == "earlier points"
