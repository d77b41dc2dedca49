"""`thigmo monitor`, `record`, `export`, `replay` and `score`."""

import math
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from thigmo.models.io.outputs import Outputs
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.commands.ctl import DEFAULT_TARGET, DaemonTarget, Seconds
from thigmo.tools.commands.options import SHAPE_HELP, ExportDirectory, Flag, ForceFlag, JsonFlag
from thigmo.tools.commands.output import print_result
from thigmo.tools.settings_parser import parse_settings

RecordingPath = Annotated[
    Path, Parameter(help="An .mcap file from `thigmo record`, or one that the daemon saved after a fault.")
]


def run_monitor(
    *,
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 0,
    open_browser: Annotated[Flag, Parameter(name="--open")] = False,
    target: DaemonTarget = DEFAULT_TARGET,
) -> None:
    """Serve a live page with a Stop button on the loopback interface, until Ctrl-C.

    Parameters
    ----------
    port
        The TCP port. 0 selects a free one.
    open_browser
        Open the page in a browser.
    """
    import signal
    import webbrowser

    from thigmo.tools.monitor.server import serve_monitor

    with serve_monitor(target.commands, port) as url:
        print_result({"url": url}, target.json, lambda _: url)
        sys.stdout.flush()
        if open_browser:
            webbrowser.open(url)
        signal.pause()


def record_telemetry(
    *, out: Path, seconds: Seconds = None, force: ForceFlag = False, target: DaemonTarget = DEFAULT_TARGET
) -> None:
    """Record every tick, its inputs and the preview images to an MCAP file.

    Parameters
    ----------
    out
        The .mcap file to write.
    """
    from thigmo.daemon.system.processes import install_stop_handlers
    from thigmo.tools.recording import recorder

    outputs = Outputs("record", force=force)
    outputs.check(out)
    with target.connect() as client:
        stop_signals = install_stop_handlers()
        result = recorder.record(client, out, outputs, seconds or math.inf, lambda: not stop_signals)
    print_result(result, target.json)


def export_recording(
    recording: RecordingPath, /, *, out: Path, force: ForceFlag = False, json: JsonFlag = False
) -> None:
    """Write a recording's ticks as a CSV table.

    Parameters
    ----------
    out
        The CSV file to write.
    """
    from thigmo.tools.recording.recorder import export_ticks

    outputs = Outputs("export", force=force, inputs=[recording])
    print_result({"ticks": export_ticks(recording, out, outputs), "out": str(out)}, json)


def replay_recording(
    recording: RecordingPath,
    /,
    *settings: str,
    bundle: Path | None = None,
    plugins: Annotated[tuple[str, ...], Parameter(name="--plugin", negative=())] = (),
    out: Path | None = None,
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Run a recording's inputs through the control loop, and compare its commands with the recorded ones.

    Without settings or --bundle, any difference is an error.

    Parameters
    ----------
    settings
        KEY=VALUE overrides of the config's following table, such as kp=10.
    bundle
        Another bundle's directory, or the new location of the recorded bundle.
    plugins
        PACKAGE.MODULE:CLASS of a controller, back end or task that the recording uses and that may be imported.
    out
        A CSV file to write the recorded and the replayed velocity of each tick to.
    """
    from thigmo.models.io.csv_table import format_csv
    from thigmo.tools.recording.replay import COLUMNS, replay

    outputs = Outputs("replay", force=force, inputs=[recording, bundle])
    outputs.check(out)
    result, rows = replay(recording, bundle, parse_settings(settings), plugins)
    if out:
        outputs.write(out, format_csv([COLUMNS, *rows.tolist()]))
    print_result(result, json)
    if result["same"] is False and not (bundle or settings):
        raise ThigmoError(f"the replay differs from the recording {recording}")


def score_laps(
    *recordings: Path,
    shape: Annotated[str, Parameter(help=SHAPE_HELP)],
    out: Path = Path("thigmo-evaluation"),
    export: ExportDirectory = None,
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Align each recorded lap with an outline, and report its contour error and speed, as in the paper's Table II.

    Parameters
    ----------
    recordings
        One or more .mcap files.
    out
        The directory to write a plot of each lap to.
    """
    from thigmo.tools.recording.lap_scoring import read_setups, score_recordings
    from thigmo.tools.reporting.figure_export import enable_figure_export

    options = {"shape": shape, "recordings": read_setups(recordings)}
    with enable_figure_export("score", export, options, force=force, inputs=[*recordings, Path(shape)]):
        print_result(score_recordings(recordings, shape, out), json)
