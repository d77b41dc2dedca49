"""`thigmo train`, which needs the train extra."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import App, Parameter, validators

from thigmo.realtime.errors import ThigmoError
from thigmo.tools.commands.data import NO_OVERRIDES, Overrides
from thigmo.tools.commands.options import ForceFlag, JsonFlag, Seed, SensorName
from thigmo.tools.commands.output import print_result
from thigmo.tools.reporting.progress import open_progress_bars

if TYPE_CHECKING:
    from thigmo.tools.train.runner import TrainingPipeline
    from thigmo.training.saliency.pipeline_common import TrainingOptions
    from thigmo.training.saliency.simulated_stages import SaliencyOptions

train = App(name="train", help="Train networks and write a complete bundle. A killed command resumes when run again.")

ContactCount = Annotated[
    int | None, Parameter(validator=validators.Number(gte=20, lte=10**6), help="The number of contacts to simulate.")
]
BaseBundle = Annotated[
    Path | None, Parameter(help="The bundle that supplies the other networks. By default, the shipped one.")
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class TrainingFlags:
    out: Annotated[Path, Parameter(help="The directory of the new bundle.")]
    steps: Annotated[int | None, Parameter(validator=validators.Number(gte=1), help="The number of batches.")] = None
    seed: Seed = 0
    device: Annotated[Literal["cpu", "cuda"], Parameter(help="The torch device.")] = "cpu"
    deploy: Annotated[bool, Parameter(negative=(), help="Upload the new bundle to the running daemon.")] = False
    commands: Annotated[str | None, Parameter(help="The daemon's endpoint for --deploy, if it is not the default.")] = (
        None
    )
    force: ForceFlag = False
    json: JsonFlag = False

    def run_pipeline(self, pipeline: TrainingPipeline, base_directory: Path | None = None) -> None:
        """Run `pipeline`, write and optionally deploy its bundle, and print the summary."""
        from thigmo.tools.train.runner import deploy_bundle, find_daemon, train_bundle

        if self.commands and not self.deploy:
            raise ThigmoError("--commands names the daemon for --deploy; give that too")
        # Contact the daemon first, so that a wrong endpoint fails before the training instead of after it.
        endpoint = find_daemon(self.commands) if self.deploy else None
        with open_progress_bars() as progress:
            summary = train_bundle(
                pipeline,
                self.out,
                progress,
                force=self.force,
                seed=self.seed,
                device=self.device,
                base_directory=base_directory,
            )
            if endpoint:
                summary["deployed"] = deploy_bundle(self.out, endpoint, progress)
        print_result(summary, self.json)


@Parameter(name="*")
@dataclass(frozen=True)
class Pix2PixFlags:
    arch: Annotated[
        Literal["compact", "paper"], Parameter(help="The architecture. paper is too slow for the control loop.")
    ] = "compact"
    adversarial: Annotated[bool | None, Parameter(help="Add a patch discriminator. By default, only for paper.")] = None
    batch: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=1024), help="Contacts per step.")] = 64

    def to_options(self, common: TrainingFlags) -> TrainingOptions:
        from thigmo.training.saliency.pipeline_common import TrainingOptions

        return TrainingOptions(
            architecture=self.arch, adversarial=self.adversarial, steps=common.steps, batch_size=self.batch
        )


@Parameter(name="*")
@dataclass(frozen=True)
class SaliencyFlags:
    target: Annotated[Literal["edge", "surface"], Parameter(help="The feature that TacSalNet marks as salient.")] = (
        "edge"
    )
    noise: Annotated[
        Literal["mixed", "tacngen", "gaussian"], Parameter(help="mixed is TacNGen together with simulated solids.")
    ] = "mixed"
    edges: Annotated[Literal["all", "straight"], Parameter(help="straight leaves out curves and corners.")] = "all"

    def to_options(self) -> SaliencyOptions:
        from thigmo.training.saliency.simulated_stages import SaliencyOptions

        return SaliencyOptions(self.target, self.noise, self.edges)


_DEFAULT_PIX2PIX = Pix2PixFlags()
_DEFAULT_SALIENCY = SaliencyFlags()


@train.command(name="condepnet")
def run_condepnet_training(
    data: Path,
    /,
    *,
    common: TrainingFlags,
    bundle: BaseBundle = None,
    limit: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    pix2pix: Pix2PixFlags = _DEFAULT_PIX2PIX,
    overrides: Overrides = NO_OVERRIDES,
) -> None:
    """Fine-tune ConDepNet on a real sensor's data set.

    Parameters
    ----------
    data
        The data set's top directory.
    limit
        Use only this many contacts, sampled across all angles. It includes those for validation.
    """
    from thigmo.models.bundle import read_bundle
    from thigmo.training.saliency.finetuning_pipeline import train_condepnet

    common.run_pipeline(
        lambda context: train_condepnet(
            context,
            data,
            read_bundle(bundle),
            limit,
            overrides.to_dict(),
            pix2pix.to_options(common),
            overrides.column or (),
        ),
        bundle,
    )


@train.command(name="all")
def run_full_training(
    *,
    common: TrainingFlags,
    sensor: SensorName = "tactip-331",
    contacts: ContactCount = None,
    pix2pix: Pix2PixFlags = _DEFAULT_PIX2PIX,
    task: SaliencyFlags = _DEFAULT_SALIENCY,
) -> None:
    """Train all five networks from scratch on the simulator."""
    from thigmo.training.saliency.simulation_pipeline import train_all

    common.run_pipeline(
        lambda context: train_all(context, sensor, contacts, pix2pix.to_options(common), task.to_options())
    )


@train.command(name="tacsalnet")
def run_tacsalnet_training(
    *,
    common: TrainingFlags,
    bundle: BaseBundle = None,
    contacts: ContactCount = None,
    pix2pix: Pix2PixFlags = _DEFAULT_PIX2PIX,
    task: SaliencyFlags = _DEFAULT_SALIENCY,
) -> None:
    """Train TacSalNet on the simulator, with the bundle's TacNGen."""
    from thigmo.models.bundle import read_bundle
    from thigmo.training.saliency.simulation_pipeline import train_tacsalnet

    common.run_pipeline(
        lambda context: train_tacsalnet(
            context, read_bundle(bundle), contacts, pix2pix.to_options(common), task.to_options()
        ),
        bundle,
    )


@train.command(name="posenet")
def run_posenet_training(*, common: TrainingFlags, bundle: BaseBundle = None) -> None:
    """Train PoseNet on simulated edges, curves and corners."""
    from thigmo.models.bundle import read_bundle
    from thigmo.training.saliency.simulation_pipeline import train_posenet

    common.run_pipeline(lambda context: train_posenet(context, read_bundle(bundle), common.steps), bundle)


@train.command(name="policy")
def run_policy_training(*, common: TrainingFlags, bundle: BaseBundle = None) -> None:
    """Train the edge-following policy by PPO, on rendered saliency. Each of its --steps is 4,096 actions."""
    from thigmo.models.bundle import read_bundle
    from thigmo.training.saliency.simulation_pipeline import train_edge_policy

    common.run_pipeline(lambda context: train_edge_policy(context, read_bundle(bundle), common.steps), bundle)


@train.command(name="tacngen")
def run_tacngen_training(*, common: TrainingFlags, bundle: BaseBundle = None) -> None:
    """Train TacNGen, the source of TacSalNet's noise, on simulated cones."""
    from thigmo.models.bundle import read_bundle
    from thigmo.training.saliency.simulation_pipeline import train_tacngen

    common.run_pipeline(lambda context: train_tacngen(context, read_bundle(bundle), common.steps), bundle)
