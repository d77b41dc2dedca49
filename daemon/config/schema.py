"""The tables of the daemon's TOML config. Attribute names are its keys, which docs/config.md describes."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from thigmo.daemon.config.calibration import Calibration
from thigmo.daemon.devices.dobot.config import DobotKeys
from thigmo.realtime.config.constraints import StrictStruct
from thigmo.realtime.config.following import Following
from thigmo.realtime.config.limits import Limits
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.config.sensor_profiles import PROFILES, ProfileName
from thigmo.realtime.config.setup import Setup

# The kinds of model that the loop process loads from files, at start-up or on a `load` command.
MODEL_KINDS = ("bundle", "pca", "regressor")
Text = Annotated[str, Meta(min_length=1, max_length=4096)]
Port = Annotated[int, Meta(ge=1, le=65535)]
# A raw V4L2 control value, or None to leave the camera's own setting.
CameraControl = Annotated[int, Meta(ge=0, le=2**20)] | None


class LoopConfig(StrictStruct, frozen=True):
    rate_hz: Annotated[float, Meta(ge=50, le=1000)] = 250.0
    priority: Annotated[int, Meta(ge=0, le=98)] = 50
    cpu: Annotated[int, Meta(ge=0, le=4095)] | None = None


class CameraConfig(StrictStruct, frozen=True):
    source: Annotated[int, Meta(ge=0, le=255)] | Text
    driver: Text = "opencv"
    delay_s: Annotated[float, Meta(ge=0, le=1)] = 0.0
    fps: Annotated[float, Meta(ge=1, le=1000)] | None = None
    fourcc: Annotated[str, Meta(min_length=4, max_length=4)] | None = None
    exposure: CameraControl = None
    gain: CameraControl = None
    white_balance_k: CameraControl = None
    focus: CameraControl = None
    zoom: CameraControl = None
    options: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies the default)


class ReplayConfig(StrictStruct, frozen=True):
    images: Text
    fps: Annotated[float, Meta(ge=0.1, le=1000)] | None = None


class ArmConfig(DobotKeys, frozen=True):
    """The keys that all arm drivers share, and the Dobots' own. Any other driver's keys belong in `options`."""

    # A host name, or the path of a serial port.
    address: Text
    driver: Text = "mg400"
    # The driver's `max_move_rate_hz` may set a lower maximum.
    move_rate_hz: Annotated[float, Meta(ge=5, le=1000)] = 25.0
    options: dict[str, Any] = {}  # noqa: RUF012


class ForceConfig(StrictStruct, frozen=True):
    address: Text
    rdt_port: Port = 49152
    http_port: Port = 80
    driver: Text = "netft"
    options: dict[str, Any] = {}  # noqa: RUF012


class EndpointConfig(StrictStruct, frozen=True):
    commands: Text | None = None
    telemetry: Text | None = None
    images: Text | None = None
    secret_key: Text | None = None
    allowed_keys: tuple[Text, ...] = ()


class Config(StrictStruct, frozen=True):
    format_version: Literal[1] = 1
    bundle: Text | None = None
    pca: Text | None = None
    regressor: Text | None = None
    state_dir: Text | None = None
    sensor: ProfileName | None = None
    # In the TOML file this is a path, which `read_config` replaces with that file's content.
    calibration: Calibration | None = None
    # That path, made absolute, whether or not the file exists yet. It is not a key of the file.
    calibration_path: Text | None = None
    loop: LoopConfig = LoopConfig()
    camera: CameraConfig | None = None
    replay: ReplayConfig | None = None
    arm: ArmConfig | None = None
    force: ForceConfig | None = None
    limits: Limits | None = None
    following: Following = Following()
    mounting: Mounting = Mounting()
    endpoints: EndpointConfig = EndpointConfig()
    # The custom controllers, back ends and tasks that clients may select, each as "package.module:Class".
    plugins: tuple[Text, ...] = ()

    @property
    def setup(self) -> Setup | None:
        """The settings that the control loop needs to move an arm, or None if the daemon only perceives."""
        if not (self.arm and self.limits and self.sensor):
            return None
        return Setup(self.limits, self.mounting, (self.calibration or PROFILES[self.sensor]).sensor)
