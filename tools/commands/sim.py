"""The commands that run on the simulator: `thigmo demo` and `thigmo sim`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from thigmo.models.io.outputs import Outputs
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.commands.data import NO_OVERRIDES, Overrides
from thigmo.tools.commands.options import (
    SHAPE_HELP,
    BundlePath,
    ClutterOption,
    ControllerOption,
    DirectionOption,
    ExportDirectory,
    Flag,
    ForceFlag,
    JsonFlag,
    PcaPath,
    SaliencyFlag,
    Seed,
    SensorName,
    SpeedOption,
)
from thigmo.tools.commands.output import print_result
from thigmo.tools.emulators.defaults import DEMO_SEED, ArmName, ClutterName, get_default_clutter
from thigmo.tools.reporting.figure_export import check_figure_paths, enable_figure_export
from thigmo.tools.reporting.progress import open_progress_bars

if TYPE_CHECKING:
    from thigmo.realtime.config.following import Following

sim = App(name="sim", help="Run the simulated rig, and fit the simulated sensor's models.")

EmulatedArm = Annotated[ArmName, Parameter(help="The arm to emulate.")]


def build_following(**options: object) -> Following:
    """Return the simulator's default settings, validated after applying those `options` that are not None."""
    from msgspec import to_builtins

    from thigmo.models.io.schema_validation import validate
    from thigmo.models.sim.rigs.conditions import FOLLOWING
    from thigmo.realtime.config.following import Following

    overrides = {key: value for key, value in options.items() if value is not None}
    return validate(to_builtins(FOLLOWING) | overrides, Following)


def demo(
    *,
    shape: Annotated[str, Parameter(help=SHAPE_HELP)] = "square",
    controller: ControllerOption = "pid",
    saliency: SaliencyFlag = True,
    speed: SpeedOption = None,
    direction: DirectionOption = "anticlockwise",
    clutter: ClutterOption = None,
    seed: Seed = DEMO_SEED,
    sensor: SensorName = "tactip-331",
    arm: EmulatedArm = "mg400",
    bundle: BundlePath = None,
    pca: PcaPath = None,
    out: Path = Path("thigmo-demo"),
    watch: Flag = False,
    export: ExportDirectory = None,
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Follow one lap of a shape among bolts, on the simulated rig.

    Parameters
    ----------
    out
        The directory for trace.csv, path.png, contour.csv and contour.svg.
    watch
        Open the monitor in a browser.
    """
    options = dict(locals())
    from thigmo.models.sim.course import lay_course
    from thigmo.models.sim.rigs.conditions import Conditions
    from thigmo.models.sim.shapes import load_shape
    from thigmo.tools.demo import run_demo

    following = build_following(controller=controller, saliency=saliency, speed_mm_s=speed, direction=direction)
    course = lay_course(load_shape(shape, seed), seed, clutter or get_default_clutter(controller))
    inputs = [Path(shape), bundle, pca]
    with (
        enable_figure_export("demo", export, options, force=force, inputs=inputs) as outputs,
        open_progress_bars() as progress,
    ):
        result = run_demo(
            course,
            following,
            conditions=Conditions(sensor),
            arm=arm,
            seed=seed,
            bundle_directory=bundle,
            pca_path=pca,
            output_directory=out,
            outputs=outputs,
            open_monitor=watch,
            progress=progress,
        )
    print_result(result, json)
    if not result["lap"]:
        raise ThigmoError(f"no lap: {result['fault']['message'] if result['fault'] else result['ending']}")


@sim.command
def rig(
    *,
    out: Path,
    sensor: SensorName = "tactip-331",
    arm: EmulatedArm = "mg400",
    clutter: ClutterName = "none",
    seed: Seed = 0,
    tip: Annotated[Seed, Parameter(help="The number of the tip; each is another unit of the same design.")] = 0,
    force: ForceFlag = False,
) -> None:
    """Run an uncalibrated rig until Ctrl-C, for practising commissioning. The seed determines its misalignment.

    Parameters
    ----------
    out
        The config file to write, with which a daemon connects to this rig.
    """
    from thigmo.tools.emulators.uncalibrated_rig import run_practice_rig

    run_practice_rig(out, Outputs("sim rig", force=force), sensor, arm, clutter, seed, tip)


@sim.command(name="pca")
def fit_edge_model(
    *, out: Path, sensor: SensorName = "tactip-331", seed: Seed = 0, force: ForceFlag = False, json: JsonFlag = False
) -> None:
    """Fit a PCA model for edge following to simulated contacts. The default options reproduce the shipped model.

    Parameters
    ----------
    out
        The model's .npz file.
    """
    from thigmo.models.pca.fitting import fit
    from thigmo.models.pca.model_io import encode_model
    from thigmo.models.sim.tactip.specs import find_sensor
    from thigmo.tools.pca.summary import describe_model
    from thigmo.training.analysis.image_taps import simulate_edge_taps

    outputs = Outputs("sim pca", force=force)
    outputs.check(out)
    with open_progress_bars() as progress:
        model = fit(simulate_edge_taps(find_sensor(sensor), seed, progress))
    outputs.write(out, encode_model(model))
    print_result({"simulated": True, **describe_model(model), "model": str(out)}, json)


@sim.command
def fit(
    data: Path,
    /,
    *,
    out: Path,
    seed: Seed = 0,
    export: ExportDirectory = None,
    force: ForceFlag = False,
    json: JsonFlag = False,
    overrides: Overrides = NO_OVERRIDES,
) -> None:
    """Fit the simulated skin to a real data set, as training does, and draw real and simulated images together.

    Parameters
    ----------
    data
        The data set's root directory.
    out
        The directory for side-by-side.png.
    """
    options = dict(locals())
    import msgspec

    from thigmo.realtime.config.sensor import Preprocessing
    from thigmo.tools.reporting.image_grids import draw_skin_fit
    from thigmo.training.analysis.dataset_analysis import analyze_directory
    from thigmo.training.synthetic.digital_twin import DigitalTwin

    with enable_figure_export("sim fit", export, options, force=force, inputs=[data]), open_progress_bars() as progress:
        figure_path = out / "side-by-side.png"
        check_figure_paths(figure_path)
        analysis = analyze_directory(
            data, "train", Preprocessing(), overrides.to_dict(), seed, progress, overrides.column or ()
        )
        draw_skin_fit(analysis, DigitalTwin(analysis).render_model_only(analysis.contacts[-4:]), figure_path)
    layout = {name: value for name, value in analysis.skin.layout._asdict().items() if name != "positions_px"}
    fitted = {"layout": layout, "mechanics": msgspec.to_builtins(analysis.skin.mechanics)}
    print_result({**fitted, **analysis.describe(), "picture": str(figure_path)}, json)
