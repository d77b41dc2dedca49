"""The fault matrix: how each fault is injected, and the outcomes that are correct for it."""

import itertools
import os
import resource
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from thigmo.daemon.client import Client, DaemonError
from thigmo.daemon.config.schema import EndpointConfig
from thigmo.daemon.launcher import spawn_daemon
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.emulators.defaults import ArmName
from thigmo.tools.emulators.mg400 import Mg400Emulator
from thigmo.tools.fault_injection import sensor_faults
from thigmo.tools.fault_injection.faulty_bundle import NetworkFault, add_trigger
from thigmo.tools.fault_injection.harness import FaultTestHarness, wait_until
from thigmo.tools.fault_injection.sensor_faults import FrameFilter

# The outcome of a case in which the lap continues, as `thigmo evaluate faults` prints it.
NO_FAULT = "carries on"
_JOINT_LIMIT_ALARM = 64

# Injects a fault. Returns the monotonic time of its onset, or None if that is the moment of the call.
_Injector = Callable[[FaultTestHarness], float | None]


class StopDeadline(Enum):
    """When the stop is due: on the expiry of one of three timeouts, at the onset, or at the first faulty frame."""

    FRAME_TIMEOUT = auto()
    FEEDBACK_TIMEOUT = auto()
    HEARTBEAT_TIMEOUT = auto()
    ONSET = auto()
    FIRST_FAULTY_FRAME = auto()


class FaultCase(NamedTuple):
    name: str
    inject: _Injector
    # The fault codes that may be latched, or `NO_FAULT`.
    expected_outcomes: tuple[str, ...]
    deadline: StopDeadline | None = None
    arms: tuple[ArmName, ...] = ("mg400", "magician")
    # False if no process survives to send a stop, so that the arm runs to the end of its queue.
    expects_stop_request: bool = True
    max_travel_mm: float = 7.0


def _filter_frames(frame_filter: FrameFilter) -> _Injector:
    return lambda harness: harness.set_frame_filter(frame_filter)


def _set_fault_option(name: str, value: object = True) -> _Injector:
    return lambda harness: setattr(harness.server.emulator.fault_options, name, value)


def _change_scene(change: Callable[[EdgeFollowingRig], None]) -> _Injector:
    return lambda harness: harness.server.call(change, harness.server.rig)


def _freeze_camera(harness: FaultTestHarness) -> None:
    harness.set_frame_filter(sensor_faults.create_freeze_filter())


def _corrupt_one_frame(harness: FaultTestHarness) -> None:
    harness.set_frame_filter(sensor_faults.create_single_corruption_filter())


def _disconnect_camera(harness: FaultTestHarness) -> None:
    harness.set_frame_filter(sensor_faults.drop_frame)
    harness.server.plugged_in = False
    harness.server.disconnect_clients(harness.server.camera_clients)


def _add_bolt(harness: FaultTestHarness) -> float:
    rig = harness.server.rig
    harness.server.call(sensor_faults.add_bolt_ahead, rig)
    wait_until(lambda: sensor_faults.is_touching_bolt(rig), 3)
    return time.monotonic()


def _raise_arm_alarm(harness: FaultTestHarness) -> None:
    harness.server.call(harness.server.emulator.raise_alarm, _JOINT_LIMIT_ALARM)


def _disconnect_arm(harness: FaultTestHarness) -> None:
    emulator = harness.server.emulator
    assert isinstance(emulator, Mg400Emulator)
    harness.server.disconnect_clients(emulator.feedback_clients, emulator.clients)


def _send_signal(process_name: str, signal_number: int, harness: FaultTestHarness) -> float:
    pid = harness.get_pids()[process_name]
    onset_s = time.monotonic()
    os.kill(pid, signal_number)
    return onset_s


def _kill_both_processes(harness: FaultTestHarness) -> float:
    pids = harness.get_pids().values()
    onset_s = time.monotonic()
    # Both are suspended first, so that neither can react to the other's death.
    for signal_number, pid in itertools.product((signal.SIGSTOP, signal.SIGKILL), pids):
        with suppress(ProcessLookupError):
            os.kill(pid, signal_number)
    return onset_s


def _inject_overruns(harness: FaultTestHarness) -> float:
    """Suspend the loop for 24 ms in every 28, which is too short for the heartbeat timeout, until it stops the arm."""
    pid = harness.get_pids()["loop"]
    stop_times_s = harness.server.emulator.stop_times_s
    onset_s = time.monotonic()
    while stop_times_s[-1] < onset_s and time.monotonic() < onset_s + 3:
        for signal_number, duration_s in ((signal.SIGSTOP, 0.024), (signal.SIGCONT, 0.004)):
            os.kill(pid, signal_number)
            time.sleep(duration_s)
    return onset_s


def _fill_disk(harness: FaultTestHarness) -> None:
    """Make every file write fail, and then end the lap and start another, which makes the daemon write files."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    for pid in harness.get_pids().values():
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, hard_limit))
    harness.start_lap()


def _fill_log_pipe(harness: FaultTestHarness) -> None:
    harness.log_draining.clear()
    # The pipe is reopened, so that O_NONBLOCK does not apply to the daemon's end.
    pipe_fd = os.open(f"/proc/self/fd/{harness.log_write_fd}", os.O_WRONLY | os.O_NONBLOCK)
    for _ in range(5):
        with suppress(BlockingIOError):
            while os.write(pipe_fd, b"\n" * 512):
                pass
        harness.client.set(kd=0)  # The daemon logs each `set`.
    os.close(pipe_fd)


def _shift_wall_clock(harness: FaultTestHarness) -> None:
    """Set the daemon's wall clock a day back, and then a day ahead."""
    for _ in range(2):
        for pid in harness.get_pids().values():
            os.kill(pid, signal.SIGUSR1)
        ticks = itertools.islice(harness.client.ticks(), 50)
        if not any(abs(tick["time"] - time.time()) > 3600 for tick in ticks):
            raise ThigmoError("the daemon's wall clock did not jump")
        time.sleep(0.2)


def _expect_rejection(error_code: str, command: str, **fields: object) -> _Injector:
    def send_command(harness: FaultTestHarness) -> None:
        with Client(harness.endpoint, timeout_s=10) as other_client:
            try:
                other_client.request(command, **fields)
            except DaemonError as error:
                if error.code == error_code:
                    return
        raise ThigmoError(f"the command {command} was not rejected with the code {error_code}")

    return send_command


def _start_second_daemon(harness: FaultTestHarness) -> None:
    config = replace(harness.config, endpoints=EndpointConfig(f"{harness.endpoint}2"))
    with spawn_daemon(config, stderr=subprocess.PIPE) as process:
        if not (process.stderr and b"holds the arm" in process.stderr.read()):
            raise ThigmoError("a second daemon for the same arm was not rejected")


# The names are the keys of `thigmo evaluate faults --json`.
CASES = (
    FaultCase("camera frozen", _freeze_camera, ("bad_frame",), StopDeadline.FRAME_TIMEOUT),
    FaultCase("camera stalled", _filter_frames(sensor_faults.drop_frame), ("stale_frame",), StopDeadline.FRAME_TIMEOUT),
    FaultCase("camera unplugged", _disconnect_camera, ("stale_frame",), StopDeadline.FRAME_TIMEOUT),
    FaultCase("one torn frame", _corrupt_one_frame, (NO_FAULT,)),
    FaultCase("torn frames", _filter_frames(sensor_faults.corrupt_frame), ("bad_frame",), StopDeadline.FRAME_TIMEOUT),
    FaultCase("lights out", _filter_frames(sensor_faults.darken_frame), ("bad_frame",), StopDeadline.FRAME_TIMEOUT),
    FaultCase(
        "network gives NaN",
        _filter_frames(partial(add_trigger, NetworkFault.NAN)),
        ("not_finite",),
        StopDeadline.FIRST_FAULTY_FRAME,
    ),
    FaultCase("contact lost", _change_scene(sensor_faults.remove_object), ("contact_lost",)),
    FaultCase("too deep", _change_scene(sensor_faults.raise_object), ("too_deep",)),
    FaultCase("tall bolt head on", _add_bolt, ("too_deep",)),
    FaultCase("wrong bundle, loaded", _expect_rejection("busy", "load", bundle="/"), (NO_FAULT,)),
    FaultCase(
        "wrong bundle, feeling nothing",
        _filter_frames(partial(add_trigger, NetworkFault.NO_CONTACT)),
        ("wrong_bundle",),
    ),
    FaultCase("arm alarm", _raise_arm_alarm, ("arm",)),
    FaultCase("link dropped", _disconnect_arm, ("arm",), StopDeadline.ONSET, arms=("mg400",)),
    FaultCase(
        "feedback silent", _set_fault_option("silent_feedback"), ("stale_feedback",), StopDeadline.FEEDBACK_TIMEOUT
    ),
    FaultCase("replies split", _set_fault_option("split_replies"), (NO_FAULT,)),
    FaultCase("replies 50 ms late", _set_fault_option("reply_delay_s", 0.05), (NO_FAULT,), arms=("mg400",)),
    FaultCase("replies 1.5 s late", _set_fault_option("reply_delay_s", 1.5), ("arm_lagging", "arm", "stale_feedback")),
    FaultCase("acknowledged, not moving", _set_fault_option("ignores_moves"), ("arm_lagging",)),
    FaultCase(
        "loop killed", partial(_send_signal, "loop", signal.SIGKILL), ("loop_lost",), StopDeadline.HEARTBEAT_TIMEOUT
    ),
    FaultCase(
        "loop suspended", partial(_send_signal, "loop", signal.SIGSTOP), ("loop_lost",), StopDeadline.HEARTBEAT_TIMEOUT
    ),
    FaultCase(
        "supervisor killed",
        partial(_send_signal, "supervisor", signal.SIGKILL),
        ("daemon_lost",),
        StopDeadline.HEARTBEAT_TIMEOUT,
    ),
    FaultCase(
        "supervisor suspended",
        partial(_send_signal, "supervisor", signal.SIGSTOP),
        ("no_heartbeat",),
        StopDeadline.HEARTBEAT_TIMEOUT,
    ),
    FaultCase("both killed", _kill_both_processes, ("daemon_lost",), expects_stop_request=False, max_travel_mm=8.0),
    FaultCase("repeated overruns", _inject_overruns, ("overrun",)),
    FaultCase("log pipe blocked", _fill_log_pipe, (NO_FAULT,)),
    FaultCase("wall clock jumps", _shift_wall_clock, (NO_FAULT,)),
    FaultCase("stale command", _expect_rejection("stale_epoch", "retract", epoch="from before"), (NO_FAULT,)),
    FaultCase("second daemon", _start_second_daemon, (NO_FAULT,)),
    FaultCase("disk full", _fill_disk, (NO_FAULT,)),
)
