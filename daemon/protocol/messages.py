"""The published messages: `tick`, `input`, `setup` and `preview`. docs/protocol.md describes each field.

These structs define both the wire format and the schemas of recordings. A field's key is its attribute name unless
`field(name=...)` pins another, so pin the key before renaming an attribute. Add new fields at the end, because the
columns of `thigmo export` follow the order of `Tick`.
"""

from enum import StrEnum
from typing import Any, TypedDict

from msgspec import Struct, field

from thigmo.daemon.config.calibration import ReferenceEdge
from thigmo.daemon.protocol.arrays import EncodedArray
from thigmo.realtime.config.following import Following
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.config.setup import Setup
from thigmo.realtime.types import Wrench


class Topic(StrEnum):
    TICK = "tick"
    INPUT = "input"
    SETUP = "setup"
    PREVIEW = "preview"


class PoseFields(Struct, gc=False):
    x_mm: float
    y_mm: float
    z_mm: float
    r_deg: float


class VelocityTelemetry(Struct, gc=False):
    x_mm_s: float
    y_mm_s: float
    z_mm_s: float
    r_deg_s: float


class FaultFields(Struct, frozen=True, gc=False):
    code: str
    message: str


class EdgeFields(Struct, gc=False):
    x_mm: float
    y_mm: float
    z_mm: float
    inward_deg: float
    turn_deg: float
    ahead_mm: float
    confidence: float = field(name="trust")
    age_s: float


class ContourProgress(Struct, gc=False):
    """The number of points in the measured contour, and the position of the latest one."""

    point_count: int = field(name="points")
    x_mm: float
    y_mm: float
    z_mm: float


class PidTermFields(Struct, gc=False):
    p: float
    i: float
    d: float


class PidFields(Struct, gc=False):
    offset: PidTermFields
    angle: PidTermFields
    indentation: PidTermFields


class PinFields(Struct):
    """The PCA model's result for one frame. `identity` is text if the model was fitted to named classes."""

    matched_count: int = field(name="found")
    identity: float | str | None = field(default=None, name="what")
    location: float | None = field(default=None, name="where")
    novelty: float | None = None
    components: list[float] | None = None


class ContactFields(TypedDict, total=False):
    """A regressor's outputs. A regressor may be trained on a subset of the channels."""

    p_x_mm: float
    p_y_mm: float
    p_z_mm: float
    f_x_n: float
    f_y_n: float
    f_z_n: float


class WrenchFields(Struct, gc=False):
    x_n: float
    y_n: float
    z_n: float
    x_nm: float
    y_nm: float
    z_nm: float


class ForceFields(WrenchFields, gc=False):
    threshold_n: float | None
    touching: bool


class TouchFields(Struct, kw_only=True):
    """The measurements from the latest frame, which a tick, a status and a snapshot all include."""

    y_mm: float | None = None
    rz_deg: float | None = None
    indentation_mm: float | None = None
    confidence: float | None = None
    max_depth_mm: float | None = field(default=None, name="deepest_mm")
    raw_indentation_mm: float | None = field(default=None, name="pressed_mm")
    pins: PinFields | None = None
    contact: ContactFields | None = None


class Tick(Struct, kw_only=True):
    """The result of one cycle of the control loop."""

    seq: int
    time: float
    state_id: int
    frame: int | None
    y_mm: float | None
    rz_deg: float | None
    indentation_mm: float | None
    confidence: float | None
    max_depth_mm: float | None = field(name="deepest_mm")
    raw_indentation_mm: float | None = field(name="pressed_mm")
    travelled_mm: float
    depth_offset_mm: float | None
    compute_ms: float = 0.0
    latency_ms: float | None = None
    lateness_ms: float = 0.0
    missed: int = 0
    dropped: int = 0
    state: str
    phase: str | None
    outcome: str | None
    image: str | None
    epoch: str
    fault: FaultFields | None
    robot: PoseFields | None
    setpoint: PoseFields | None
    requested: VelocityTelemetry
    applied: VelocityTelemetry | None
    edge: EdgeFields | None
    contour: ContourProgress | None
    pid: PidFields
    pins: PinFields | None
    contact: ContactFields | None
    force: ForceFields | None
    motion_id: int
    motion_command: str | None
    pending_fault: FaultFields | None
    lap_outcome: str | None = field(name="lap_ending")
    frame_error: str | None = field(name="frame_problem")


class ArmInput(Struct, gc=False):
    """An arm reading. `pose` is the wrist's."""

    time_s: float
    pose: PoseFields
    moving: bool
    error_message: str | None = field(name="problem")


class ForceInput(Struct, gc=False):
    """A force reading before the tare."""

    time_s: float
    wrench: Wrench | None
    saturated: bool
    error_message: str | None = field(name="problem")


class FrameSummaryFields(Struct, gc=False):
    """The input of the raw-image checks. `tactile` is None if it is the same image as `Input.tactile`."""

    fingerprint: int
    size_px: tuple[int, int]
    cell_intensities: EncodedArray | None = field(name="shades")
    tactile: EncodedArray | None


class ExecutedCommand(Struct):
    name: str
    fields: dict[str, Any]
    client_id: bytes = field(name="client")


class AdjustableSettings(Struct):
    """The settings that commands can change, which a replay needs if its recording began after those commands."""

    depth_offset_mm: float | None
    following: Following
    tare: Wrench | None


class Input(Struct, kw_only=True):
    """Everything that one cycle of the control loop read, so that `thigmo replay` can repeat the cycle."""

    seq: int
    time: float
    now_s: float
    heartbeat_s: float
    overrun_s: float
    frame: int | None
    captured_s: float | None
    delay_s: float | None
    new_frame: bool
    arm: ArmInput | None
    force: ForceInput | None
    tactile: EncodedArray | None
    frame_summary: FrameSummaryFields | None = field(name="glance")
    commands: list[ExecutedCommand]
    settings_before_commands: AdjustableSettings | None = field(name="before")


class SetupMessage(Struct, kw_only=True):
    """Everything that a replay needs besides each cycle's `Input`."""

    depth_offset_mm: float | None
    guard_version: int
    unverified_reference_z_mm: float | None
    bundle: str | None
    pca: str | None
    regressor: str | None
    bundle_sha256: str | None
    pca_sha256: str | None
    setup: Setup | None
    reference_edge: ReferenceEdge | None
    bundle_preprocessing: Preprocessing | None = field(name="view")
    following: Following


class Preview(Struct, kw_only=True):
    """Images for display."""

    seq: int
    time: float
    frame: int | None
    camera: EncodedArray | None
    tactile: EncodedArray | None
    depth_mm: EncodedArray | None
    saliency: EncodedArray | None
