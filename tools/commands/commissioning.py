"""The commissioning commands: `thigmo doctor`, `thigmo calibrate` and `thigmo collect`."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter, validators

from thigmo.realtime.errors import ThigmoError
from thigmo.tools.commands.ctl import DEFAULT_TARGET, DaemonTarget
from thigmo.tools.commands.options import Flag, ForceFlag, Seed
from thigmo.tools.commands.output import print_result, prompt_user
from thigmo.tools.reporting.progress import open_progress_bars

if TYPE_CHECKING:
    from thigmo.daemon.client import Client
    from thigmo.daemon.config.calibration import Calibration
    from thigmo.tools.commissioning.jog_client import JogClient
    from thigmo.tools.commissioning.point_teaching import TaughtPoints

_NEW_TIP_STEP_COUNT = 2000
# The daemon must have run for this long before its frame rate and missed ticks are meaningful.
_MIN_UPTIME_S = 1.5
_RangeOption = Annotated[tuple[float, float, float], Parameter(allow_leading_hyphen=True)]


def doctor(*, config: Path | None = None, target: DaemonTarget = DEFAULT_TARGET) -> None:
    """Check the camera, the arm, the bundle and the real-time permissions, and print the next step.

    Parameters
    ----------
    config
        Check this config on a temporary daemon, instead of the running one. The arm is enabled, but does not move.
    """
    from thigmo.daemon.client import DaemonError
    from thigmo.tools.commissioning.diagnostics import choose_next_step, format_findings, run_diagnostics

    with ExitStack() as cleanup:
        if config:
            client = cleanup.enter_context(_run_inspection_daemon(config))
        else:
            try:
                client = cleanup.enter_context(target.connect())
            except DaemonError as error:
                raise ThigmoError(f"{error}. `thigmo doctor --config FILE` needs no daemon") from error
        status = client.status()
        time.sleep(max(_MIN_UPTIME_S - status["ticks"] / status["rate_hz"], 0))
        reference_difference = None
        if status["state"] in ("idle", "fault"):
            with suppress(DaemonError):
                reference_difference = client.snapshot()["difference"]
        status = client.status()
    findings = run_diagnostics(status, reference_difference)
    failed_checks = [finding.check for finding in findings if finding.verdict == "failed"]
    result = {
        "ok": not failed_checks,
        "checks": [finding._asdict() for finding in findings],
        "next": choose_next_step(status, findings),
    }
    print_result(result, target.json, format_findings)
    if failed_checks:
        raise ThigmoError(f"failed: {', '.join(failed_checks)}")


def calibrate(
    *,
    out: Path = Path("calibration.json"),
    resume: Flag = False,
    new_tip: Flag = False,
    bundle: Path | None = None,
    bundle_out: Path = Path("new-tip"),
    steps: Annotated[int, Parameter(validator=validators.Number(gte=1))] = _NEW_TIP_STEP_COUNT,
    force: ForceFlag = False,
    target: DaemonTarget = DEFAULT_TARGET,
) -> None:
    """Teach the workspace and a reference edge by jogging. The arm then measures the sensor and its mounting, slowly.

    Parameters
    ----------
    out
        The file to write. It takes effect when the daemon restarts with its config's calibration key naming it.
    resume
        Resume a failed run: reuse its taught points, or with --new-tip, its measurements and contacts.
    new_tip
        Keep the taught points, measure the tip that is now fitted, and fine-tune a bundle for it on 100 contacts.
    bundle
        With --new-tip, the bundle to start from. By default, the shipped one.
    bundle_out
        With --new-tip, the bundle to write.
    steps
        With --new-tip, the number of batches to train on.
    """
    from thigmo.daemon.config.loader import read_calibration
    from thigmo.models.io.outputs import Outputs, write_atomic
    from thigmo.models.io.schema_validation import encode_readable_json
    from thigmo.tools.commissioning.calibrator import derive_taught_points
    from thigmo.tools.commissioning.jog_client import JogClient
    from thigmo.tools.commissioning.tip_replacement import TipAdapter

    outputs = Outputs("calibrate", force=force, inputs=[bundle])
    outputs.check(out)
    # Holds the intermediate results that --resume reuses.
    resume_path = out.with_name(f".{out.name}.{'new-tip' if new_tip else 'marks'}")
    if bundle and not new_tip:
        raise ThigmoError("--bundle requires --new-tip")
    adapter = TipAdapter(bundle, bundle_out, steps, force) if new_tip else None
    with target.connect() as client:
        summary: dict[str, Any] = {}
        calibration = read_calibration(resume_path) if new_tip and resume else None
        if calibration is None:
            jog_client = JogClient(client)
            if new_tip:
                points = derive_taught_points(jog_client)
            elif resume:
                points = _read_taught_points(resume_path)
            else:
                points = _prompt_and_save_points(jog_client, resume_path)
            calibration, summary = _run_calibrator(client, jog_client, points)
        if adapter:
            write_atomic(resume_path, encode_readable_json(calibration))
            with open_progress_bars() as progress:
                summary |= adapter.run(client, calibration, progress)
    outputs.write(out, encode_readable_json(calibration))
    resume_path.unlink()
    next_step = f"put {out} where the config's calibration key says, and restart the daemon"
    if new_tip:
        next_step += f", then run `thigmo ctl deploy {bundle_out}`"
    print_result({**summary, "calibration": str(out), "next": next_step}, target.json)


def collect(
    *,
    out: Path,
    count: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=100_000))] = 500,
    seed: Seed = 0,
    grid: Flag = False,
    what: _RangeOption | None = None,
    where: _RangeOption | None = None,
    objects: Annotated[tuple[str, ...], Parameter(consume_multiple=True, negative=())] = (),
    depth_mm: float | None = None,
    target: DaemonTarget = DEFAULT_TARGET,
) -> None:
    """Collect labelled contacts on the reference edge. Run it again to resume or extend a collection.

    Parameters
    ----------
    out
        The data set's directory, or with --grid, its .npz file.
    count
        The total number of contacts that the data set should hold.
    grid
        Tap once for each identity (--what or --objects) at each location (--where), for `thigmo pca`.
    what
        With --grid, the edge's angles in degrees: the first, the last and the step. By default, 0 360 12.
    where
        With --grid, the distances onto the object in mm: the first, the last and the step. By default, -12 5 0.5.
    objects
        With --grid, names or sizes of objects, instead of angles. You are prompted to put each at the reference edge.
    depth_mm
        With --grid, the indentation of each tap. By default, following.indentation_mm.
    """
    from thigmo.tools.commissioning.contact_collector import collect_contacts
    from thigmo.tools.commissioning.reference_fixture import ReferenceFixture
    from thigmo.tools.commissioning.tap_grid_collector import TapGrid, collect_grid

    if not grid and (what or where or objects or depth_mm is not None):
        raise ThigmoError("--what, --where, --objects and --depth-mm require --grid")
    tap_grid = TapGrid.from_options(what, where, objects, depth_mm)
    with target.connect() as client, client.stopping_on_exit(), open_progress_bars() as progress:
        fixture = ReferenceFixture.from_status(client.status())
        if grid:
            result = collect_grid(client, fixture, tap_grid, out, partial(prompt_user, progress=progress), progress)
        else:
            result = collect_contacts(client, fixture, out, count, seed, progress)
    print_result(result, target.json)


@contextmanager
def _run_inspection_daemon(config_path: Path) -> Iterator[Client]:
    """Run a daemon that never moves the arm. It reports a latched fault, but leaves no new one for the next daemon."""
    from thigmo.daemon.config.loader import get_state_directory, read_config
    from thigmo.daemon.launcher import launch_daemon
    from thigmo.daemon.supervisor.fault_store import FAULT_FILE_NAME

    config = read_config(config_path)
    fault_path = get_state_directory(config) / FAULT_FILE_NAME
    was_latched = fault_path.exists()
    with launch_daemon(config, keep_state=True) as (client, _):
        yield client
    if not was_latched and fault_path.exists():
        fault_path.unlink()


def _read_taught_points(path: Path) -> TaughtPoints:
    import msgspec

    from thigmo.tools.commissioning.point_teaching import TaughtPoints

    try:
        return msgspec.json.decode(path.read_bytes(), type=TaughtPoints)
    except (FileNotFoundError, msgspec.DecodeError) as error:
        raise ThigmoError("no taught points were saved for this --out; run it without --resume") from error


def _prompt_and_save_points(jog_client: JogClient, path: Path) -> TaughtPoints:
    import msgspec

    from thigmo.models.io.outputs import write_atomic
    from thigmo.tools.commissioning.point_teaching import prompt_for_points

    read_line = partial(prompt_user, until="all five points were taught")
    points = prompt_for_points(jog_client, read_line, partial(print, file=sys.stderr))
    write_atomic(path, msgspec.json.encode(points))
    return points


def _run_calibrator(client: Client, jog_client: JogClient, points: TaughtPoints) -> tuple[Calibration, dict[str, Any]]:
    from thigmo.tools.commissioning.calibrator import STAGE_COUNT, Calibrator

    with open_progress_bars() as progress:
        task = progress.add_task("calibrating", total=STAGE_COUNT, completed=-1)
        try:
            with client.stopping_on_exit():
                calibrator = Calibrator(jog_client, points)
                result = calibrator.run(lambda description: progress.update(task, description=description, advance=1))
        except ThigmoError as error:
            raise ThigmoError(f"{error}. With --resume, the taught points are reused") from error
        progress.advance(task)
    return result
