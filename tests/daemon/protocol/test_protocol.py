"""The codec, the command table and the array encoding."""

import math
import re
import subprocess
import sys

import msgpack
import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.processes import ROOT
from thigmo.daemon.client import Client
from thigmo.daemon.loop.command_dispatcher import CommandDispatcher
from thigmo.daemon.protocol.arrays import decode_array, encode_array
from thigmo.daemon.protocol.codec import decode_request, encode_message, encode_reply
from thigmo.daemon.protocol.commands import COMMANDS, Command, parse_command
from thigmo.daemon.protocol.messages import FaultFields, PoseFields
from thigmo.daemon.protocol.replies import Reply, StateResult
from thigmo.daemon.supervisor.main import Supervisor
from thigmo.realtime.errors import CommandRejectedError
from thigmo.tools.commands.ctl import ctl

SCALARS = st.none() | st.booleans() | st.floats() | st.integers(-(2**63), 2**64 - 1) | st.text() | st.binary()
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


@st.composite
def generate_requests(draw):
    name = draw(st.sampled_from(list(COMMANDS)))
    keys = st.sampled_from([*COMMANDS[name].fields.__struct_fields__, "id", "epoch", "after_motion", "unknown"])
    return {**draw(st.dictionaries(keys, VALUES, max_size=2)), "cmd": name}


@given(st.binary())
def test_random_bytes_are_rejected_unless_they_encode_map(data):
    try:
        message = decode_request([data])
    except CommandRejectedError as error:
        assert error.code in ("malformed", "too_large")
    else:
        assert message.keys() == msgpack.unpackb(data).keys()


@given(st.dictionaries(st.text(), st.integers(0, 9) | st.text(), max_size=3))
def test_every_small_map_is_decoded(message):
    assert decode_request([msgpack.packb(message)]) == message


@given(generate_requests())
def test_only_finite_known_fields_reach_loop(request):
    try:
        command = parse_command(decode_request([msgpack.packb(request)]))
    except CommandRejectedError as error:
        assert error.code == "bad_argument"
    else:
        assert set(command.fields) <= set(command.spec.fields.__struct_fields__)
        assert all(abs(value) <= 1e5 for value in command.fields.values() if isinstance(value, float))
        assert msgspec.msgpack.decode(encode_message(command), type=Command) == command


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_parses_with_valid_fields(name):
    fields = {
        "load": {"pca": "model.npz"},
        "move": {"x_mm": 1.5},
        "set": {"kp": 4},
        "task": {"name": "package.module:Task", "options": {"count": 2}},
        "upload": {"file": "manifest.json", "offset": 0, "data": b"{"},
    }.get(name, {})
    command = parse_command({"cmd": name, **fields})
    assert command.name == name
    assert command.fields.items() >= fields.items()


def test_task_options_must_be_finite():
    with pytest.raises(CommandRejectedError, match="options"):
        parse_command({"cmd": "task", "name": "move", "options": {"x_mm": math.nan}})


@given(st.dictionaries(st.text(), VALUES, max_size=3))
def test_parse_stop_ignores_extra_fields(extra_fields):
    assert parse_command({**extra_fields, "cmd": "stop"}) == Command("stop", {})


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_handler_client_method_cli_command_and_documentation(name):
    spec = COMMANDS[name]
    assert spec.supervisor_handler or spec.loop_handler
    for owner, handler in ((Supervisor, spec.supervisor_handler), (CommandDispatcher, spec.loop_handler)):
        assert handler is None or callable(getattr(owner, handler))
    assert re.search(rf"^\| `{name}` \|", (ROOT / "docs/protocol.md").read_text(), re.MULTILINE)
    if name != "upload":  # `deploy` sends it.
        assert callable(getattr(Client, name))
        assert name.replace("_", "-") in ctl


def test_encoding_accepts_numpy_scalars_and_file_names_that_are_not_utf8():
    pose = PoseFields(np.float64(1), np.float32(2), 3.0, 4.0)
    assert msgpack.unpackb(encode_message(pose)) == {"x_mm": 1, "y_mm": 2, "z_mm": 3, "r_deg": 4}
    assert msgpack.unpackb(encode_message(FaultFields("bad_frame", "a\udcff.png")))["message"] == "a?.png"


@pytest.mark.parametrize("request_id", [7, None, b"\xff", [{"a": 1}], msgpack.ExtType(5, b"x"), msgpack.Timestamp(1)])
def test_reply_echoes_any_id(request_id):
    payload = encode_reply(Reply.from_result(StateResult("idle")), {"id": request_id})
    assert msgpack.unpackb(payload) == {"ok": True, "result": {"state": "idle"}, "id": request_id}


def test_array_round_trips_through_struct_msgpack_and_json():
    array = np.arange(24, dtype=np.float32).reshape(4, 6)[::2, ::3]
    encoded = encode_array(array)
    for message in (
        encoded,
        msgpack.unpackb(encode_message(encoded)),
        msgspec.json.decode(msgspec.json.encode(encoded)),
    ):
        decoded = decode_array(message)
        np.testing.assert_array_equal(decoded, array, strict=True)
        assert decoded.flags.writeable


def test_client_imports_without_numpy():
    script = "import sys, thigmo.daemon.client; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
