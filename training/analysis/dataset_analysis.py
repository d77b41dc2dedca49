"""Analyze one split of a data set: track its pins, infer its pose convention and fit the skin model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import Progress

from thigmo.models.datasets.collector_metadata import get_default_convention, get_known_convention
from thigmo.models.datasets.image_loader import LoadedSplit, find_preprocessing, load_split
from thigmo.models.datasets.layouts import read_splits, sample_stratified_rows
from thigmo.models.datasets.pose_convention import SIGN_FIELDS, Convention
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.sensing.preprocessing import to_camera_px
from thigmo.training.analysis.convention_inference import infer_convention
from thigmo.training.analysis.edge_contacts import EdgeContacts, ObservedContacts
from thigmo.training.analysis.pin_spread import MAX_ERROR_PROBABILITY
from thigmo.training.analysis.pin_tracking import find_least_deformed, track_pins
from thigmo.training.analysis.skin_identification import FIT_CONTACT_COUNT, SkinModel, fit_skin
from thigmo.training.analysis.surface_sets import reject_surface_set

SAMPLED_CONTACT_COUNT = 1000
_MIN_CONTACT_COUNT = 30
_MAX_TRACKED_IMAGE_COUNT = 6000
_MIN_VARIANCE_EXPLAINED = 0.2


@dataclass(frozen=True)
class DatasetAnalysis:
    """`loaded_split` and `contacts` have the same rows: the contacts whose pins could be tracked."""

    preprocessing: Preprocessing
    convention: Convention
    skin: SkinModel
    loaded_split: LoadedSplit
    contacts: EdgeContacts

    def score_skin(self) -> dict[str, float]:
        """Score the skin model on contacts outside its fit, or on all contacts if there are too few of those."""
        held_out = self.contacts[FIT_CONTACT_COUNT : 2 * FIT_CONTACT_COUNT]
        return self.skin.score(held_out if len(held_out) >= _MIN_CONTACT_COUNT else self.contacts)

    def describe(self) -> dict[str, Any]:
        """Return the results as they appear in a command's report."""
        return {
            "pins": len(self.skin.layout.positions_px),
            "convention": self.convention.describe(),
            "depth_labels": "paired images" if self.convention.paired else "rendered from the poses",
            "needs_touch_off": self.convention.depth_assumed,
            "skin_fit": self.score_skin(),
        }

    def find_validation_error(self) -> str | None:
        """Return the reason, if there is one, why training on these poses could give a confidently wrong bundle."""
        # Labels that belong to other images also make the signs uncertain, so that cause is checked first.
        variance_explained = self.score_skin()["variance_explained"]
        if variance_explained < _MIN_VARIANCE_EXPLAINED:
            return (
                f"the poses explain only {max(variance_explained, 0):.0%} of the pins' motion "
                f"(at least {_MIN_VARIANCE_EXPLAINED:.0%} is required), so the rows of "
                f"{self.loaded_split.split.table} do not seem to belong to their images; check for labels that are "
                "shifted by a row or sorted apart from the images, and any signs and offsets that you gave"
            )
        for name in SIGN_FIELDS:
            error_probability = self.convention.evidence[name].uncertainty or 0
            if error_probability > MAX_ERROR_PROBABILITY:
                return (
                    f"the images do not determine {name}: its error probability is {error_probability:.1%}, and the "
                    f"maximum is {MAX_ERROR_PROBABILITY:.0%}; collect more contacts, or give --{name.replace('_', '-')}"
                )
        return None


def analyze_split(
    loaded: LoadedSplit, preprocessing: Preprocessing, overrides: Mapping[str, Any], progress: Progress
) -> DatasetAnalysis:
    """Analyze `loaded`, whose rows must be shuffled because only the first ones are fitted.

    `overrides` holds the `Convention` fields that the user set. Raises `ThigmoError` if the split cannot be used.
    """
    table_path = loaded.split.table
    if len(loaded):
        reject_surface_set(loaded.split)
    if len(loaded) < _MIN_CONTACT_COUNT:
        raise ThigmoError(
            f"at least {_MIN_CONTACT_COUNT} usable contacts are needed, and {table_path} gives {len(loaded)}"
        )
    task = progress.add_task("inferring the axes", total=3)
    images = loaded.tactile[:_MAX_TRACKED_IMAGE_COUNT]
    tracks = track_pins(images, find_least_deformed(images))
    progress.advance(task)
    tracked_rows = np.flatnonzero(tracks.is_reliable)
    if len(tracked_rows) < len(images) / 2:
        raise ThigmoError(
            f"the pins can be tracked in only {len(tracked_rows)} of {len(images)} images of {table_path}, and half "
            "are required; check the crop and the threshold"
        )
    tracked = loaded[tracked_rows]
    pins_px = to_camera_px(tracks.pins_px[tracked_rows], preprocessing)
    observed = ObservedContacts(pins_px, tracked.split.poses, tracked.split.slides, tracked.depth)
    overrides = {**get_known_convention(loaded.split), **overrides}
    convention, skin = infer_convention(observed, get_default_convention(loaded.split), overrides)
    progress.advance(task)
    contacts = observed.to_edge_contacts(convention)
    skin = fit_skin(contacts, skin).model
    progress.advance(task)
    return DatasetAnalysis(preprocessing, convention, skin, tracked, contacts)


def analyze_directory(
    directory: Path,
    role: str,
    base: Preprocessing,
    overrides: Mapping[str, Any],
    seed: int,
    progress: Progress,
    column_options: Sequence[str] = (),
) -> DatasetAnalysis:
    """Analyze a sample, chosen by `seed`, of the `role` split ("train" or "test") of the data set in `directory`.

    `base` supplies the image settings that the collector did not record. `overrides` is as for `analyze_split`.
    """
    split = read_splits(directory, role, column_options)[role]
    split = split[sample_stratified_rows(split, SAMPLED_CONTACT_COUNT, seed)]
    preprocessing = find_preprocessing(split, base)
    return analyze_split(load_split(split, preprocessing, progress), preprocessing, overrides, progress)
