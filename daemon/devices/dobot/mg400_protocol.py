"""The MG400's TCP protocol, as specified in Dobot's "TCP/IP Remote Control Interface Guide (4axis)"."""

import re
import socket
import struct
import threading
from enum import IntEnum
from typing import NamedTuple

import msgspec

from thigmo.daemon.devices.drivers import DeviceError
from thigmo.realtime.types import Pose

FEEDBACK_BYTES = 1440
# A constant in every feedback packet, by which packets are located in the stream.
FEEDBACK_MARK = struct.pack("<Q", 0x0123456789ABCDEF)
# Byte offsets of the feedback packet's fields.
MODE_OFFSET = 24
MARK_OFFSET = 48
JOINTS_OFFSET = 432
POSE_OFFSET = 624
FRAME_INDICES_OFFSET = 1012

OLD_FIRMWARE_HINT = "firmware before 1.5.5 uses another protocol, so upgrade it in DobotStudio Pro"
_TCP_MODE_HINT = "in DobotStudio Pro, choose TCP/IP secondary development under remote control"
_UNREACHABLE_HINT = f"check arm.address, the cable and the power, and {_TCP_MODE_HINT}"

_TIMEOUT_S = 1.0
# The controller replies to these only after executing them.
_SLOW_REQUESTS = ("EnableRobot", "ClearError")
_SLOW_REQUEST_TIMEOUT_S = 10.0
_MAX_REPLY_BYTES = 65536
_MAX_ERROR_ID_LENGTH = 20
# Some firmware puts a stray semicolon before the echoed request, so a semicolon alone does not end a reply.
_REPLY_END = re.compile(rb"\)\s*;")


class RobotMode(IntEnum):
    """The value that the request RobotMode() returns."""

    STARTING = 1
    BRAKE_RELEASED = 2
    POWER_OFF = 3
    DISABLED = 4
    IDLE = 5
    HAND_DRAG = 6
    RUNNING = 7
    RECORDING = 8
    ALARM = 9
    PAUSED = 10
    JOGGING = 11


class Mg400Feedback(NamedTuple):
    """The fields of a feedback packet that the driver uses. `mode` need not be a known `RobotMode`."""

    mode: int
    pose: Pose
    joints_deg: tuple[float, ...]
    user_frame_index: int
    tool_frame_index: int


class RequestRejectedError(DeviceError):
    """The controller replied with the nonzero ErrorID `error_id`. The connection is still usable."""

    def __init__(self, message: str, error_id: str) -> None:
        super().__init__(message)
        self.error_id = error_id


class CommandPort:
    """A connection that carries one request at a time.

    It closes after a lost or mismatched reply, since every later reply would be paired with the wrong request.
    """

    def __init__(self, host: str, port: int) -> None:
        self.socket = connect(host, port)
        self._lock = threading.Lock()

    def send_request(self, request: str) -> str:
        """Send `request`, and return VALUES from the reply `ErrorID,{VALUES},request;`.

        Raise `RequestRejectedError` for a nonzero ErrorID, and `DeviceError` if the connection fails.
        """
        name = request.partition("(")[0]
        with self._lock:
            try:
                self.socket.settimeout(_SLOW_REQUEST_TIMEOUT_S if name in _SLOW_REQUESTS else _TIMEOUT_S)
                self.socket.sendall(request.encode())
                error_id, _, remainder = self._read_reply(request).partition(",{")
                values, _, echo = remainder.rpartition("},")
                if not echo.lstrip(";").lower().startswith(f"{name.lower()}("):
                    raise ConnectionError("the reply is to another request")
            except OSError as error:
                self.socket.close()
                raise DeviceError(f"the link to the arm failed during {name}: {error}") from error
        error_id = error_id.strip()[:_MAX_ERROR_ID_LENGTH]
        if error_id != "0":
            # With TCP mode off, the controller replies -1 to every request, even these two.
            is_tcp_mode_off = error_id == "-1" and name in ("RobotMode", "ResetRobot")
            hint = f"; if it has no alarm, then {_TCP_MODE_HINT}" if is_tcp_mode_off else ""
            raise RequestRejectedError(f"the arm rejected {name} with error {error_id}{hint}", error_id)
        return values

    def _read_reply(self, request: str) -> str:
        reply = b""
        while not _REPLY_END.search(reply) and len(reply) < _MAX_REPLY_BYTES:
            reply += receive_chunk(self.socket)
            if reply == request.encode():
                raise ConnectionError(f"the controller only echoes requests; {OLD_FIRMWARE_HINT}")
        return reply.decode("ascii", "replace")


def connect(host: str, port: int, failure_hint: str = _UNREACHABLE_HINT) -> socket.socket:
    """Return a TCP connection to `host` and `port`, or raise a `DeviceError` that ends with `failure_hint`."""
    try:
        connection = socket.create_connection((host, port), _TIMEOUT_S)
    except (OSError, UnicodeError) as error:
        raise DeviceError(f"cannot reach the arm at {host}:{port}: {error}; {failure_hint}") from error
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def receive_chunk(connection: socket.socket) -> bytes:
    """Wait for bytes on `connection` and return them. Raise `ConnectionError` if the arm has closed it."""
    if chunk := connection.recv(65536):
        return chunk
    raise ConnectionError("the arm closed the connection")


def pop_latest_packet(buffer: bytearray) -> bytes | None:
    """Remove the latest complete feedback packet and all before it from `buffer`. Return that packet, or None."""
    search_end = max(len(buffer) - FEEDBACK_BYTES + MARK_OFFSET + len(FEEDBACK_MARK), 0)
    mark_index = buffer.rfind(FEEDBACK_MARK, MARK_OFFSET, search_end)
    if mark_index < 0:
        del buffer[:-FEEDBACK_BYTES]
        return None
    start = mark_index - MARK_OFFSET
    packet = bytes(buffer[start : start + FEEDBACK_BYTES])
    del buffer[: start + FEEDBACK_BYTES]
    return packet


def parse_feedback(packet: bytes) -> Mg400Feedback:
    """Decode a complete feedback `packet`."""
    (mode,) = struct.unpack_from("<Q", packet, MODE_OFFSET)
    user_frame_index, tool_frame_index = struct.unpack_from("<2B", packet, FRAME_INDICES_OFFSET)
    pose = Pose(*struct.unpack_from("<4d", packet, POSE_OFFSET))
    joints_deg = struct.unpack_from("<4d", packet, JOINTS_OFFSET)
    return Mg400Feedback(mode, pose, joints_deg, user_frame_index, tool_frame_index)


def parse_alarms(values: str) -> tuple[list[int], list[int]]:
    """Return the controller's and the servos' alarm numbers in the `values` of a GetErrorID reply, if it is valid."""
    try:
        controller_alarms, *alarms_per_servo = msgspec.json.decode(values, type=list[list[int]])
    except msgspec.DecodeError, ValueError:
        return [], []
    return controller_alarms, [number for alarms in alarms_per_servo for number in alarms]
