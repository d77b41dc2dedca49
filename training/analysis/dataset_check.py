"""`thigmo data check`: report a data set's contents, its defects and its pose convention."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from rich.progress import Progress

from thigmo.models.datasets.image_loader import LoadedSplit, find_preprocessing, load_split
from thigmo.models.datasets.layouts import Split, read_splits, sample_stratified_rows
from thigmo.models.pca.tap_table import describe_columns
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.errors import ThigmoError
from thigmo.training.analysis.dataset_analysis import SAMPLED_CONTACT_COUNT, analyze_split
from thigmo.training.analysis.surface_sets import reject_surface_set


def check_dataset(
    directory: Path,
    base: Preprocessing,
    overrides: Mapping[str, Any],
    seed: int,
    progress: Progress,
    column_options: Sequence[str] = (),
) -> dict[str, Any]:
    """Return the report on the data set in `directory`. Its `problems` key lists everything that the user must fix.

    The other parameters are those of `analyze_directory`.
    """
    splits = read_splits(directory, column_options=column_options)
    splits = {role: split[sample_stratified_rows(split, None, seed)] for role, split in splits.items()}
    first_split = next(iter(splits.values()))
    preprocessing = find_preprocessing(first_split, base)
    loaded_splits = {role: load_split(split, preprocessing, progress) for role, split in splits.items()}
    report = {
        "layout": first_split.layout,
        **describe_columns(first_split.columns),
        **{role: _describe_split(splits[role], loaded) for role, loaded in loaded_splits.items()},
        "preprocessing": msgspec.to_builtins(preprocessing),
    }
    error_messages = [
        f"{kind.replace('_', ' ')} images in the {role} split: {len(paths)}, such as {loaded.describe_file(min(paths))}"
        for role, loaded in loaded_splits.items()
        for kind, paths in loaded.defective_paths.items()
        if paths
    ]
    try:
        reject_surface_set(first_split)
        if "train" in loaded_splits:
            training = loaded_splits["train"]
            sample = training[np.arange(min(len(training), SAMPLED_CONTACT_COUNT))]
            analysis = analyze_split(sample, preprocessing, overrides, progress)
            report |= analysis.describe()
            if error_message := analysis.find_validation_error():
                error_messages.append(error_message)
    except ThigmoError as error:
        error_messages.append(str(error))
    return {**report, "problems": error_messages}


def _describe_split(split: Split, loaded: LoadedSplit) -> dict[str, Any]:
    description: dict[str, Any] = {"table": str(split.table), "rows": len(split), "usable": len(loaded)}
    for kind, paths in loaded.defective_paths.items():
        description[kind] = sorted(paths)
    if loaded.depth is not None:
        description["depth_images_without_contact"] = int((~loaded.depth.any(axis=(1, 2))).sum())
    poses = split.poses
    for key, values in {"x_mm": poses.x_mm, "y_mm": poses.y_mm, "z_mm": poses.z_mm, "rz_deg": poses.rz_deg}.items():
        description[key] = np.round([values.min(), values.max()], 2).tolist()
    description["max_tilt_deg"] = round(float(np.hypot(*split.tilt_deg.T).max()), 2)
    return description
