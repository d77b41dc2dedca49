"""Driver lookup, and a user's own drivers from the manual's example."""

import pytest

from helpers.polling import wait_until
from helpers.processes import ROOT
from thigmo.daemon.client import DaemonError
from thigmo.daemon.config.loader import read_config, validate_config
from thigmo.realtime.errors import ThigmoError

CONFIG = """
sensor = "digit"
[camera]
source = "none"
driver = "own_drivers:NoiseCamera"
[arm]
address = "pretend"
driver = "{arm_driver}"
move_rate_hz = {move_rate_hz}
options = {{ ceiling_mm = 25 }}
[force]
address = "pretend"
driver = "{force_driver}"
[limits]
max_force_n = 5
max_force_age_s = 1
max_frame_age_s = 1
max_feedback_age_s = 1
max_heartbeat_age_s = 1
max_overrun_s = 2
"""


@pytest.fixture
def write_config(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "examples"))
    monkeypatch.syspath_prepend(ROOT / "examples")

    def write(arm_driver="own_drivers:PretendArm", force_driver="own_force_driver:PretendLoadCell", move_rate_hz=125):
        path = tmp_path / "own.toml"
        path.write_text(CONFIG.format(arm_driver=arm_driver, force_driver=force_driver, move_rate_hz=move_rate_hz))
        return path

    return write


@pytest.mark.slow
@pytest.mark.realtime
def test_drivers_from_another_package_run_behind_the_gate(start_daemon, write_config):
    daemon = start_daemon("--config", write_config())
    client = daemon.client
    assert client.snapshot()["image"].shape == (240, 320, 3)
    assert wait_until(lambda: client.status()["force"])["z_n"] == pytest.approx(0, abs=0.01)
    client.velocity(x_mm_s=1000)
    assert client.wait(60)["robot"]["x_mm"] == pytest.approx(1, abs=0.5)
    assert client.status()["problem_codes"]["bundle"] == "other_sensor"
    client.retract(distance_mm=10)
    with pytest.raises(DaemonError, match="cannot go above 25"):
        client.wait(60)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"arm_driver": "ur5"}, "arm.driver must be mg400, magician, or"),
        ({"arm_driver": "own_drivers:Pose"}, "subclass of .*ArmDriver"),
        ({"arm_driver": "absent:Arm"}, "No module"),
        ({"force_driver": "load-cell"}, "force.driver must be netft, or"),
        ({"force_driver": "own_drivers:PretendArm"}, "subclass of .*ForceDriver"),
        ({"arm_driver": "mg400", "move_rate_hz": 34}, "arm.move_rate_hz is 34, .* at most 33"),
        ({"arm_driver": "magician", "move_rate_hz": 34}, "arm.move_rate_hz is 34, .* at most 33"),
    ],
)
def test_invalid_driver_setting_is_rejected(write_config, options, expected_message):
    with pytest.raises(ThigmoError, match=expected_message):
        validate_config(read_config(write_config(**options)))
