"""`thigmo train markers` and `thigmo evaluate markers`."""

import time
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from thigmo.realtime.errors import ThigmoError
from thigmo.tools.commands.options import ForceFlag, JsonFlag, Seed
from thigmo.tools.commands.output import print_result
from thigmo.tools.reporting.progress import open_progress_bars

_SIMULATED_CONTACT_COUNT = 900_000
_SIMULATION_STEP_COUNT = 5_000
_FINE_TUNING_CONTACT_COUNT = 4_000

MarkerNetworksPath = Annotated[
    Path | None, Parameter(help="A directory from `thigmo train markers`. By default, the shipped marker networks.")
]
_ReferencePath = Annotated[
    Path | None,
    Parameter(help="A no-contact frame. By default, the data set's own, or else its least deformed training image."),
]
_Count = Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=3_000_000))]


def train_markers(
    *,
    out: Path,
    data: Path | None = None,
    reference: _ReferencePath = None,
    limit: _Count = None,
    contacts: _Count = None,
    steps: _Count = None,
    exclude: Annotated[list[str] | None, Parameter(negative=())] = None,
    seed: Seed = 0,
    device: Annotated[Literal["cpu", "cuda"], Parameter(help="The torch device.")] = "cpu",
    force: ForceFlag = False,
    json: JsonFlag = False,
) -> None:
    """Train the marker networks on simulation alone, as the shipped ones were, or fine-tune those on a data set.

    Parameters
    ----------
    out
        The directory to write the networks to.
    data
        A labelled data set of edges, surfaces or walls to fine-tune on.
    limit
        Use only this many of its training contacts.
    contacts
        The number of contacts to simulate. By default 900,000, or 4,000 with --data.
    steps
        The number of training steps. By default 5,000, or 300 to 1,800 with --data, depending on its size.
    exclude
        Leave the skin fitted to this public data set out of the simulated family. Repeatable.
    """
    from thigmo.models.io.outputs import Outputs

    if data is None and (reference or limit):
        raise ThigmoError("--reference and --limit apply to fine-tuning; pass --data too")
    if data is not None and exclude:
        raise ThigmoError("--exclude applies to training on simulation; it cannot be combined with --data")
    from thigmo.models.markers.loading import CONVENTION_NAME
    from thigmo.models.markers.runner import SHIPPED_DIRECTORY, SIGNATURES
    from thigmo.training.markers.pipelines import fine_tune_on_data, train_on_simulation

    outputs = Outputs("train markers", force=force, inputs=[data, reference, SHIPPED_DIRECTORY if data else None])
    outputs.check(*(out / f"{name}.onnx" for name in SIGNATURES), out / CONVENTION_NAME)
    start_s = time.monotonic()
    contacts = contacts or (_FINE_TUNING_CONTACT_COUNT if data else _SIMULATED_CONTACT_COUNT)
    with open_progress_bars() as progress:
        if data:
            files = fine_tune_on_data(data, reference, limit, contacts, steps, seed, device, progress)
        else:
            files = train_on_simulation(
                contacts, steps or _SIMULATION_STEP_COUNT, exclude or (), seed, device, progress
            )
    (out / CONVENTION_NAME).unlink(missing_ok=True)
    for name, content in files.items():
        outputs.write(out / name, content)
    print_result({"networks": str(out), "seconds": time.monotonic() - start_s}, json)


def evaluate_markers(
    data: Path, /, *, networks: MarkerNetworksPath = None, reference: _ReferencePath = None, json: JsonFlag = False
) -> None:
    """Score the marker networks on a real data set's test split: label-free, unless they were fine-tuned.

    Parameters
    ----------
    data
        The data set's top directory.
    """
    from thigmo.tools.markers.evaluation import score_data_set

    with open_progress_bars() as progress:
        result = score_data_set(data, networks, reference, progress)
    print_result(result, json)
