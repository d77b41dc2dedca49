"""Run a training pipeline with checkpoints, write its bundle, and deploy that to a daemon."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.progress import Progress

from thigmo.daemon.client import Client
from thigmo.models.bundle import check_destination, write_bundle
from thigmo.models.io.outputs import lock_output
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.train.plots import render_training_records

if TYPE_CHECKING:
    from thigmo.training.engine.context import TrainingContext
    from thigmo.training.saliency.pipeline_common import TrainingResult

type TrainingPipeline = Callable[[TrainingContext], TrainingResult]


def train_bundle(
    pipeline: TrainingPipeline,
    output_directory: Path,
    progress: Progress,
    *,
    force: bool,
    seed: int,
    device: str,
    base_directory: Path | None = None,
) -> dict[str, Any]:
    """Run `pipeline` on the torch `device`, write its bundle to `output_directory`, and return a summary.

    With `force`, an existing bundle is replaced, unless it is `base_directory`, from which the pipeline reads.
    """
    from thigmo.training.engine.context import TrainingContext

    check_destination(output_directory, force, base_directory)
    start_s = time.monotonic()
    resolved_output = output_directory.resolve()
    checkpoint_directory = resolved_output.with_name(f".{resolved_output.name}.checkpoints")
    with lock_output(output_directory):
        context = TrainingContext(seed, device, progress, checkpoint_directory)
        result = pipeline(context)
        write_bundle(result.bundle, output_directory, force, render_training_records(context.curves, result.examples))
        shutil.rmtree(checkpoint_directory, ignore_errors=True)
    return {
        "bundle": str(output_directory),
        "seconds": time.monotonic() - start_s,
        "resumed": context.resumed,
        **result.report,
        "scores": result.bundle.manifest.scores,
    }


def find_daemon(endpoint: str | None) -> str:
    """Return the endpoint of the daemon at `endpoint`, or at the default one. Raises `ThigmoError` if none replies."""
    with Client(endpoint) as client:
        client.status()
        return client.endpoint


def deploy_bundle(bundle_directory: Path, endpoint: str, progress: Progress) -> str:
    """Upload `bundle_directory` to the daemon at `endpoint`, and return the path of the daemon's copy."""
    task = progress.add_task("deploying, once the daemon is idle", total=1)
    try:
        with Client(endpoint) as client:
            deployed_path = str(client.deploy(bundle_directory)["bundle"])
    except ThigmoError as error:
        raise ThigmoError(
            f"{bundle_directory} was written, but was not deployed: {error}. Retry with `thigmo ctl deploy`"
        ) from error
    progress.advance(task)
    return deployed_path
