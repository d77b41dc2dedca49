"""The loop process, the only owner of the camera and the arm. The supervisor starts it with its config on stdin."""

import gc
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import cast

import cv2
import msgspec
import zmq

from thigmo.daemon.config.schema import Config
from thigmo.daemon.devices.arm_connection import ArmConnection
from thigmo.daemon.devices.camera_capture import CameraCapture
from thigmo.daemon.devices.cameras.playback import PlaybackCamera
from thigmo.daemon.devices.force_connection import ForceConnection
from thigmo.daemon.loop import telemetry
from thigmo.daemon.loop.command_dispatcher import CommandDispatcher
from thigmo.daemon.loop.scheduler import Scheduler
from thigmo.daemon.loop.supervisor_link import SupervisorLink
from thigmo.daemon.protocol.commands import Command
from thigmo.daemon.protocol.link import LinkEvent, LoopReady
from thigmo.daemon.protocol.messages import AdjustableSettings, ExecutedCommand, FaultFields, Topic
from thigmo.daemon.protocol.replies import CommandResult, PendingResult
from thigmo.daemon.protocol.status import DeviceHealth, LoopInfo
from thigmo.daemon.system import processes
from thigmo.daemon.system.heartbeat import Heartbeat, HeartbeatSide
from thigmo.daemon.system.realtime_features import enable_fifo_scheduling, enable_realtime_features
from thigmo.realtime.array_types import Image
from thigmo.realtime.control_loop import ControlLoop
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.faults import FaultCode
from thigmo.realtime.sensing.preprocessing import check_stored_image
from thigmo.realtime.state_machine import State
from thigmo.realtime.tick import TickInputs, TickResult
from thigmo.realtime.types import Fault, Frame

_PREVIEW_PERIOD_S = 0.1
_SETUP_PERIOD_S = 1.0
# How long the exiting process waits for its final message to be delivered.
_LINK_LINGER_MS = 200


class LoopRunner:
    """Connects the control loop to the devices and the supervisor, and runs it at the configured rate."""

    def __init__(
        self, config: Config, fault: FaultFields | None, link: SupervisorLink, heartbeat: Heartbeat, cleanup: ExitStack
    ) -> None:
        """Load the models and open the devices, which `cleanup` closes. The loop starts with `fault` latched."""
        self._config = config
        self._link = link
        self._heartbeat = heartbeat
        self._control_loop = ControlLoop(config.setup, config.following, config.plugins)
        if fault:
            # A stored fault keeps its code even if that is not a `FaultCode`, as from a plug-in's task.
            self._control_loop.raise_fault(Fault(cast("FaultCode", fault.code), fault.message))
        self._dispatcher = CommandDispatcher(self._control_loop, config)
        # Collect before the devices' threads start, since a collection holds the GIL for longer than their timeouts.
        gc.collect()
        if config.camera and config.arm:
            # The camera's thread inherits this priority. If it were pre-empted while it held the GIL, it would stall
            # the loop for longer than the heartbeat allows.
            enable_fifo_scheduling(config.loop.priority - 2)
        self._frame_source = cleanup.enter_context(closing(self._open_frame_source()))
        # After the camera's thread has started, so that decoding stays off the pinned core. Before the arm's threads
        # start, so that nothing can pre-empt them while they hold the GIL.
        self._realtime_features = enable_realtime_features(config.loop.priority, config.loop.cpu)
        self._force_sensor = cleanup.enter_context(closing(ForceConnection(config.force))) if config.force else None
        self._arm = cleanup.enter_context(closing(ArmConnection(config.arm))) if config.arm else None
        self._dispatcher.arm = self._arm
        self._preview_due_s = 0.0
        self._setup_due_s = 0.0
        # For the current tick's `input` message.
        self._executed_commands: list[ExecutedCommand] = []
        self._settings_before_commands: AdjustableSettings | None = None

    def run(self, should_continue: Callable[[], bool]) -> None:
        """Run ticks until `should_continue` returns False."""
        gc.freeze()
        scheduler = Scheduler(self._config.loop.rate_hz, time.monotonic())
        while should_continue():
            time.sleep(max(scheduler.deadline_s - time.monotonic(), 0))
            self._run_tick(scheduler, time.monotonic())
            if scheduler.tick_count == 0:
                info = LoopInfo.from_features(self._frame_source.description, self._realtime_features)
                self._link.send(LinkEvent.READY, LoopReady(info, self._dispatcher.get_settings(), self._get_health()))
            scheduler.advance(time.monotonic())

    def _run_tick(self, scheduler: Scheduler, woke_s: float) -> None:
        control_loop, link, seq = self._control_loop, self._link, scheduler.tick_count
        self._executed_commands = []
        self._settings_before_commands = None
        link.serve_requests(self._execute_command, self._is_idle)

        previous_fault = control_loop.fault
        previous_frame = control_loop.sensors.frame
        now_s = time.monotonic()
        inputs = self._read_inputs(now_s, scheduler.overrun_s)
        result = control_loop.step(now_s, inputs)
        self._send_to_arm(result)
        commanded_s = time.monotonic()
        if result.fault and not previous_fault:
            self._dispatcher.ownership.renew_epoch()

        frame = result.sensors.frame
        input_message = telemetry.build_input(
            inputs, result, seq, frame is not previous_frame, self._executed_commands, self._settings_before_commands
        )
        link.send(Topic.INPUT, input_message)
        self._send_periodic_messages(result, seq)
        tick = telemetry.build_tick(result, seq, self._dispatcher.ownership)
        tick.missed = scheduler.missed_count
        tick.dropped = link.dropped_count
        tick.lateness_ms = (woke_s - scheduler.deadline_s) * 1e3
        tick.latency_ms = (commanded_s - frame.captured_s) * 1e3 if frame else None
        tick.compute_ms = (time.monotonic() - woke_s) * 1e3
        link.send(Topic.TICK, tick)
        # Replies follow the tick, so that a status requested after a reply already shows the command's effect.
        link.send_replies()

    def _is_idle(self) -> bool:
        return self._control_loop.state is State.IDLE

    def _execute_command(self, command: Command, client_id: bytes) -> CommandResult | PendingResult:
        if self._settings_before_commands is None:
            self._settings_before_commands = telemetry.build_adjustable_settings(self._control_loop)
        result = self._dispatcher.dispatch(command, client_id)
        self._executed_commands.append(ExecutedCommand(command.name, command.fields, client_id))
        if command.spec.loads_model:
            self._setup_due_s = 0.0
        return result

    def _read_inputs(self, now_s: float, overrun_s: float) -> TickInputs:
        frame = self._read_frame(now_s)
        force = self._force_sensor.read(now_s) if self._force_sensor else None
        arm_reading = self._arm.read() if self._arm else None
        if self._arm and arm_reading is None and (error_message := self._arm.error_message):
            self._control_loop.raise_fault(Fault(FaultCode.ARM, error_message))
        return TickInputs(frame, arm_reading, self._heartbeat.update(), overrun_s, force)

    def _read_frame(self, now_s: float) -> Frame | None:
        try:
            return self._frame_source.get_latest_frame(now_s)
        except ThigmoError as error:
            self._control_loop.raise_fault(Fault(FaultCode.BAD_FRAME, str(error)))
            return None

    def _send_to_arm(self, result: TickResult) -> None:
        if self._arm is None:
            return
        if result.halt:
            self._arm.halt()
        if result.wrist_setpoint:
            self._arm.set_target(result.wrist_setpoint)

    def _send_periodic_messages(self, result: TickResult, seq: int) -> None:
        if result.now_s >= self._setup_due_s:
            self._setup_due_s = result.now_s + _SETUP_PERIOD_S
            models, reference_edge = self._dispatcher.models, self._dispatcher.reference_edge
            setup = telemetry.build_setup(self._control_loop, self._config.setup, models, reference_edge)
            self._link.send(Topic.SETUP, setup)
        if result.now_s >= self._preview_due_s:
            self._preview_due_s = result.now_s + _PREVIEW_PERIOD_S
            self._link.send(Topic.PREVIEW, telemetry.build_preview(result.sensors, seq))
            # The first tick's health is part of the `ready` message.
            if seq > 0:
                self._link.send(LinkEvent.HEALTH, self._get_health())

    def _get_health(self) -> DeviceHealth:
        if isinstance(camera := self._frame_source, CameraCapture):
            return self._dispatcher.get_health(camera.get_health(time.monotonic()), camera.error_message)
        return self._dispatcher.get_health(None, None)

    def _open_frame_source(self) -> CameraCapture | PlaybackCamera:
        if self._config.replay:
            return PlaybackCamera(self._config.replay, self._check_frame)
        assert self._config.camera
        # With an arm, the daemon starts even if the camera fails, so that the tip can still be retracted.
        if setup := self._config.setup:
            return CameraCapture(self._config.camera, setup.sensor.preprocessing.frame_px)
        camera = CameraCapture(self._config.camera, self._dispatcher.models.preprocessing.frame_px)
        if (frame := camera.get_latest_frame(time.monotonic())) is None:
            raise ThigmoError(camera.error_message)
        self._check_frame(camera.description, frame.pixels)
        return camera

    def _check_frame(self, name: str, pixels: Image) -> None:
        if error_message := check_stored_image(pixels, self._dispatcher.models.preprocessing):
            raise ThigmoError(f"{name}: {error_message}")


def main(link_endpoint: str, heartbeat_descriptor: int) -> int:
    """Run until a stop signal or an error, and return the exit status. Status 0 means that the arm was stopped."""
    received_signals = processes.install_stop_handlers()
    cv2.setNumThreads(0)
    config, fault = msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[Config, FaultFields | None])
    with zmq.Context() as context, context.socket(zmq.PAIR) as socket:
        socket.linger = _LINK_LINGER_MS
        socket.connect(link_endpoint)
        link = SupervisorLink(socket)
        try:
            with ExitStack() as cleanup:
                heartbeat = Heartbeat(heartbeat_descriptor, HeartbeatSide.LOOP)
                LoopRunner(config, fault, link, heartbeat, cleanup).run(lambda: not received_signals)
        except (ThigmoError, OSError) as error:
            link.send(LinkEvent.FAILED, str(error))
            return 1
    return 0


if __name__ == "__main__":
    # Skip the interpreter's shutdown, which a thread that is blocked in OpenCV would abort.
    os._exit(main(sys.argv[1], int(sys.argv[2])))
