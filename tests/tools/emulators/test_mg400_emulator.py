"""The MG400 emulator against the bytes in Dobot's guide, without any of the driver's code."""

import socket
import struct

import pytest

from helpers.polling import wait_until


def send_request(port, request):
    with socket.create_connection(("127.0.0.1", port), 10) as connection:
        connection.sendall(request.encode())
        return connection.recv(4096).decode()


def test_replies_have_the_documented_error_ids(rig):
    dashboard_port, motion_port = rig.arm_config.dashboard_port, rig.arm_config.motion_port
    assert send_request(dashboard_port, "robotmode()") == "0,{4},robotmode();"
    for port, request, expected_error_id in [
        (motion_port, "MovL(300,0,0,0)", -1),
        (dashboard_port, "EnableRobot(1,2)", -20000),
        (dashboard_port, "EnableRobot()", 0),
        (dashboard_port, "Stop()", -10000),
        (dashboard_port, ";RobotMode()", -10000),
        (dashboard_port, "MovL(300,0,0,0)", -10000),
        (dashboard_port, "SpeedFactor(101)", -40001),
        (motion_port, "MovL(300,nan,0,0)", -30002),
        (motion_port, "MovL(300,0,0)", -20000),
    ]:
        assert send_request(port, request) == f"{expected_error_id},{{}},{request};"


@pytest.mark.slow
def test_move_completes_after_the_client_disconnects_and_appears_in_the_feedback(rig):
    config = rig.arm_config
    send_request(config.dashboard_port, "EnableRobot()")
    send_request(config.motion_port, "MovL(300,0,20,10)")
    wait_until(lambda: send_request(config.dashboard_port, "RobotMode()").startswith("0,{5}"))
    with (
        socket.create_connection(("127.0.0.1", config.feedback_port), 10) as connection,
        connection.makefile("rb") as stream,
    ):
        packet = stream.read(1440)
    size_bytes, mode = struct.unpack_from("<H22xQ", packet)
    assert size_bytes == 1440
    assert mode == 5
    assert packet[48:56] == bytes.fromhex("EFCDAB8967452301")
    assert struct.unpack_from("<4d", packet, 624) == pytest.approx((300, 0, 20, 10), abs=1e-3)
    assert struct.unpack_from("<4d", packet, 432) == pytest.approx((0, 14.686, 33.380, 10), abs=1e-2)
