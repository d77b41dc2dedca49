"""The parts of the result of `status`, grouped by their source. On the wire, their fields form one map."""

from typing import Any, Self

from msgspec import Struct, field

from thigmo.daemon.config.calibration import ReferenceEdge
from thigmo.daemon.config.schema import Config
from thigmo.daemon.protocol.codec import Message, to_message
from thigmo.daemon.protocol.messages import ContactFields, FaultFields, ForceFields, PinFields, PoseFields
from thigmo.daemon.system.realtime_features import FeatureStatus
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.config.sensor import Preprocessing

# This increases only if a key or value is removed or changes its meaning. New commands and keys do not change it.
PROTOCOL_VERSION = 1


class LoopStatus(Struct, kw_only=True):
    """The fields that come from the latest `Tick`. Those with a default are None while the loop process is down."""

    state: str
    fault: FaultFields | None
    outcome: str | None
    epoch: str
    missed: int
    dropped: int
    travelled_mm: float
    depth_offset_mm: float | None
    motion_id: int
    motion_command: str | None
    phase: str | None = None
    frame: int | None = None
    robot: PoseFields | None = None
    setpoint: PoseFields | None = None
    raw_indentation_mm: float | None = field(default=None, name="pressed_mm")
    pins: PinFields | None = None
    contact: ContactFields | None = None
    force: ForceFields | None = None
    y_mm: float | None = None
    rz_deg: float | None = None
    indentation_mm: float | None = None
    confidence: float | None = None
    max_depth_mm: float | None = field(default=None, name="deepest_mm")


class SensorStatus(Struct):
    profile: str | None
    preprocessing: Preprocessing


class ConfigStatus(Struct, kw_only=True):
    """The fields that are fixed when the daemon starts."""

    force_sensor: str | None
    rate_hz: float
    # The fields of `Limits`, except that `workspace` is None until the rig has one.
    limits: Message | None
    mounting: Mounting
    sensor: SensorStatus | None
    sensor_profile: str | None
    calibration_path: str | None
    reference_edge: ReferenceEdge | None
    arm: str | None
    endpoints: dict[str, str]

    @classmethod
    def from_config(cls, config: Config, arm: str | None, endpoints: dict[str, str]) -> Self:
        """`arm` is the driver and address for display, and `endpoints` are the bound endpoints by name."""
        limits = None
        if config.limits:
            limits = to_message(config.limits)
            if not config.limits.has_workspace:
                limits["workspace"] = None
        setup = config.setup
        return cls(
            force_sensor=config.force.address if config.force else None,
            rate_hz=config.loop.rate_hz,
            limits=limits,
            mounting=config.mounting,
            sensor=SensorStatus(config.sensor, setup.sensor.preprocessing) if setup else None,
            sensor_profile=config.sensor,
            calibration_path=config.calibration_path,
            reference_edge=config.calibration.edge if config.calibration else None,
            arm=arm,
            endpoints=endpoints,
        )


class LoopInfo(Struct):
    """The fields that are fixed when a loop process starts. `realtime` is the text form of `realtime_details`."""

    source: str
    realtime: dict[str, str]
    realtime_details: dict[str, FeatureStatus]

    @classmethod
    def from_features(cls, source: str, features: dict[str, FeatureStatus]) -> Self:
        """`source` describes the source of frames, and `features` holds each real-time feature by name."""
        return cls(source, {name: feature.describe() for name, feature in features.items()}, features)


class DeviceHealth(Struct, kw_only=True):
    """The condition of each device and model. Programs branch on `error_codes`; `error_messages` are for display."""

    camera: dict[str, Any] | None
    arm_method: str | None
    error_messages: dict[str, str | None] = field(name="problems")
    error_codes: dict[str, str | None] = field(name="problem_codes")


class SupervisorStatus(Struct, kw_only=True):
    tick_count: int = field(name="ticks")
    contour_file: str | None = None
    fault_file: str | None = None
    loop_pid: int | None = None
    protocol_version: int = PROTOCOL_VERSION
