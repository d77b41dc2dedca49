import socket
import struct
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thigmo.daemon.devices.dobot.mg400_protocol import CommandPort, pop_latest_packet
from thigmo.daemon.devices.drivers import DeviceError

PACKET_BYTES = 1440


def request_with_scripted_reply(reply):
    def send_reply_bytewise():
        connection, _ = server.accept()
        with connection:
            connection.recv(100)
            for index in range(len(reply)):
                connection.send(reply[index : index + 1])

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send_reply_bytewise, daemon=True).start()
        port = CommandPort(*server.getsockname())
        with port.socket:
            return port.send_request("RobotMode()")


def test_fragmented_reply_is_reassembled():
    assert request_with_scripted_reply(b"0,{5},RobotMode();") == "5"


@pytest.mark.parametrize(
    ("reply", "expected_message"),
    [(b"-1,{},RobotMode();", "TCP/IP"), (b"0,{},GetPose();", "another request"), (b"0,{", "closed")],
)
def test_invalid_reply_is_rejected(reply, expected_message):
    with pytest.raises(DeviceError, match=expected_message):
        request_with_scripted_reply(reply)


@given(st.integers(0, PACKET_BYTES - 1), st.lists(st.integers(1, 4000), min_size=1, max_size=12))
def test_latest_complete_packet_is_found_in_any_fragmentation(skipped_bytes, chunk_sizes):
    mark = bytes.fromhex("EFCDAB8967452301")
    packets = [(struct.pack("<H46x", number) + mark).ljust(PACKET_BYTES, b"\0") for number in range(40)]
    stream = b"".join(packets)
    buffer, position, latest = bytearray(), skipped_bytes, None
    for size in chunk_sizes:
        buffer += stream[position : position + size]
        position += size
        latest = pop_latest_packet(buffer) or latest
        if position >= 2 * PACKET_BYTES:
            assert latest == packets[position // PACKET_BYTES - 1]
        assert len(buffer) <= PACKET_BYTES
