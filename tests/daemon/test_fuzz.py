"""Every parser accepts its valid input, and on mutated input gives a result or a `ThigmoError`."""

import json
import socket
from functools import partial

import msgpack
import msgspec
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from helpers.processes import ROOT
from thigmo.daemon.config.calibration import Calibration, ReferenceEdge
from thigmo.daemon.config.loader import read_calibration, read_config, validate_config
from thigmo.daemon.config.schema import Config
from thigmo.daemon.devices.dobot import mg400_protocol
from thigmo.daemon.devices.dobot.alarms import MG400_ALARMS, describe_alarms
from thigmo.daemon.devices.dobot.magician_protocol import encode_message, pop_message
from thigmo.daemon.protocol.codec import decode_request, encode_reply
from thigmo.daemon.protocol.commands import COMMANDS, parse_command
from thigmo.daemon.protocol.replies import Reply
from thigmo.daemon.transport.curve_keys import read_public_key
from thigmo.models.datasets.collection_metadata import CollectionMetadata, read_collection
from thigmo.realtime.config.limits import Workspace
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.config.sensor_profiles import PROFILES
from thigmo.realtime.errors import CommandRejectedError, ThigmoError
from thigmo.realtime.types import Pose
from thigmo.tools.commissioning.point_teaching import parse_steps

fuzz = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
LEAVES = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(max_size=8)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)
SENSOR = PROFILES["tactip"].sensor
CALIBRATION = Calibration(
    1, "tactip", Workspace(*[(0, 1)] * 4), Mounting(), 0, ReferenceEdge((0, 0), (1, 0), 0), SENSOR
)
VALID_REQUEST = msgpack.packb({"cmd": "move", "id": [1, "a"], "epoch": "abc", "x_mm": 1.5, "speed_mm_s": 2})
# The service's config, with its first arm uncommented.
VALID_CONFIG = (
    (ROOT / "systemd/thigmo.toml")
    .read_bytes()
    .replace(b"\n#[arm]", b"\n[arm]", 1)
    .replace(b"\n#address", b"\naddress", 1)
)
VALID_ALARM_REPLY = b"0,{[\n\t[85],[],[1]]},GetErrorID();"
VALID_STEPS = "x 1.5 r -20"


@st.composite
def mutate(draw, originals):
    data = bytearray(draw(originals))
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(data)))
        data[start : start + draw(st.integers(0, 6))] = draw(
            st.binary(max_size=3) | st.sampled_from([b"[", b'"', b"-", b"9" * 400, b"\n", b"\\u0000"])
        )
    return bytes(data)


@fuzz
@given(mutate(st.just(VALID_REQUEST)))
@example(VALID_REQUEST)
def test_mutated_command_is_parsed_or_rejected(data):
    try:
        request = decode_request([data])
        encode_reply(Reply(ok=True), {"id": request.get("id")})
        command = parse_command(request)
    except CommandRejectedError:
        assert data != VALID_REQUEST
    else:
        assert command.name in COMMANDS


@fuzz
@given(data=mutate(st.just(VALID_CONFIG)))
@example(data=VALID_CONFIG)
def test_mutated_config_round_trips_or_is_rejected(tmp_path, data):
    (path := tmp_path / "a.toml").write_bytes(data)
    try:
        validate_config(config := read_config(path))
    except ThigmoError:
        assert data != VALID_CONFIG
    else:
        assert msgspec.json.decode(msgspec.json.encode(config), type=Config) == config


@pytest.mark.parametrize(
    ("name", "valid_content", "read"),
    [
        ("a.json", msgspec.json.encode(CALIBRATION), read_calibration),
        (
            "collection.json",
            msgspec.json.encode(CollectionMetadata(1, 0, SENSOR.preprocessing, "")),
            lambda path: read_collection(path.parent),
        ),
        ("a.key", b'curve\n    public-key = "rq:rM>}U?@Lns47E1%kR.o@n%FcmmsL/@{H8]yf7"\n', read_public_key),
    ],
    ids=["calibration", "collection", "key"],
)
@fuzz
@given(data=st.data())
def test_mutated_file_is_read_or_rejected_by_name(tmp_path, name, valid_content, read, data):
    (path := tmp_path / name).write_bytes(valid_content)
    assert read(path)
    path.write_bytes(data.draw(mutate(st.just(valid_content))))
    try:
        assert read(path)
    except ThigmoError as error:
        assert name in str(error)


@fuzz
@given(
    mutate(st.just(VALID_ALARM_REPLY)) | VALUES.map(lambda value: f"0,{{{json.dumps(value)}}},GetErrorID();".encode())
)
@example(VALID_ALARM_REPLY)
def test_mutated_mg400_alarm_reply_is_described_or_rejected(reply):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = mg400_protocol.CommandPort(*server.getsockname())
        with port.socket, server.accept()[0] as arm:
            arm.sendall(reply)
            arm.shutdown(socket.SHUT_WR)
            try:
                alarms = mg400_protocol.parse_alarms(port.send_request("GetErrorID()"))
            except ThigmoError:
                assert reply != VALID_ALARM_REPLY
            else:
                assert "reset" in describe_alarms(MG400_ALARMS, *alarms)


@fuzz
@given(
    st.lists(
        st.binary(max_size=300) | st.sampled_from([b"\xaa", b"\xaa\xaa", mg400_protocol.FEEDBACK_MARK, bytes(1400)])
    )
)
def test_receive_buffers_stay_bounded_on_random_input(chunks):
    serial_buffer, feedback_buffer = bytearray(), bytearray()
    for chunk in chunks:
        serial_buffer += chunk
        feedback_buffer += chunk
        for message in iter(partial(pop_message, serial_buffer), None):
            assert encode_message(message) in b"".join(chunks)
        for packet in iter(partial(mg400_protocol.pop_latest_packet, feedback_buffer), None):
            assert len(packet) == 1440
        assert len(serial_buffer) < 260
        assert len(feedback_buffer) <= 1440


@fuzz
@given(st.text("xyzrXk -+=.,;0123456789e"))
@example(VALID_STEPS)
def test_random_jog_steps_are_bounded_or_rejected(line):
    try:
        steps = parse_steps(line)
    except ThigmoError:
        assert line != VALID_STEPS
    else:
        assert max(map(abs, steps)) <= 360


@pytest.mark.parametrize("line", [VALID_STEPS, "X1,5, R=-20", " r-20;x +1.50 \r\n"])
def test_jog_steps_accept_common_notations(line):
    assert parse_steps(line) == Pose(1.5, 0, 0, -20)
