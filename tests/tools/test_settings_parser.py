"""The KEY=VALUE settings of the command line."""

import pytest

from thigmo.realtime.errors import ThigmoError
from thigmo.tools.settings_parser import parse_settings


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("KP=1e-3", {"kp": 0.001}),
        ("saliency=True", {"saliency": True}),
        ("probing=coarse-to-fine", {"probing": "coarse-to-fine"}),
        ("tests=[grid,repeat]", {"tests": ["grid", "repeat"]}),
        ('scenes=["Ring light"]', {"scenes": ["Ring light"]}),
    ],
)
def test_setting_is_parsed_as_toml_with_optional_quotes(setting, expected):
    assert parse_settings([setting]) == expected


@pytest.mark.parametrize("settings", [["kp"], ["kp=1", "kp=2"], ["tests=[grid"]])
def test_invalid_settings_are_named_in_error(settings):
    with pytest.raises(ThigmoError, match="write each setting once") as error:
        parse_settings(settings)
    assert settings[-1] in str(error.value)
