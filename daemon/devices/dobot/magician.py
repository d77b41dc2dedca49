"""Driver for the Dobot Magician, on pydobot with a replacement transport."""

import math
import os
import struct
import threading
import time

import pydobot
import serial
from pydobot.enums import PTPMode
from pydobot.message import Message

from thigmo.daemon.config.schema import ArmConfig
from thigmo.daemon.devices.dobot.alarms import MAGICIAN_ALARMS, describe_alarms
from thigmo.daemon.devices.dobot.kinematics import MAGICIAN
from thigmo.daemon.devices.dobot.magician_protocol import (
    READ,
    WRITE,
    CommandId,
    build_message,
    encode_message,
    pop_message,
)
from thigmo.daemon.devices.drivers import ArmDriver, DeviceError, Report
from thigmo.realtime.types import Pose

# The arm comes to rest at each target, so one move runs while one waits, and later setpoints replace each other.
MAX_QUEUED_MOVES = 2
_BAUD_RATE = 115_200
_REPLY_TIMEOUT_S = 0.5
_POLL_INTERVAL_S = 0.004
_MAX_SPEED_MM_S = 60.0
# The arm is reported as moving until this long after its last activity.
_SETTLING_TIME_S = 0.15
# A smaller change of pose between polls, in mm or degrees, is not motion.
_MOTION_THRESHOLD = 0.002


class _DobotConnection(pydobot.Dobot):  # type: ignore[misc]
    """pydobot's command builders, without its constructor and transport.

    Its constructor runs an old queue before clearing it. Its transport sleeps 200 ms per command, does not validate
    replies, and keeps its lock after an exception.
    """

    def __init__(self, port: str, is_exclusive: bool) -> None:
        self.verbose = False
        self.lock = threading.Lock()
        self._receive_buffer = bytearray()
        self._has_lost_reply = False
        try:
            self.ser = serial.Serial(
                port,
                _BAUD_RATE,
                timeout=_REPLY_TIMEOUT_S / 10,
                write_timeout=_REPLY_TIMEOUT_S,
                exclusive=is_exclusive or None,
            )
        except (OSError, ValueError) as error:
            hint = "check arm.address, the cable and the dialout group, and close other programs that use it"
            raise DeviceError(f"cannot open the arm at {port}: {error}; {hint}") from error

    def force_stop(self) -> None:
        """Stop the current move and clear the queue."""
        request = build_message(CommandId.FORCE_STOP, WRITE)
        # The first copy bypasses the lock, which another thread may hold while it waits for a reply.
        os.write(self.ser.fileno(), encode_message(request))
        self._send_command(request)
        self._set_queued_cmd_clear()

    def clear_alarms(self) -> None:
        self._send_command(build_message(CommandId.ALARMS, WRITE))

    def read_alarms(self) -> list[int]:
        bits = int.from_bytes(self._send_command(build_message(CommandId.ALARMS, READ)).params, "little")
        return [number for number in range(bits.bit_length()) if bits >> number & 1]

    def read_pose(self) -> tuple[Pose, list[float]]:
        """Return the pose, and the angles of J1 to J4 in degrees."""
        x_mm, y_mm, z_mm, r_deg, *joints_deg = self.pose()
        return Pose(x_mm, y_mm, z_mm, r_deg), joints_deg

    def read_completed_index(self) -> int:
        return int(self._get_queued_cmd_current_index())

    def start_queue(self) -> None:
        self._set_queued_cmd_start_exec()

    def set_speed(self, speed_mm_s: float, acceleration_mm_s2: float) -> None:
        """pydobot's `speed` is not used: it also sends these values as percentages, so they would apply twice."""
        self._set_ptp_common_params(100, 100)
        self._set_ptp_coordinate_params(speed_mm_s, acceleration_mm_s2)

    def enqueue_move(self, goal: Pose) -> int:
        """Queue a linear move to `goal`, and return its index in the queue."""
        reply = self._set_ptp_cmd(goal.x_mm, goal.y_mm, goal.z_mm, goal.r_deg, PTPMode.MOVL_XYZ, wait=False)
        (index,) = struct.unpack("<Q", reply.params)
        return int(index)

    def _send_command(self, request: Message, wait: bool = False) -> Message:
        """Send `request` and return its reply. This overrides the transport behind all of pydobot's commands."""
        with self.lock:
            try:
                self.ser.write(encode_message(request))
                # After a lost reply, a late one could be taken for this request's. Only stops still wait for theirs.
                can_wait = not self._has_lost_reply or request.ctrl == WRITE
                deadline_s = time.monotonic() + _REPLY_TIMEOUT_S
                while can_wait and time.monotonic() < deadline_s:
                    reply = pop_message(self._receive_buffer)
                    if reply is None:
                        self._receive_buffer += self.ser.read(self.ser.in_waiting or 1)
                    elif reply.id == request.id:
                        return reply
            except OSError as error:
                raise DeviceError(f"the link to the arm failed: {error}; check its cable, then reset") from error
            self._has_lost_reply = True
        raise DeviceError(f"the arm did not reply to command {request.id}; check its power and cable, then reset")


class Magician(ArmDriver):
    method = "short lines"
    following_speed_mm_s = 12.0
    max_move_rate_hz = 33.0

    def __init__(self, config: ArmConfig) -> None:
        self._config = config
        self._connection = _DobotConnection(config.address, is_exclusive=True)
        self._linkage = MAGICIAN
        self._pose = Pose(0.0, 0.0, 0.0, 0.0)
        # Indices in the arm's queue. The first is 0 if no move has been queued since the last halt.
        self._last_queued_index = 0
        self._last_completed_index = 0
        self._last_active_s = -math.inf

    @classmethod
    def identify(cls, config: ArmConfig) -> str:
        return os.path.realpath(config.address)

    @classmethod
    def stop(cls, config: ArmConfig) -> None:
        """Open the port without its lock, which a loop process that was just killed holds until it has exited."""
        connection = _DobotConnection(config.address, is_exclusive=False)
        with connection.ser:
            connection.force_stop()

    def prepare(self, clear_alarm: bool) -> None:
        connection = self._connection
        connection.force_stop()
        if clear_alarm:
            connection.clear_alarms()
        if alarm_message := self._read_alarm_message():
            raise DeviceError(alarm_message)
        connection.start_queue()
        connection.set_speed(_MAX_SPEED_MM_S, self._config.acceleration_mm_s2)
        self._pose, joints_deg = connection.read_pose()
        # The arm's poses include the offset of the tool that was last selected in DobotStudio.
        self._linkage = MAGICIAN.fit_offsets(self._pose, joints_deg)

    def listen(self) -> Report:
        time.sleep(_POLL_INTERVAL_S)
        if self._last_queued_index not in (0, self._last_completed_index):
            self._last_completed_index = self._connection.read_completed_index()
            self._last_active_s = time.monotonic()
        previous_pose = self._pose
        self._pose, _ = self._connection.read_pose()
        if math.dist(previous_pose, self._pose) > _MOTION_THRESHOLD:
            self._last_active_s = time.monotonic()
        is_moving = time.monotonic() - self._last_active_s < _SETTLING_TIME_S
        return Report(self._pose, is_moving, self._read_alarm_message())

    def send(self, goal: Pose) -> bool:
        if self._last_queued_index - self._last_completed_index >= MAX_QUEUED_MOVES:
            return False
        self._last_active_s = time.monotonic()
        index = self._connection.enqueue_move(goal)
        # Clearing the queue may or may not restart its index, so the first move after a halt resynchronizes it.
        if not self._last_queued_index:
            self._last_completed_index = index - 1
        self._last_queued_index = index
        return True

    def halt(self) -> None:
        self._connection.force_stop()
        self._connection.start_queue()
        self._last_queued_index = 0

    def close(self) -> None:
        self._connection.ser.close()

    def out_of_reach(self, goal: Pose, start: Pose) -> str | None:
        return self._linkage.check_reach(goal, start)

    def _read_alarm_message(self) -> str | None:
        alarms = self._connection.read_alarms()
        return describe_alarms(MAGICIAN_ALARMS, alarms) if alarms else None
