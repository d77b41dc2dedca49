"""Executes commands inside the loop process. The supervisor has already validated their fields."""

from collections.abc import Callable

from thigmo.daemon.config.calibration import ReferenceEdge
from thigmo.daemon.config.loader import get_driver_speed
from thigmo.daemon.config.schema import Config
from thigmo.daemon.devices.arm_connection import ArmConnection
from thigmo.daemon.loop.following_settings import FollowingUpdater
from thigmo.daemon.loop.model_registry import ModelRegistry
from thigmo.daemon.loop.ownership import MotionOwnership
from thigmo.daemon.loop.tap_command import start_tap
from thigmo.daemon.loop.telemetry import build_snapshot
from thigmo.daemon.protocol.codec import to_message
from thigmo.daemon.protocol.command_fields import (
    LoadFields,
    MoveFields,
    RetractFields,
    SnapshotFields,
    TapFields,
    TaskFields,
)
from thigmo.daemon.protocol.commands import COMMANDS, Command
from thigmo.daemon.protocol.messages import WrenchFields
from thigmo.daemon.protocol.replies import (
    CommandResult,
    LoopSettings,
    PendingResult,
    SnapshotResult,
    StateResult,
    TareResult,
)
from thigmo.daemon.protocol.status import DeviceHealth
from thigmo.realtime.control_loop import ControlLoop
from thigmo.realtime.errors import CommandRejectedError
from thigmo.realtime.state_machine import MOTION_STATES, Event, State
from thigmo.realtime.tasks.edge_following import EdgeFollowingTask
from thigmo.realtime.tasks.motion import JogTask, MoveTask, RetractTask
from thigmo.realtime.tasks.task import Task
from thigmo.realtime.tasks.touch_off import TouchOffTask
from thigmo.realtime.types import Velocity

_Handler = Callable[[Command, bytes], CommandResult | PendingResult]
# The `problem_codes` value of a device that has an error.
_UNUSABLE = "unusable"


class CommandDispatcher:
    """Holds the state that commands change. Its methods that take a command and a client ID are `loop_handler`s."""

    def __init__(self, control_loop: ControlLoop, config: Config, reference_edge: ReferenceEdge | None = None) -> None:
        """Load the models of `config` into `control_loop`. `reference_edge` defaults to that of its calibration."""
        self.control_loop = control_loop
        # The loop process sets this once it has connected. A simulation or a replay has no connection.
        self.arm: ArmConnection | None = None
        self.ownership = MotionOwnership()
        self.models = ModelRegistry(control_loop, config)
        self.reference_edge = reference_edge or (config.calibration.edge if config.calibration else None)
        self._has_force_sensor = config.force is not None
        self._following = FollowingUpdater(control_loop, get_driver_speed(config))
        self._handlers: dict[str, _Handler] = {
            name: getattr(self, spec.loop_handler) for name, spec in COMMANDS.items() if spec.loop_handler
        }

    @property
    def epoch(self) -> str:
        return self.ownership.epoch

    def dispatch(self, command: Command, client_id: bytes) -> CommandResult | PendingResult:
        """Execute `command` for the socket with the identity `client_id`. Return its result, or a function to poll."""
        handler = self._handlers[command.name]
        if not command.spec.moves_arm:
            return handler(command, client_id)
        self.ownership.authorize_motion(command, client_id)
        is_renewal = command.name == "velocity" and self.control_loop.state is State.JOGGING
        result = handler(command, client_id)
        self.ownership.register_motion(command.name, client_id, is_renewal)
        identity = self.ownership.get_identity()
        if callable(result):
            return lambda: (final_result := result()) and to_message(final_result, identity)
        return to_message(result, identity)

    def get_settings(self) -> LoopSettings:
        """Return the loaded models' paths and the following settings."""
        return LoopSettings(
            **self.models.paths,
            following=self.control_loop.following,
            speed_is_default=self._following.is_speed_default,
        )

    def get_health(self, camera: dict[str, object] | None, camera_error: str | None) -> DeviceHealth:
        """Return the condition of every device and model, given the `camera`'s statistics and its error."""
        sensors = self.control_loop.sensors
        device_errors = {
            "camera": camera_error or sensors.frame_error,
            "arm": self.arm.error_message if self.arm else None,
            "force": sensors.force.status.problem,
        }
        device_codes = {name: _UNUSABLE if message else None for name, message in device_errors.items()}
        return DeviceHealth(
            camera=camera,
            arm_method=self.arm.method if self.arm else None,
            error_messages=device_errors | self.models.problems,
            error_codes=device_codes | self.models.problem_codes,
        )

    def start_follow(self, command: Command, client_id: bytes) -> StateResult:
        self._following.prepare_lap()
        return self._start_task(EdgeFollowingTask())

    def start_touch_off(self, command: Command, client_id: bytes) -> StateResult:
        return self._start_task(TouchOffTask())

    def start_tap(self, command: Command, client_id: bytes) -> PendingResult:
        return start_tap(self.control_loop, self.reference_edge, TapFields(**command.fields))

    def start_move(self, command: Command, client_id: bytes) -> StateResult:
        fields = MoveFields(**command.fields)
        axes = fields.get_target_axes()
        if self.arm and (reading := self.control_loop.arm):
            wrist_goal = self.control_loop.mounting.to_wrist_pose(reading.pose._replace(**axes))
            if violation := self.arm.check_reach(wrist_goal):
                raise CommandRejectedError("out_of_range", violation)
        return self._start_task(MoveTask(axes, fields.speed_mm_s))

    def set_velocity(self, command: Command, client_id: bytes) -> StateResult:
        return self._start_task(JogTask(Velocity(**command.fields), client_id))

    def start_retract(self, command: Command, client_id: bytes) -> StateResult:
        return self._start_task(RetractTask(RetractFields(**command.fields).distance_mm))

    def start_named_task(self, command: Command, client_id: bytes) -> StateResult:
        fields = TaskFields(**command.fields)
        self._following.prepare_lap()
        return self._start_task(self.control_loop.create_task(fields.name, fields.options))

    def stop_arm(self, command: Command, client_id: bytes) -> StateResult:
        self.control_loop.stop()
        self.ownership.renew_epoch()
        return self._get_state()

    def reset_fault(self, command: Command, client_id: bytes) -> StateResult | PendingResult:
        self.control_loop.check_transition(Event.RESET)
        if self.arm and self.arm.error_message:
            self.arm.recover()
            return self._poll_arm_recovery
        self.control_loop.reset()
        return self._get_state()

    def set_following(self, command: Command, client_id: bytes) -> LoopSettings:
        self._following.apply_changes(command.fields)
        return self.get_settings()

    def load_model(self, command: Command, client_id: bytes) -> LoopSettings:
        ((kind, path),) = LoadFields(**command.fields).get_paths().items()
        self.models.load(kind, path)
        return self.get_settings()

    def load_deployed_bundle(self, command: Command, client_id: bytes) -> LoopSettings:
        """The supervisor adds the field `bundle`, the directory in which it stored and checked the upload."""
        self.models.load("bundle", command.fields["bundle"], is_permanent=True)
        return self.get_settings()

    def tare_force_sensor(self, command: Command, client_id: bytes) -> TareResult:
        return self._reset_baseline(command.name, self.control_loop.sensors.tare)

    def reset_lighting(self, command: Command, client_id: bytes) -> TareResult:
        return self._reset_baseline(command.name, self.control_loop.sensors.reset_lighting)

    def capture_snapshot(self, command: Command, client_id: bytes) -> SnapshotResult:
        return build_snapshot(self.control_loop, SnapshotFields(**command.fields).size_px)

    def _get_state(self) -> StateResult:
        return StateResult(self.control_loop.state.label)

    def _start_task(self, task: Task) -> StateResult:
        self.control_loop.start_task(task)
        return self._get_state()

    def _poll_arm_recovery(self) -> StateResult | None:
        assert self.arm
        if self.arm.recovering:
            return None
        if error_message := self.arm.error_message:
            raise CommandRejectedError("not_ready", error_message)
        self.control_loop.reset()
        return self._get_state()

    def _reset_baseline(self, command_name: str, reset: Callable[[float], str | None]) -> TareResult:
        """Call `reset` with the current time. It returns an error message unless it confirms there is no contact."""
        if not self._has_force_sensor:
            raise CommandRejectedError("not_ready", "this daemon has no force sensor")
        if (state := self.control_loop.state) in MOTION_STATES:
            raise CommandRejectedError("busy", f"cannot {command_name} while {state.label}; send stop first")
        if error_message := reset(self.control_loop.now_s):
            raise CommandRejectedError("not_ready", error_message)
        force = self.control_loop.sensors.force
        return TareResult(WrenchFields(*force.offset) if force.offset else None, force.noise_n, force.threshold_n)
