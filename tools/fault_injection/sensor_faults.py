"""Faulty camera frames and hazardous scenes. They apply to a simulated rig in real time or in lock-step."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from thigmo.models.sim.geometry.distractors import OBJECTS
from thigmo.models.sim.geometry.solids import Solid
from thigmo.models.sim.rigs.conditions import TABLE_MM
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.realtime.array_types import Image

# Maps a camera frame to the one that is delivered. None drops the frame.
FrameFilter = Callable[[Image], Image | None]

_RAISED_HEIGHT_MM = 5.0
_BOLT_HEIGHT_MM = 10.0
_BOLT_DISTANCE_MM = 28.0
_BOLT_CONTACT_MARGIN_MM = 0.2


def create_freeze_filter() -> FrameFilter:
    """Return a filter that repeats the first frame that it is given."""
    first_frame: Image | None = None

    def freeze_frame(pixels: Image) -> Image:
        nonlocal first_frame
        if first_frame is None:
            first_frame = pixels
        return first_frame

    return freeze_frame


def create_single_corruption_filter() -> FrameFilter:
    """Return a filter that applies `corrupt_frame` to only the first frame that it is given."""
    frame_indices = itertools.count()
    return lambda pixels: corrupt_frame(pixels) if next(frame_indices) == 0 else pixels


def corrupt_frame(pixels: Image) -> Image:
    """Simulate bytes lost in mid-frame: the remainder of `pixels` is shifted, and the last 60 rows stay gray."""
    return np.vstack([pixels[:200], np.roll(pixels[260:], 211, axis=1), np.full_like(pixels[:60], 128)])


def darken_frame(pixels: Image) -> Image:
    """Simulate the failure of the sensor's lights."""
    return pixels // 12


def drop_frame(pixels: Image) -> None:
    """Simulate a stalled camera."""


def remove_object(rig: EdgeFollowingRig) -> None:
    rig.set_solids([])


def raise_object(rig: EdgeFollowingRig) -> None:
    """Raise every solid of `rig` by 5 mm, into the tip."""
    rig.set_solids([solid.transform(lambda points: points, _RAISED_HEIGHT_MM) for solid in rig.solids])


def add_bolt_ahead(rig: EdgeFollowingRig) -> None:
    """Stand a 10 mm bolt on the edge that the tip of `rig` follows along +x, 28 mm ahead of it."""
    position_mm = rig.arm.pose.x_mm + _BOLT_DISTANCE_MM, TABLE_MM[1] - 40
    top_mm = TABLE_MM[2] + _BOLT_HEIGHT_MM
    bolt: list[Solid] = [part.transform(partial(np.add, position_mm), top_mm) for part in OBJECTS["bolt"]]
    rig.set_solids([*rig.solids, *bolt])


def is_touching_bolt(rig: EdgeFollowingRig) -> bool:
    """Return whether something penetrates the tip deeper than the edge does. That is the onset of the bolt's fault."""
    return bool(rig.penetration_mm > TABLE_MM[2] - rig.arm.pose.z_mm + _BOLT_CONTACT_MARGIN_MM)
