"""Contacts to evaluate on: simulated ones near unseen distractors, or composites of a real data set's test images."""

import itertools
import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.progress import Progress

from thigmo.models.bundle import Bundle
from thigmo.models.datasets.pose_convention import OFFSET_FIELDS, SIGN_FIELDS
from thigmo.models.depth_images import convert_depth_to_map
from thigmo.models.sim.geometry.depth_renderer import render_depth_image
from thigmo.models.sim.geometry.distractors import DistanceReference, generate_contacts
from thigmo.models.sim.geometry.edge_features import EdgePose
from thigmo.models.sim.geometry.solids import Solid
from thigmo.models.sim.tactip.contact_sampler import ContactRenderer
from thigmo.models.sim.tactip.specs import find_sensor
from thigmo.realtime.array_types import Image
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.perception import (
    PerceptionNetworks,
    PerceptionResult,
    normalize_depth,
    perceive_depth,
    run_networks,
)
from thigmo.realtime.sensing.preprocessing import Preprocessor
from thigmo.tools.reporting.figure_export import save_figure
from thigmo.tools.reporting.image_grids import draw_image_grid

_FRAMES_PER_UNIT = 20
_EXAMPLE_COUNT = 10


class EvaluationContact(NamedTuple):
    """One contact with its ground truth. `depth` shows every solid that is touched, and `target` only the edge."""

    tactile: Image
    depth: Image
    target: Image
    pose: EdgePose

    def perceive(self, networks: PerceptionNetworks, from_depth: bool, use_saliency: bool) -> PerceptionResult:
        """Run `networks` on the tactile image, or with `from_depth`, on the true depth image without ConDepNet."""
        if from_depth:
            return perceive_depth(networks, convert_depth_to_map(self.depth), use_saliency)
        return run_networks(networks, self.tactile, use_saliency)


@dataclass(frozen=True)
class ContactSource:
    """Generates contacts for `bundle`: from the data set at `data`, or in simulation if that is None."""

    bundle: Bundle
    data: Path | None
    reference: DistanceReference
    seed: int
    progress: Progress

    def __post_init__(self) -> None:
        self.bundle.require_edge_target("evaluation")

    @property
    def inputs(self) -> dict[str, bool]:
        """The input kinds that the bundle supports, each with whether it is a depth image."""
        if self.data:
            return {"tactile_images": False}
        if self.bundle.simulated_sensor:
            return {"depth_images": True, "camera_frames": False}
        # A ConDepNet that was trained on a real sensor cannot read simulated frames.
        return {"depth_images": True}

    def simulate(
        self, name: str | None, count: int, *, y_mm: float, rz_deg: float, corner: bool = False
    ) -> list[EvaluationContact]:
        """Return `count` contacts within ±`y_mm` and ±`rz_deg` of an edge, near the distractor `name` if overrides."""
        rng = np.random.default_rng([self.seed, zlib.crc32(repr((name, y_mm, corner)).encode())])
        render_contact = self.make_renderer(rng)
        scenes = generate_contacts(name, rng, y_mm=y_mm, rz_deg=rz_deg, corner=corner, reference=self.reference)
        # An edge that the tip does not reach has no saliency to score.
        contacts = (
            render_contact([edge], distractor, pose)
            for edge, distractor, pose in scenes
            if render_depth_image([edge]).any()
        )
        return list(itertools.islice(contacts, count))

    def make_renderer(
        self, rng: np.random.Generator
    ) -> Callable[[list[Solid], list[Solid], EdgePose], EvaluationContact]:
        """Return a function that renders a target and its clutter. It changes the sensor unit every 20 frames."""
        sensor = find_sensor(self.bundle.simulated_sensor or "tactip-331")
        camera = ContactRenderer(sensor, _FRAMES_PER_UNIT, rng)
        preprocess = Preprocessor(sensor.preprocessing)

        def render_contact(target: list[Solid], clutter: list[Solid], pose: EdgePose) -> EvaluationContact:
            tactile = preprocess(camera.render(target + clutter)).copy()
            return _add_ground_truth(tactile, target, clutter, pose)

        return render_contact

    def build_composites(self, count: int) -> dict[str, list[EvaluationContact]]:
        """Return `count` real contacts alone, and the same with a second contact's pin displacements added."""
        from thigmo.training.analysis.dataset_analysis import analyze_directory
        from thigmo.training.synthetic.digital_twin import DigitalTwin, TwinContact

        assert self.data
        manifest = self.bundle.manifest
        if not manifest.convention.evidence:
            raise ThigmoError("--data needs --bundle, naming one that was trained on that data set")
        overrides = {name: getattr(manifest.convention, name) for name in (*SIGN_FIELDS, *OFFSET_FIELDS)}
        twin = DigitalTwin(
            analyze_directory(self.data, "test", manifest.preprocessing, overrides, self.seed, self.progress)
        )
        rng = np.random.default_rng(self.seed)
        pairs = [twin.sample_composite(rng) for _ in range(count)]

        def render_contact(contact: TwinContact) -> EvaluationContact:
            scene = contact.scene
            return _add_ground_truth(twin.render(contact, rng), scene.target, scene.clutter, scene.pose)

        return {
            "none": [render_contact(single) for single, _ in pairs],
            "second_contact": [render_contact(composite) for _, composite in pairs],
        }

    def get_picture_paths(self, directory: Path, stem: str) -> dict[str, Path]:
        """Return the path in `directory` of the picture named `stem`, for each kind of input."""
        return {kind: directory / f"{stem}-{kind.replace('_', '-')}.png" for kind in self.inputs}

    def format_caption(self, kind: str) -> str:
        """Return the caption of a figure for the input `kind`."""
        if self.data:
            return f"Composites of real images from {self.data.resolve().name}"
        return f"Simulated {kind.replace('_', ' ')}"


def draw_examples(
    groups: Mapping[str, list[EvaluationContact]],
    variants: Mapping[str, PerceptionNetworks],
    source: ContactSource,
    output_directory: Path,
    stem: str,
) -> list[str]:
    """Draw evenly spaced contacts of all `groups`, with the saliency map from each of `variants`.

    Return the paths of the pictures, one for each input kind.
    """
    count_per_group = math.ceil(_EXAMPLE_COUNT / len(groups))
    headings = [name.replace("_", " ") for name in groups for _ in range(count_per_group)]
    contacts = [
        group[index * len(group) // count_per_group] for group in groups.values() for index in range(count_per_group)
    ]
    paths = source.get_picture_paths(output_directory, f"{stem}-examples")
    for kind, from_depth in source.inputs.items():
        rows: dict[str, list[np.ndarray]] = {}
        if not from_depth:
            rows["tactile image"] = [contact.tactile for contact in contacts]
        rows["true depth (mm)"] = [convert_depth_to_map(contact.depth) for contact in contacts]
        if not from_depth:
            rows["ConDepNet (mm)"] = [
                contact.perceive(variants["bundle"], from_depth, use_saliency=False).depth_mm.copy()
                for contact in contacts
            ]
        rows["true saliency"] = [normalize_depth(convert_depth_to_map(contact.target)) for contact in contacts]
        for name, networks in variants.items():
            rows[name.replace("_", " ")] = [
                contact.perceive(networks, from_depth, use_saliency=True).saliency.copy() for contact in contacts
            ]
        images = {name: np.array(row) for name, row in rows.items()}
        save_figure(draw_image_grid(images, source.format_caption(kind), headings), paths[kind])
    return [str(path) for path in paths.values()]


def _add_ground_truth(tactile: Image, target: list[Solid], clutter: list[Solid], pose: EdgePose) -> EvaluationContact:
    return EvaluationContact(tactile, render_depth_image(target + clutter), render_depth_image(target), pose)
