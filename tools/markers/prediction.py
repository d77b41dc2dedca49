"""`thigmo predict --reference`: the marker networks on a directory of images."""

import csv
import io
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.progress import Progress

from thigmo.models.depth_images import GREY_PER_MM, map_to_image, render_saliency_image
from thigmo.models.images import encode_image, list_images
from thigmo.models.io.outputs import Outputs
from thigmo.models.markers.convention import LabelConvention
from thigmo.models.markers.loading import load_marker_perception, process_images, read_convention
from thigmo.models.markers.reference import find_collector_reference, find_least_deformed
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.markers.outputs import ContactFeature
from thigmo.realtime.markers.perception import ContactPose, MarkerPercept
from thigmo.realtime.markers.tracker import MIN_MATCHED_FRACTION
from thigmo.tools.batch_inference import COLUMNS, MAP_KINDS, escape_formula

AUTOMATIC_REFERENCE = Path("auto")

_DATASET_COLUMNS = tuple(f"dataset_{name}".replace("indentation", "z") for name in ContactPose._fields)
_STD_COLUMNS = tuple("_std_".join(name.rsplit("_", 1)) for name in ContactPose._fields)
# The image networks' columns come first, so that a reader of their table can read this one.
MARKER_COLUMNS = tuple(dict.fromkeys([*COLUMNS, "feature", *ContactPose._fields, *_STD_COLUMNS, *_DATASET_COLUMNS]))


class MarkerPredictionSummary(NamedTuple):
    """`rejected` gives the cause for each image, by name, whose feature is `invalid`."""

    image_count: int
    rejected: dict[str, str]
    reference: Path


def predict_with_markers(
    directory: Path,
    out: Path,
    reference: Path,
    *,
    networks: Path | None,
    tilted_edges: bool,
    maps: Path | None,
    force: bool,
    progress: Progress,
) -> MarkerPredictionSummary:
    """Write a row to the CSV file `out` for each image in `directory`, and its two maps below `maps` if that is given.

    `reference` is a no-contact frame, or `AUTOMATIC_REFERENCE`. An invalid image gets NaN for its pose and black maps.
    The table is written only once every image has been read, and not at all if every one is invalid.
    """
    paths = list_images(directory)
    names = [str(path.relative_to(directory)) for path in paths]
    if reference == AUTOMATIC_REFERENCE:
        reference = find_collector_reference(paths) or find_least_deformed(paths)
    outputs = Outputs("predict", force=force, inputs=[*paths, reference, networks], replace_own="always")
    outputs.check(out, *(maps / kind / name for name in names for kind in MAP_KINDS if maps))
    perception, convention = load_marker_perception(reference, networks, tilted_edges), read_convention(networks)
    table, rejected = io.StringIO(), {}
    writer = csv.DictWriter(table, MARKER_COLUMNS, lineterminator="\n")
    writer.writeheader()
    for name, percept in zip(
        progress.track(names, description="predicting"), process_images(perception, paths), strict=True
    ):
        writer.writerow({"image": escape_formula(name), **_format_percept(percept, convention)})
        is_valid = percept.feature != ContactFeature.INVALID
        if not is_valid:
            rejected[name] = _describe_rejection(percept)
        if maps:
            images = map_to_image(percept.depth_mm, GREY_PER_MM), render_saliency_image(percept.saliency, None)
            for kind, image in zip(MAP_KINDS, images, strict=True):
                outputs.write(maps / kind / name, encode_image(Path(name), image if is_valid else np.zeros_like(image)))
    if len(rejected) == len(names):
        raise ThigmoError(f"no image in {directory} can be used; {names[0]}: {rejected[names[0]]}")
    outputs.write(out, table.getvalue())
    return MarkerPredictionSummary(len(names), rejected, reference)


def _format_percept(percept: MarkerPercept, convention: LabelConvention) -> dict[str, str]:
    labels = convention.convert_to_labels(np.array([percept.pose]))[0]
    values = dict(
        zip(
            (*ContactPose._fields, *_STD_COLUMNS, *_DATASET_COLUMNS),
            (*percept.pose, *percept.std, *labels),
            strict=True,
        )
    )
    if percept.feature == ContactFeature.INVALID:
        values = dict.fromkeys(values, math.nan)
    numbers = {column: f"{value:.6f}" for column, value in {**values, "confidence": percept.confidence}.items()}
    return {**numbers, "feature": percept.feature.name.lower()}


def _describe_rejection(percept: MarkerPercept) -> str:
    if percept.matched_fraction < MIN_MATCHED_FRACTION:
        return f"{percept.matched_fraction:.0%} of the markers were found; {MIN_MATCHED_FRACTION:.0%} are required"
    return "no contact could move the markers this way from the reference frame"
