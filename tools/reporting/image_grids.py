"""Figures that show grids of tactile images, depth maps and saliency maps."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from thigmo.realtime.array_types import Image
from thigmo.tools.reporting.figure_export import save_figure

if TYPE_CHECKING:
    from thigmo.training.analysis.dataset_analysis import DatasetAnalysis

# Pin displacements are drawn at this multiple of their length.
_ARROW_GAIN = 2


def draw_image_grid(rows: Mapping[str, np.ndarray], title: str, headings: Sequence[str] = ()) -> Figure:
    """Return a figure with a row of images for each label in `rows`, and `headings` above the columns.

    Rows whose label contains "mm" are depth maps, and have a common colour scale. The others run from 0 to 255 if
    they are uint8, or else to 1. Rows whose label contains "image" are grey.
    """
    column_count = len(next(iter(rows.values())))
    figure = Figure(figsize=(1.4 * column_count + 1.4, 1.45 * len(rows) + 0.6), layout="constrained")
    grid = figure.subplots(len(rows), column_count, squeeze=False)
    max_depth_mm = max((float(images.max()) for label, images in rows.items() if "mm" in label), default=0.0)
    for row_axes, (label, images) in zip(grid, rows.items(), strict=True):
        is_depth = "mm" in label
        full_scale = 255 if images.dtype == np.uint8 else 1
        max_value = (max_depth_mm or 1) if is_depth else full_scale
        for axes, image in zip(row_axes, images, strict=True):
            artist = axes.imshow(image, "gray" if "image" in label else "magma", vmin=0, vmax=max_value)
            axes.set(xticks=[], yticks=[])
        row_axes[0].set_ylabel(label, size=9)
        if is_depth:
            figure.colorbar(artist, ax=row_axes[-1])
    for axes, heading in zip(grid[0], headings, strict=False):
        axes.set_title(heading, size=9)
    figure.suptitle(title)
    return figure


def draw_skin_fit(analysis: DatasetAnalysis, simulated_images: Image, path: Path) -> None:
    """Save to `path` a comparison of real and simulated images and pin displacements, with a row for each contact.

    `simulated_images` are of the last contacts of `analysis`, which are the least likely to have been in the fit.
    """
    row_count = len(simulated_images)
    contacts = analysis.contacts[-row_count:]
    real_images = analysis.loaded_split.tactile[-row_count:]
    rest_positions_px = analysis.skin.layout.positions_px
    real_displacements_px = contacts.pins_px - rest_positions_px
    simulated_displacements_px = analysis.skin.predict_motion_px(contacts)
    figure = Figure(figsize=(11, 3.6 * row_count), layout="constrained")
    grid = figure.subplots(row_count, 3, squeeze=False)
    for index, (row_axes, pose) in enumerate(zip(grid, contacts.poses.to_list(), strict=True)):
        real_axes, simulated_axes, motion_axes = row_axes
        real_axes.imshow(real_images[index], cmap="gray")
        simulated_axes.imshow(simulated_images[index], cmap="gray")
        for displacements_px, colour in ((real_displacements_px, "black"), (simulated_displacements_px, "tab:red")):
            motion_axes.quiver(
                *rest_positions_px.T,
                *displacements_px[index].T,
                color=colour,
                alpha=0.7,
                angles="xy",
                scale_units="xy",
                scale=1 / _ARROW_GAIN,
            )
        motion_axes.invert_yaxis()
        real_axes.set_title(f"real: y {pose.y_mm:.1f} mm, Rz {pose.rz_deg:.0f}°", size=10)
        simulated_axes.set_title("simulated", size=10)
        motion_axes.set_title(f"motion x{_ARROW_GAIN}: real black, simulated red", size=10)
        for axes in row_axes:
            axes.set(xticks=[], yticks=[], aspect="equal")
    save_figure(figure, path)
