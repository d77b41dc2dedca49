"""`thigmo service` and `thigmo keygen`."""

from pathlib import Path

from cyclopts import App

from thigmo.tools.commands.options import Flag, JsonFlag
from thigmo.tools.commands.output import print_result

service = App(name="service", help="Run the daemon under systemd.")


@service.command
def install(*, root: Path = Path("/"), force: Flag = False, json: JsonFlag = False) -> None:
    """Install the unit, its user, the udev rules and a config. An existing config is not replaced.

    Parameters
    ----------
    root
        Write the files under this directory, and do not reload systemd or udev.
    force
        Replace a unit, user file or udev rule that has been edited.
    """
    from thigmo.tools.service_installer import install_service

    print_result(install_service(root, force), json)


@service.command
def stop_arm(*, config: Path) -> None:
    """Halt the configured arm and empty its queue, without a daemon. The unit runs this whenever the service ends."""
    from thigmo.daemon.config.loader import read_arm_config
    from thigmo.daemon.devices import drivers

    if arm := read_arm_config(config):
        drivers.stop_arm(arm)


def keygen(name: Path, /, *, json: JsonFlag = False) -> None:
    """Generate the key pair of a daemon or a client that uses TCP: NAME.key is public, NAME.key_secret secret."""
    from thigmo.daemon.transport.curve_keys import generate_keys

    public_path, secret_path = generate_keys(name)
    print_result({"public": str(public_path), "secret": str(secret_path)}, json)
