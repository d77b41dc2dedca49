import sys

import pytest

from helpers.processes import ROOT
from thigmo.daemon.recording.reader import read_messages
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.recording.replay import ReplayVerifier

RECORDING = ROOT / "tests/compatibility/golden/follow.mcap"
CONTROLLER = "recorded_plugin:RecordedController"


def test_recording_imports_its_controller_only_when_user_names_it(tmp_path, monkeypatch):
    (tmp_path / "recorded_plugin.py").write_text(
        "from thigmo.realtime.controllers.edge_pid import EdgePidController as RecordedController"
    )
    monkeypatch.syspath_prepend(tmp_path)
    _, setup = next(read_messages(RECORDING, {"/setup"}))
    setup["following"]["controller"] = CONTROLLER
    setup["bundle_sha256"] = setup["pca"] = setup["pca_sha256"] = None
    with pytest.raises(ThigmoError, match=f"--plugin {CONTROLLER}"):
        ReplayVerifier(setup, bundle=None, overrides={}, plugins=())
    assert "recorded_plugin" not in sys.modules
    ReplayVerifier(setup, bundle=None, overrides={}, plugins=[CONTROLLER])
    assert "recorded_plugin" in sys.modules
