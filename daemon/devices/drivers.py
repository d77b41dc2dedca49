"""The interfaces of arm, camera and force sensor drivers, and the lookup of a driver by its name in the config.

docs/drivers.md explains how to write one. Methods run on worker threads and may block, unless they say otherwise.
"""

import time
from abc import ABC, abstractmethod
from contextlib import closing
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from thigmo.daemon.config.schema import ArmConfig, CameraConfig, ForceConfig
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.registry import Registry
from thigmo.realtime.types import ForceReading, Pose

if TYPE_CHECKING:
    from thigmo.realtime.array_types import Image

_IDLE_POLL_INTERVAL_S = 0.1


class DeviceError(ThigmoError):
    """A device failure. The operator reads its message, which should name the cause and the fix."""


class Report(NamedTuple):
    """One measurement of an arm. `moving` is true from a `send` until the arm is at rest. `problem` stops the arm."""

    pose: Pose
    moving: bool
    problem: str | None = None


class ArmDriver(ABC):
    """A robot arm. `listen`, `send` and `halt` each run on their own thread, and may run concurrently."""

    # The motion command in use, which `status` reports as `arm_method`.
    method = "unstated"
    # A lower default lap speed, for an arm that cannot follow at the controllers' defaults.
    following_speed_mm_s: float | None = None
    # The highest `arm.move_rate_hz` that the arm accepts, if it has a limit.
    max_move_rate_hz: float | None = None

    @abstractmethod
    def __init__(self, config: ArmConfig) -> None:
        """Connect to `config.address` without changing the arm's state."""

    @abstractmethod
    def prepare(self, clear_alarm: bool) -> None:
        """Empty the arm's queue and then enable it, without moving it. Clear alarms only if `clear_alarm`."""

    @abstractmethod
    def listen(self) -> Report:
        """Wait for the next measurement, for at most 1 s, and return it."""

    @abstractmethod
    def send(self, goal: Pose) -> bool:
        """Start a linear move to `goal` and return True, or return False if the arm's queue is full."""

    @abstractmethod
    def halt(self) -> None:
        """Stop immediately and empty the arm's queue."""

    @abstractmethod
    def close(self) -> None:
        """Disconnect."""

    def out_of_reach(self, goal: Pose, start: Pose) -> str | None:
        """Return the reason that the arm cannot move from `start` to `goal`, or None. Must not block."""
        return None

    @classmethod
    def identify(cls, config: ArmConfig) -> str:
        """Return an ID that is equal for all addresses of one arm. The daemon locks it to exclude other daemons."""
        return config.address

    @classmethod
    def stop(cls, config: ArmConfig) -> None:
        """Halt the arm over a new connection. Called when the process that held the connection has died."""
        with closing(cls(config)) as arm:
            arm.halt()


class CameraDriver(ABC):
    """A tactile sensor's camera. After any exception the daemon closes the driver and creates a new one."""

    @abstractmethod
    def __init__(self, config: CameraConfig, size_px: tuple[int, int]) -> None:
        """Open `config.source` with the frame width and height `size_px`."""

    @abstractmethod
    def read(self) -> tuple[Image, float | None]:
        """Wait for a frame. Return a new grayscale or BGR uint8 array, and its `time.monotonic()` stamp or None."""

    @abstractmethod
    def close(self) -> None:
        """Release the camera."""

    def settings(self) -> dict[str, float | str]:
        """Return the settings as read back from the device, for `status`."""
        return {}


class ForceDriver(ABC):
    """A force/torque sensor. After any exception the daemon closes the driver and creates a new one.

    `read` runs in the control loop and `poll` on a worker thread, so they may run concurrently.
    """

    # What error messages call the device.
    device_name = "force sensor"

    @abstractmethod
    def __init__(self, config: ForceConfig) -> None:
        """Connect to `config.address` and start measuring."""

    @abstractmethod
    def read(self, now_s: float) -> ForceReading | None:
        """Return the untared reading in N and N·m, or None if there is no new one. Must not block.

        It is called on every tick. `now_s` and the reading's `time_s` are `time.monotonic()` values.
        """

    @abstractmethod
    def close(self) -> None:
        """Disconnect."""

    def poll(self) -> None:
        """Do any blocking I/O, such as receiving a sample. It is called repeatedly, and should return within 0.5 s."""
        time.sleep(_IDLE_POLL_INTERVAL_S)


_ARM_DRIVERS = Registry[ArmDriver](
    "arm.driver",
    f"{__name__}:ArmDriver",
    {"mg400": "thigmo.daemon.devices.dobot.mg400:Mg400", "magician": "thigmo.daemon.devices.dobot.magician:Magician"},
)
_CAMERA_DRIVERS = Registry[CameraDriver](
    "camera.driver", f"{__name__}:CameraDriver", {"opencv": "thigmo.daemon.devices.cameras.opencv:OpenCvCamera"}
)
_FORCE_DRIVERS = Registry[ForceDriver](
    "force.driver", f"{__name__}:ForceDriver", {"netft": "thigmo.daemon.devices.force.netft:NetFt"}
)


def find_arm_driver(config: ArmConfig) -> type[ArmDriver]:
    """Import and return the class that `config.driver` names. Raise `ThigmoError` if it is no `ArmDriver`."""
    if config.driver == "magician" and not find_spec("pydobot"):
        raise ThigmoError('the driver magician needs pydobot; in a checkout of thigmo, run pip install ".[magician]"')
    return _ARM_DRIVERS.load(config.driver)


def find_camera_driver(config: CameraConfig) -> type[CameraDriver]:
    """Import and return the class that `config.driver` names. Raise `ThigmoError` if it is no `CameraDriver`."""
    return _CAMERA_DRIVERS.load(config.driver)


def find_force_driver(config: ForceConfig) -> type[ForceDriver]:
    """Import and return the class that `config.driver` names. Raise `ThigmoError` if it is no `ForceDriver`."""
    return _FORCE_DRIVERS.load(config.driver)


def validate_drivers(arm: ArmConfig | None, force: ForceConfig | None) -> None:
    """Raise `ThigmoError` if a driver of the `arm` or `force` table cannot be loaded, or its limits are exceeded."""
    if force:
        find_force_driver(force)
    if arm and (max_rate_hz := find_arm_driver(arm).max_move_rate_hz) and arm.move_rate_hz > max_rate_hz:
        raise ThigmoError(
            f"arm.move_rate_hz is {arm.move_rate_hz:g}, but the driver {arm.driver} allows at most {max_rate_hz:g}"
        )


def describe_error(error: Exception) -> str:
    """Return the operator's message for `error`, which from a user's driver can be of any type."""
    return str(error) if isinstance(error, ThigmoError) else f"the driver raised {error!r}"


def stop_arm(config: ArmConfig) -> None:
    """Halt the arm of `config` over a new connection. Raise `DeviceError` on any failure."""
    try:
        find_arm_driver(config).stop(config)
    except Exception as error:
        raise DeviceError(
            f"could not stop the arm; press its emergency stop if it moves: {describe_error(error)}"
        ) from error
