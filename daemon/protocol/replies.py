"""Replies, and the results of commands other than `status`. Keys are pinned as in `messages`."""

from collections.abc import Callable
from typing import Any, Self

from msgspec import UNSET, Struct, UnsetType, field

from thigmo.daemon.protocol.arrays import EncodedArray
from thigmo.daemon.protocol.codec import Message
from thigmo.daemon.protocol.messages import ForceFields, PoseFields, TouchFields, WrenchFields
from thigmo.realtime.config.following import Following
from thigmo.realtime.config.sensor import PinLayout
from thigmo.realtime.errors import CommandRejectedError

# One struct, or the merged fields of several.
CommandResult = Struct | Message
# Polled once per tick. It returns None until the command's result is known, and may raise `CommandRejectedError`.
PendingResult = Callable[[], CommandResult | None]


class ReplyError(Struct):
    code: str
    message: str


class Reply(Struct, omit_defaults=True):
    """A reply has `result` if `ok` is true, and `error` otherwise."""

    ok: bool
    result: Any = None
    error: ReplyError | None = None

    @classmethod
    def from_result(cls, result: CommandResult) -> Self:
        return cls(ok=True, result=result)

    @classmethod
    def from_error(cls, error: CommandRejectedError) -> Self:
        return cls(ok=False, error=ReplyError(error.code, str(error)))


class StateResult(Struct):
    """The state that a command led to."""

    state: str


class MotionIdentity(Struct):
    """The fields that the reply to every motion command adds to its result."""

    epoch: str
    motion_id: int
    motion_command: str | None


class LoopSettings(Struct):
    """The result of `set`, `load` and `deploy`, which is also part of `status`."""

    bundle: str | None
    pca: str | None
    regressor: str | None
    following: Following
    speed_is_default: bool


class TareResult(Struct):
    """The result of `tare` and `relight`."""

    offset: WrenchFields | None
    noise_n: float | None
    threshold_n: float | None


class UploadResult(Struct):
    received_bytes: int = field(name="bytes")


class ContourResult(Struct):
    """Rows of x, y and z. `outcome` is None while the lap is in progress."""

    points_mm: list[list[float]]
    outcome: str | None = field(name="ending")


class SnapshotResult(TouchFields, kw_only=True):
    """The latest frame. `robot` and `force` are interpolated to its capture time."""

    frame: int
    captured_s: float
    delay_s: float
    frame_error: str | None = field(name="problem")
    reference_difference: str | None = field(name="difference")
    age_ms: float
    image: EncodedArray | None
    robot: PoseFields | None
    force: ForceFields | None


class TapMeasurement(Struct, kw_only=True):
    identity: float | str | None = field(name="what")
    location: float | None = field(name="where")
    novelty: float | None
    touched: bool
    robot: PoseFields


class TapSummary(Struct, kw_only=True):
    """The fields that the result of `tap` adds to its last `TapMeasurement`. The last two are only sent with `raw`."""

    depth_mm: float
    fixation: float | None
    fixated: bool | None
    earlier: list[TapMeasurement]
    series: EncodedArray | UnsetType | None = UNSET
    pins: PinLayout | UnsetType | None = UNSET
