"""A real daemon on the emulated rig, with access to everything that a fault case needs to break."""

import gc
import os
import resource
import signal
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from thigmo.daemon.client import Client
from thigmo.daemon.config.schema import Config, EndpointConfig
from thigmo.daemon.launcher import spawn_daemon, wait_until_ready
from thigmo.daemon.system import processes
from thigmo.models.bundle import write_bundle
from thigmo.models.sim.course import lay_course
from thigmo.models.sim.rigs.conditions import FOLLOWING, TABLE_MM, Conditions
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.models.sim.shapes import SHAPES
from thigmo.realtime.array_types import Image
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.types import Pose
from thigmo.tools.emulators.defaults import ArmName
from thigmo.tools.emulators.fault_options import FaultOptions
from thigmo.tools.emulators.rig_process import add_timeout_margin, build_rig_config
from thigmo.tools.emulators.rig_thread import RigThread
from thigmo.tools.fault_injection.faulty_bundle import build_faulty_bundle
from thigmo.tools.fault_injection.sensor_faults import FrameFilter

SPEED_MM_S = 20.0
# There are no distractors to slow the lap, so it is at full speed when the fault is injected.
COURSE = lay_course(SHAPES["square"], 0, "none")
START_POSE = Pose(TABLE_MM[0] - 25, TABLE_MM[1] - 40, TABLE_MM[2] + 1, 0.0)
# The distance along the edge before a fault is injected.
RUN_UP_MM = 8.0
_RETURN_SPEED_MM_S = 40.0
_MOTION_TIMEOUT_S = 30.0
_FRAME_HISTORY_LENGTH = 300
# The system clock cannot be set without privileges, so SIGUSR1 shifts the daemon's `time.time` by a day.
_SITE_CUSTOMIZE_SOURCE = """
import signal, time
real_time, jumps = time.time, []
time.time = lambda: real_time() + (86400 * (-1) ** len(jumps) if jumps else 0)
signal.signal(signal.SIGUSR1, lambda *_: jumps.append(None))
"""


class SentFrame(NamedTuple):
    time_s: float
    # Whether the frame filter changed or dropped it.
    is_faulty: bool


def wait_until(predicate: Callable[[], object], timeout_s: float) -> bool:
    """Poll `predicate`, and return whether it became true within `timeout_s` seconds."""
    deadline_s = time.monotonic() + timeout_s
    while not predicate():
        if time.monotonic() >= deadline_s:
            return False
        time.sleep(0.005)
    return True


class FaultTestHarness:
    def __init__(self, arm: ArmName, timeout_margin_s: float, cleanup: ExitStack) -> None:
        """Run the rig and a daemon until `cleanup` exits. `timeout_margin_s` is added to each default deadline."""
        self.directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="thigmo-")))
        self.server = cleanup.enter_context(closing(RigThread(EdgeFollowingRig(COURSE, Conditions(), 0), arm)))
        self._original_solids = self.server.rig.solids
        write_bundle(build_faulty_bundle(), self.directory / "bundle", force=False)
        (self.directory / "sitecustomize.py").write_text(_SITE_CUSTOMIZE_SOURCE)
        self.endpoint = f"ipc://{self.directory}/daemon"
        base_config = Config(
            bundle=str(self.directory / "bundle"),
            state_dir=str(self.directory),
            endpoints=EndpointConfig(self.endpoint),
            following=replace(FOLLOWING, speed_mm_s=SPEED_MM_S),
        )
        rig_config = build_rig_config(base_config, self.server.hardware, COURSE, Conditions())
        self.config = add_timeout_margin(rig_config, timeout_margin_s)
        assert self.config.limits
        self.limits = self.config.limits
        self.sent_frames: deque[SentFrame] = deque(maxlen=_FRAME_HISTORY_LENGTH)

        # The daemon logs to a pipe, which fills up while this event is clear.
        self.log_draining = threading.Event()
        log_read_fd, self.log_write_fd = os.pipe()
        cleanup.callback(os.close, self.log_write_fd)
        cleanup.callback(self.log_draining.set)
        threading.Thread(target=self._drain_log, args=(log_read_fd,), daemon=True).start()

        # A full garbage collection would stall the rig's thread for longer than the daemon's deadlines.
        gc.freeze()
        cleanup.callback(gc.unfreeze)
        self._clear_rig_faults()
        self._start_daemon()
        cleanup.callback(lambda: processes.terminate(self.process, 10.0))
        self.client = cleanup.enter_context(Client(self.endpoint, timeout_s=10))

    def get_pids(self) -> dict[str, int]:
        """Return the process IDs of the "supervisor" and, if it is running, the "loop"."""
        pids = {"loop": self.client.status()["loop_pid"], "supervisor": self.process.pid}
        return {name: pid for name, pid in pids.items() if pid}

    def set_frame_filter(self, frame_filter: FrameFilter) -> None:
        """Apply `frame_filter` to every camera frame from now on, and record each in `sent_frames`."""

        def filter_and_record(pixels: Image) -> Image | None:
            filtered = frame_filter(pixels)
            self.sent_frames.append(SentFrame(time.monotonic(), is_faulty=filtered is not pixels))
            return filtered

        self.server.frame_filter = filter_and_record

    def clear_faults(self) -> None:
        """Remove the cause of every injected fault, and restart the daemon if it was killed. Nothing is reset."""
        self._clear_rig_faults()
        if self.process.poll() is not None:
            self._start_daemon()
            return
        self.process.send_signal(signal.SIGCONT)
        for pid in self.get_pids().values():
            resource.prlimit(pid, resource.RLIMIT_FSIZE, resource.getrlimit(resource.RLIMIT_FSIZE))

    def reset_daemon(self) -> None:
        """Stop the arm, clear any latched fault, and wait for a fresh and usable frame."""

        def has_usable_frame() -> bool:
            snapshot = self.client.snapshot()
            return snapshot["age_ms"] < 150 and not snapshot["problem"]

        self.client.stop()
        self.client.reset()
        wait_until(has_usable_frame, 10)

    def start_lap(self) -> None:
        """Start a lap from `START_POSE`, and return once the tip slides along a straight edge at full speed."""
        client = self.client

        def is_run_up_over() -> bool:
            status = client.status()
            return bool(status["fault"] or (status["state"] == "following" and status["travelled_mm"] > RUN_UP_MM))

        self.reset_daemon()
        client.retract(distance_mm=max(START_POSE.z_mm + 1 - self.server.rig.arm.pose.z_mm, 0.01))
        client.wait(_MOTION_TIMEOUT_S)
        start = START_POSE._replace(x_mm=START_POSE.x_mm - self.server.hardware.base_x_mm)
        client.move(x_mm=start.x_mm, y_mm=start.y_mm, z_mm=start.z_mm, r_deg=start.r_deg, speed_mm_s=_RETURN_SPEED_MM_S)
        client.wait(_MOTION_TIMEOUT_S)
        client.follow()
        wait_until(is_run_up_over, _MOTION_TIMEOUT_S)
        if (status := client.status())["state"] != "following":
            raise ThigmoError(f"the lap ended before any fault was injected: {status['fault'] or status['state']}")

    def _start_daemon(self) -> None:
        python_path = os.pathsep.join(filter(None, (str(self.directory), os.environ.get("PYTHONPATH"))))
        environment = {**os.environ, "PYTHONPATH": python_path}
        self.process = spawn_daemon(self.config, stderr=self.log_write_fd, env=environment)
        if not wait_until_ready(self.process, self.endpoint):
            raise ThigmoError("the daemon did not start")

    def _clear_rig_faults(self) -> None:
        self.set_frame_filter(lambda pixels: pixels)
        self.server.plugged_in = True
        self.server.emulator.fault_options = FaultOptions()
        self.server.call(self.server.rig.set_solids, self._original_solids)
        self.log_draining.set()

    def _drain_log(self, read_fd: int) -> None:
        with suppress(OSError):
            while self.log_draining.wait() and os.read(read_fd, 65536):
                pass
        os.close(read_fd)
