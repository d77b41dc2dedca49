"""`thigmo taceva`: grade a vision-based tactile sensor."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter, validators

from thigmo.models.io.outputs import Outputs
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.commands.options import ExportDirectory, Flag, ForceFlag, JsonFlag, Seed
from thigmo.tools.commands.output import format_columns, print_result, prompt_user
from thigmo.tools.reporting.progress import open_progress_bars

if TYPE_CHECKING:
    from thigmo.tools.taceva.input_loader import ReportInput
    from thigmo.tools.taceva.plan import Intrinsics

taceva = App(name="taceva", help="Grade a vision-based tactile sensor by TacEva's protocols and metrics.")

PositiveCount = Annotated[int, Parameter(validator=validators.Number(gte=1, lte=1000))]
NetworkName = Literal["resnet18", "compact"]
_MAX_COMPARED_REPORT_COUNT = 12


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class GradingOptions:
    """The options that `run` and `report` share.

    Parameters
    ----------
    network
        resnet18 is the paper's network, and the default except with the quick preset. Only compact is fast enough for
        the control loop.
    weights
        The initial weights of ResNet-18: imagenet, which is downloaded once, none, or a safetensors file.
    epochs
        The number of training epochs. The default is 30 for resnet18 and 40 for compact.
    device
        The device that PyTorch trains on.
    ddof
        Standard deviations divide by n minus this.
    cells_across
        The width of the sensitivity map, in cells. Uniformity depends on it.
    bins
        The number of bins of radius and of depth, for spatial robustness.
    """

    network: NetworkName | None = None
    weights: str = "imagenet"
    epochs: PositiveCount | None = None
    device: Literal["cpu", "cuda"] = "cpu"
    ddof: Literal[0, 1] = 0
    cells_across: PositiveCount = 14
    bins: PositiveCount = 10
    export: ExportDirectory = None
    json: JsonFlag = False


_DEFAULT_GRADING = GradingOptions()


@taceva.command(name="run")
def run_protocols(
    *settings: str,
    out: Path,
    preset: Literal["paper", "quick"] = "paper",
    plan: Path | None = None,
    sim: Literal["dome", "gel"] | None = None,
    unit: Seed = 0,
    lock_step: Flag = False,
    grade: bool = True,
    force: ForceFlag = False,
    commands: Annotated[str | None, Parameter(help="The daemon's endpoint, if it is not the default.")] = None,
    grading: GradingOptions = _DEFAULT_GRADING,
) -> None:
    """Run each protocol through the daemon, and grade the sensor. Repeat the command to resume an interrupted run.

    Parameters
    ----------
    settings
        KEY=VALUE settings of the plan. A real sensor needs area_mm and depth_mm.
    out
        The run's directory.
    preset
        paper uses the paper's counts and takes hours. quick takes minutes.
    plan
        A TOML file of the plan's settings. KEY=VALUE arguments override it.
    sim
        Use this simulated sensor, with its own rig and daemon.
    unit
        With --sim, the number of the simulated unit. Units of one design differ slightly.
    lock_step
        With --sim, run the control loop as fast as possible instead of in real time.
    grade
        After the run, train and write the report, as `taceva report` does.
    """
    from thigmo.tools.taceva.input_loader import read_report_input
    from thigmo.tools.taceva.report import REPORT_JSON
    from thigmo.tools.taceva.run_storage import RECORD_FILE_NAME
    from thigmo.tools.taceva.runner import SimulatedUnit, choose_plan, run_plan
    from thigmo.tools.taceva.sample_table import TABLE_FILE_NAME

    if not sim and (unit or lock_step):
        raise ThigmoError("--unit and --lock-step require --sim")
    chosen_plan = choose_plan(preset, plan, settings, sim)
    report_directory = out / "report"
    inputs = plan, Path(grading.weights), out / TABLE_FILE_NAME, out / RECORD_FILE_NAME
    # A run that was killed while it wrote its report may replace what it had written.
    create_outputs = partial(Outputs, "taceva run", force=force, inputs=inputs, replace_own="same_inputs")
    if grade:
        report_path = report_directory / REPORT_JSON
        if report_path.exists() and not force:
            raise ThigmoError(f"{report_path} exists: this run is done; pass --force to grade it again")
        _check_report_outputs(create_outputs(), report_directory, grading, will_train=True)
        _require_torch()
    simulated_unit = SimulatedUnit(sim, unit, lock_step) if sim else None
    with open_progress_bars() as progress:
        summary = run_plan(
            chosen_plan, out, simulated_unit, commands, partial(prompt_user, progress=progress), progress
        )
    if not grade:
        print_result(summary, grading.json)
        return
    source = read_report_input(out)
    content = _train_and_write_report(
        source,
        source.load_intrinsics(None),
        report_directory,
        grading,
        create_outputs(),
        seed=chosen_plan.seed,
        default_network="compact" if preset == "quick" else "resnet18",
    )
    _print_report(content, report_directory, summary, grading.json)


@taceva.command(name="report")
def write_report(
    data: Path,
    /,
    *,
    out: Path | None = None,
    intrinsics: Path | None = None,
    column: Annotated[tuple[str, ...], Parameter(negative=())] = (),
    seed: Seed = 0,
    force: ForceFlag = False,
    grading: GradingOptions = _DEFAULT_GRADING,
) -> None:
    """Grade a run, or a CSV file of images or of predictions. With images, it first trains the networks.

    Parameters
    ----------
    data
        A run's directory, a CSV file, or a directory whose train and test or val directories each hold a targets.csv.
    out
        The directory for report.html, report.json and the training's outputs. The default is RUN/report for a run,
        and otherwise taceva-report.
    intrinsics
        A TOML file of the sensor's declared properties.
    column
        ROLE=HEADING, such as f_z=Load, for a column whose heading is not recognised. ignore=HEADING excludes one.
    """
    from thigmo.tools.taceva.input_loader import read_report_input

    source = read_report_input(data, column)
    out = out or (data / "report" if source.record else Path("taceva-report"))
    outputs = Outputs("taceva report", force=force, inputs=[*source.paths, intrinsics, Path(grading.weights)])
    content = _train_and_write_report(
        source, source.load_intrinsics(intrinsics), out, grading, outputs, seed=seed, default_network="resnet18"
    )
    _print_report(content, out, {}, grading.json)


@taceva.command(name="compare")
def compare_reports(
    *reports: Path,
    out: Path = Path("taceva-comparison.html"),
    export: ExportDirectory = None,
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Compare graded sensors with each other and with the paper's four, and the surfaces of units of one design.

    Parameters
    ----------
    reports
        Each is a report.json, its directory, or the directory of its run.
    out
        The HTML file to write. A JSON file is written next to it.
    """
    from thigmo.tools.reporting.html_report import check_page_outputs, format_value
    from thigmo.tools.taceva.comparison import write_comparison
    from thigmo.tools.taceva.report import describe_option_differences, find_report, read_report
    from thigmo.tools.taceva.scorecard import PUBLISHED_NOTE, PUBLISHED_SCORECARDS, build_scorecards, format_scorecards

    if not 1 <= len(reports) <= _MAX_COMPARED_REPORT_COUNT:
        raise ThigmoError(f"name 1 to {_MAX_COMPARED_REPORT_COUNT} reports, not {len(reports)}")
    report_paths = [*map(find_report, reports)]
    # A report's page and its JSON are one input: replacing either would leave the two in disagreement.
    page_paths = [path.with_suffix(".html") for path in report_paths]
    outputs = Outputs("taceva compare", force=force, inputs=[*report_paths, *page_paths])
    check_page_outputs(outputs, out, export, ["radar"])
    contents = [*map(read_report, report_paths)]
    result = write_comparison(contents, out, export, outputs)
    lines = [
        format_columns(format_scorecards(build_scorecards(contents) | PUBLISHED_SCORECARDS)),
        PUBLISHED_NOTE,
        *describe_option_differences(contents),
        *(f"gap between {pair}, in mm: {format_value(gap['mean_mm'])}" for pair, gap in result["variability"].items()),
        f"report: {out}",
    ]
    print_result({**result, "report": str(out)}, json, lambda _: "\n".join(lines))


def _check_report_outputs(outputs: Outputs, directory: Path, grading: GradingOptions, will_train: bool) -> None:
    """Raise, before any long work, unless each file of the report in `directory` may be written."""
    from thigmo.tools.reporting.figure_export import list_export_paths
    from thigmo.tools.taceva.model_training import PREDICTIONS_FILE_NAME, REGRESSOR_FILE_NAME
    from thigmo.tools.taceva.plots import REPORT_PLOT_NAMES
    from thigmo.tools.taceva.report import REPORT_HTML, REPORT_JSON

    paths = [directory / REPORT_JSON, directory / REPORT_HTML]
    # Without training there is no long work, and the page checks exactly the plots that it has.
    if will_train:
        paths += [directory / PREDICTIONS_FILE_NAME, directory / REGRESSOR_FILE_NAME]
        paths += list_export_paths(grading.export, REPORT_PLOT_NAMES)
    outputs.check(*paths)


def _train_and_write_report(
    source: ReportInput,
    intrinsics: Intrinsics,
    directory: Path,
    grading: GradingOptions,
    outputs: Outputs,
    *,
    seed: int,
    default_network: NetworkName,
) -> dict[str, Any]:
    """Train on the images of `source` if it has any, write the report to `directory`, and return its content."""
    from thigmo.tools.taceva.evaluation import MetricOptions
    from thigmo.tools.taceva.report import write_report as write_report_files

    _check_report_outputs(outputs, directory, grading, will_train=bool(source.images))
    training_metadata = None
    if source.images:
        from thigmo.tools.taceva.model_training import ModelTrainer
        from thigmo.training.taceva.pipeline import TacevaTrainingOptions

        options = TacevaTrainingOptions(grading.network or default_network, grading.weights, grading.epochs)
        with open_progress_bars() as progress:
            trainer = ModelTrainer(source.samples, source.images, options, seed, grading.device, directory, progress)
            samples, training_metadata = trainer.run(outputs)
        source = source._replace(samples=samples)
    metric_options = MetricOptions(ddof=grading.ddof, cells_across=grading.cells_across, bins=grading.bins)
    return write_report_files(source, intrinsics, training_metadata, metric_options, directory, grading.export, outputs)


def _print_report(content: dict[str, Any], directory: Path, run_summary: dict[str, Any], as_json: bool) -> None:
    """Print the scorecard of the report `content` and the `run_summary`, or with `as_json` all of both."""
    from thigmo.tools.reporting.html_report import format_value
    from thigmo.tools.taceva.report import REPORT_HTML, describe_columns
    from thigmo.tools.taceva.scorecard import build_scorecards, format_scorecards, list_missing_metrics

    scorecards = build_scorecards([content])
    (scorecard,) = scorecards.values()
    footer = run_summary | {"report": str(directory / REPORT_HTML)}
    lines = [
        format_columns(format_scorecards(scorecards)),
        *(f"{labels}: {reason}" for labels, reason in list_missing_metrics(scorecard)),
        *describe_columns(content),
        *(f"{key}: {format_value(value)}" for key, value in footer.items()),
    ]
    print_result(content | footer, as_json, lambda _: "\n".join(lines))


def _require_torch() -> None:
    """Raise `ModuleNotFoundError` now if training would, so that the arm spends no time on a run that cannot finish."""
    from importlib.util import find_spec

    if find_spec("torch") is None:
        raise ModuleNotFoundError(name="torch")
