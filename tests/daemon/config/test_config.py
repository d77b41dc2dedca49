"""Reading and validating the daemon's TOML config."""

import re

import pytest
from msgspec import inspect

from helpers.processes import ROOT
from thigmo.daemon.config.loader import read_config, validate_config
from thigmo.daemon.config.schema import Config
from thigmo.realtime.errors import ThigmoError

LIMITS = "[limits]\nmax_indentation_mm=5\n[limits.workspace]\nx_mm=[0,1]\ny_mm=[0,1]\nz_mm=[0,1]\nr_deg=[0,1]\n"
CAMERA = "[camera]\nsource=0\n"
ARM = "[arm]\naddress='127.0.0.1'\n"
TACTIP = "sensor='tactip'\n"


def read_and_validate(tmp_path, text):
    (tmp_path / "thigmo.toml").write_bytes(text.encode())
    config = read_config(tmp_path / "thigmo.toml")
    validate_config(config)
    return config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[loop]\nrate=100", "unknown key loop.rate; allowed keys: rate_hz, priority, cpu"),
        ("[lop]", "unknown key lop; allowed keys: format_version, bundle, pca"),
        ("[loop]\nrate_hz=5000", "loop.rate_hz must be a number, at least 50 and at most 1000"),
        ("[loop]\nrate_hz='fast'", "loop.rate_hz must be a number"),
        ("[loop]\nrate_hz=nan", "loop.rate_hz must be a number"),
        ("[following]\nsaliency=1", "following.saliency must be true or false"),
        ("[following]\ncontroller='pdi'", "controller must be pid, rl"),
        ("[following]\nbackend='cnn'", "not 'cnn'"),
        (TACTIP + CAMERA + ARM + "move_rate_hz=34", "33"),
        ("[arm]", "arm.address is missing; it must be text"),
        ("sensor='skin'", "sensor must be one of"),
        ("calibration=1", "calibration must be text"),
        (TACTIP + "limits=1", "limits must be a table"),
        ("format_version=2", "format_version must be one of 1"),
        (LIMITS.replace("z_mm=[0,1]", "z_mm=[1,0]"), "limits.workspace: z_mm must be [lowest, highest]"),
        (LIMITS.replace("z_mm=[0,1]", "z_mm=[0,inf]"), "limits.workspace.z_mm must be a list of 2 values"),
        (LIMITS.replace("z_mm=", "zmm="), "unknown key limits.workspace.zmm"),
        ("[loop\n", "line 1"),
        ("a=" + "[" * 5000, "thigmo.toml"),
        ("", "one source of frames"),
        (CAMERA + ARM, "[arm] needs the key sensor"),
        ("[replay]\nimages='x'\n" + ARM + LIMITS, "must never steer an arm"),
        (CAMERA + LIMITS + "[following]\nspeed_mm_s=41", "at most limits.max_speed_mm_s, 40"),
        (CAMERA + LIMITS + "[following]\nindentation_mm=5", "below limits.max_indentation_mm, 5"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_config_error_names_key_and_allowed_values(tmp_path, text, message):
    with pytest.raises(ThigmoError, match=re.escape(message)):
        read_and_validate(tmp_path, text)


def test_paths_are_relative_to_file_with_bom_and_crlf(tmp_path):
    config = read_and_validate(tmp_path, "\ufeffbundle='mine'\r\n[replay]\r\nimages='frames'\r\n")
    assert config.bundle == str(tmp_path / "mine")
    assert config.replay.images == str(tmp_path / "frames")


@pytest.mark.parametrize(("sensor", "depth_mm"), [("tactip", 5), ("digit", 1), ("gelsight-mini", 1)])
def test_profile_supplies_limits_but_no_indentation(tmp_path, sensor, depth_mm):
    config = read_and_validate(tmp_path, f"sensor='{sensor}'\ncalibration='yet-to-come.json'\n" + CAMERA + ARM)
    limits = config.setup.limits
    assert limits.max_indentation_mm == depth_mm
    assert not limits.has_workspace
    assert config.following.indentation_mm is None
    assert limits.max_frame_age_s * limits.max_press_mm_s <= 0.3  # The descent in mm without a frame.
    assert limits.max_feedback_age_s == 0.1
    assert limits.max_heartbeat_age_s == 0.05


def test_calibration_supplies_omitted_values(rig, tmp_path):
    text = rig.write_config(tmp_path / "rig.toml").read_text()
    config = read_and_validate(tmp_path, text + "[mounting]\nmirrored=true")
    assert config.limits.workspace.z_mm == (-45, 0)
    assert config.camera.delay_s == 0.06
    assert config.mounting.mirrored
    with pytest.raises(ThigmoError, match="is for sensor = 'tactip'"):
        read_and_validate(tmp_path, text.replace("tactip", "digit"))
    path = tmp_path / "calibration.json"
    path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(ThigmoError, match=r"calibration\.json: format_version must be one of 1"):
        read_and_validate(tmp_path, text)


def test_default_config_has_no_arm():
    assert Config().arm is None


def test_documented_example_is_valid(tmp_path):
    example = re.search(r"```toml\n(.*?)```", (ROOT / "docs/config.md").read_text(), re.DOTALL)[1]
    assert read_and_validate(tmp_path, example).setup


def list_keys(type_info):
    """Yield the keys of a table and of its sub-tables, but not those of the calibration file."""
    for member in getattr(type_info, "types", [type_info]):
        for field in member.fields if isinstance(member, inspect.StructType) else ():
            yield field.encode_name
            if field.name != "calibration":
                yield from list_keys(field.type)


def test_every_key_is_documented_in_its_section():
    _, *parts = re.split(r"^## (.*)$", (ROOT / "docs/config.md").read_text(), flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    for field in inspect.type_info(Config).fields:
        if field.name == "calibration_path":  # `read_config` derives this field.
            continue
        table_keys = set() if field.name == "calibration" else set(list_keys(field.type))
        section = sections[field.name if table_keys else "Top-level keys"]
        documented_keys = set(re.findall(r"`(?:\w+\.)?(\w+)`", section))
        assert (table_keys or {field.name}) - documented_keys == set(), field.name
