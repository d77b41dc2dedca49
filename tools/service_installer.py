"""Installs the service's files where systemd and udev read them."""

import os
import re
import subprocess
import sys
from importlib import resources
from pathlib import Path
from typing import Any

from thigmo.models.io.outputs import Outputs
from thigmo.realtime.errors import ThigmoError

_CONFIG_NAME = "thigmo.toml"
# For each file in the package thigmo.systemd, its destination relative to the root directory.
_DESTINATIONS = {
    "thigmo.service": "etc/systemd/system/thigmo.service",
    "thigmo.sysusers": "etc/sysusers.d/thigmo.conf",
    "70-thigmo.rules": "etc/udev/rules.d/70-thigmo.rules",
    _CONFIG_NAME: "etc/thigmo/thigmo.toml",
}
# The path in the packaged unit, which is replaced by that of the running installation.
_DEFAULT_EXECUTABLE = "/opt/thigmo/bin/thigmo"
# The unit's ProtectHome and PrivateTmp hide these from the service.
_HIDDEN_DIRECTORIES = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")
_ACTIVATION_COMMANDS = (
    ("systemd-sysusers", "thigmo.conf"),
    ("systemctl", "daemon-reload"),
    ("udevadm", "control", "--reload"),
    ("udevadm", "trigger", "--subsystem-match=tty", "--subsystem-match=video4linux", "--subsystem-match=usb"),
)


def install_service(root: Path, force: bool) -> dict[str, Any]:
    """Write the service's files under `root`, and return their paths and the next step.

    An edited file is replaced only with `force`, and an existing config never is. If `root` is /, systemd and udev
    reload their files. The service is not started, because the config has no arm address yet.
    """
    executable = Path(sys.executable).with_name("thigmo")
    is_live_system = root.resolve() == Path("/")
    if not re.fullmatch(r"[\w./+-]+", str(executable), re.ASCII):
        raise ThigmoError(
            f"a unit cannot name {executable}: the path may hold only letters, digits and _./+-; "
            "install thigmo in /opt/thigmo"
        )
    if is_live_system:
        require_visible_to_service(executable, executable.with_name("python").resolve(), Path(__file__).resolve())
        if os.geteuid() != 0:
            raise ThigmoError(f"this needs root: sudo {executable} service install")
    config_path = root / _DESTINATIONS[_CONFIG_NAME]
    paths = {name: root / destination for name, destination in _DESTINATIONS.items()}
    if config_path.exists():
        del paths[_CONFIG_NAME]
    _write_files(paths, executable, force)
    if is_live_system:
        _run_activation_commands()
    return {
        "written": [str(path) for path in paths.values()],
        "next": f"join the group thigmo, edit {config_path}, and run `sudo systemctl enable --now thigmo`",
    }


def require_visible_to_service(*paths: Path) -> None:
    """Raise `ThigmoError` if any of `paths` is in a directory that the unit's sandbox hides."""
    for path in paths:
        if any(path.is_relative_to(directory) for directory in _HIDDEN_DIRECTORIES):
            raise ThigmoError(
                f"the service's sandbox hides {path}. In a checkout, run `sudo python3.14 -m venv /opt/thigmo`, "
                f"`sudo /opt/thigmo/bin/pip install .` and `sudo {_DEFAULT_EXECUTABLE} service install`"
            )


def _write_files(paths: dict[str, Path], executable: Path, force: bool) -> None:
    outputs = Outputs("service install", force=force, replace_own="always")
    outputs.check(*paths.values())
    previous_umask = os.umask(0o022)
    try:
        for name, path in paths.items():
            text = resources.files("thigmo.systemd").joinpath(name).read_text()
            outputs.write(path, text.replace(_DEFAULT_EXECUTABLE, str(executable)))
    finally:
        os.umask(previous_umask)


def _run_activation_commands() -> None:
    for command in _ACTIVATION_COMMANDS:
        process = subprocess.run(command, capture_output=True, text=True)
        if process.returncode:
            raise ThigmoError(f"the files are written, but `{' '.join(command)}` failed: {process.stderr.strip()}")
