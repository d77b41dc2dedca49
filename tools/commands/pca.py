"""`thigmo pca`: Principal Components of Touch, offline."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter

from thigmo.models.io.outputs import Outputs
from thigmo.models.pca.options import PAPER, Options
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.commands.options import ExportDirectory, Flag, ForceFlag, JsonFlag, Seed
from thigmo.tools.commands.output import format_columns, print_result
from thigmo.tools.reporting.progress import open_progress_bars

if TYPE_CHECKING:
    from thigmo.models.pca.model import PcaModel
    from thigmo.models.pca.taps import Taps

pca = App(name="pca", help="Principal Components of Touch: measure what a sensor distinguishes, with no network.")

TapsPath = Annotated[Path, Parameter(help="An .npz, .mat or CSV file of taps, or an image data set's directory.")]
ModelPath = Annotated[Path, Parameter(help="A model from `thigmo pca fit`.")]
ReportPath = Annotated[Path, Parameter(help="The HTML file to write.")]
Columns = Annotated[
    list[str] | None,
    Parameter(
        negative=(),
        help="ROLE=HEADING, repeatable, with * for any text. A CSV file's roles are what, where, tap, trial, time, "
        "taxel and ignore; a data set's are those of `thigmo data check`.",
    ),
]
ExperimentName = Literal["tactip-v2", "tactip-v1", "icub", "whiskers"]
_DEFAULTS = Options()


@pca.command
def fit(
    taps: TapsPath,
    /,
    *,
    out: Path,
    column: Columns = None,
    paper: Flag = False,
    options: Annotated[Options, Parameter(name="*")] = _DEFAULTS,
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Find the principal components of labelled taps, their sensitivity, and the fixation point.

    Parameters
    ----------
    out
        The model's .npz file.
    paper
        Use the paper's choice for each option that is left at auto.
    """
    from thigmo.models.pca import fitting
    from thigmo.models.pca.model_io import encode_model
    from thigmo.models.pca.tap_table import describe_columns
    from thigmo.tools.pca.summary import describe_model

    if out.suffix.lower() != ".npz":
        raise ThigmoError(f"--out must end in .npz, and {out} does not")
    outputs = Outputs("pca fit", force=force, inputs=[taps])
    outputs.check(out)
    paper_choices = {key: value for key, value in vars(PAPER).items() if paper and getattr(options, key) == "auto"}
    options = replace(options, **paper_choices).validate()
    training_taps = _read_taps(taps, None, column)
    model = fitting.fit(training_taps, options)
    outputs.write(out, encode_model(model))
    print_result({**describe_model(model), **describe_columns(training_taps.columns), "model": str(out)}, json)


@pca.command
def classify(
    model: ModelPath,
    taps: TapsPath,
    /,
    *,
    out: Path | None = None,
    classifier: Literal["nearest", "histogram", "kernel"] | None = None,
    details: Flag = False,
    column: Columns = None,
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Predict each tap's identity (what) and location (where), and score them if the taps have labels.

    For a data set, the test split is classified.

    Parameters
    ----------
    out
        A CSV file to write, with a row for each tap. It is required if the taps have no labels.
    classifier
        The classifier to use. By default, the one that the fit selected.
    details
        Add each tap's name, novelty and components to the file.
    """
    from thigmo.models.io.csv_table import format_csv
    from thigmo.models.pca.evaluation import build_evaluation, compute_metrics
    from thigmo.models.pca.model_io import read_model
    from thigmo.models.pca.tap_table import describe_columns

    outputs = Outputs("pca classify", force=force, inputs=[taps, model])
    outputs.check(out)
    fitted = read_model(model)
    test_taps = _read_taps(taps, fitted, column)
    classifier = classifier or fitted.metadata.classifier
    if test_taps.what is None and out is None:
        raise ThigmoError("these taps have no what label to score against; pass --out to write the predictions")
    predictions = fitted.predict(test_taps, classifier)
    result: dict[str, Any] = {
        "taps": len(test_taps),
        "holes": int((test_taps.lengths == 0).sum()),
        "classifier": classifier,
    }
    if test_taps.what is not None:
        result |= compute_metrics(build_evaluation(fitted, test_taps, {classifier: predictions}), classifier)
    if out:
        components = predictions.components[:, : fitted.metadata.component_count].T
        columns = {"what": fitted.labels.decode(predictions.identity).tolist(), "where": predictions.location.tolist()}
        if details:
            columns |= {"tap": test_taps.names or range(1, len(test_taps) + 1), "novelty": predictions.novelty.tolist()}
            columns |= {f"pc{number}": values.tolist() for number, values in enumerate(components, 1)}
        outputs.write(out, format_csv([columns, *zip(*columns.values(), strict=True)]).encode(errors="replace"))
    print_result({**result, **describe_columns(test_taps.columns), "out": out and str(out)}, json)


@pca.command(name="report")
def write_report(
    model: ModelPath,
    test: Path | None = None,
    /,
    *,
    out: ReportPath = Path("pca-report.html"),
    column: Columns = None,
    export: ExportDirectory = None,
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Write the paper's Table II and Figures 3 to 7 for a model, as one HTML file.

    Parameters
    ----------
    test
        Labelled taps that the model was not fitted on. Without them, the training taps are cross-validated.
    """
    from thigmo.models.io.files import compute_checksum
    from thigmo.models.pca.evaluation import cross_validate, evaluate_model
    from thigmo.models.pca.model_io import read_model
    from thigmo.models.pca.tap_table import describe_columns
    from thigmo.tools.pca.report import build_pca_report
    from thigmo.tools.pca.study import Study
    from thigmo.tools.pca.summary import describe_evaluation
    from thigmo.tools.reporting.html_report import check_page_outputs

    outputs = Outputs("pca report", force=force, inputs=[model, test], replace_own="same_inputs")
    check_page_outputs(outputs, out, None, ())
    fitted = read_model(model)
    test_taps = _read_taps(test, fitted, column) if test else None
    evaluation = evaluate_model(fitted, test_taps) if test_taps else cross_validate(fitted)
    test_count = len(evaluation.true_identity)
    if test:
        notice = f"Fitted on {len(fitted.points)} taps, and tested on the {test_count} in {test.absolute().name}."
    else:
        notice = (
            f"There were no test taps, so each of the {test_count} training taps was classified by the others. "
            "On a grid, that leaves it no neighbour in its own cell, so these errors are higher than a test set's."
        )
    study = Study(
        model.stem,
        evaluation,
        identity_unit="°" if fitted.labels.period == 360 else "",
        location_unit="mm" if fitted.metadata.pins else "",
    )
    columns = describe_columns(test_taps.columns if test_taps else None)
    metadata = {"model": model.name, "model_sha256": compute_checksum(model), **columns}
    build_pca_report([study], notice, metadata).write(out, export, outputs=outputs)
    print_result({**describe_evaluation(evaluation), **columns, "report": str(out)}, json)


@pca.command
def experiments(
    *names: ExperimentName,
    out: ReportPath = Path("pca-experiments.html"),
    export: ExportDirectory = None,
    save_taps: Path | None = None,
    seed: Seed = 0,
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Simulate the paper's experiments with its own settings, and compare the results with its Table II.

    Parameters
    ----------
    names
        The experiments to run. By default, all four.
    save_taps
        A directory in which to save each experiment's training and test taps.
    """
    from thigmo.models.pca import fitting
    from thigmo.models.pca.evaluation import evaluate_model
    from thigmo.models.pca.tap_io import encode_taps
    from thigmo.tools.pca.paper_experiments import EXPERIMENTS, simulate
    from thigmo.tools.pca.report import PLOT_NAMES, build_pca_report
    from thigmo.tools.pca.study import Study
    from thigmo.tools.pca.summary import (
        build_results_table,
        describe_default_fixation,
        describe_evaluation,
        describe_model,
    )
    from thigmo.tools.reporting.html_report import check_page_outputs

    selected_names = [*(dict.fromkeys(names) or EXPERIMENTS)]
    outputs = Outputs(
        f"pca experiments {' '.join(selected_names)} --seed {seed}", force=force, replace_own="same_inputs"
    )
    check_page_outputs(outputs, out, export, PLOT_NAMES)
    taps_outputs = Outputs("pca experiments", force=force)
    if save_taps:
        taps_outputs.check(*(save_taps / f"{name}-{role}.npz" for name in selected_names for role in ("train", "test")))
    studies: dict[str, Study] = {}
    with open_progress_bars() as progress:
        for name in progress.track(selected_names, description="simulating and fitting"):
            experiment = EXPERIMENTS[name]
            train, test = simulate(experiment, seed)
            if save_taps:
                for role, taps in (("train", train), ("test", test)):
                    taps_outputs.write(save_taps / f"{name}-{role}.npz", encode_taps(taps))
            evaluation = evaluate_model(fitting.fit(train, PAPER), test)
            studies[name] = Study(experiment.title, evaluation, experiment.unit, "mm", experiment.published)
    notice = "Simulated. The values in brackets are the paper's, from its real sensors."
    build_pca_report([*studies.values()], notice, {"simulated": True, "seed": seed}).write(out, export, outputs=outputs)
    results = {
        name: {
            **describe_model(study.evaluation.model),
            **describe_evaluation(study.evaluation),
            "by_our_rule": describe_default_fixation(study.evaluation),
        }
        for name, study in studies.items()
    }
    text = f"{notice}\n{format_columns(build_results_table([*studies.values()]))}\nreport: {out}"
    print_result({"simulated": True, "experiments": results, "report": str(out)}, json, lambda _: text)


@pca.command
def track(data: Path, /, *, column: Columns = None, json: JsonFlag = False) -> None:
    """Track the pins in every image of a data set, and report the fraction in which every pin was identified.

    Parameters
    ----------
    data
        The data set's root directory.
    """
    from thigmo.models.datasets.image_loader import read_tactile_images
    from thigmo.models.datasets.layouts import read_splits
    from thigmo.tools.pca.tracking_quality import evaluate_tracking
    from thigmo.training.analysis.image_taps import find_reference_pins

    splits = read_splits(data, "train", column or ())
    pins = find_reference_pins(splits["train"])
    images = [path for split in splits.values() for path in split.images]
    with open_progress_bars() as progress:
        result = evaluate_tracking(read_tactile_images(images, pins.preprocessing, progress), pins)
    print_result(result, json)


@pca.command
def bench(*, json: JsonFlag = False) -> None:
    """Time tracking, one prediction and a fit on simulated data, against OpenCV, scikit-learn and NumPy."""
    import cv2
    from threadpoolctl import threadpool_limits

    from thigmo.models.sim.tactip.specs import SENSORS
    from thigmo.tools.benchmarks.pca import simulate_frames, time_fit, time_one_sample, time_tracking

    cv2.setNumThreads(0)
    with open_progress_bars() as progress, threadpool_limits(1):
        tracking = {name: time_tracking(*simulate_frames(name)) for name in SENSORS}
        result = {"tracking": tracking, "one_sample": time_one_sample(progress), "fit": time_fit(progress)}
    print_result({"simulated": True, **result}, json)


def _read_taps(path: Path, model: PcaModel | None, column_options: list[str] | None) -> Taps:
    """Return the training taps in `path`, or with a `model`, the test taps in that model's pins or channels."""
    from thigmo.training.tap_files import read_taps

    role, pins, channels = ("test", model.metadata.pins, model.metadata.channels) if model else ("train", None, None)
    with open_progress_bars() as progress:
        return read_taps(path, role, pins, progress, columns=column_options or (), channels=channels)
