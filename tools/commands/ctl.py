"""`thigmo ctl`: every daemon command, from the shell."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import App, Parameter, validators

from thigmo.realtime.errors import ThigmoError
from thigmo.tools.commands.options import Flag, ForceFlag, JsonFlag
from thigmo.tools.commands.output import print_result
from thigmo.tools.settings_parser import parse_settings

if TYPE_CHECKING:
    from thigmo.daemon.client import Client

ctl = App(name="ctl", help="Send a command to a running daemon.")

_NONE_WORDS = ("none", "nil", "null")
_MODEL_KINDS_BY_SUFFIX = {".npz": "pca", ".onnx": "regressor"}

Wait = Annotated[
    bool,
    Parameter(
        negative=(), help="Return when the motion has ended, and fail if it is interrupted. Ctrl-C stops the arm."
    ),
]
Seconds = Annotated[
    float | None,
    Parameter(validator=validators.Number(gt=0), help="Exit after this many seconds. By default, at Ctrl-C."),
]


@Parameter(name="*")
@dataclass(frozen=True)
class DaemonTarget:
    # The options of every command that talks to a daemon. A docstring here would become part of their help.
    commands: Annotated[str | None, Parameter(help="The daemon's endpoint, if it is not the default.")] = None
    json: JsonFlag = False

    def connect(self) -> Client:
        """Return a client of the daemon."""
        from thigmo.daemon.client import Client

        return Client(self.commands)

    def send(self, cmd: str, wait: bool = False, **fields: object) -> None:
        """Send `cmd` with the `fields` that are not None, and print the result, or with `wait` the final status."""
        from thigmo.daemon.protocol.commands import COMMANDS

        blocks_during_motion = wait or COMMANDS[cmd].replies_when_done
        with self.connect() as client, client.stopping_on_exit() if blocks_during_motion else nullcontext():
            result = client.request(cmd, **{key: value for key, value in fields.items() if value is not None})
            if wait:
                result = client.wait()
        print_result(result, self.json)


DEFAULT_TARGET = DaemonTarget()


@ctl.command
def status(*, target: DaemonTarget = DEFAULT_TARGET) -> None:
    """Show the state, any fault, the poses and the settings."""
    target.send("status")


@ctl.command
def watch(*, seconds: Seconds = None, target: DaemonTarget = DEFAULT_TARGET) -> None:
    """Show the monitor in the terminal. Enter stops the arm."""
    from thigmo.tools.monitor import terminal

    terminal.run_terminal_monitor(target.commands, seconds or float("inf"))


@ctl.command
def follow(*, wait: Wait = False, target: DaemonTarget = DEFAULT_TARGET) -> None:
    """Descend, find the edge, follow it for one lap, and lift off."""
    target.send("follow", wait)


@ctl.command
def touch_off(*, wait: Wait = False, target: DaemonTarget = DEFAULT_TARGET) -> None:
    """Indent the surface below the tip once, to measure the bundle's depths against the arm's travel."""
    target.send("touch_off", wait)


@ctl.command
def tap(
    *,
    top_mm: float | None = None,
    depth_mm: float | None = None,
    active: Flag = False,
    max_taps: int | None = None,
    target: DaemonTarget = DEFAULT_TARGET,
) -> None:
    """Tap the object below the tip, and show the PCA model's identity (what) and location (where).

    Ctrl-C stops the arm.

    Parameters
    ----------
    top_mm
        The height of the object's surface. By default, that of the reference edge.
    depth_mm
        The indentation depth. By default, that of the model's training taps.
    active
        Move toward the fixation point and tap again, until it is reached.
    max_taps
        The maximum number of taps with --active. By default, 4.
    """
    target.send("tap", top_mm=top_mm, depth_mm=depth_mm, active=active, max_taps=max_taps)


@ctl.command
def move(
    *,
    x_mm: float | None = None,
    y_mm: float | None = None,
    z_mm: float | None = None,
    r_deg: float | None = None,
    speed_mm_s: float | None = None,
    wait: Wait = False,
    target: DaemonTarget = DEFAULT_TARGET,
) -> None:
    """Move in a straight line to a pose in the robot's frame. Omitted axes do not move."""
    target.send("move", wait, x_mm=x_mm, y_mm=y_mm, z_mm=z_mm, r_deg=r_deg, speed_mm_s=speed_mm_s)


@ctl.command
def velocity(
    *,
    x_mm_s: float = 0.0,
    y_mm_s: float = 0.0,
    z_mm_s: float = 0.0,
    r_deg_s: float = 0.0,
    target: DaemonTarget = DEFAULT_TARGET,
) -> None:
    """Move at a velocity for 100 ms."""
    target.send("velocity", x_mm_s=x_mm_s, y_mm_s=y_mm_s, z_mm_s=z_mm_s, r_deg_s=r_deg_s)


@ctl.command
def retract(*, distance_mm: float | None = None, wait: Wait = False, target: DaemonTarget = DEFAULT_TARGET) -> None:
    """Lift the tip straight up, by 10 mm by default. This cancels any other client's job."""
    target.send("retract", wait, distance_mm=distance_mm)


@ctl.command
def task(name: str, /, *options: str, wait: Wait = False, target: DaemonTarget = DEFAULT_TARGET) -> None:
    """Start a task by name, such as one that the config lists in plugins.

    Parameters
    ----------
    name
        A built-in task, or PACKAGE.MODULE:CLASS.
    options
        KEY=VALUE, for each argument of the task.
    """
    target.send("task", wait, name=name, options=_parse_fields(options))


@ctl.command
def stop(*, target: DaemonTarget = DEFAULT_TARGET) -> None:
    """Halt the arm. Without --commands, this stops every daemon at a default endpoint."""
    from thigmo.daemon.transport.endpoints import find_running_daemons

    errors = []
    endpoints: list[str | None] = [*find_running_daemons()] if target.commands is None else []
    for endpoint in endpoints or [target.commands]:
        try:
            DaemonTarget(endpoint, target.json).send("stop")
        except ThigmoError as error:
            errors.append(error)
    if errors:
        raise errors[0]


@ctl.command
def reset(*, target: DaemonTarget = DEFAULT_TARGET) -> None:
    """Clear a fault, reconnecting to the arm if necessary. The arm does not move."""
    target.send("reset")


@ctl.command
def tare(*, target: DaemonTarget = DEFAULT_TARGET) -> None:
    """Zero the force sensor and measure its noise. Nothing may touch the tip."""
    target.send("tare")


@ctl.command
def relight(*, target: DaemonTarget = DEFAULT_TARGET) -> None:
    """Make the current illumination the reference for frame checks. The force sensor must show no contact."""
    target.send("relight")


@ctl.command(name="set")
def set_following(*settings: str, target: DaemonTarget = DEFAULT_TARGET) -> None:
    """Change how edges are followed, such as: speed_mm_s=15 controller=rl direction=clockwise.

    Parameters
    ----------
    settings
        KEY=VALUE, for keys of the config's following table. The value none restores a default speed or depth.
    """
    fields = {key: None if value in _NONE_WORDS else value for key, value in _parse_fields(settings).items()}
    with target.connect() as client:
        print_result(client.request("set", **fields), target.json)


@ctl.command
def load(path: Path, /, *, target: DaemonTarget = DEFAULT_TARGET) -> None:
    """Load a bundle, a PCA model or a regressor, while idle and until a restart. An invalid one changes nothing.

    Parameters
    ----------
    path
        A bundle's directory, a model's .npz file or a regressor's .onnx file, that the daemon can read.
    """
    kind = _MODEL_KINDS_BY_SUFFIX.get(path.suffix.lower(), "bundle")
    target.send("load", False, **{kind: str(path.absolute())})


@ctl.command
def deploy(bundle: Path, /, *, target: DaemonTarget = DEFAULT_TARGET) -> None:
    """Upload a bundle, which the daemon validates, loads once idle, and keeps across restarts."""
    with target.connect() as client:
        print_result(client.deploy(bundle), target.json)


@ctl.command
def contour(*, out: Path = Path("contour"), force: ForceFlag = False, target: DaemonTarget = DEFAULT_TARGET) -> None:
    """Save the latest lap's measured edge, in the robot's frame.

    Parameters
    ----------
    out
        The name for both files, which end in .csv and .svg.
    """
    from thigmo.daemon.supervisor.contour_recorder import render_contour_files
    from thigmo.models.io.outputs import Outputs

    with target.connect() as client:
        result = client.contour()
    stem = out.with_suffix("") if out.suffix.lower() in (".csv", ".svg") else out.absolute()
    files = render_contour_files(result, stem)
    outputs = Outputs("ctl contour", force=force)
    outputs.check(*files)
    for path, text in files.items():
        outputs.write(path, text)
    print_result(
        {"points": len(result["points_mm"]), "ending": result["ending"], "files": [*map(str, files)]}, target.json
    )


@ctl.command
def snapshot(*, out: Path | None = None, force: ForceFlag = False, target: DaemonTarget = DEFAULT_TARGET) -> None:
    """Show the latest frame's poses, and save the frame if --out names an image file."""
    from thigmo.models.io.outputs import Outputs

    outputs = Outputs("ctl snapshot", force=force)
    outputs.check(out)
    with target.connect() as client:
        result = client.snapshot()
    if out:
        from thigmo.models.images import encode_image

        outputs.write(out, encode_image(out, result["image"]))
    print_result({**result, "image": out and str(out)}, target.json)


def _parse_fields(settings: Sequence[str]) -> dict[str, Any]:
    """Parse KEY=VALUE arguments. A PACKAGE.MODULE:CLASS value needs no quotes, and keeps its letter case."""
    class_paths = [setting for setting in settings if ":" in setting and '"' not in setting]
    fields = parse_settings(setting for setting in settings if setting not in class_paths)
    for setting in class_paths:
        key, _, value = setting.partition("=")
        fields[key.lower()] = value
    return fields
