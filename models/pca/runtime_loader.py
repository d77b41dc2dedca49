"""Load a model in the form that the control loop runs."""

from pathlib import Path

import numpy as np

from thigmo.models.pca.model_io import read_model
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.geometry.angles import find_covered_arc_deg
from thigmo.realtime.sensing.pca.runtime_model import PcaRuntimeModel
from thigmo.realtime.tasks.tap import TAP_SAMPLE_COUNT


def load_runtime_model(path: Path) -> PcaRuntimeModel:
    """Return the model of pins in the file `path`, with its kernels compiled. Raise `ThigmoError` for any other."""
    model = read_model(path)
    pins = model.metadata.pins
    if pins is None or model.sample_count not in (1, TAP_SAMPLE_COUNT):
        raise ThigmoError(f"{path} was fitted on taxels; the daemon needs a model of images or of its own taps")
    frame_model = model.frame_model or model
    tap_predictor = model.get_predictor()
    frame_predictor = frame_model.get_predictor()
    # The first call of each predictor compiles its kernels.
    tap_predictor(np.zeros((1, model.sample_count, model.dimension_count)))
    predictions = frame_predictor(np.zeros((1, frame_model.sample_count, frame_model.dimension_count)))

    can_follow_edge = pins.own_axes and predictions.edge.size > 0 and frame_model.labels.grid.identity.is_binned
    # Adding the origin gives each training tap's offset from the pins' rest positions.
    points = frame_model.points[:, :3]
    deflections = np.linalg.norm(points + frame_model.axes.origin[: points.shape[1]], axis=1)
    return PcaRuntimeModel(
        frame=frame_predictor,
        tap=tap_predictor,
        pins=pins,
        component_count=frame_model.points.shape[1],
        names=model.labels.names,
        fixation=model.fixation,
        min_contact_distance=float(np.quantile(deflections, 0.02)) / 2 if pins.untouched else 0.0,
        rz_range_deg=find_covered_arc_deg(frame_model.labels.identity) if can_follow_edge else None,
    )
