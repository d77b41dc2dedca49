"""The supervisor: serves clients, publishes telemetry, and stops the arm if the loop process dies or hangs."""

import gc
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from enum import Enum, auto

import msgspec
import structlog
import zmq
from msgspec.structs import replace

from thigmo.daemon.config.loader import get_state_directory, validate_config
from thigmo.daemon.config.schema import Config
from thigmo.daemon.devices.drivers import find_arm_driver, stop_arm
from thigmo.daemon.protocol.codec import Message
from thigmo.daemon.protocol.command_fields import UploadFields
from thigmo.daemon.protocol.commands import COMMANDS, Command
from thigmo.daemon.protocol.link import LinkEvent, LoopReady, LoopReply, LoopRequest
from thigmo.daemon.protocol.messages import FaultFields, Tick, Topic
from thigmo.daemon.protocol.replies import ContourResult, LoopSettings, Reply, StateResult, UploadResult
from thigmo.daemon.protocol.states import is_at_rest
from thigmo.daemon.protocol.status import ConfigStatus, DeviceHealth
from thigmo.daemon.recording.fault_recorder import FaultRecorder
from thigmo.daemon.supervisor.bundle_deployment import BundleDeployer
from thigmo.daemon.supervisor.contour_recorder import ContourRecorder
from thigmo.daemon.supervisor.fault_store import FAULT_FILE_NAME, FaultStore
from thigmo.daemon.supervisor.loop_process import HANG_TIMEOUT_S, LOAD_TIMEOUT_S, LoopProcess
from thigmo.daemon.supervisor.request_router import PendingRequest, RequestRouter
from thigmo.daemon.supervisor.state_reporter import StateReporter
from thigmo.daemon.supervisor.status_cache import StatusCache
from thigmo.daemon.system import processes
from thigmo.daemon.system.log_queue import start_queued_logging
from thigmo.daemon.system.realtime_features import enable_fifo_scheduling
from thigmo.daemon.system.sd_notify import SystemdNotifier
from thigmo.daemon.transport import endpoints
from thigmo.daemon.transport.rpc_server import ReplyAddress, RpcServer
from thigmo.realtime.errors import CommandRejectedError, ThigmoError
from thigmo.realtime.faults import FaultCode
from thigmo.realtime.state_machine import State

_POLL_TIMEOUT_S = 0.005
_TICK_DECODER = msgspec.msgpack.Decoder(Tick)

log = structlog.get_logger()


class Lifecycle(Enum):
    """The condition of the loop process. It goes STARTING, RUNNING, and after a failure LOST, RESTARTING, RUNNING."""

    # No tick has been reported yet, so requests stay in their socket. A failure ends the daemon.
    STARTING = auto()
    RUNNING = auto()
    # The process died or hung, and the supervisor has stopped the arm. Only `reset` starts another.
    LOST = auto()
    RESTARTING = auto()


class Supervisor:
    """Its methods that take a command and an address are the `supervisor_handler`s of `COMMANDS`."""

    def __init__(self, config: Config, cleanup: ExitStack) -> None:
        """Bind the endpoints and start the loop process. `cleanup` stops the arm first, and then releases the rest."""
        self._config = config
        arm_name = _lock_arm(config, cleanup)
        self._server = RpcServer(config.endpoints, cleanup)
        handlers = {
            name: getattr(self, spec.supervisor_handler) if spec.supervisor_handler else self._forward_to_loop
            for name, spec in COMMANDS.items()
        }
        self._router = RequestRouter(self._server, handlers)
        self._status = StatusCache(ConfigStatus.from_config(config, arm_name, self._server.endpoints))
        self._notifier = SystemdNotifier()

        state_directory = get_state_directory(config)
        self._deployer = BundleDeployer(config, cleanup)
        self._deployment_address: ReplyAddress | None = None
        self._contours = ContourRecorder(state_directory / "contours")
        cleanup.callback(self._contours.finish)
        self._fault_recorder = FaultRecorder(state_directory / "faults")
        cleanup.callback(self._fault_recorder.close)
        fault_store = FaultStore(state_directory / FAULT_FILE_NAME, arm_name)
        cleanup.push(lambda error_type, *_: fault_store.close(clean=error_type is None))
        self._state_reporter = StateReporter(fault_store, self._fault_recorder, self._notifier)
        self._stop_worker = cleanup.enter_context(ThreadPoolExecutor(1))
        self._pending_stop: Future[None] | None = None

        bundle = self._deployer.get_current_bundle() or config.bundle
        # None exactly while the lifecycle is LOST.
        self._loop: LoopProcess | None = LoopProcess(replace(config, bundle=bundle), fault_store.fault)
        self._lifecycle = Lifecycle.STARTING
        cleanup.callback(self._close_loop)
        cleanup.callback(self._notifier.send, "STOPPING=1")

    def run_iteration(self) -> None:
        """Wait up to 5 ms for a message, then serve the loop process and the clients once."""
        sockets = [self._loop.link] if self._loop else []
        if self._lifecycle is not Lifecycle.STARTING:
            sockets.append(self._server.command_socket)
        readable, _, _ = zmq.select(sockets, [], [], _POLL_TIMEOUT_S)
        if self._loop and (failure := self._serve_loop(self._loop)):
            self._on_loop_lost(failure)
        self._advance_deployment()
        self._fault_recorder.save_if_due()
        if self._server.command_socket in readable:
            self._router.serve_requests()

    def get_status(self, command: Command, address: ReplyAddress) -> Message:
        loop_pid = self._loop.pid if self._loop else None
        return self._status.build_status(self._contours.saved_path, self._fault_recorder.saved_path, loop_pid)

    def get_contour(self, command: Command, address: ReplyAddress) -> ContourResult:
        return self._contours.get_contour()

    def receive_upload(self, command: Command, address: ReplyAddress) -> UploadResult:
        chunk = UploadFields(**command.fields)
        return UploadResult(self._deployer.receive_chunk(address.client_id, chunk.file, chunk.offset, chunk.data))

    def start_deployment(self, command: Command, address: ReplyAddress) -> None:
        self._deployer.start_check(address.client_id, self._is_arm_moving())
        self._deployment_address = address

    def stop_arm(self, command: Command, address: ReplyAddress) -> StateResult | None:
        if self._lifecycle is Lifecycle.RUNNING:
            self._forward_to_loop(command, address)
            return None
        self._status.renew_epoch()
        if self._lifecycle is Lifecycle.LOST and (self._pending_stop is None or self._pending_stop.done()):
            self._pending_stop = self._stop_worker.submit(self._stop_arm_directly)
        return StateResult(State.FAULT.label)

    def reset_fault(self, command: Command, address: ReplyAddress) -> None:
        if self._lifecycle is Lifecycle.RUNNING:
            self._forward_to_loop(command, address)
            return
        self._router.check_capacity(command)
        if self._lifecycle is Lifecycle.LOST:
            assert self._status.settings
            self._loop = LoopProcess(_build_restart_config(self._config, self._status.settings), None)
            self._lifecycle = Lifecycle.RESTARTING
        self._router.add_pending(command, address)

    def _forward_to_loop(self, command: Command, address: ReplyAddress) -> None:
        self._router.check_capacity(command)
        if self._lifecycle is not Lifecycle.RUNNING:
            raise CommandRejectedError("fault", "the loop is not running. Send reset to start it again")
        assert self._loop
        request_id = self._router.add_pending(command, address)
        if request_id is not None and not self._loop.send_request(LoopRequest(request_id, address.client_id, command)):
            self._on_loop_lost("the loop does not read its commands")

    def _is_arm_moving(self) -> bool:
        return self._status.loop is not None and not is_at_rest(self._status.loop.state)

    def _get_hang_timeout_s(self) -> float:
        if self._config.limits and self._is_arm_moving():
            return self._config.limits.max_heartbeat_age_s
        return LOAD_TIMEOUT_S if self._router.is_loading_model else HANG_TIMEOUT_S

    def _serve_loop(self, loop: LoopProcess) -> str | None:
        """Handle the messages from `loop`, and return the cause if it has failed."""
        for kind, payload in loop.receive_messages():
            if kind == LinkEvent.FAILED:
                return msgspec.msgpack.decode(payload, type=str)
            try:
                self._handle_loop_message(loop, kind, payload)
            except msgspec.ValidationError as error:
                return f"the loop sent an invalid {kind} message: {error}"
        return loop.check_health(self._get_hang_timeout_s())

    def _handle_loop_message(self, loop: LoopProcess, kind: str, payload: bytes) -> None:
        match kind:
            case LinkEvent.REPLY:
                message = msgspec.msgpack.decode(payload, type=LoopReply)
                self._complete_request(self._router.pop_pending(message.request_id), message.reply)
            case LinkEvent.HEALTH:
                self._on_health(msgspec.msgpack.decode(payload, type=DeviceHealth))
            case LinkEvent.READY:
                self._on_ready(loop, msgspec.msgpack.decode(payload, type=LoopReady))
            case topic:
                self._server.publish(topic, payload)
                self._fault_recorder.record(topic, payload)
                if topic == Topic.TICK:
                    self._on_tick(_TICK_DECODER.decode(payload))

    def _on_tick(self, tick: Tick) -> None:
        self._status.on_tick(tick)
        self._contours.on_tick(tick)
        self._state_reporter.update(tick.state, tick.fault, tick.pending_fault, tick.outcome)
        if self._lifecycle is Lifecycle.RUNNING:
            self._notifier.on_tick()

    def _on_health(self, health: DeviceHealth) -> None:
        previous_messages = self._status.health.error_messages if self._status.health else {}
        for component, message in health.error_messages.items():
            if message and not previous_messages.get(component):
                log.warning(f"{component} is unusable", cause=message)
        self._status.health = health

    def _on_ready(self, loop: LoopProcess, ready: LoopReady) -> None:
        self._status.info = ready.info
        self._status.settings = ready.settings
        self._on_health(ready.health)
        loop.mark_ready()
        self._lifecycle = Lifecycle.RUNNING
        for name, feature in ready.info.realtime_details.items():
            if not feature.is_on:
                log.warning("real-time feature is off", feature=name, reason=feature.reason)
        log.info("ready", source=ready.info.source, arm=self._status.config.arm, **self._server.endpoints)
        self._notifier.send("READY=1")

        # The only requests that can be pending are the resets that asked for this restart.
        assert self._status.loop
        if fault := self._status.loop.fault:
            reply = Reply.from_error(CommandRejectedError("not_ready", fault.message))
        else:
            reply = Reply.from_result(StateResult(State.IDLE.label))
        for request in self._router.pop_all_pending():
            self._complete_request(request, reply)

    def _on_loop_lost(self, cause: str) -> None:
        """Kill the loop process, stop the arm, latch a fault, and reply to every pending request."""
        if self._lifecycle is Lifecycle.STARTING:
            raise ThigmoError(cause)
        assert self._loop and self._status.loop
        loop, self._loop = self._loop, None
        self._lifecycle = Lifecycle.LOST
        try:
            loop.close(graceful=False)
        except ThigmoError as error:
            cause = f"{cause}, and the supervisor {error}"

        if fault := self._status.loop.fault:
            # The first cause stays latched, so only the log has this one.
            log.error("fault", code=FaultCode.LOOP_LOST.value, message=cause)
        else:
            fault = FaultFields(FaultCode.LOOP_LOST.value, cause)
        self._status.mark_loop_lost(fault)
        self._contours.finish(fault.code)
        self._state_reporter.update(State.FAULT.label, fault)
        for request in self._router.pop_all_pending():
            if request.command.spec.is_never_rejected:
                self._complete_request(request, Reply.from_result(StateResult(State.FAULT.label)))
            else:
                self._complete_request(request, Reply.from_error(CommandRejectedError("fault", cause)))

    def _complete_request(self, request: PendingRequest, reply: Reply) -> None:
        if reply.ok and request.command.spec.changes_settings:
            self._status.settings = msgspec.convert(reply.result, LoopSettings)
        if request.command.name == "deploy":
            # The client gets its reply from `_advance_deployment`, once the outcome is on disk.
            self._deployer.finish(reply)
        else:
            self._router.send_reply(request.command.name, request.addresses, reply)

    def _advance_deployment(self) -> None:
        address = self._deployment_address
        try:
            if (bundle_directory := self._deployer.poll_check()) and address:
                self._forward_to_loop(Command("deploy", {"bundle": bundle_directory}), address)
        except CommandRejectedError as error:
            self._deployer.finish(Reply.from_error(error))
        if (reply := self._deployer.poll_reply()) and address:
            self._router.send_reply("deploy", [address], reply)

    def _stop_arm_directly(self) -> None:
        try:
            if self._config.arm:
                stop_arm(self._config.arm)
        except ThigmoError as error:
            log.error(str(error))

    def _close_loop(self) -> None:
        if self._loop:
            self._loop.close(graceful=True)


def serve(config: Config) -> None:
    """Validate `config`, and run the daemon until it receives SIGTERM, SIGINT or SIGHUP."""
    validate_config(config)
    received_signals = processes.install_stop_handlers()
    with start_queued_logging():
        with ExitStack() as cleanup:
            supervisor = Supervisor(config, cleanup)
            # A full garbage collection, or a wait for a busy core, would take longer than the heartbeat allows.
            gc.freeze()
            enable_fifo_scheduling(config.loop.priority - 1, inherited=False)
            while not received_signals:
                supervisor.run_iteration()
        log.info("stopped", signal=received_signals[0].name)


def _lock_arm(config: Config, cleanup: ExitStack) -> str | None:
    """Keep other daemons off the configured arm, and return its driver and address for display."""
    if config.arm is None:
        return None
    address = find_arm_driver(config.arm).identify(config.arm)
    endpoints.acquire_lock(f"the arm at {address}", cleanup)
    return f"{config.arm.driver} at {address}"


def _build_restart_config(config: Config, settings: LoopSettings) -> Config:
    """Return `config` with the `settings` that commands gave the previous loop process."""
    following = replace(settings.following, speed_mm_s=None) if settings.speed_is_default else settings.following
    # A plug-in that the config's [following] table names stays selectable after `set` has chosen another.
    configured_plugins = [name for name in (config.following.controller, config.following.backend) if ":" in name]
    return replace(
        config,
        bundle=settings.bundle,
        pca=settings.pca,
        regressor=settings.regressor,
        following=following,
        plugins=(*config.plugins, *configured_plugins),
    )
