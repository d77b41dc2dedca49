"""`thigmo service`, and the files in systemd/."""

import configparser
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from helpers.arms import queue_slow_move
from helpers.cli import run_cli, run_cli_expect_error, run_cli_json
from helpers.processes import ROOT, THIGMO
from thigmo.daemon.config.loader import read_config, validate_config
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.service_installer import install_service, require_visible_to_service

UNIT = "etc/systemd/system/thigmo.service"
COMMENTED_ARM_TABLE = re.compile(r"#\[arm\]\n(?:#\w.*\n)+")


@pytest.fixture
def root(tmp_path):
    assert len(install_service(tmp_path, force=False)["written"]) == 4
    return tmp_path


@pytest.mark.parametrize(("table_index", "expected_driver"), [(0, "mg400"), (1, "magician")])
def test_config_is_valid_with_either_arm_and_survives_reinstalling(root, table_index, expected_driver):
    path = root / "etc/thigmo/thigmo.toml"
    text = path.read_text()
    with_one_arm = COMMENTED_ARM_TABLE.sub("", text) + COMMENTED_ARM_TABLE.findall(text)[table_index]
    path.write_text(uncommented := re.sub(r"#(?=[\w\[])", "", with_one_arm))
    validate_config(config := read_config(path))
    assert config.arm.driver == expected_driver
    assert not config.limits.has_workspace
    assert len(install_service(root, force=False)["written"]) == 3
    assert path.read_text() == uncommented


@pytest.mark.slow
def test_install_replaces_an_edited_unit_only_with_force(root):
    original = (root / UNIT).read_text()
    (root / UNIT).write_text(original + "Nice=-5\n")
    assert "--force" in run_cli_expect_error("service", "install", "--root", root)
    assert (root / UNIT).read_text().endswith("Nice=-5\n")
    run_cli_json("service", "install", "--root", root, "--force")
    assert (root / UNIT).read_text() == original


def test_kernel_modules_of_the_allowed_devices_are_loaded_first(root):
    unit = (root / UNIT).read_text()
    modules = {"video4linux": "videodev", "ttyUSB": "usbserial", "ttyACM": "cdc_acm"}
    expected = {f"modprobe@{modules[name]}.service" for name in re.findall(r"^DeviceAllow=char-(\w+)", unit, re.M)}
    assert expected
    for key in ("Wants", "After"):
        assert set(" ".join(re.findall(rf"^{key}=(.*)", unit, re.M)).split()) > expected


def test_both_serial_bridges_of_the_magician_have_a_udev_rule(root):
    rules = (root / "etc/udev/rules.d/70-thigmo.rules").read_text()
    usb_ids = re.findall(r'idVendor}=="(\w+)".*idProduct}=="(\w+)".*"thigmo/magician".*ID_MM_DEVICE_IGNORE', rules)
    assert usb_ids == [("10c4", "ea60"), ("1a86", "7523")]


def test_docs_give_sudo_the_full_path():
    for path in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        assert "sudo thigmo" not in path.read_text(), path


def test_installation_hidden_from_the_service_is_rejected():
    require_visible_to_service(Path("/opt/thigmo/bin/thigmo"))
    with pytest.raises(ThigmoError, match="/opt/thigmo"):
        require_visible_to_service(Path("/home/someone/thigmo/.venv/bin/thigmo"))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit_and_rates_it_as_hardened(root):
    for arguments in (["verify"], ["security", "--offline=true", "--threshold=20"]):
        process = subprocess.run(["systemd-analyze", *arguments, root / UNIT], capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
        assert "thigmo.service" not in process.stderr


@pytest.mark.slow
def test_exec_stop_post_stops_the_arm_despite_other_errors_in_the_config(root, rig):
    unit = configparser.ConfigParser(strict=False)
    unit.read(root / UNIT)
    executable, *arguments, config_path = shlex.split(unit["Service"]["ExecStopPost"])
    assert executable == THIGMO
    config_path = rig.write_config(root / config_path.lstrip("/"), extra="unknown_key = 1")
    queue_slow_move(rig)
    assert run_cli(*arguments, config_path).returncode == 0
    assert rig.get_requests() == ["ResetRobot()"]
    assert not rig.rig.arm.queue
