"""Faults that can be injected into an emulated arm. Each has been reported for a real arm, or is plausible."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from thigmo.realtime.types import Pose

_SPLIT_REPLY_INTERVAL_S = 0.001
_NO_OFFSET = Pose(0.0, 0.0, 0.0, 0.0)


@dataclass
class FaultOptions:
    # Both arms.
    split_replies: bool = False
    reply_delay_s: float = 0.0
    silent_feedback: bool = False
    ignores_moves: bool = False
    # MG400 only.
    servo: Literal["absent", "present", "ignored"] = "absent"
    tcp_mode_off: bool = False
    old_firmware: bool = False
    enable_delay_s: float = 0.0
    hand_drag: bool = False
    needs_three_ports: bool = False
    stray_semicolon: bool = False
    rejects_enable: bool = False
    no_error_id: bool = False
    # Added to the reported pose, as by a user or tool frame that stays selected.
    feedback_offset: Pose = _NO_OFFSET
    user_frame_index: int = 0
    tool_frame_index: int = 0
    # Magician only.
    line_noise: bool = False
    index_restarts: bool = False

    async def send_reply(self, reply: bytes, write: Callable[[bytes], object]) -> None:
        """Pass `reply` to `write`, late if `reply_delay_s` is set, and in three fragments if `split_replies` is."""
        if self.reply_delay_s:
            await asyncio.sleep(self.reply_delay_s)
        if self.split_replies:
            for fragment in (reply[:1], reply[1:-1]):
                write(fragment)
                await asyncio.sleep(_SPLIT_REPLY_INTERVAL_S)
            reply = reply[-1:]
        write(reply)
