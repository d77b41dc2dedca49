"""The saliency paper's Table I, with the unfiltered input and a perfect map as baselines."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from thigmo.models.bundle import ABLATION, read_bundle
from thigmo.models.depth_images import render_saliency_image
from thigmo.models.pose_metrics import NEAR_EDGE_MM
from thigmo.models.runner import OnnxSession, load_perception
from thigmo.models.sim.geometry.distractors import OBJECTS
from thigmo.realtime.array_types import Image
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.perception import PerceptionNetworks
from thigmo.tools.evaluation.contact_sets import ContactSource, EvaluationContact, draw_examples
from thigmo.tools.evaluation.saliency_metrics import METRIC_NAMES, compute_saliency_metrics
from thigmo.tools.reporting.figure_export import check_figure_paths

_NOISE_SOURCES = ("tacngen", "gaussian")
# The pose ranges in which the paper collects and tests.
_Y_RANGE_MM = 6.0
_RZ_RANGE_DEG = 180.0


def read_ablation(bundle_directories: tuple[Path, Path] | None) -> dict[str, bytes]:
    """Return a serialised TacSalNet for each of the paper's noise sources, by default the shipped pair."""
    if bundle_directories is None:
        return {noise: (ABLATION / f"{noise}.onnx").read_bytes() for noise in _NOISE_SOURCES}
    networks = {}
    for bundle in map(read_bundle, bundle_directories):
        noise = bundle.manifest.provenance.get("tacsalnet", {}).get("noise")
        networks[noise] = bundle.networks["tacsalnet"]
    if set(networks) != set(_NOISE_SOURCES):
        raise ThigmoError(
            "--ablation takes one bundle trained with --noise tacngen and one with --noise gaussian, "
            f"not {' and '.join(map(str, networks))}"
        )
    return {noise: networks[noise] for noise in _NOISE_SOURCES}


def evaluate_saliency(
    source: ContactSource, ablation: Mapping[str, bytes], count: int, output_directory: Path
) -> dict[str, Any]:
    """Score the bundle's TacSalNet and each of `ablation` on `count` contacts per shape, and write example images."""
    check_figure_paths(*source.get_picture_paths(output_directory, "saliency-examples").values())
    networks = load_perception(source.bundle)
    variants = {"bundle": networks}
    for noise, tacsalnet in ablation.items():
        variants[f"{noise}_noise"] = networks._replace(tacsalnet=OnnxSession(tacsalnet))
    if source.data:
        groups = {"composites": source.build_composites(count)["second_contact"]}
    else:
        groups = {shape: _simulate_shape(source, count, shape) for shape in ("straight_edges", "corners")}
    pictures = draw_examples(groups, variants, source, output_directory, "saliency")
    if not source.data:
        groups["straight_edges_within_3_mm"] = [
            contact for contact in groups["straight_edges"] if abs(contact.pose.y_mm) <= NEAR_EDGE_MM
        ]
    result: dict[str, Any] = {"simulated": not source.data, "contacts": count}
    for kind, from_depth in source.inputs.items():
        result[kind] = {
            name: _score_variants(contacts, variants, from_depth) for name, contacts in groups.items() if contacts
        }
    return {**result, "pictures": pictures}


def _simulate_shape(source: ContactSource, count: int, shape: str) -> list[EvaluationContact]:
    counts = dict(zip(OBJECTS, map(len, np.array_split(range(count), len(OBJECTS))), strict=True))
    contacts = []
    for name in source.progress.track(counts, description=f"simulating {shape.replace('_', ' ')}"):
        is_corner = shape == "corners"
        contacts += source.simulate(name, counts[name], y_mm=_Y_RANGE_MM, rz_deg=_RZ_RANGE_DEG, corner=is_corner)
    return contacts


def _score_variants(
    contacts: list[EvaluationContact], variants: Mapping[str, PerceptionNetworks], from_depth: bool
) -> dict[str, dict[str, float]]:
    def predict_maps(networks: PerceptionNetworks, use_saliency: bool) -> list[Image]:
        return [
            render_saliency_image(
                contact.perceive(networks, from_depth, use_saliency).saliency, contact.depth if from_depth else None
            )
            for contact in contacts
        ]

    targets = [contact.target for contact in contacts]
    maps = {name: predict_maps(networks, use_saliency=True) for name, networks in variants.items()}
    maps["unfiltered"] = predict_maps(variants["bundle"], use_saliency=False)
    maps["perfect"] = targets
    scores = {}
    for name, images in maps.items():
        means = np.mean([compute_saliency_metrics(*pair) for pair in zip(images, targets, strict=True)], axis=0)
        scores[name] = dict(zip(METRIC_NAMES, means.round(4).tolist(), strict=True))
    return scores
