"""The loss curves and sample images that a bundle holds in addition to its networks."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from thigmo.models.bundle import RECORDS
from thigmo.tools.reporting.image_grids import draw_image_grid

Curves = Mapping[str, Sequence[tuple[int, Mapping[str, float]]]]


def render_training_records(curves: Curves, examples: Mapping[str, np.ndarray]) -> dict[str, bytes]:
    """Return the bundle's record files by name, from each stage's `curves` and the titled rows of `examples`."""
    rows = [
        f"{stage},{step},{name},{value:.6g}\n"
        for stage, points in curves.items()
        for step, losses in points
        for name, value in losses.items()
    ]
    table = "".join(["stage,step,loss,value\n", *rows]).encode()
    samples = draw_image_grid(examples, "Held-out contacts")
    return dict(zip(RECORDS, (table, _encode_png(_draw_curves(curves)), _encode_png(samples)), strict=True))


def _draw_curves(curves: Curves) -> Figure:
    figure = Figure(figsize=(1 + 3.6 * len(curves), 3.6), layout="constrained")
    for axes, (stage, points) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True):
        steps, losses = zip(*points, strict=True)
        for name in losses[0]:
            axes.plot(steps, [values[name] for values in losses], ".-", markersize=2, label=name)
        axes.set(title=stage, xlabel="step", ylabel="training loss", yscale="log")
        axes.locator_params("x", nbins=4)
        axes.legend(frameon=False, fontsize=8)
    return figure


def _encode_png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=100)
    return file.getvalue()
