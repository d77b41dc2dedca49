"""Executes a plan: validates it, prompts the operator for each change of setup, and stores each measurement."""

import time
import tomllib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict
from rich.progress import Progress

from thigmo.daemon.client import Client
from thigmo.daemon.protocol.codec import Message
from thigmo.models.io.csv_table import read_table
from thigmo.models.io.files import read_settings
from thigmo.models.io.schema_validation import validate
from thigmo.models.sim.elastomer.specs import PADS, PadName
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.types import Pose
from thigmo.tools.settings_parser import parse_settings
from thigmo.tools.taceva.indenter_client import IndenterClient, IndenterPose
from thigmo.tools.taceva.plan import Plan, get_quick_preset
from thigmo.tools.taceva.protocols import FixtureSetup, Protocols
from thigmo.tools.taceva.run_storage import FrameCrop, RunJournal, RunRecord, open_run_journal, read_record
from thigmo.tools.taceva.sample_table import TABLE_FILE_NAME, TRAINING_SCENE, normalize_label
from thigmo.tools.taceva.surface_probing import SurfaceContact

_MOVES_BETWEEN_TARES = 150
_START_PROMPT = "Put the centre of the sensor about 2 mm above the ball, with nothing touching it, and press Enter: "


class SimulatedUnit(NamedTuple):
    """The simulated sensor that a run uses."""

    design: PadName
    # Each number is a different unit of the design.
    number: int = 0
    # Whether to run the control loop in this process at full speed, instead of a daemon in real time.
    lock_step: bool = False


def choose_plan(preset: str, path: Path | None, settings: Sequence[str], sim: PadName | None) -> Plan:
    """Return the plan from `preset`, overridden by the TOML file `path` and then by the KEY=VALUE `settings`.

    The simulated design `sim` supplies defaults for the area, the depth and the intrinsics.
    """
    values = (read_settings(path, tomllib.loads) if path else {}) | parse_settings(settings)
    if sim:
        pad = PADS[sim]
        defaults = {"area_mm": pad.area_mm, "depth_mm": pad.depth_mm, "intrinsics": {"design": f"simulated {sim}"}}
        values = defaults | values
    if isinstance(radius_mm := values.get("area_mm"), int | float):
        values["area_mm"] = [radius_mm]
    plan = validate(values, Plan)
    if preset == "quick":
        plan = validate(get_quick_preset(plan.depth_mm) | values, Plan)
    for key in ("scenes", "patterns", "spacings_mm"):
        labels = [normalize_label(str(value)) for value in getattr(plan, key)]
        if len(set(labels)) < len(labels) or {"", TRAINING_SCENE} & set(labels):
            raise ThigmoError(f"{key} must all differ, and none may be {TRAINING_SCENE} or blank; they are {labels}")
    return plan


def run_plan(
    plan: Plan,
    directory: Path,
    simulated_unit: SimulatedUnit | None,
    endpoint: str | None,
    prompt: Callable[[str], object],
    progress: Progress,
) -> Message:
    """Make those measurements of `plan` that the run in `directory` still lacks, and return a summary.

    Without a `simulated_unit`, the run uses the daemon at `endpoint`, and calls `prompt` to instruct the operator.
    """
    start_s = time.monotonic()
    simulated_name = f"{simulated_unit.design}, unit {simulated_unit.number}" if simulated_unit else None
    summary: Message = {}
    with ExitStack() as cleanup:
        journal = cleanup.enter_context(open_run_journal(directory))
        record = read_record(directory)
        if record:
            _require_same_plan(directory, record, plan, simulated_name)
        initial_count = journal.measurement_count
        if not journal.is_finished:
            if simulated_unit:
                from thigmo.tools.taceva.simulated_rig import create_indentation_rig, launch_simulated_rig

                rig = create_indentation_rig(simulated_unit.design, simulated_unit.number)
                client, apply_setup = cleanup.enter_context(
                    launch_simulated_rig(rig, plan.scenes, simulated_unit.lock_step)
                )
            else:
                client = cleanup.enter_context(Client(endpoint))
                apply_setup = _OperatorPrompter(prompt, None if record else FixtureSetup()).request_setup
            _validate_daemon(plan, client.status())
            # A run that was killed may have left a move in progress.
            client.wait()
            if record:
                _require_same_crop(directory, record, client.status())
            else:
                if not simulated_unit:
                    prompt(_START_PROMPT)
                record = _create_record(plan, simulated_name, client.status())
                journal.start(record)
            with client.stopping_on_exit():
                indenter = IndenterClient(client, Pose(*record.origin), plan.image_px)
                _execute_measurements(indenter, plan, journal, apply_setup, progress)
            summary["moves"] = indenter.move_count
            if simulated_unit:
                summary["strongest_force_n"] = rig.peak_force_n
    return {
        "run": str(directory),
        "visits": journal.measurement_count,
        "already_there": initial_count,
        **summary,
        "run_seconds": time.monotonic() - start_s,
    }


class _OperatorPrompter:
    """Prompts the operator for the parts of each setup that differ from the current one."""

    def __init__(self, prompt: Callable[[str], object], current_setup: FixtureSetup | None) -> None:
        """`current_setup` is None if it is unknown, as it is when a run is resumed."""
        self._prompt = prompt
        self._current_setup = current_setup

    def request_setup(self, setup: FixtureSetup) -> None:
        previous, self._current_setup = self._current_setup, setup
        if previous is None or previous.scene != setup.scene:
            light = "the light that the run began in" if setup.scene == TRAINING_SCENE else setup.scene
            self._prompt(f"Light the sensor with {light}, and press Enter: ")
        if previous is None or previous.grating != setup.grating:
            grating = setup.grating
            name = f"the {grating.spacing_mm:g} mm {grating.pattern} grating" if grating else "the ball"
            self._prompt(f"Put {name} on the force sensor, no higher than the ball stood, and press Enter: ")


def _require_same_plan(directory: Path, record: RunRecord, plan: Plan, simulated_name: str | None) -> None:
    settings = [(key, stored, getattr(plan, key)) for key, stored in asdict(record.plan).items()]
    for key, stored, requested in [*settings, ("--sim", record.simulated, simulated_name)]:
        if stored != requested:
            raise ThigmoError(
                f"{directory} was begun with another {key}: {stored!r}, not {requested!r}; choose another --out"
            )


def _require_same_crop(directory: Path, record: RunRecord, status: Message) -> None:
    frame_crop = _get_frame_crop(status)
    if record.frame_crop != frame_crop:
        raise ThigmoError(
            f"{directory} was begun with another sensor or crop: {record.frame_crop._asdict()}, "
            f"not {frame_crop._asdict()}; choose another --out"
        )


def _validate_daemon(plan: Plan, status: Message) -> None:
    """Raise `ThigmoError` unless the daemon whose `status` is given can execute `plan`."""
    limits = status["limits"]
    if not (status["arm"] and status["force_sensor"]):
        raise ThigmoError("TacEva needs a daemon with an [arm] and a [force] sensor")
    if not limits["workspace"]:
        raise ThigmoError("the daemon has no workspace; run `thigmo calibrate`, or set limits.workspace")
    if plan.depth_mm >= limits["max_indentation_mm"]:
        raise ThigmoError(
            f"depth_mm must be below limits.max_indentation_mm, {limits['max_indentation_mm']:g}, not {plan.depth_mm:g}"
        )


def _get_frame_crop(status: Message) -> FrameCrop:
    preprocessing = status["sensor"]["preprocessing"]
    return FrameCrop(frame_px=tuple(preprocessing["frame_px"]), crop_px=tuple(preprocessing["crop_px"]))


def _create_record(plan: Plan, simulated_name: str | None, status: Message) -> RunRecord:
    """Return the record of a new run, whose origin is the arm's pose in `status`."""
    origin = Pose(**status["robot"])
    for axis, half_size_mm in zip(("x_mm", "y_mm"), plan.half_size_mm, strict=True):
        min_mm, max_mm = status["limits"]["workspace"][axis]
        start_mm = getattr(origin, axis) - half_size_mm
        end_mm = getattr(origin, axis) + half_size_mm
        if not min_mm <= start_mm <= end_mm <= max_mm:
            raise ThigmoError(
                f"area_mm reaches outside the workspace's {axis}: it spans {start_mm:.1f} to {end_mm:.1f}, "
                f"and the workspace {min_mm:.1f} to {max_mm:.1f}"
            )
    return RunRecord(
        format_version=1,
        plan=plan,
        simulated=simulated_name,
        profile=status["sensor"]["profile"],
        frame_crop=_get_frame_crop(status),
        measured_fps=round(status["camera"]["fps"], 1) or None,
        origin=(origin.x_mm, origin.y_mm, origin.z_mm, origin.r_deg),
    )


def _execute_measurements(
    indenter: IndenterClient,
    plan: Plan,
    journal: RunJournal,
    apply_setup: Callable[[FixtureSetup], None],
    progress: Progress,
) -> None:
    """Make and store each measurement that `journal` lacks, and then restore the training light."""
    measurements = list(Protocols(plan, indenter, _read_surface_contacts(journal)).iterate_measurements())
    stored_count = journal.measurement_count
    move_counts = [measurement.estimated_move_count for measurement in measurements]
    task = progress.add_task("starting", total=sum(move_counts), completed=sum(move_counts[:stored_count]))
    setup = None
    move_count_at_tare = 0
    for number, measurement in enumerate(measurements[stored_count:], stored_count + 1):
        progress.update(task, description=f"{measurement.test} test")
        if measurement.setup != setup or indenter.move_count - move_count_at_tare > _MOVES_BETWEEN_TARES:
            _prepare_fixture(indenter, setup, measurement.setup, apply_setup, is_first_measurement=number == 1)
            setup = measurement.setup
            move_count_at_tare = indenter.move_count
        labels = {
            "test": measurement.test,
            "point": str(number),
            "scene": setup.scene if measurement.test == "lighting" else "",
            "pattern": setup.grating.pattern if setup.grating else "",
        }
        journal.append([row | labels for row in measurement.execute()])
        progress.advance(task, measurement.estimated_move_count)
    indenter.retract(to_the_top=False)
    if setup and setup.scene != TRAINING_SCENE:
        apply_setup(FixtureSetup())
        indenter.tare(relight=True)
    journal.finish()


def _prepare_fixture(
    indenter: IndenterClient,
    current: FixtureSetup | None,
    target: FixtureSetup,
    apply_setup: Callable[[FixtureSetup], None],
    is_first_measurement: bool,
) -> None:
    """Retract, change the setup from `current` (None if unknown) to `target`, and tare the force sensor."""
    for setup in _list_setup_changes(current, target):
        # The operator needs clearance to change the indenter, and a resumed run does not know which is mounted.
        changes_indenter = current is None or setup.grating != current.grating
        indenter.retract(to_the_top=changes_indenter and not is_first_measurement)
        if setup != current:
            apply_setup(setup)
        indenter.tare(relight=setup.scene != current.scene if current else not is_first_measurement)
        current = setup


def _list_setup_changes(current: FixtureSetup | None, target: FixtureSetup) -> list[FixtureSetup]:
    """Return setups that lead from `current` to `target`, and change the light or the indenter but never both.

    A resumed run begins in the training light, because its daemon may have been started in that light.
    """
    intermediate = current._replace(scene=target.scene) if current else target._replace(scene=TRAINING_SCENE)
    return [target] if intermediate in (current, target) else [intermediate, target]


def _read_surface_contacts(journal: RunJournal) -> list[SurfaceContact]:
    """Return the surface points that `journal` has already stored."""
    if not journal.measurement_count:
        return []
    table = read_table(journal.directory / TABLE_FILE_NAME, ("test",))
    rows = np.column_stack(
        [table.parse_numbers(name, may_be_empty=True) for name in ("p_x", "p_y", "height_mm", "stiffness")]
    )
    return [
        SurfaceContact(IndenterPose(x_mm, y_mm, height_mm), stiffness_n_per_mm)
        for x_mm, y_mm, height_mm, stiffness_n_per_mm in rows[~np.isnan(rows).any(axis=1)].tolist()
    ]
