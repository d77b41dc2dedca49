"""`thigmo taceva run` on a rig that an operator attends, simulated in lock-step."""

import io

import pytest
from msgspec.structs import replace

from helpers.images import read_rows
from thigmo.models.sim.elastomer.specs import PADS
from thigmo.models.sim.rigs.conditions import TABLE_MM
from thigmo.models.sim.rigs.indentation import IndentationRig
from thigmo.realtime.config.limits import Workspace
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.cli import app
from thigmo.tools.emulators.lockstep_client import LockstepClient
from thigmo.tools.taceva.simulated_rig import CONDITIONS, build_pad_config

CEILING_MM = -37


@pytest.mark.slow
def test_tip_rises_to_the_ceiling_while_the_operator_changes_the_grating(tmp_path, monkeypatch, capsys):
    rig = IndentationRig(PADS["gel"]._replace(max_force_n=0.8), 0, CONDITIONS)
    limits = replace(rig.limits, workspace=Workspace((280, 320), (-20, 20), (-45, CEILING_MM), (-4, 4)))
    client = LockstepClient(replace(build_pad_config(rig, None), limits=limits), rig)
    client.move(z_mm=TABLE_MM[2] + 0.4)
    client.wait()
    monkeypatch.setattr("thigmo.tools.taceva.runner.Client", lambda _: client)
    monkeypatch.setattr("sys.stdin", io.StringIO("\n\n"))
    settings = ["area_mm=5", "depth_mm=0.4", "presses=5", "step_mm=0.2"]
    settings += ["tests=[grating]", "patterns=[dot]", "spacings_mm=[1,2]"]
    with pytest.raises(ThigmoError, match="input ended"):
        app(["taceva", "run", *settings, "--no-grade", "--out", str(tmp_path)])
    prompts = capsys.readouterr().err
    assert "Put the 1 mm dot grating" in prompts
    assert "Put the 2 mm dot grating" in prompts
    rows = read_rows(tmp_path / "samples.csv")
    assert [row["spacing_mm"] for row in rows] == ["1"] * 5
    assert max(float(row["f_z"]) for row in rows) < -0.1
    assert rig.arm.pose.z_mm == pytest.approx(CEILING_MM, abs=0.01)
