"""Labelled contacts for training, and their simulation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from rich.progress import Progress

from thigmo.models.bundle import Ranges
from thigmo.models.datasets.poses import ParallelArrays
from thigmo.models.depth_images import convert_depth_to_map
from thigmo.models.sim.geometry.depth_renderer import render_depth_image
from thigmo.models.sim.geometry.edge_features import EdgePose
from thigmo.models.sim.tactip.contact_sampler import ContactRenderer
from thigmo.models.sim.tactip.specs import TacTipSpec
from thigmo.realtime.array_types import Float32Array, Image
from thigmo.realtime.config.sensor import TACTILE_PX
from thigmo.realtime.geometry.angles import find_covered_arc_deg
from thigmo.realtime.geometry.tip import DEFAULT_TIP, MAP_PX
from thigmo.realtime.perception import MIN_CONTACT_DEPTH_MM
from thigmo.realtime.sensing.preprocessing import Preprocessor
from thigmo.training.synthetic.scene_generator import CLEAR_EDGE_FRACTION, Scene

# The simulator samples a new sensor unit after this many contacts.
_CONTACTS_PER_UNIT = 100
# An edge crosses the contact only if it is at least this far inside the contact's radius.
_EDGE_MARGIN_MM = 1.0


@dataclass(frozen=True)
class PoseLabels(ParallelArrays):
    """PoseNet's targets. The pose is trained where `has_edge`, and the confidence on `has_clear_edge`."""

    y_mm: Float32Array
    rz_deg: Float32Array
    indentation_mm: Float32Array
    has_edge: NDArray[np.bool_]
    has_clear_edge: NDArray[np.bool_]

    @classmethod
    def allocate(cls, count: int) -> PoseLabels:
        """Return `count` rows with no edge."""
        y_mm, rz_deg, indentation_mm = np.zeros((3, count), np.float32)
        return cls(y_mm, rz_deg, indentation_mm, has_edge=np.zeros(count, bool), has_clear_edge=np.zeros(count, bool))

    def to_checkpoint_key(self) -> Float32Array:
        """Return the labels as one matrix. Its bytes are hashed into checkpoint names, so its layout is fixed."""
        columns = [self.y_mm, self.rz_deg, self.indentation_mm, self.has_edge, self.has_clear_edge]
        return np.column_stack(columns).astype(np.float32)

    def compute_ranges(self) -> Ranges:
        """Return the range that these poses cover on each axis, for a bundle's manifest."""
        covered_arc_deg = np.array(find_covered_arc_deg(self.rz_deg.astype(float)))
        axes = (self.y_mm, covered_arc_deg, self.indentation_mm)
        return Ranges(*((round(float(values.min()), 2), round(float(values.max()), 2)) for values in axes))


@dataclass(frozen=True)
class ContactLabels(ParallelArrays):
    """`depth_mm` is the depth map of the whole contact, and `target_mm` that of the target without distractors."""

    depth_mm: NDArray[np.float16]
    target_mm: NDArray[np.float16]
    poses: PoseLabels

    @classmethod
    def allocate(cls, count: int) -> ContactLabels:
        """Return `count` rows with no contact."""
        depth_mm, target_mm = np.zeros((2, count, 1, MAP_PX, MAP_PX), np.float16)
        return cls(depth_mm, target_mm, PoseLabels.allocate(count))

    def set_row(self, row: int, depth_image: Image, target_image: Image, pose: EdgePose) -> None:
        """Label `row` from the depth images of the whole contact and of its target, and from the target's `pose`."""
        target_mm = convert_depth_to_map(target_image)
        self.depth_mm[row] = convert_depth_to_map(depth_image)
        self.target_mm[row] = target_mm
        radius_mm = DEFAULT_TIP.compute_contact_radius_mm(pose.indentation_mm)
        has_edge = target_mm.max() > MIN_CONTACT_DEPTH_MM and pose.y_mm < radius_mm - _EDGE_MARGIN_MM
        self.poses.y_mm[row] = pose.y_mm
        self.poses.rz_deg[row] = pose.rz_deg
        self.poses.indentation_mm[row] = pose.indentation_mm
        self.poses.has_edge[row] = has_edge
        self.poses.has_clear_edge[row] = has_edge and pose.y_mm < CLEAR_EDGE_FRACTION * radius_mm

    def set_scene(self, row: int, scene: Scene) -> None:
        """Label `row` by rendering `scene`."""
        target_image = render_depth_image(scene.target)
        self.set_row(row, np.maximum(target_image, render_depth_image(scene.clutter)), target_image, scene.pose)


@dataclass(frozen=True)
class ContactSamples(ParallelArrays):
    """Tactile images with their labels. `stored_images` may be binary images packed at 8 pixels to a byte."""

    stored_images: Image
    labels: ContactLabels

    @property
    def tactile(self) -> Image:
        """The images, unpacked."""
        if self.stored_images.shape[2] == TACTILE_PX:
            return self.stored_images
        return np.unpackbits(self.stored_images, axis=2) * np.uint8(255)


def simulate_labels(generate_scene: Callable[[], Scene], count: int, progress: Progress) -> ContactLabels:
    """Return the exact depth maps and poses of `count` scenes, without simulating the skin or the camera."""
    labels = ContactLabels.allocate(count)
    for row in progress.track(range(count), description="rendering depth maps"):
        labels.set_scene(row, generate_scene())
    return labels


def simulate_contacts(
    sensor: TacTipSpec,
    generate_scene: Callable[[np.random.Generator], Scene],
    count: int,
    rng: np.random.Generator,
    progress: Progress,
) -> ContactSamples:
    """Return `count` labelled images of scenes on randomized units of `sensor`, preprocessed as in the daemon."""
    samples = ContactSamples(np.zeros((count, TACTILE_PX, TACTILE_PX // 8), np.uint8), ContactLabels.allocate(count))
    preprocessor = Preprocessor(sensor.preprocessing)
    renderer = ContactRenderer(sensor, _CONTACTS_PER_UNIT, rng)
    for row in progress.track(range(count), description="simulating contacts"):
        scene = generate_scene(rng)
        tactile = preprocessor(renderer.render(scene.target + scene.clutter))
        samples.stored_images[row] = np.packbits(tactile > 127, axis=1)
        samples.labels.set_scene(row, scene)
    return samples
