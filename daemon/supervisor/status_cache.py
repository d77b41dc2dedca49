"""The latest reports of the loop process, from which `status` is answered without a round trip to that process."""

import msgspec

from thigmo.daemon.protocol.codec import Message, to_message
from thigmo.daemon.protocol.epoch import generate_epoch
from thigmo.daemon.protocol.messages import FaultFields, Tick
from thigmo.daemon.protocol.replies import LoopSettings
from thigmo.daemon.protocol.status import ConfigStatus, DeviceHealth, LoopInfo, LoopStatus, SupervisorStatus
from thigmo.realtime.state_machine import State
from thigmo.realtime.types import Outcome


class StatusCache:
    """The parts of `status`. All but the config's are None until the first loop process has reported them."""

    def __init__(self, config: ConfigStatus) -> None:
        self.config = config
        self.loop: LoopStatus | None = None
        self.info: LoopInfo | None = None
        self.settings: LoopSettings | None = None
        self.health: DeviceHealth | None = None
        self._tick_count = 0

    def on_tick(self, tick: Tick) -> None:
        self.loop = msgspec.convert(tick, LoopStatus, from_attributes=True)
        self._tick_count = tick.seq + 1

    def mark_loop_lost(self, fault: FaultFields) -> None:
        """Report `fault` under a new epoch. The counters are kept, and the measurements, now stale, are cleared."""
        assert self.loop
        self.loop = LoopStatus(
            state=State.FAULT.label,
            fault=fault,
            outcome=Outcome.FAULT,
            epoch=generate_epoch(),
            missed=self.loop.missed,
            dropped=self.loop.dropped,
            travelled_mm=self.loop.travelled_mm,
            depth_offset_mm=self.loop.depth_offset_mm,
            motion_id=self.loop.motion_id,
            motion_command=self.loop.motion_command,
        )

    def renew_epoch(self) -> None:
        """Replace the epoch, for a `stop` that arrives while no loop process is running."""
        assert self.loop
        self.loop.epoch = generate_epoch()

    def build_status(
        self, contour_file: str | None = None, fault_file: str | None = None, loop_pid: int | None = None
    ) -> Message:
        """Return the result of `status`, with the supervisor's own fields as given."""
        supervisor = SupervisorStatus(
            tick_count=self._tick_count, contour_file=contour_file, fault_file=fault_file, loop_pid=loop_pid
        )
        parts = (self.loop, self.config, self.info, self.settings, self.health, supervisor)
        return to_message(*(part for part in parts if part is not None))
