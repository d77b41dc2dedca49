"""Run a bundle's networks offline on a directory of images, for `thigmo predict`."""

import csv
import io
import math
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.progress import Progress

from thigmo.models.bundle import FILES, SHIPPED, read_bundle
from thigmo.models.depth_images import (
    GREY_PER_MM,
    convert_depth_to_map,
    map_to_image,
    read_depth_image,
    render_saliency_image,
)
from thigmo.models.images import encode_image, list_images, read_ahead, read_frame
from thigmo.models.io.csv_table import FORMULA_STARTS
from thigmo.models.io.outputs import Outputs
from thigmo.models.runner import load_perception
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.perception import check_and_perceive, perceive_depth

COLUMNS = ("image", "y_mm", "rz_deg", "confidence", "dataset_y_mm", "dataset_rz_deg", "indentation_mm")
MAP_KINDS = ("depth", "saliency")


class PredictionSummary(NamedTuple):
    """`rejected` gives the cause for each image, by name, that failed the frame check."""

    image_count: int
    rejected: dict[str, str]


def predict_directory(
    image_directory: Path,
    out: Path,
    bundle_directory: Path | None,
    depth_input: bool,
    use_saliency: bool,
    maps: Path | None,
    force: bool,
    progress: Progress,
) -> PredictionSummary:
    """Write a CSV row to `out` for each image in `image_directory`, and its two maps below `maps` if that is given.

    `bundle_directory` is None for the shipped bundle. `depth_input` means that the images are depth images, which skip
    ConDepNet. `force` overwrites other commands' files. A rejected image gets a confidence of 0, NaN for its pose, and
    black maps. The table is written only once every image has been read, and not at all if every one is rejected.
    """
    paths = list_images(image_directory)
    bundle = read_bundle(bundle_directory)
    names = [str(path.relative_to(image_directory)) for path in paths]
    bundle_paths = [(bundle_directory or SHIPPED) / name for name in FILES]
    outputs = Outputs("predict", force=force, inputs=[*paths, *bundle_paths], replace_own="always")
    outputs.check(out, *(maps / kind / name for name in names for kind in MAP_KINDS if maps))
    networks = load_perception(bundle)
    table = io.StringIO()
    rejected: dict[str, str] = {}
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(COLUMNS)
    read = read_depth_image if depth_input else partial(read_frame, preprocessing=bundle.manifest.preprocessing)
    for name, image in zip(progress.track(names, description="predicting"), read_ahead(read, paths), strict=True):
        if depth_input:
            result, rejection = perceive_depth(networks, convert_depth_to_map(image), use_saliency), None
        else:
            result, rejection = check_and_perceive(networks, image, use_saliency)
        touch, _, depth_mm, saliency = result
        dataset_pose = bundle.manifest.convention.apply(touch.y_mm, touch.rz_deg)
        values = (touch.y_mm, touch.rz_deg, touch.confidence, *dataset_pose, touch.indentation_mm)
        if rejection:
            rejected[name] = rejection.message
            depth_mm = np.zeros_like(depth_mm)
            values = (math.nan, math.nan, 0.0, math.nan, math.nan, math.nan)
        writer.writerow([escape_formula(name), *(f"{value:.6f}" for value in values)])
        if maps:
            map_images = (
                map_to_image(depth_mm, GREY_PER_MM),
                render_saliency_image(saliency, image if depth_input else None),
            )
            for kind, map_image in zip(MAP_KINDS, map_images, strict=True):
                outputs.write(maps / kind / name, encode_image(Path(name), map_image))
    if len(rejected) == len(names):
        raise ThigmoError(f"no image in {image_directory} can be used; {names[0]}: {rejected[names[0]]}")
    outputs.write(out, table.getvalue())
    return PredictionSummary(len(names), rejected)


def escape_formula(name: str) -> str:
    """Prefix ./ to a file name such as =1+1.png, which a spreadsheet would evaluate as a formula."""
    return f"./{name}" if name.startswith(FORMULA_STARTS) else name
