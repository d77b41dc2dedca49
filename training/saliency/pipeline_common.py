"""What the simulation and fine-tuning pipelines share: options, results, and loading, exporting and scoring."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import nn

from thigmo.models.bundle import Bundle
from thigmo.models.pose_metrics import score_poses
from thigmo.models.runner import load_perception
from thigmo.realtime.perception import PerceptionResult, normalize_depth, perceive_depth, run_networks
from thigmo.training.engine.onnx_export import export_onnx, load_onnx_weights
from thigmo.training.saliency.networks import ConDepNet, MapNet, PoseNet, TacSalNet
from thigmo.training.saliency.pix2pix import PaperGenerator
from thigmo.training.saliency.training_stages import FULL_SCALE
from thigmo.training.synthetic.contact_samples import ContactLabels, ContactSamples

MapArchitecture = Literal["compact", "paper"]
type HeldOutContacts = ContactSamples | ContactLabels

EXAMPLE_COUNT = 8
_COMPACT_NETWORKS: dict[str, type[MapNet]] = {"condepnet": ConDepNet, "tacsalnet": TacSalNet}


class TrainingOptions(NamedTuple):
    """How ConDepNet and TacSalNet are trained. For a field that is None, the pipeline chooses."""

    architecture: MapArchitecture = "compact"
    adversarial: bool | None = None
    steps: int | None = None
    batch_size: int = 64

    @property
    def uses_discriminator(self) -> bool:
        return self.architecture == "paper" if self.adversarial is None else self.adversarial

    def count_batch_fraction(self, fraction: float) -> int:
        """Return the number of contacts in `fraction` of a batch, which is at least 1."""
        return max(round(fraction * self.batch_size), 1)

    def format_checkpoint_key(self) -> str:
        """Return the options in the fixed format that checkpoint names hash."""
        return (
            f"Method(arch={self.architecture!r}, adversarial={self.adversarial}, "
            f"steps={self.steps}, batch={self.batch_size})"
        )

    def describe(self, step_count: int, seed: int) -> dict[str, object]:
        """Return the entries of a manifest's `provenance` for a run of `step_count` steps."""
        return {
            "arch": self.architecture,
            "adversarial": self.uses_discriminator,
            "steps": step_count,
            "batch": self.batch_size,
            "seed": seed,
        }


class TrainingResult(NamedTuple):
    """`examples` holds rows of images by title, for `samples.png`. `report` is added to the command's output."""

    bundle: Bundle
    examples: dict[str, np.ndarray]
    report: dict[str, object]


def create_network(name: str, architecture: MapArchitecture) -> MapNet:
    """Return an untrained "condepnet" or "tacsalnet"."""
    return PaperGenerator(FULL_SCALE[name]) if architecture == "paper" else _COMPACT_NETWORKS[name]()


def get_architecture(bundle: Bundle, name: str) -> MapArchitecture:
    """Return the architecture that `bundle` records for its network `name`."""
    return "paper" if bundle.manifest.provenance.get(name, {}).get("arch") == "paper" else "compact"


def load_network(bundle: Bundle, name: str) -> MapNet:
    """Return the "condepnet" or "tacsalnet" of `bundle` as a torch module."""
    return load_onnx_weights(create_network(name, get_architecture(bundle, name)), bundle.networks[name])


def load_posenet(bundle: Bundle) -> PoseNet:
    """Return the PoseNet of `bundle` as a torch module."""
    return load_onnx_weights(PoseNet(), bundle.networks["posenet"])


def get_labels(contacts: HeldOutContacts) -> ContactLabels:
    """Return the labels of `contacts`, whether or not they have images."""
    return contacts.labels if isinstance(contacts, ContactSamples) else contacts


def export_network(name: str, network: nn.Module, held_out: HeldOutContacts) -> bytes:
    """Return "condepnet", "tacsalnet" or "posenet" as ONNX, checked against torch on inputs from `held_out`."""
    examples = held_out[:EXAMPLE_COUNT]
    if isinstance(examples, ContactSamples) and name == "condepnet":
        return export_onnx(network, torch.from_numpy(examples.tactile[:, None].copy()))
    depth_mm = get_labels(examples).depth_mm.astype(np.float32)
    return export_onnx(network, torch.from_numpy(normalize_depth(depth_mm) if name == "posenet" else depth_mm))


def score_bundle(bundle: Bundle, held_out: HeldOutContacts, use_saliency: bool = True) -> dict[str, float]:
    """Return the pose errors of the bundle's ONNX networks: from tactile images, or else from exact depth maps."""
    poses = get_labels(held_out).poses
    touches = (result.touch for result in _run_bundle(bundle, held_out, use_saliency))
    return score_poses(touches, np.column_stack([poses.y_mm, poses.rz_deg]))


def build_examples(bundle: Bundle, held_out: HeldOutContacts) -> dict[str, np.ndarray]:
    """Return the inputs, labels and predictions of the first contacts of `held_out`, as rows of images by title."""
    examples = held_out[:EXAMPLE_COUNT]
    predicted_depth_mm = []
    predicted_saliency = []
    for result in _run_bundle(bundle, examples, use_saliency=True):
        # The networks reuse their output buffers.
        predicted_depth_mm.append(result.depth_mm.copy())
        predicted_saliency.append(result.saliency.copy())
    rows: dict[str, np.ndarray] = {}
    if isinstance(examples, ContactSamples):
        rows = {"tactile image": examples.tactile, "ConDepNet (mm)": np.array(predicted_depth_mm)}
    labels = get_labels(examples)
    return rows | {
        "true depth (mm)": labels.depth_mm[:, 0].astype(np.float32),
        "true saliency": normalize_depth(labels.target_mm[:, 0].astype(np.float32)),
        "TacSalNet": np.array(predicted_saliency),
    }


def _run_bundle(bundle: Bundle, contacts: HeldOutContacts, use_saliency: bool) -> Iterable[PerceptionResult]:
    networks = load_perception(bundle)
    if isinstance(contacts, ContactSamples):
        return (run_networks(networks, image, use_saliency) for image in contacts.tactile)
    return (perceive_depth(networks, depth_mm.astype(np.float32), use_saliency) for (depth_mm,) in contacts.depth_mm)
