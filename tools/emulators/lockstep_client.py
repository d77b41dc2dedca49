"""A `Client` of the daemon's own dispatcher and control loop on a simulated rig, in this process and in lock-step."""

import msgpack
from msgspec.structs import replace

from thigmo.daemon.client import Client
from thigmo.daemon.config.schema import Config
from thigmo.daemon.loop.command_dispatcher import CommandDispatcher
from thigmo.daemon.loop.telemetry import build_tick
from thigmo.daemon.protocol.codec import Message, decode_request, encode_reply
from thigmo.daemon.protocol.commands import parse_command
from thigmo.daemon.protocol.messages import PoseFields
from thigmo.daemon.protocol.replies import CommandResult, Reply, SnapshotResult
from thigmo.daemon.protocol.status import ConfigStatus
from thigmo.daemon.supervisor.status_cache import StatusCache
from thigmo.daemon.transport.client_transport import encode_request
from thigmo.daemon.transport.endpoints import Socket
from thigmo.models.sim.lockstep import iterate_ticks
from thigmo.models.sim.rigs.arm import STEP_S
from thigmo.models.sim.rigs.base import SimulatedRig
from thigmo.realtime.control_loop import ControlLoop
from thigmo.realtime.errors import CommandRejectedError, ThigmoError

# Long enough for the first frames to arrive and the force sensor to be tared.
_STARTUP_S = 0.6


class LockstepTransport:
    """A `Transport` that simulates a daemon with `config` on `rig`.

    Time passes only in `sleep`, during a `tap`, and by one tick for each `velocity`. There is no telemetry, and of the
    commands that the supervisor handles, only `status`.
    """

    endpoint = "lock-step"
    # The identity under which `exchange` sends requests.
    client_id = b""

    def __init__(self, config: Config, rig: SimulatedRig) -> None:
        self.control_loop = ControlLoop(config.setup, config.following, config.plugins)
        self.dispatcher = CommandDispatcher(self.control_loop, config)
        self._ticks = iterate_ticks(rig, self.control_loop)
        self._tick_count = 0
        self._frame_rate_hz = rig.conditions.frame_rate_hz
        self._is_camera_delay_known = bool(config.camera and config.camera.delay_s)
        config_status = ConfigStatus.from_config(config, self.endpoint, {"commands": self.endpoint})
        self._status = StatusCache(replace(config_status, rate_hz=1 / STEP_S))
        self.sleep(_STARTUP_S)

    def exchange(self, request: Message, extra_timeout_s: float) -> Message:
        try:
            reply = Reply.from_result(self.execute(decode_request([encode_request(request)]), self.client_id))
        except CommandRejectedError as error:
            reply = Reply.from_error(error)
        return dict(msgpack.unpackb(encode_reply(reply, {})))

    def execute(self, request: Message, client_id: bytes) -> CommandResult:
        """Execute `request` for the client with `client_id`, and return its result or raise `CommandRejectedError`."""
        command = parse_command(request)
        if command.name == "status":
            return self._build_status()
        if command.spec.loop_handler is None or command.name == "deploy":
            raise CommandRejectedError("unknown_command", f"a lock-step simulation does not support {command.name}")
        result = self.dispatcher.dispatch(command, client_id)
        if callable(result):
            while (final_result := result()) is None:
                self._run_tick()
            return final_result
        if command.name == "velocity":
            self._run_tick()
        if isinstance(result, SnapshotResult) and not self._is_camera_delay_known:
            self._set_capture_time_to_arrival(result)
        return result

    def subscribe(self, endpoint: str, topic: bytes) -> Socket:
        raise ThigmoError("a lock-step simulation publishes no telemetry")

    def sleep(self, seconds: float) -> None:
        for _ in range(max(round(seconds / STEP_S), 1)):
            self._run_tick()

    def close(self) -> None:
        self.control_loop.stop()

    def _run_tick(self) -> None:
        previous_fault = self.control_loop.fault
        next(self._ticks)
        self._tick_count += 1
        if self.control_loop.fault and not previous_fault:
            self.dispatcher.ownership.renew_epoch()

    def _build_status(self) -> Message:
        tick = build_tick(self.control_loop.get_result(), self._tick_count - 1, self.dispatcher.ownership)
        self._status.on_tick(tick)
        self._status.settings = self.dispatcher.get_settings()
        self._status.health = self.dispatcher.get_health({"fps": self._frame_rate_hz}, None)
        return self._status.build_status()

    def _set_capture_time_to_arrival(self, snapshot: SnapshotResult) -> None:
        """The simulated camera reports true capture times, which a daemon cannot know without `camera.delay_s`."""
        snapshot.captured_s += snapshot.delay_s
        snapshot.delay_s = 0.0
        pose = self.control_loop.sensors.pose_history.interpolate_pose(snapshot.captured_s)
        snapshot.robot = PoseFields(*pose) if pose else None


class LockstepClient(Client):
    """A `Client` on a new `LockstepTransport`, which is its `transport`."""

    def __init__(self, config: Config, rig: SimulatedRig) -> None:
        self.transport = LockstepTransport(config, rig)
        super().__init__(transport=self.transport)
