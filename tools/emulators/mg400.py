"""Emulates an MG400's controller around a simulated arm, with the same requests, replies and feedback packets."""

import asyncio
import math
import operator
import re
import struct
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from thigmo.daemon.devices.dobot import mg400_protocol as protocol
from thigmo.daemon.devices.dobot.kinematics import MG400
from thigmo.daemon.devices.dobot.mg400_protocol import RobotMode
from thigmo.models.sim.rigs.arm import SimulatedArm, Waypoint
from thigmo.realtime.types import Pose
from thigmo.tools.emulators.fault_options import FaultOptions

FEEDBACK_PERIOD_S = 0.008
_FULL_SPEED_MM_S = 1000.0
_SERVO_PERIOD_S = 0.04
_MIN_SERVO_SPEED_MM_S = 1.0

# ErrorID values. The 1-based position of the offending argument is subtracted from the last two.
_NOT_EXECUTED = -1
_UNKNOWN_COMMAND = -10000
_WRONG_ARGUMENT_COUNT = -20000
_WRONG_ARGUMENT_TYPE = -30000
_ARGUMENT_OUT_OF_RANGE = -40000

_UNREACHABLE_ALARM = 17
_EMERGENCY_STOP_ALARM = 85
# Byte offsets of the feedback's flags: queue running and paused; and enabled, dragged, running, alarm, jogging, type.
_QUEUE_FLAGS_OFFSET = 1014
_STATUS_FLAGS_OFFSET = 1026
_MIN_PERCENT_BY_SETTING = {"speedfactor": 1, "speedl": 1, "accl": 1, "cp": 0}
_ACTION_NAMES = ("resetrobot", "disablerobot", "emergencystop", "clearerror", "pause", "continue")


class _RequestError(Exception):
    """Its argument is the ErrorID of the reply."""


class Mg400Emulator:
    """Like the real controller, it starts disabled, and keeps executing its queue after its client disconnects."""

    def __init__(self, arm: SimulatedArm) -> None:
        self.fault_options = FaultOptions()
        self.requests: deque[str] = deque(maxlen=10_000)
        # The monotonic arrival time of each stop request.
        self.stop_times_s: deque[float] = deque(maxlen=100)
        # The clients of the dashboard and motion ports.
        self.clients: set[asyncio.StreamWriter] = set()
        self.feedback_clients: set[asyncio.StreamWriter] = set()
        self._motion_clients: set[asyncio.StreamWriter] = set()
        self._arm = arm
        self._enabled_at_s = math.inf
        self._alarms: list[int] = []
        self._percent_settings = {"speedfactor": 100, "speedl": 100, "accl": 100, "cp": 0}

    @property
    def _is_enabled(self) -> bool:
        return time.monotonic() >= self._enabled_at_s

    @property
    def mode(self) -> RobotMode:
        if self._alarms:
            return RobotMode.ALARM
        if self.fault_options.hand_drag:
            return RobotMode.HAND_DRAG
        if not self._is_enabled:
            return RobotMode.DISABLED
        if self._arm.paused and self._arm.queue:
            return RobotMode.PAUSED
        return RobotMode.RUNNING if self._arm.moving else RobotMode.IDLE

    def raise_alarm(self, alarm: int) -> None:
        """Set the alarm with the number `alarm`, and pause the arm."""
        self._alarms.append(alarm)
        self._arm.paused = True

    def build_feedback(self) -> bytes:
        """Return a feedback packet for the arm's current state."""
        arm, mode, options = self._arm, self.mode, self.fault_options
        reported_pose = map(operator.add, arm.pose, options.feedback_offset, strict=True)
        frame_indices = options.user_frame_index, options.tool_frame_index
        status_flags = self._is_enabled, False, mode == RobotMode.RUNNING, mode == RobotMode.ALARM, False, 1
        packet = bytearray(protocol.FEEDBACK_BYTES)
        struct.pack_into("<H", packet, 0, protocol.FEEDBACK_BYTES)
        struct.pack_into("<QQ", packet, protocol.MODE_OFFSET, mode, round(time.time() * 1e3))
        struct.pack_into("8s", packet, protocol.MARK_OFFSET, protocol.FEEDBACK_MARK)
        struct.pack_into("<4d", packet, protocol.JOINTS_OFFSET, *MG400.compute_joints_deg(arm.pose))
        struct.pack_into("<4d", packet, protocol.POSE_OFFSET, *reported_pose)
        struct.pack_into("<2B", packet, protocol.FRAME_INDICES_OFFSET, *frame_indices)
        struct.pack_into("<2?", packet, _QUEUE_FLAGS_OFFSET, not arm.paused, arm.paused)
        struct.pack_into("<5?B", packet, _STATUS_FLAGS_OFFSET, *status_flags)
        return bytes(packet)

    async def serve_commands(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, *, is_motion_port: bool
    ) -> None:
        """Reply to one client of the dashboard port or the motion port, until it disconnects."""
        self.clients.add(writer)
        if is_motion_port:
            self._motion_clients.add(writer)
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            while True:
                request = (await reader.readuntil(b")")).decode("ascii", "replace")
                reply = self._handle_request(request, is_motion_port)
                await self.fault_options.send_reply(reply.encode(), writer.write)
                await writer.drain()
        self.clients.discard(writer)
        self._motion_clients.discard(writer)
        writer.close()

    def _handle_request(self, request: str, is_motion_port: bool) -> str:
        self.requests.append(request)
        if self.fault_options.old_firmware:
            return request
        name, _, remainder = request.lower().partition("(")
        argument_text = remainder[:-1].strip()
        arguments = [argument.strip() for argument in argument_text.split(",")] if argument_text else []
        handle = self._handle_motion_request if is_motion_port else self._handle_dashboard_request
        try:
            self._raise_injected_error(name)
            values = handle(name, arguments)
        except _RequestError as error:
            stray_semicolon = ";" if self.fault_options.stray_semicolon else ""
            return f"{error},{{}},{stray_semicolon}{request};"
        return f"0,{{{values}}},{request};"

    def _raise_injected_error(self, name: str) -> None:
        options = self.fault_options
        if options.tcp_mode_off:
            raise _RequestError(_NOT_EXECUTED)
        if options.needs_three_ports and not (self._motion_clients and self.feedback_clients):
            raise _RequestError(_UNKNOWN_COMMAND)
        if options.no_error_id and name == "geterrorid":
            raise _RequestError(_UNKNOWN_COMMAND)

    def _handle_dashboard_request(self, name: str, arguments: list[str]) -> str:
        if name in _MIN_PERCENT_BY_SETTING:
            (value,) = _parse_numbers(arguments, 1)
            self._percent_settings[name] = _validate_percent(name, value, position=1)
        elif name in ("user", "tool"):
            if _parse_numbers(arguments, 1) != [0]:
                raise _RequestError(_NOT_EXECUTED)
        elif name == "enablerobot":
            _parse_numbers(arguments, 0, 1, 4)
            if self._alarms or self.fault_options.rejects_enable:
                raise _RequestError(_NOT_EXECUTED)
            self._enabled_at_s = min(self._enabled_at_s, time.monotonic() + self.fault_options.enable_delay_s)
        elif name in _ACTION_NAMES:
            _parse_numbers(arguments, 0)
            self._execute_action(name)
        else:
            values = self._query(name)
            _parse_numbers(arguments, 0)
            return values
        return ""

    def _query(self, name: str) -> str:
        match name:
            case "robotmode":
                return f"{self.mode:d}"
            case "getpose":
                return _format_numbers(self._arm.pose)
            case "getangle":
                return _format_numbers(MG400.compute_joints_deg(self._arm.pose))
            case "geterrorid":
                return f"[\n\t{self._alarms},\n\t[],[],[],[]\n]"
        raise _RequestError(_UNKNOWN_COMMAND)

    def _execute_action(self, name: str) -> None:
        if name in ("resetrobot", "disablerobot"):
            self._arm.queue.clear()
            self.stop_times_s.append(time.monotonic())
        if name in ("disablerobot", "emergencystop"):
            self._enabled_at_s = math.inf
        if name == "emergencystop":
            self.raise_alarm(_EMERGENCY_STOP_ALARM)
        if name == "clearerror":
            self._alarms.clear()
        if name in ("pause", "continue"):
            self._arm.paused = name == "pause" or bool(self._alarms)

    def _handle_motion_request(self, name: str, arguments: list[str]) -> str:
        if name == "servop" and self.fault_options.servo != "absent":
            self._execute_servo(Pose(*_parse_numbers(arguments, 4)))
        elif name == "movl":
            self._enqueue_move(arguments)
        else:
            raise _RequestError(_UNKNOWN_COMMAND)
        return ""

    def _enqueue_move(self, arguments: list[str]) -> None:
        goal = Pose(*_parse_numbers([argument for argument in arguments if "=" not in argument], 4))
        percents = dict(self._percent_settings)
        for position, option in enumerate(arguments[4:], 5):
            if not (match := re.fullmatch(r"(?P<name>speedl|accl|cp)=(?P<value>\d+)", option)):
                raise _RequestError(_WRONG_ARGUMENT_TYPE - position)
            percents[match["name"]] = _validate_percent(match["name"], float(match["value"]), position)
        if not self._is_enabled or self._alarms:
            raise _RequestError(_NOT_EXECUTED)
        if MG400.check_reach(goal):
            self.raise_alarm(_UNREACHABLE_ALARM)
        elif not self.fault_options.ignores_moves:
            speed_mm_s = _FULL_SPEED_MM_S * percents["speedfactor"] * percents["speedl"] / 100**2
            self._arm.queue.append(Waypoint(goal, speed_mm_s, blend=percents["cp"] > 0))

    def _execute_servo(self, goal: Pose) -> None:
        """ServoP replaces the queue. It is acknowledged even when it is ignored."""
        arm, options = self._arm, self.fault_options
        if (
            options.servo == "present"
            and self.mode in (RobotMode.IDLE, RobotMode.RUNNING)
            and not options.ignores_moves
        ):
            speed_mm_s = max(math.dist(goal, arm.undelayed_pose) / _SERVO_PERIOD_S, _MIN_SERVO_SPEED_MM_S)
            arm.queue.clear()
            arm.queue.append(Waypoint(goal, speed_mm_s, blend=True))


def _parse_numbers(arguments: list[str], *allowed_counts: int) -> list[float]:
    if len(arguments) not in allowed_counts:
        raise _RequestError(_WRONG_ARGUMENT_COUNT)
    for position, argument in enumerate(arguments, 1):
        if not re.fullmatch(r"-?\d+(\.\d*)?", argument):
            raise _RequestError(_WRONG_ARGUMENT_TYPE - position)
    return [float(argument) for argument in arguments]


def _format_numbers(values: Iterable[float]) -> str:
    return ",".join(f"{value:.6f}" for value in values)


def _validate_percent(setting: str, value: float, position: int) -> int:
    if not _MIN_PERCENT_BY_SETTING[setting] <= value <= 100:
        raise _RequestError(_ARGUMENT_OUT_OF_RANGE - position)
    return int(value)
