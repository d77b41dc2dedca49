"""Reads and validates the daemon's TOML config. docs/config.md describes every key."""

import hashlib
import json
import os
import tomllib
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from thigmo.daemon.config.calibration import Calibration
from thigmo.daemon.config.schema import MODEL_KINDS, ArmConfig, Config, Text
from thigmo.daemon.devices.drivers import find_arm_driver, validate_drivers
from thigmo.models.io.files import read_settings
from thigmo.models.io.schema_validation import validate
from thigmo.realtime.config.constraints import StrictStruct
from thigmo.realtime.config.following import Following
from thigmo.realtime.config.limits import Limits
from thigmo.realtime.config.sensor_profiles import PROFILES, ProfileName
from thigmo.realtime.controllers.registry import CONTROLLERS
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.sensing.registry import BACKENDS


class _DefaultSources(StrictStruct, frozen=True):
    """The top-level keys that supply defaults to other tables, and so are validated first."""

    sensor: ProfileName | None = None
    calibration: Text | None = None


def read_config(path: Path) -> Config:
    """Return the config in the TOML file at `path`, with its paths made absolute.

    The file's values override those of its calibration, which override those of its sensor profile.
    """
    resolve = partial(_resolve_path, path.parent)
    config = read_settings(path, partial(_parse_config, path.parent))
    paths = {key: resolve(name) for key in (*MODEL_KINDS, "state_dir") if (name := getattr(config, key))}
    replay = config.replay and replace(config.replay, images=resolve(config.replay.images))
    endpoints = replace(
        config.endpoints,
        secret_key=config.endpoints.secret_key and resolve(config.endpoints.secret_key),
        allowed_keys=tuple(map(resolve, config.endpoints.allowed_keys)),
    )
    return replace(config, replay=replay, endpoints=endpoints, **paths)


def read_arm_config(path: Path) -> ArmConfig | None:
    """Return only the [arm] table at `path`, so that an error in another table cannot prevent stopping the arm."""
    return read_settings(path, lambda text: validate({"arm": tomllib.loads(text).get("arm")}, Config)).arm


def read_calibration(path: Path) -> Calibration | None:
    """Return the calibration at `path`, or None if the file does not exist because the rig is not yet calibrated."""
    return read_settings(path, lambda text: validate(json.loads(text), Calibration)) if path.exists() else None


def get_state_directory(config: Config) -> Path:
    """Return the directory for deployed bundles, contours and faults. By default, each command endpoint has its own."""
    if directory := config.state_dir or os.environ.get("STATE_DIRECTORY"):
        return Path(directory)
    endpoint = config.endpoints.commands
    name = hashlib.sha256(os.fsencode(endpoint)).hexdigest()[:12] if endpoint else "default"
    # Unlike `Path.expanduser`, this does not raise for a user with no home directory.
    state_home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(state_home, "thigmo", name)


def validate_config(config: Config) -> None:
    """Raise `ThigmoError` if the tables of `config` are inconsistent. Call it after applying command-line options."""
    if (config.camera is None) == (config.replay is None):
        raise ThigmoError("give one source of frames: --sim, --replay IMAGES, or [camera] or [replay] in --config")
    if config.arm and config.replay:
        raise ThigmoError("[arm] cannot be combined with [replay]: recorded frames must never steer an arm")
    if config.arm and not config.setup:
        raise ThigmoError(f"[arm] needs the key sensor, above the first table: one of {', '.join(PROFILES)}")
    if config.arm and config.limits and (config.force is None) != (config.limits.max_force_n is None):
        raise ThigmoError("with an arm, give both [force] and limits.max_force_n, or neither")
    validate_drivers(config.arm, config.force)
    check_following(apply_driver_speed(config.following, get_driver_speed(config)), config.limits)


def get_driver_speed(config: Config) -> float | None:
    """Return the default lap speed in mm/s of the driver in `config.arm`, or None if it has none."""
    return find_arm_driver(config.arm).following_speed_mm_s if config.arm else None


def apply_driver_speed(following: Following, driver_speed_mm_s: float | None) -> Following:
    """Return `following` with `driver_speed_mm_s`, if it sets no speed and its controller's default is higher."""
    if driver_speed_mm_s and following.speed_mm_s is None and driver_speed_mm_s < following.top_speed_mm_s:
        return replace(following, speed_mm_s=driver_speed_mm_s)
    return following


def check_following(following: Following, limits: Limits | None) -> None:
    """Raise `ThigmoError` if the speed or the indentation of `following` exceeds `limits`."""
    if limits is None:
        return
    if following.top_speed_mm_s > limits.max_speed_mm_s:
        raise ThigmoError(
            f"following.speed_mm_s must be at most limits.max_speed_mm_s, {limits.max_speed_mm_s:g}, "
            f"but it is {following.top_speed_mm_s:g}"
        )
    if following.indentation_mm is not None and following.indentation_mm >= limits.max_indentation_mm:
        raise ThigmoError(
            f"following.indentation_mm must be below limits.max_indentation_mm, {limits.max_indentation_mm:g}, "
            f"but it is {following.indentation_mm:g}"
        )


def _resolve_path(directory: Path, name: str) -> str:
    return str((directory / Path(name).expanduser()).absolute())


def _parse_config(directory: Path, text: str) -> Config:
    tables = tomllib.loads(text)
    sources = validate(
        {key: tables[key] for key in _DefaultSources.__struct_fields__ if key in tables}, _DefaultSources
    )
    if "calibration_path" in tables:
        raise ThigmoError("calibration_path is not a key; use calibration")
    calibration_path = _resolve_path(directory, tables.pop("calibration")) if sources.calibration else None
    calibration = read_calibration(Path(calibration_path)) if calibration_path else None
    if calibration and calibration.profile != sources.sensor:
        raise ThigmoError(f"{sources.calibration} is for sensor = {calibration.profile!r}; calibrate again")

    for name, defaults in _build_defaults(sources.sensor, calibration, tables.get("camera")).items():
        if isinstance(table := tables.get(name, {}), dict):
            tables[name] = defaults | table
    config = replace(validate(tables, Config), calibration=calibration, calibration_path=calibration_path)
    following = config.following
    CONTROLLERS.check_name(following.controller_name, plugins=(following.controller,))
    BACKENDS.check_name(following.backend, plugins=(following.backend,))
    # Without a workspace the arm can only be jogged. With one, it would follow with the default mounting and delay.
    if calibration_path and not calibration and config.arm and config.limits and config.limits.has_workspace:
        raise ThigmoError(
            f"calibration = {sources.calibration!r}, but {calibration_path} does not exist. Correct the path; "
            "or to calibrate, remove limits.workspace until the file exists"
        )
    return config


def _build_defaults(
    profile_name: ProfileName | None, calibration: Calibration | None, camera_table: object
) -> dict[str, dict[str, Any]]:
    """Return the default values of each table. `camera_table` is the file's [camera] table, if it has one."""
    if profile_name is None:
        return {}
    profile = PROFILES[profile_name]
    tables: dict[str, dict[str, Any]] = {"limits": profile.get_limit_defaults()}
    if isinstance(camera_table, dict):
        tables["camera"] = profile.get_camera_defaults(camera_table)
        if calibration:
            tables["camera"]["delay_s"] = calibration.delay_s
    if calibration:
        tables["limits"]["workspace"] = to_builtins(calibration.workspace)
        tables["mounting"] = to_builtins(calibration.mounting)
    return tables
