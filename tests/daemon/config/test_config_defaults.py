"""Defaults that come from outside the config file: the calibration, and the driver's lap speed."""

import pytest

from thigmo.daemon.config.loader import read_config, validate_config
from thigmo.daemon.loop.command_dispatcher import CommandDispatcher
from thigmo.daemon.protocol.commands import parse_command
from thigmo.realtime.control_loop import ControlLoop
from thigmo.realtime.errors import ThigmoError

WORKSPACE = "[limits.workspace]\nx_mm=[150, 250]\ny_mm=[-50, 50]\nz_mm=[-50, 50]\nr_deg=[-90, 90]\n"


def read_magician_config(directory, tables, keys=""):
    path = directory / "thigmo.toml"
    path.write_text(
        f"sensor='tactip'\n{keys}\n[camera]\nsource='none'\n[arm]\ndriver='magician'\naddress='none'\n{tables}"
    )
    validate_config(config := read_config(path))
    return config


def test_missing_calibration_is_rejected_when_config_has_workspace(tmp_path):
    with pytest.raises(ThigmoError, match=f"{tmp_path}/calibraton.json does not exist"):
        read_magician_config(tmp_path, WORKSPACE, "calibration='calibraton.json'")
    assert not read_magician_config(tmp_path, "", "calibration='calibraton.json'").limits.has_workspace


@pytest.mark.parametrize(("limit_mm_s", "controller", "expected_mm_s"), [(15, "pid", 12), (11, "pca", 10)])
def test_driver_speed_applies_before_validation_and_only_lowers(tmp_path, limit_mm_s, controller, expected_mm_s):
    tables = f"[limits]\nmax_speed_mm_s={limit_mm_s}\n[following]\ncontroller='{controller}'\n"
    config = read_magician_config(tmp_path, tables)
    control_loop = ControlLoop(config.setup, config.following)
    CommandDispatcher(control_loop, config).dispatch(parse_command({"cmd": "set", "kp": 4}), b"")
    assert control_loop.following.kp == 4
    assert control_loop.following.top_speed_mm_s == expected_mm_s


def test_default_speed_follows_controller_until_user_sets_one(tmp_path):
    config = read_magician_config(tmp_path, "")
    control_loop = ControlLoop(config.setup, config.following)
    dispatcher = CommandDispatcher(control_loop, config)
    for fields, expected_mm_s in [
        ({"controller": "pca"}, 10),
        ({"controller": "rl"}, 12),
        ({"speed_mm_s": 14}, 14),
        ({"controller": "pca"}, 14),
        ({"speed_mm_s": None, "controller": "pid"}, 12),
    ]:
        dispatcher.dispatch(parse_command({"cmd": "set", **fields}), b"")
        assert control_loop.following.top_speed_mm_s == expected_mm_s
