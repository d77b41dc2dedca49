"""Driver for the Dobot MG400."""

import math
import socket
import time
from contextlib import ExitStack, suppress
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from thigmo.daemon.config.schema import ArmConfig
from thigmo.daemon.devices.dobot import mg400_protocol as protocol
from thigmo.daemon.devices.dobot.alarms import MG400_ALARMS, describe_alarms
from thigmo.daemon.devices.dobot.kinematics import MG400
from thigmo.daemon.devices.dobot.mg400_protocol import CommandPort, Mg400Feedback, RequestRejectedError, RobotMode
from thigmo.daemon.devices.drivers import ArmDriver, DeviceError, Report
from thigmo.realtime.types import Pose

# Enough to cover the arm's delay, during which the feedback does not yet show the first few moves.
MAX_QUEUED_MOVES = 8
_ENABLE_TIMEOUT_S = 10.0
_FRAME_SELECTION_TIMEOUT_S = 1.0
_STOP_CONNECT_TIMEOUT_S = 0.05
_RETRY_COUNT = 20
_RETRY_INTERVAL_S = 0.01
_UNKNOWN_COMMAND_ERROR_ID = "-10000"
# Between the reported pose and the kinematic model's. Published constants for the model's z differ by 4 mm.
_POSITION_TOLERANCE_MM = 6.0
_YAW_TOLERANCE_DEG = 2.0
# In mm or degrees. A queued move is complete once the arm is this close to its goal.
_ARRIVAL_TOLERANCE = 0.1
# ServoP passes its trial if the arm moves this far, in mm or degrees, within the timeout after a large enough step.
_SERVO_TRIAL_MIN_TRAVEL = 0.05
_SERVO_TRIAL_MIN_STEP = 0.1
_SERVO_TRIAL_TIMEOUT_S = 0.25

_READY_MODES = (RobotMode.IDLE, RobotMode.RUNNING)
_MODE_HINTS: dict[int, str] = {
    RobotMode.POWER_OFF: "release the emergency stop, then reset",
    RobotMode.HAND_DRAG: "press the unlock button on its forearm to lock it, then reset",
    RobotMode.STARTING: "wait for its light to turn steady, then reset",
}


class _ServoState(StrEnum):
    """What is known about the firmware's support for ServoP. Each value is the driver's `method`."""

    DISABLED = "blended MovL"
    UNSUPPORTED = "blended MovL, as the firmware has no ServoP"
    IGNORED = "blended MovL, as the arm acknowledged ServoP and did not follow it"
    ON_TRIAL = "ServoP, on trial until the arm is seen to follow it"
    CONFIRMED = "ServoP"


class _ServoTrial(NamedTuple):
    start_pose: Pose
    start_s: float


class Mg400(ArmDriver):
    """Uses three connections: the dashboard port for state changes and stops, the motion port, and feedback."""

    max_move_rate_hz = 33.0

    def __init__(self, config: ArmConfig) -> None:
        self._config = config
        self._feedback_buffer = bytearray()
        self._pose = Pose(0.0, 0.0, 0.0, 0.0)
        self._queued_goals: list[Pose] = []
        self._servo_state = _ServoState.DISABLED
        self._servo_trial: _ServoTrial | None = None
        self._error_message: str | None = None
        self._frame_error_message: str | None = None
        with ExitStack() as sockets:
            self._dashboard = CommandPort(config.address, config.dashboard_port)
            sockets.enter_context(self._dashboard.socket)
            self._motion = CommandPort(config.address, config.motion_port)
            sockets.enter_context(self._motion.socket)
            self._feedback = protocol.connect(config.address, config.feedback_port, protocol.OLD_FIRMWARE_HINT)
            sockets.enter_context(self._feedback)
            self._sockets = sockets.pop_all()

    @classmethod
    def identify(cls, config: ArmConfig) -> str:
        try:
            return f"{socket.gethostbyname(config.address)}:{config.dashboard_port}"
        except (OSError, UnicodeError, TypeError) as error:
            raise DeviceError(f"arm.address {config.address!r} is not a known address") from error

    @classmethod
    def stop(cls, config: ArmConfig) -> None:
        """Some firmware rejects every request unless all three ports are open. The stop is sent even if two fail."""
        dashboard = CommandPort(config.address, config.dashboard_port)
        with dashboard.socket, ExitStack() as sockets:
            for port in (config.motion_port, config.feedback_port):
                with suppress(OSError):
                    sockets.enter_context(socket.create_connection((config.address, port), _STOP_CONNECT_TIMEOUT_S))
            _send_with_retries(dashboard, "ResetRobot()")

    def prepare(self, clear_alarm: bool) -> None:
        send_request = partial(self._send_request, self._dashboard)
        if clear_alarm:
            send_request("ClearError()")
        # Before Continue, so that moves queued by an earlier client cannot run.
        send_request("ResetRobot()")
        mode = int(send_request("RobotMode()"))
        if mode in (RobotMode.ALARM, RobotMode.HAND_DRAG):
            raise DeviceError(self._describe_mode(mode))
        if mode not in _READY_MODES:
            payload_kg = self._config.payload_kg
            send_request("EnableRobot()" if payload_kg is None else f"EnableRobot({payload_kg:.3f})")
        # Otherwise the values last selected in DobotStudio would apply.
        for request in ("Continue()", "SpeedFactor(100)", "User(0)", "Tool(0)"):
            send_request(request)
        self._wait_until_ready()
        self._set_servo_state(self._probe_servo() if self._config.servo else _ServoState.DISABLED)

    def listen(self) -> Report:
        mode = self._read_feedback()
        if mode not in _READY_MODES and not self._error_message:
            self._error_message = self._describe_mode(mode)
        self._error_message = self._error_message or self._frame_error_message
        return Report(self._pose, mode == RobotMode.RUNNING, self._error_message)

    def send(self, goal: Pose) -> bool:
        if self._servo_state is _ServoState.ON_TRIAL:
            self._update_servo_trial(goal)
        if self._servo_state in (_ServoState.ON_TRIAL, _ServoState.CONFIRMED):
            self._send_request(self._motion, f"ServoP({_format_pose(goal)})")
            # Returning False during the trial keeps the goal pending, so an arm that ignores ServoP gets it as a MovL.
            return self._servo_state is _ServoState.CONFIRMED or math.dist(goal, self._pose) < _SERVO_TRIAL_MIN_STEP
        unfinished_goals = self._find_unfinished_goals()
        if len(unfinished_goals) >= MAX_QUEUED_MOVES:
            return False
        self._queued_goals = [*unfinished_goals, goal]
        self._send_request(self._motion, f"MovL({_format_pose(goal)},SpeedL={self._config.speed_percent},CP=100)")
        return True

    def halt(self) -> None:
        self._dashboard.send_request("ResetRobot()")
        self._queued_goals = []
        self._servo_trial = None

    def close(self) -> None:
        self._sockets.close()

    def out_of_reach(self, goal: Pose, start: Pose) -> str | None:
        return MG400.check_reach(goal, start)

    def _wait_until_ready(self) -> None:
        deadline_s = time.monotonic() + _ENABLE_TIMEOUT_S
        while (mode := self._read_feedback()) != RobotMode.IDLE:
            if time.monotonic() > deadline_s:
                raise DeviceError(self._describe_mode(mode))
        # User(0) and Tool(0) are queued commands, so the feedback shows their effect late.
        deadline_s = time.monotonic() + _FRAME_SELECTION_TIMEOUT_S
        while self._frame_error_message:
            if time.monotonic() > deadline_s:
                raise DeviceError(self._frame_error_message)
            self._read_feedback()

    def _find_unfinished_goals(self) -> list[Pose]:
        """Estimate the arm's queue from its pose, since the controller does not report it.

        The goals before the nearest one have been passed, and so has any within `_ARRIVAL_TOLERANCE`.
        """
        goals, pose = self._queued_goals, self._pose
        distances = [math.dist(pose, goal) for goal in goals]
        threshold = max(min(distances, default=0), _ARRIVAL_TOLERANCE)
        finished_count = 0
        for index, distance in enumerate(distances):
            if distance <= threshold:
                finished_count = index + 1 if distance < _ARRIVAL_TOLERANCE else index
        return goals[finished_count:]

    def _send_request(self, port: CommandPort, request: str) -> str:
        """Return the reply's values. On a rejection, query the mode for the cause: the feedback may not show it yet."""
        try:
            return port.send_request(request) if port is self._motion else _send_with_retries(port, request)
        except RequestRejectedError as error:
            mode = int(self._dashboard.send_request("RobotMode()"))
            if mode == RobotMode.DISABLED and request.startswith("EnableRobot"):
                raise DeviceError(
                    f"the arm rejected EnableRobot with error {error.error_id}; check its emergency stop, its power "
                    "and arm.payload_kg, then reset"
                ) from None
            if mode not in _READY_MODES and (mode != RobotMode.DISABLED or port is self._motion):
                raise DeviceError(self._describe_mode(mode)) from None
            raise

    def _set_servo_state(self, state: _ServoState) -> None:
        self._servo_state = state
        self.method = state.value

    def _probe_servo(self) -> _ServoState:
        try:
            self._motion.send_request(f"ServoP({_format_pose(self._pose)})")
        except RequestRejectedError:
            return _ServoState.UNSUPPORTED
        return _ServoState.ON_TRIAL

    def _update_servo_trial(self, goal: Pose) -> None:
        """Connecting must not move the arm, so the first requested motion tests whether it follows ServoP."""
        trial = self._servo_trial
        if trial is None:
            if math.dist(goal, self._pose) > _SERVO_TRIAL_MIN_STEP:
                self._servo_trial = _ServoTrial(self._pose, time.monotonic())
        elif math.dist(self._pose, trial.start_pose) > _SERVO_TRIAL_MIN_TRAVEL:
            self._set_servo_state(_ServoState.CONFIRMED)
        elif time.monotonic() - trial.start_s > _SERVO_TRIAL_TIMEOUT_S:
            self._set_servo_state(_ServoState.IGNORED)

    def _read_feedback(self) -> int:
        """Wait for a feedback packet, update the pose from it, and return its mode."""
        try:
            while (packet := protocol.pop_latest_packet(self._feedback_buffer)) is None:
                self._feedback_buffer += protocol.receive_chunk(self._feedback)
        except OSError as error:
            raise DeviceError(f"the arm's feedback failed: {error}; check its cable, then reset") from error
        feedback = protocol.parse_feedback(packet)
        self._pose = feedback.pose
        self._frame_error_message = _check_coordinate_frames(feedback)
        return feedback.mode

    def _describe_mode(self, mode: int) -> str:
        if mode == RobotMode.ALARM:
            try:
                alarms = protocol.parse_alarms(self._dashboard.send_request("GetErrorID()"))
            except DeviceError:  # The alarm is the cause, whether or not the firmware lists its numbers.
                alarms = [], []
            return describe_alarms(MG400_ALARMS, *alarms)
        name = RobotMode(mode).name.lower().replace("_", " ") if mode in RobotMode else "unknown"
        return f"the arm is in mode {mode} ({name}); {_MODE_HINTS.get(mode, 'reset enables it')}"


def _send_with_retries(port: CommandPort, request: str) -> str:
    """Firmware that needs all three ports reports every command as unknown until it has registered the connections."""
    for _ in range(_RETRY_COUNT):
        try:
            return port.send_request(request)
        except RequestRejectedError as error:
            if error.error_id != _UNKNOWN_COMMAND_ERROR_ID:
                raise
        time.sleep(_RETRY_INTERVAL_S)
    return port.send_request(request)


def _check_coordinate_frames(feedback: Mg400Feedback) -> str | None:
    """Return an error message if the pose in `feedback` is not in the coordinate frames that moves are sent in."""
    hint = "choose user frame 0 and tool frame 0 in DobotStudio Pro, then reset"
    if feedback.user_frame_index or feedback.tool_frame_index:
        return (
            f"the arm reports its pose in user frame {feedback.user_frame_index} "
            f"and tool frame {feedback.tool_frame_index}; {hint}"
        )
    if not any(feedback.joints_deg):  # Four exact zeros mean that the firmware does not fill in this field.
        return None
    pose, expected = feedback.pose, MG400.compute_pose(feedback.joints_deg)
    distance_mm = math.hypot(pose.x_mm - expected.x_mm, pose.y_mm - expected.y_mm, pose.z_mm - expected.z_mm)
    yaw_error_deg = abs(pose.r_deg - expected.r_deg)
    if distance_mm <= _POSITION_TOLERANCE_MM and yaw_error_deg <= _YAW_TOLERANCE_DEG:
        return None
    return (
        f"the arm's reported pose is {distance_mm:.1f} mm and {yaw_error_deg:.1f} degrees from the pose that its joint "
        f"angles give, so a move would jump; {hint}"
    )


def _format_pose(pose: Pose) -> str:
    # Adding 0.0 turns a negative zero, which the controller rejects, into a positive one.
    return ",".join(f"{round(value, 6) + 0.0:.6f}" for value in (pose.x_mm, pose.y_mm, pose.z_mm, pose.r_deg))
