"""Emulates a Dobot Magician's controller around a simulated arm, on a pseudo-terminal."""

import asyncio
import os
import struct
import time
import tty
from collections import deque
from contextlib import suppress

from pydobot.enums import PTPMode
from pydobot.message import Message

from thigmo.daemon.devices.dobot.kinematics import MAGICIAN
from thigmo.daemon.devices.dobot.magician_protocol import (
    QUEUED,
    WRITE,
    CommandId,
    build_message,
    encode_message,
    pop_message,
)
from thigmo.models.sim.rigs.arm import SimulatedArm, Waypoint
from thigmo.realtime.types import Pose
from thigmo.tools.emulators.fault_options import FaultOptions

# The Magician's reach is shorter than an MG400's, so its base stands this much closer to the table.
BASE_X_MM = 40.0
# The wrist's range, minus the base rotation that reaching across the table needs.
YAW_LIMIT_DEG = 130.0
_QUEUE_CAPACITY = 32
# 115,200 baud at 10 bits per byte.
_BYTES_PER_S = 11_520
_UNREACHABLE_ALARM = 0x11
_LINE_NOISE = b"\x00\xaa"
_LINEAR_SPEEDS = struct.Struct("<4f")
_SPEED_RATIOS = struct.Struct("<2f")
_MOVE = struct.Struct("<B4f")


class MagicianEmulator:
    """A request gets no reply if its checksum is wrong or the queue is full. Clients open the device at `path`."""

    def __init__(self, arm: SimulatedArm) -> None:
        self.fault_options = FaultOptions()
        self.requests: deque[Message] = deque(maxlen=10_000)
        # The monotonic arrival time of each stop request.
        self.stop_times_s: deque[float] = deque(maxlen=100)
        self._arm = arm
        self._alarm_bits = 0
        self._last_index = 0
        self._completed_index = 0
        self._queued_move_indices: deque[int] = deque(maxlen=_QUEUE_CAPACITY + 1)
        self._speed_mm_s = 200.0
        self._acceleration_mm_s2 = 200.0
        self._speed_percent = 100.0
        self._acceleration_percent = 100.0
        # The client's end stays open here too, so that the terminal outlives each client.
        self._controller_fd, self._client_fd = os.openpty()
        tty.setraw(self._client_fd)
        os.set_blocking(self._controller_fd, False)
        self.path = os.ttyname(self._client_fd)

    def raise_alarm(self, alarm: int) -> None:
        """Set the alarm with the number `alarm`, and pause the arm."""
        self._alarm_bits |= 1 << alarm
        self._arm.paused = True

    async def serve(self) -> None:
        """Reply to requests until cancelled, and then close the terminal."""
        readable = asyncio.Event()
        buffer = bytearray()
        asyncio.get_running_loop().add_reader(self._controller_fd, readable.set)
        try:
            while await readable.wait():
                readable.clear()
                with suppress(BlockingIOError):
                    buffer += os.read(self._controller_fd, 4096)
                while request := pop_message(buffer):
                    if (params := self._handle_request(request)) is not None:
                        await self._send_reply(request, params)
        finally:
            asyncio.get_running_loop().remove_reader(self._controller_fd)
            os.close(self._controller_fd)
            os.close(self._client_fd)

    def _handle_request(self, request: Message) -> bytes | None:
        """Return the parameters of the reply to `request`, or None for no reply."""
        self.requests.append(request)
        while len(self._queued_move_indices) > len(self._arm.queue):
            self._completed_index = self._queued_move_indices.popleft()
        if request.ctrl == QUEUED:
            return self._enqueue(request)
        if request.ctrl == WRITE:
            self._execute(request.id)
            return b""
        return None if self.fault_options.silent_feedback else self._read_value(request.id)

    async def _send_reply(self, request: Message, params: bytes) -> None:
        def write(fragment: bytes) -> None:
            with suppress(BlockingIOError):
                os.write(self._controller_fd, fragment)

        reply = encode_message(build_message(request.id, request.ctrl, params))
        if self.fault_options.line_noise:
            reply = _LINE_NOISE + reply
        await asyncio.sleep((len(encode_message(request)) + len(reply)) / _BYTES_PER_S)
        await self.fault_options.send_reply(reply, write)

    def _read_value(self, command_id: int) -> bytes | None:
        match command_id:
            case CommandId.GET_POSE:
                pose = self._arm.pose._replace(x_mm=self._arm.pose.x_mm - BASE_X_MM)
                return struct.pack("<8f", *pose, *MAGICIAN.compute_joints_deg(pose))
            case CommandId.ALARMS:
                return self._alarm_bits.to_bytes(16, "little")
            case CommandId.GET_COMPLETED_INDEX:
                return struct.pack("<Q", self._completed_index)
        return None

    def _execute(self, command_id: int) -> None:
        match command_id:
            case CommandId.ALARMS:
                self._alarm_bits = 0
            case CommandId.START_QUEUE:
                self._arm.paused = bool(self._alarm_bits)
            case CommandId.PAUSE_QUEUE:
                self._arm.paused = True
            case CommandId.FORCE_STOP:
                self._arm.paused = True
                self.stop_times_s.append(time.monotonic())
            case CommandId.CLEAR_QUEUE:
                self._arm.queue.clear()
                self._queued_move_indices.clear()
                if self.fault_options.index_restarts:
                    self._last_index = self._completed_index = 0

    def _enqueue(self, request: Message) -> bytes | None:
        if len(self._arm.queue) >= _QUEUE_CAPACITY:
            return None
        self._last_index += 1
        params = request.params
        match request.id:
            case CommandId.SET_LINEAR_SPEEDS if len(params) == _LINEAR_SPEEDS.size:
                self._speed_mm_s, _, self._acceleration_mm_s2, _ = _LINEAR_SPEEDS.unpack(params)
            case CommandId.SET_SPEED_RATIOS if len(params) == _SPEED_RATIOS.size:
                self._speed_percent, self._acceleration_percent = _SPEED_RATIOS.unpack(params)
            case CommandId.MOVE if len(params) == _MOVE.size and not self.fault_options.ignores_moves:
                move_mode, *coordinates = _MOVE.unpack(params)
                self._enqueue_move(move_mode, Pose(*coordinates))
        return struct.pack("<Q", self._last_index)

    def _enqueue_move(self, move_mode: int, goal: Pose) -> None:
        if move_mode != PTPMode.MOVL_XYZ.value or MAGICIAN.check_reach(goal):
            self.raise_alarm(_UNREACHABLE_ALARM)
            return
        self._arm.acceleration_mm_s2 = self._acceleration_mm_s2 * self._acceleration_percent / 100
        speed_mm_s = self._speed_mm_s * self._speed_percent / 100
        self._arm.queue.append(Waypoint(goal._replace(x_mm=goal.x_mm + BASE_X_MM), speed_mm_s, blend=False))
        self._queued_move_indices.append(self._last_index)
