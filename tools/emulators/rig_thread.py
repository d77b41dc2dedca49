"""Runs a `RigServer` on a thread, so that the calling process can read the ground truth and inject faults."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Collection
from typing import NamedTuple

from thigmo.models.sim.rigs.base import SimulatedRig
from thigmo.realtime.types import Pose
from thigmo.tools.emulators.defaults import ArmName
from thigmo.tools.emulators.rig_server import RigServer

_TRACE_LENGTH = 4000
_CALL_TIMEOUT_S = 10.0


class TracedPose(NamedTuple):
    """The sensor's true pose at a monotonic time."""

    time_s: float
    pose: Pose


class RigThread[AnyRig: SimulatedRig](RigServer[AnyRig]):
    """`hardware` holds the config tables that point at the rig, and `trace` its latest poses."""

    def __init__(self, rig: AnyRig, arm: ArmName = "mg400") -> None:
        super().__init__(rig, arm)
        self.trace: deque[TracedPose] = deque(maxlen=_TRACE_LENGTH)
        self._event_loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._event_loop.run_forever, daemon=True)
        self._thread.start()
        self.hardware = asyncio.run_coroutine_threadsafe(self.start_servers(), self._event_loop).result()
        simulation = self.run(lambda time_s: self.trace.append(TracedPose(time_s, rig.sensor_pose)))
        self._simulation_future = asyncio.run_coroutine_threadsafe(simulation, self._event_loop)

    def call[T](self, function: Callable[..., T], *arguments: object) -> T:
        """Call `function` with `arguments` on the rig's thread, between two steps, and return its result."""

        async def run() -> T:
            return function(*arguments)

        return asyncio.run_coroutine_threadsafe(run(), self._event_loop).result(_CALL_TIMEOUT_S)

    def disconnect_clients(self, *client_sets: Collection[asyncio.StreamWriter]) -> None:
        """Close every connection in `client_sets`, such as `camera_clients`."""
        for clients in client_sets:
            for writer in [*clients]:
                self.call(writer.close)

    def close(self) -> None:
        """Close the servers and end the thread."""

        async def cancel_tasks() -> None:
            self.force_sensor.close()
            for server in self._servers:
                server.close()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(cancel_tasks(), self._event_loop).result(_CALL_TIMEOUT_S)
        self._event_loop.call_soon_threadsafe(self._event_loop.stop)
        self._thread.join()
        self._event_loop.close()
