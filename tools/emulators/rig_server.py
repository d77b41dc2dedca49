"""Serves a simulated rig in real time as if it were hardware: an arm, an MJPEG camera and a force sensor.

Run as a process, it reads a `RigSpec` from stdin and prints an `EmulatedHardware` as one line of JSON. If the spec
asks for a trace, it then prints the sensor's true path.
"""

import asyncio
import gc
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import cv2
import msgspec

from thigmo.daemon.config.schema import ArmConfig, CameraConfig, ForceConfig
from thigmo.daemon.system.realtime_features import enable_fifo_scheduling
from thigmo.models.sim.rigs.arm import STEP_S
from thigmo.models.sim.rigs.base import SimulatedRig
from thigmo.models.sim.rigs.conditions import compute_shape_origin_mm
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.realtime.array_types import Image
from thigmo.tools.emulators.defaults import ArmName
from thigmo.tools.emulators.mg400 import FEEDBACK_PERIOD_S, Mg400Emulator
from thigmo.tools.emulators.netft import NetFtEmulator
from thigmo.tools.emulators.rig_process import EmulatedHardware, RigSpec

if TYPE_CHECKING:
    from thigmo.tools.emulators.magician import MagicianEmulator

_HOST = "127.0.0.1"
_MJPEG_HEADER = b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n"
_MJPEG_PART = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n"
_JPEG_OPTIONS = [cv2.IMWRITE_JPEG_QUALITY, 90]
_MAX_BACKLOG_BYTES = 2**18
# Below any daemon's priority and above ordinary processes, since a busy computer would not slow real hardware.
_FIFO_PRIORITY = 5

_ConnectionHandler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class RigServer[AnyRig: SimulatedRig]:
    def __init__(self, rig: AnyRig, arm: ArmName) -> None:
        self.rig = rig
        self.force_sensor = NetFtEmulator()
        # Applied to each frame before it is encoded. Returning None drops the frame.
        self.frame_filter: Callable[[Image], Image | None] = lambda pixels: pixels
        # While this is false, the camera rejects new connections.
        self.plugged_in = True
        self.camera_clients: set[asyncio.StreamWriter] = set()
        self._servers: list[asyncio.Server] = []
        self.emulator: Mg400Emulator | MagicianEmulator
        if arm == "mg400":
            self.emulator = Mg400Emulator(rig.arm)
        else:
            from thigmo.tools.emulators import magician  # It needs the optional pydobot.

            self.emulator = magician.MagicianEmulator(rig.arm)

    async def start_servers(self) -> EmulatedHardware:
        """Listen on free loopback ports, or a pseudo-terminal, and return the config tables that point at them."""
        emulator = self.emulator
        sensor = self.rig.calibrate_sensor()
        camera = CameraConfig(f"http://{_HOST}:{await self._start_tcp_server(self._serve_camera)}/")
        if not isinstance(emulator, Mg400Emulator):
            from thigmo.tools.emulators.magician import BASE_X_MM, YAW_LIMIT_DEG

            self._serial_task = asyncio.create_task(emulator.serve())
            arm = ArmConfig(emulator.path, "magician")
            return EmulatedHardware(arm, camera, sensor, base_x_mm=BASE_X_MM, yaw_limit_deg=YAW_LIMIT_DEG)
        arm = ArmConfig(
            _HOST,
            dashboard_port=await self._start_tcp_server(partial(emulator.serve_commands, is_motion_port=False)),
            motion_port=await self._start_tcp_server(partial(emulator.serve_commands, is_motion_port=True)),
            feedback_port=await self._start_tcp_server(partial(_serve_subscriber, emulator.feedback_clients)),
        )
        return EmulatedHardware(arm, camera, sensor, force=await self._start_force_sensor())

    async def run(self, on_feedback: Callable[[float], None]) -> None:
        """Step the rig in real time until cancelled. `on_feedback` gets the monotonic time of each feedback period."""
        enable_fifo_scheduling(_FIFO_PRIORITY, inherited=False)
        rig, emulator = self.rig, self.emulator
        start_s = time.monotonic()
        feedback_due_s = 0.0
        while True:
            await asyncio.sleep(start_s + rig.time_s + STEP_S - time.monotonic())
            while start_s + rig.time_s + STEP_S <= time.monotonic():
                rig.step()
                if wrench := rig.read_wrench():
                    self.force_sensor.send(wrench)
            if rig.time_s >= feedback_due_s:
                feedback_due_s = rig.time_s + FEEDBACK_PERIOD_S - STEP_S / 2
                if isinstance(emulator, Mg400Emulator) and not emulator.fault_options.silent_feedback:
                    _broadcast(emulator.feedback_clients, emulator.build_feedback())
                on_feedback(start_s + rig.time_s)
            if (frame := rig.pop_frame()) and (pixels := self.frame_filter(frame.pixels)) is not None:
                _, jpeg = cv2.imencode(".jpg", pixels, _JPEG_OPTIONS)
                _broadcast(self.camera_clients, _MJPEG_PART % (jpeg.nbytes, jpeg.tobytes()))

    async def _start_force_sensor(self) -> ForceConfig | None:
        if self.rig.read_wrench() is None:
            return None
        transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(lambda: self.force_sensor, (_HOST, 0))
        _, rdt_port = transport.get_extra_info("sockname")
        http_port = await self._start_tcp_server(self.force_sensor.serve_settings)
        return ForceConfig(_HOST, rdt_port=rdt_port, http_port=http_port)

    async def _start_tcp_server(self, handler: _ConnectionHandler) -> int:
        """Return the port that the new server listens on."""
        server = await asyncio.start_server(handler, _HOST, 0)
        self._servers.append(server)
        _, port = server.sockets[0].getsockname()
        return int(port)

    async def _serve_camera(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self.plugged_in:
            writer.write(_MJPEG_HEADER)
            await _serve_subscriber(self.camera_clients, reader, writer)
        writer.close()


async def _serve_subscriber(
    subscribers: set[asyncio.StreamWriter], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Keep `writer` in `subscribers` until the client disconnects, and discard whatever the client sends."""
    subscribers.add(writer)
    with suppress(OSError):
        while await reader.read(4096):
            pass
    subscribers.discard(writer)
    writer.close()


def _broadcast(subscribers: set[asyncio.StreamWriter], data: bytes) -> None:
    for writer in subscribers:
        if not writer.is_closing() and writer.transport.get_write_buffer_size() < _MAX_BACKLOG_BYTES:
            writer.write(data)


async def main(spec: RigSpec) -> None:
    server = RigServer(EdgeFollowingRig(spec.course, spec.conditions, spec.seed, spec.yaw_deg), spec.arm)
    origin_x_mm, origin_y_mm = compute_shape_origin_mm(spec.course).tolist()
    print(msgspec.json.encode(await server.start_servers()).decode(), flush=True)

    def print_position(time_s: float) -> None:
        if spec.trace:
            pose = server.rig.sensor_pose
            print(time_s, pose.x_mm - origin_x_mm, pose.y_mm - origin_y_mm, flush=True)

    # A full garbage collection would take longer than the daemon's feedback deadline.
    gc.freeze()
    await server.run(print_position)


if __name__ == "__main__":
    cv2.setNumThreads(0)
    asyncio.run(main(msgspec.json.decode(sys.stdin.buffer.read(), type=RigSpec)))
