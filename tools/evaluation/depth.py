"""The accuracy of ConDepNet's depth images, against the paired depth images of a real data set."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import Progress

from thigmo.models.bundle import Bundle
from thigmo.models.datasets.image_loader import load_split
from thigmo.models.datasets.layouts import read_splits
from thigmo.models.depth_images import GREY_PER_MM, map_to_image
from thigmo.models.runner import load_perception
from thigmo.realtime.array_types import Image
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.evaluation.saliency_metrics import compute_correlation
from thigmo.tools.reporting.figure_export import check_figure_paths, save_figure
from thigmo.tools.reporting.image_grids import draw_image_grid

_EXAMPLE_COUNT = 10


def evaluate_depth(data_directory: Path, bundle: Bundle, output_directory: Path, progress: Progress) -> dict[str, Any]:
    """Score the `bundle`'s ConDepNet on the test split in `data_directory`, and write depth.png.

    The result has two constant baselines: the mean of the true images, which correlates well, and their median, which
    has the smallest L1 error.
    """
    picture_path = output_directory / "depth.png"
    check_figure_paths(picture_path)
    split = load_split(read_splits(data_directory, "test")["test"], bundle.manifest.preprocessing, progress)
    if split.depth is None:
        raise ThigmoError(f"{data_directory} has no depth images under sim/ to compare with")
    has_contact = split.depth.any(axis=(1, 2))
    if not has_contact.any():
        raise ThigmoError(f"no image in {data_directory} is usable with this bundle; `thigmo data check` says why")
    tactile = split.tactile[has_contact]
    true = split.depth[has_contact]
    condepnet = load_perception(bundle).condepnet
    predicted = np.array([map_to_image(condepnet(image), GREY_PER_MM) for image in tactile])

    stride = math.ceil(len(true) / _EXAMPLE_COUNT)
    rows: dict[str, np.ndarray] = {
        "tactile image": tactile[::stride],
        "true (mm)": true[::stride] / GREY_PER_MM,
        "ConDepNet (mm)": predicted[::stride] / GREY_PER_MM,
    }
    save_figure(draw_image_grid(rows, f"Real contacts from {data_directory.resolve().name}"), picture_path)
    baselines = {"mean_image": true.mean(axis=0), "median_image": np.median(true, axis=0)}
    return {
        "contacts": len(true),
        "condepnet": _score_images(predicted, true),
        **{name: _score_images(np.broadcast_to(image, true.shape), true) for name, image in baselines.items()},
        "pictures": [str(picture_path)],
    }


def _score_images(predicted: np.ndarray, true: Image) -> dict[str, float]:
    errors = np.abs(predicted.astype(np.float32) - true).sum(axis=(1, 2))
    totals = true.sum(axis=(1, 2))
    correlations = [compute_correlation(*pair) for pair in zip(predicted, true, strict=True)]
    return {
        "correlation": float(np.mean(correlations)),
        "relative_l1": float(errors.sum() / totals.sum()),
        "mean_relative_l1": float(np.mean(errors / totals)),
    }
