"""A fitted PCA model in the form that the control loop runs."""

from typing import NamedTuple

from thigmo.realtime.config.constraints import Range
from thigmo.realtime.config.sensor import PinLayout
from thigmo.realtime.sensing.pca.predictor import PcaPredictor


class PcaRuntimeModel(NamedTuple):
    # The predictors for a single frame and for a whole tap.
    frame: PcaPredictor
    tap: PcaPredictor
    pins: PinLayout
    # How many components are published in telemetry.
    component_count: int
    # The class names, if the identity is text.
    names: list[str]
    fixation: float | None
    # A frame whose components lie within this distance of those of the resting pins shows no contact.
    min_contact_distance: float
    # The edge angles that it was fitted on, or None if it cannot follow an edge.
    rz_range_deg: Range | None

    def decode_identity(self, identity: float) -> float | str:
        """Return the class name with the index `identity`, or the number itself if the model has no names."""
        return self.names[int(identity)] if self.names else float(identity)
