"""Reads a labelled data set for the marker networks: its kind of contact, its labels and its reference frame."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from thigmo.models.datasets.layouts import Split, read_splits
from thigmo.models.markers.convention import RZ, TILT, Y, Z
from thigmo.models.markers.reference import find_collector_reference, find_least_deformed
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.errors import ThigmoError

ContactKind = Literal["edge", "tilted_edge", "surface", "wall", "probe"]

# A label whose standard deviation is below this, in mm or degrees, is constant.
_MIN_DEVIATION = 0.02


class LabelledContacts(NamedTuple):
    """One split of a data set.

    Attributes:
        labels: The table's values in the columns of `ContactPose`, in the data set's own convention.
        reference: The no-contact frame.
    """

    kind: ContactKind
    images: list[Path]
    labels: Float64Array
    reference: Path

    @property
    def has_edges(self) -> bool:
        return self.kind in ("edge", "tilted_edge")


def read_contacts(directory: Path, role: Literal["train", "test"], reference: Path | None) -> LabelledContacts:
    """Return a split of the data set in `directory`.

    Without `reference`, the reference frame is the collector's own, or else the least deformed training image.
    """
    splits = read_splits(directory, role)
    kind, labels = _arrange_labels(splits[role])
    return LabelledContacts(kind, splits[role].images, labels, reference or _find_reference([*splits.values()]))


def _find_reference(splits: Sequence[Split]) -> Path:
    for split in splits:
        path = find_collector_reference(split.images)
        # Some collectors number their contacts from 0.
        if path and not any(path in other.images for other in splits):
            return path
    return find_least_deformed(splits[0].images)


def _arrange_labels(split: Split) -> tuple[ContactKind, Float64Array]:
    poses, slides = split.poses, split.slides
    x_varies, y_varies, z_varies, rz_varies = (
        values.std() > _MIN_DEVIATION for values in (poses.x_mm, poses.y_mm, poses.z_mm, poses.rz_deg)
    )
    is_tilted = bool((split.tilt_deg.std(axis=0) > _MIN_DEVIATION).any())
    across_mm = poses.x_mm if x_varies else poses.y_mm
    labels = np.column_stack(
        [across_mm, poses.rz_deg, poses.z_mm, split.tilt_deg, slides.translation_mm, slides.rotation_deg]
    )
    if x_varies and y_varies:
        if rz_varies:
            raise ThigmoError(f"{split.table}: x, y and Rz all vary, so the axis that crosses the edge is unknown")
        return "probe", labels
    if not x_varies and not y_varies:
        return "surface", labels
    if y_varies and rz_varies and not z_varies and np.ptp(labels[:, RZ]) < 90 and np.ptp(labels[:, Y]) < 5:
        # The sensor points sideways: y is its depth into the wall, and Rz its tilt.
        labels[:, Z], labels[:, TILT.start] = labels[:, Y], labels[:, RZ]
        labels[:, [Y, RZ]] = 0
        return "wall", labels
    return "tilted_edge" if is_tilted else "edge", labels
