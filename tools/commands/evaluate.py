"""`thigmo evaluate`: the saliency paper's tables, and tests of the daemon's safety and timing."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter, validators

from thigmo.realtime.errors import ThigmoError
from thigmo.tools.commands.options import (
    SHAPE_HELP,
    BundlePath,
    ClutterOption,
    DirectionOption,
    ExportDirectory,
    Flag,
    ForceFlag,
    JsonFlag,
    PcaPath,
    Seed,
    SensorName,
    SpeedOption,
)
from thigmo.tools.commands.output import print_result
from thigmo.tools.commands.sim import EmulatedArm, build_following
from thigmo.tools.emulators.defaults import get_default_clutter
from thigmo.tools.reporting.figure_export import enable_figure_export
from thigmo.tools.reporting.progress import open_progress_bars

evaluate = App(
    name="evaluate", help="Score a bundle as the saliency paper does, or test the daemon's safety and timing."
)

Repeats = Annotated[
    int, Parameter(validator=validators.Number(gte=1, lte=100), help="The number of runs of each case.")
]
Duration = Annotated[
    float, Parameter(validator=validators.Number(gte=0, lte=3600), help="The duration; 0 skips this part.")
]

Controller = Literal["pid", "rl", "pca", "stop-and-go"]
_MULTIPLE_VALUES: dict[str, Any] = {"consume_multiple": 1, "negative": ()}
Count = Annotated[
    int, Parameter(validator=validators.Number(gte=5, lte=20_000), help="The number of contacts in each row.")
]
PictureDirectory = Annotated[Path, Parameter(help="The output directory for the pictures.")]
Data = Annotated[
    Path | None, Parameter(help="Score on composites of this real data set's test images, and not in simulation.")
]
DistanceReference = Annotated[
    Literal["middle", "side"], Parameter(help="The part of a distractor that is 7 to 14 mm from the edge.")
]


@evaluate.command
def saliency(
    *,
    bundle: BundlePath = None,
    data: Data = None,
    contacts: Count = 1000,
    ablation: tuple[Path, Path] | None = None,
    distance_to: DistanceReference = "middle",
    seed: Seed = 0,
    out: PictureDirectory = Path("thigmo-evaluation"),
    export: ExportDirectory = None,
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Table I: AUC-Judd, SIM, CC and NSS of the saliency maps, on straight edges and on corners.

    Parameters
    ----------
    ablation
        Two bundles, trained with --noise tacngen and --noise gaussian. By default, a shipped pair.
    """
    options = dict(locals())
    from thigmo.models.bundle import read_bundle
    from thigmo.tools.evaluation.contact_sets import ContactSource
    from thigmo.tools.evaluation.saliency import evaluate_saliency, read_ablation

    inputs = [bundle, data, *(ablation or ())]
    with (
        enable_figure_export("evaluate saliency", export, options, force=force, inputs=inputs),
        open_progress_bars() as progress,
    ):
        source = ContactSource(read_bundle(bundle), data, distance_to, seed, progress)
        result = evaluate_saliency(source, read_ablation(ablation), contacts, out)
    print_result(result, json)


@evaluate.command
def pose(
    *,
    bundle: BundlePath = None,
    data: Data = None,
    contacts: Count = 500,
    distance_to: DistanceReference = "middle",
    seed: Seed = 0,
    out: PictureDirectory = Path("thigmo-evaluation"),
    export: ExportDirectory = None,
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Figure 4: the edge's pose error near a bolt, comb, clip, toy and spoon, with and without saliency."""
    options = dict(locals())
    from thigmo.models.bundle import read_bundle
    from thigmo.tools.evaluation.contact_sets import ContactSource
    from thigmo.tools.evaluation.pose import evaluate_pose

    with (
        enable_figure_export("evaluate pose", export, options, force=force, inputs=[bundle, data]),
        open_progress_bars() as progress,
    ):
        result = evaluate_pose(ContactSource(read_bundle(bundle), data, distance_to, seed, progress), contacts, out)
    print_result(result, json)


@evaluate.command
def depth(
    data: Path,
    /,
    *,
    bundle: BundlePath = None,
    out: PictureDirectory = Path("thigmo-evaluation"),
    export: ExportDirectory = None,
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Compare ConDepNet's maps with a real data set's paired depth images, for contacts of any shape.

    Parameters
    ----------
    data
        The data set's root directory. Its test split is used.
    """
    options = dict(locals())
    from thigmo.models.bundle import read_bundle
    from thigmo.tools.evaluation.depth import evaluate_depth

    with (
        enable_figure_export("evaluate depth", export, options, force=force, inputs=[bundle, data]),
        open_progress_bars() as progress,
    ):
        result = evaluate_depth(data, read_bundle(bundle), out, progress)
    print_result(result, json)


@evaluate.command
def contour(
    *,
    shape: Annotated[tuple[str, ...], Parameter(help=SHAPE_HELP, **_MULTIPLE_VALUES)] = (
        "square",
        "foil",
        "flower",
        "volute",
    ),
    controller: Annotated[tuple[Controller, ...], Parameter(**_MULTIPLE_VALUES)] = ("pid", "rl", "stop-and-go"),
    runs: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=1000))] = 10,
    speed: SpeedOption = None,
    sweep: Flag = False,
    direction: DirectionOption = "anticlockwise",
    clutter: ClutterOption = None,
    seed: Seed = 0,
    sensor: SensorName = "tactip-331",
    bundle: BundlePath = None,
    pca: PcaPath = None,
    out: PictureDirectory = Path("thigmo-evaluation"),
    export: ExportDirectory = None,
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Table II and Figure 6: laps in lock-step, with and without saliency. Errors are over the finished laps.

    Parameters
    ----------
    controller
        stop-and-go is the baseline: a PI controller that stops for a frame after each 2 mm step.
    runs
        The number of scenes per shape. Each has its own seed, counting from --seed, for distractors and sensor unit.
    sweep
        Plot error against speed instead, up to the speed at which most laps fail.
    """
    options = dict(locals())
    from thigmo.daemon.config.loader import check_following
    from thigmo.models.bundle import read_bundle
    from thigmo.models.pca import SHIPPED_PCA
    from thigmo.models.sim.course import lay_course
    from thigmo.models.sim.rigs.conditions import Conditions, build_rig_limits
    from thigmo.models.sim.shapes import load_shape
    from thigmo.tools.evaluation import contour as contours
    from thigmo.tools.evaluation.lap_runner import open_lap_runner

    if sweep and speed is not None:
        raise ThigmoError("--sweep chooses its own speeds; omit --speed")
    following = build_following(speed_mm_s=speed, direction=direction)
    seeds = range(seed, seed + runs)
    clutter = clutter or get_default_clutter(*controller)
    courses = {
        name: {run_seed: lay_course(load_shape(name, run_seed), run_seed, clutter) for run_seed in seeds}
        for name in shape
    }
    check_following(following, build_rig_limits(courses[shape[0]][seed], contours.SWEEP_MM_S[-1]))
    with (
        enable_figure_export("evaluate contour", export, options, force=force, inputs=[bundle, pca, *map(Path, shape)]),
        open_progress_bars() as progress,
        open_lap_runner(read_bundle(bundle), pca or SHIPPED_PCA, Conditions(sensor), progress) as runner,
    ):
        run_laps = contours.run_speed_sweep if sweep else contours.compare_controllers
        result = run_laps(runner, courses, controller, following, out)
    print_result(result, json, contours.format_speed_sweep if sweep else contours.format_comparison)


@evaluate.command
def faults(*, only: str = "", arm: EmulatedArm = "mg400", repeats: Repeats = 1, json: JsonFlag = False) -> None:
    """Inject each fault in mid-lap, against the real daemon on the emulated rig. Run it on a quiet machine.

    Parameters
    ----------
    only
        Run only the faults whose name contains this text.
    """
    from thigmo.tools.fault_injection.cases import CASES
    from thigmo.tools.fault_injection.runner import format_table, run_matrix

    if not (cases := [case for case in CASES if only.lower() in case.name.lower() and arm in case.arms]):
        raise ThigmoError(f"no fault has {only!r} in its name; they are: {'; '.join(case.name for case in CASES)}")
    with open_progress_bars() as progress:
        result = run_matrix(cases, arm, repeats, progress)
    print_result(result, json, format_table)
    if failed := [name for name, row in result["cases"].items() if not row["passed"]]:
        raise ThigmoError(f"failed: {'; '.join(failed)}")


@evaluate.command
def crush(*, repeats: Repeats = 5, json: JsonFlag = False) -> None:
    """Drive the simulated tip down and sideways into obstacles, and measure how far it exceeds the safe depth."""
    from thigmo.tools.evaluation.indentation_overshoot import evaluate_overshoot

    with open_progress_bars() as progress:
        result = evaluate_overshoot(repeats, progress)
    print_result(result, json)


@evaluate.command
def load(*, flood_seconds: Duration = 20.0, soak_minutes: Duration = 0.0, json: JsonFlag = False) -> None:
    """Time status when idle, and stop under a flood of requests and stalled subscribers. Then run a soak test."""
    from thigmo.tools.benchmarks.daemon_load import check_load

    with open_progress_bars() as progress:
        result = check_load(flood_seconds, soak_minutes, progress)
    print_result(result, json)


@evaluate.command
def taceva(*pads: Literal["dome", "gel"], preset: Literal["paper", "quick"] = "paper", json: JsonFlag = False) -> None:
    """Run TacEva's protocols in lock-step on simulated sensors, and compare the results with the ground truth.

    Parameters
    ----------
    pads
        The simulated sensors. By default, both.
    """
    from thigmo.tools.evaluation.taceva_accuracy import evaluate_taceva_accuracy

    with open_progress_bars() as progress:
        result: dict[str, Any] = {
            name: evaluate_taceva_accuracy(name, preset, progress) for name in pads or ("dome", "gel")
        }
    print_result({"simulated": True, **result}, json)
