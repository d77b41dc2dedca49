"""Real contacts with a straight edge, converted from a data set's convention to thigmo's."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thigmo.models.datasets.pose_convention import Convention
from thigmo.models.datasets.poses import ParallelArrays, Slides, TablePoses
from thigmo.models.sim.geometry.edge_features import EdgePose, make_straight_edge
from thigmo.models.sim.tactip.skin_model import Drag, compute_indentation_map
from thigmo.realtime.array_types import Float32Array, Float64Array, Image
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.geometry.rotation import make_rotation_matrix

ZERO_OFFSET = EdgePose(y_mm=0.0, rz_deg=0.0, indentation_mm=0.0)


@dataclass(frozen=True)
class EdgePoses(ParallelArrays):
    """The `EdgePose` of each contact, in thigmo's convention."""

    y_mm: Float64Array
    rz_deg: Float64Array
    indentation_mm: Float64Array

    @classmethod
    def from_table(cls, poses: TablePoses, convention: Convention) -> EdgePoses:
        """Convert `poses`, which follow `convention`."""
        rz_deg = (poses.rz_deg - convention.rz_offset_deg) * convention.rz_sign
        return cls(
            y_mm=(poses.get_axis_mm(convention.across_axis) - convention.y_offset_mm) * convention.y_sign,
            rz_deg=np.array([wrap_deg(angle_deg) for angle_deg in rz_deg]),
            indentation_mm=(poses.z_mm - convention.z_offset_mm) * convention.z_sign,
        )

    def add_offset(self, offset: EdgePose) -> EdgePoses:
        """Return these poses with `offset` added to each."""
        return EdgePoses(
            y_mm=self.y_mm + offset.y_mm,
            rz_deg=self.rz_deg + offset.rz_deg,
            indentation_mm=self.indentation_mm + offset.indentation_mm,
        )

    def to_list(self) -> list[EdgePose]:
        return list(map(EdgePose, self.y_mm.tolist(), self.rz_deg.tolist(), self.indentation_mm.tolist(), strict=True))


class SkinLoad(NamedTuple):
    """The input of the skin model for one contact."""

    indentation_map_mm: Float32Array
    drag: Drag


@dataclass(frozen=True)
class EdgeContacts(ParallelArrays):
    """`pins_px` is contact x pin x 2, in camera pixels. A slide's translation is along the edge, then across it."""

    pins_px: Float64Array
    poses: EdgePoses
    slides: Slides

    def compute_drag(self, row: int, rz_deg: float, mirrored: bool = False) -> Drag:
        """Return the drag that the slide of contact `row` would cause with its edge at `rz_deg`."""
        mirror_sign = -1 if mirrored else 1
        x_mm, y_mm = self.slides.translation_mm[row] * (mirror_sign, 1) @ make_rotation_matrix(-rz_deg)
        return Drag(x_mm, y_mm, self.slides.rotation_deg[row] * mirror_sign)

    def compute_loads(self, drape_mm: float, offset: EdgePose = ZERO_OFFSET) -> list[SkinLoad]:
        """Return each contact's load on a skin that has this `drape_mm`, with `offset` added to its pose."""
        return [
            SkinLoad(
                compute_indentation_map([make_straight_edge(*pose)], drape_mm), self.compute_drag(row, pose.rz_deg)
            )
            for row, pose in enumerate(self.poses.add_offset(offset).to_list())
        ]


class ObservedContacts(NamedTuple):
    """Contacts in random order, with poses and slides in their table's convention, and any paired depth images."""

    pins_px: Float64Array
    poses: TablePoses
    slides: Slides
    depth_images: Image | None

    def to_edge_contacts(self, convention: Convention) -> EdgeContacts:
        """Convert the poses, which follow `convention`, and the slides."""
        poses = EdgePoses.from_table(self.poses, convention)
        return EdgeContacts(self.pins_px, poses, _align_slides(self.pins_px, poses.rz_deg, self.slides))


def _align_slides(pins_px: Float64Array, rz_deg: Float64Array, slides: Slides) -> Slides:
    """Choose the axis order and signs of `slides` that correlate best with the pins' motion: collectors differ."""
    rest_px = pins_px.mean(axis=0)
    motion_px = pins_px - rest_px
    edge_frame_motion_px = np.array(
        [mean_px @ make_rotation_matrix(angle) for mean_px, angle in zip(motion_px.mean(axis=1), rz_deg, strict=True)]
    )
    covariance = (slides.translation_mm - slides.translation_mm.mean(axis=0)).T @ edge_frame_motion_px
    permutation = max((np.eye(2), 1 - np.eye(2)), key=lambda candidate: np.abs(candidate * covariance).sum())
    tangents_px = (rest_px - rest_px.mean(axis=0)) @ make_rotation_matrix(90)
    twist = (motion_px * tangents_px).sum(axis=(1, 2))
    return Slides(
        translation_mm=slides.translation_mm @ (permutation * np.sign(covariance)),
        rotation_deg=slides.rotation_deg * np.sign(slides.rotation_deg @ twist),
    )
