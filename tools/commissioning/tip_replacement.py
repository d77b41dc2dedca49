"""Fine-tunes a bundle for a tip that has just been calibrated."""

import hashlib
from pathlib import Path

from rich.progress import Progress

from thigmo.daemon.client import Client
from thigmo.daemon.config.calibration import Calibration
from thigmo.daemon.protocol.codec import Message
from thigmo.models.bundle import check_destination, read_bundle
from thigmo.models.io.schema_validation import encode_readable_json
from thigmo.realtime.safety.skin_monitor import SkinMonitor
from thigmo.tools.commissioning.contact_collector import collect_contacts
from thigmo.tools.commissioning.reference_fixture import ReferenceFixture
from thigmo.tools.train.runner import train_bundle

CONTACT_COUNT = 100
# The daemon still estimates depth with the old tip's scale, which can be wrong by a third.
_MAX_DEPTH_FRACTION = 0.6


class TipAdapter:
    def __init__(self, base_directory: Path | None, output_directory: Path, step_count: int, force: bool) -> None:
        """Validate the arguments now, so that training cannot fail on them after the arm has collected the contacts.

        The bundle in `base_directory`, or the shipped one, is trained for `step_count` batches. With `force`, it may
        replace a bundle in `output_directory`.
        """
        from thigmo.training.saliency.pipeline_common import TrainingOptions

        check_destination(output_directory, force, base_directory)
        self._base_directory = base_directory
        self._base_bundle = read_bundle(base_directory)
        self._output_directory = output_directory
        self._options = TrainingOptions(steps=step_count)
        self._force = force

    def run(self, client: Client, calibration: Calibration, progress: Progress) -> Message:
        """Collect contacts by the new tip's `calibration`, train and write the bundle, and return a summary."""
        from thigmo.training.saliency.finetuning_pipeline import train_condepnet

        output_directory = self._output_directory.resolve()
        checksum = hashlib.sha256(encode_readable_json(calibration)).hexdigest()[:6]
        data_directory = output_directory.with_name(f"{output_directory.name}-contacts-{checksum}")
        client.wait()
        with client.stopping_on_exit():
            fixture = _build_fixture(calibration)
            collect_contacts(client, fixture, data_directory, CONTACT_COUNT, seed=0, progress=progress)
        summary = train_bundle(
            lambda context: train_condepnet(context, data_directory, self._base_bundle, None, {}, self._options),
            self._output_directory,
            progress,
            force=self._force,
            seed=0,
            device="cpu",
            base_directory=self._base_directory,
        )
        return {"data": str(data_directory), "bundle": summary["bundle"], "scores": summary["scores"]}


def _build_fixture(calibration: Calibration) -> ReferenceFixture:
    """The daemon still has the old tip's reference image, so snapshots are compared with the new one here."""
    monitor = SkinMonitor(calibration.sensor)

    def compare_with_reference(snapshot: Message) -> str | None:
        return monitor.process_frame(snapshot["image"], None, None) or monitor.compare_with_reference()

    return ReferenceFixture(
        edge=calibration.edge,
        mounting=calibration.mounting,
        preprocessing=calibration.sensor.preprocessing,
        compare_with_reference=compare_with_reference,
        max_depth_fraction=_MAX_DEPTH_FRACTION,
    )
