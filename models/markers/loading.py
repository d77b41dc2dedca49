"""Builds marker perception from files, and runs it on image files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from thigmo.models.images import read_ahead, read_image
from thigmo.models.markers.convention import LabelConvention
from thigmo.models.markers.runner import MarkerRunner
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.markers.layout import MarkerLayoutError
from thigmo.realtime.markers.perception import MarkerPercept, MarkerPerception

CONVENTION_NAME = "convention.json"


def load_marker_perception(
    reference: Path, networks: Path | None = None, tilted_edges: bool = False
) -> MarkerPerception:
    """Return perception for the sensor whose no-contact frame is the image file `reference`.

    Args:
        networks: A directory from `thigmo train markers`. By default, the shipped networks.
        tilted_edges: Whether an edge's top may be tilted.
    """
    try:
        return MarkerPerception(read_image(reference), MarkerRunner(networks).run_networks, tilted_edges)
    except MarkerLayoutError as error:
        raise ThigmoError(f"{reference}: {error}") from error


def read_convention(networks: Path | None) -> LabelConvention:
    """Return the convention of the data set on which `networks` were fine-tuned, or thigmo's own if they were not."""
    if networks is None or not (path := networks / CONVENTION_NAME).exists():
        return LabelConvention()
    try:
        return msgspec.json.decode(path.read_bytes(), type=LabelConvention)
    except msgspec.DecodeError as error:
        raise ThigmoError(f"cannot read {path}: {error}") from error


def process_images(perception: MarkerPerception, paths: Sequence[Path]) -> Iterator[MarkerPercept]:
    """Yield the result for each image file. Each result's maps are valid until the next is yielded."""
    height, width = perception.tracker.frame_shape
    for path, frame in zip(paths, read_ahead(read_image, paths), strict=True):
        if frame.shape[:2] != (height, width):
            raise ThigmoError(f"{path} is {frame.shape[1]}x{frame.shape[0]}; the reference frame is {width}x{height}")
        perception.tracker.reset()
        yield perception.process_frame(frame)
