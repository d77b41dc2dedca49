import struct
from functools import partial

from hypothesis import given
from hypothesis import strategies as st

from thigmo.daemon.devices.dobot.magician_protocol import build_message, encode_message, pop_message


def test_messages_match_dobots_examples():
    assert encode_message(build_message(10, 0)) == bytes.fromhex("AAAA020A00F6")
    assert encode_message(build_message(245, 1)) == bytes.fromhex("AAAA02F5010A")
    move = build_message(84, 3, struct.pack("<B4f", 2, 200, 0, 50, 0))
    assert encode_message(move) == bytes.fromhex("AAAA135403020000484300000000000048420000000092")


def test_every_checksum_value_is_correct():
    for value in range(256):
        payload_and_checksum = encode_message(build_message(84, 3, bytes([value])))[3:]
        assert sum(payload_and_checksum) % 256 == 0


@given(st.lists(st.tuples(st.integers(0, 255), st.integers(0, 3), st.binary(max_size=40))), st.integers(1, 50))
def test_messages_are_found_in_any_fragmentation_of_a_noisy_stream(fields, chunk_size):
    stream = b"".join(b"\x00\xaa" + encode_message(build_message(*values)) for values in fields)
    buffer, messages = bytearray(), []
    for start in range(0, len(stream), chunk_size):
        buffer += stream[start : start + chunk_size]
        messages += iter(partial(pop_message, buffer), None)
    assert [(message.id, message.ctrl, message.params) for message in messages] == fields
