"""One frame's path through the marker tracker, the displacement field and the marker networks."""

import math
from collections.abc import Callable
from typing import NamedTuple

from thigmo.realtime.array_types import Float32Array, Image
from thigmo.realtime.markers.field import FieldEncoder
from thigmo.realtime.markers.outputs import REGRESSIONS, ContactFeature
from thigmo.realtime.markers.tracker import MIN_MATCHED_FRACTION, MarkerTracker

# Maps a field and an expectation to the depth map, the saliency map and PoseNet's outputs.
MarkerNetworks = Callable[
    [Float32Array, tuple[float, float, float, float]], tuple[Float32Array, Float32Array, Float32Array]
]

NO_EXPECTATION = (0.0, 0.0, 0.0, 0.0)
# The standard deviation of a Laplace distribution of scale 1.
_LAPLACE_STD = math.sqrt(2)
# An edge whose Rz is further out than this counts as misread.
MAX_RZ_ERROR_DEG = 20.0
_FEATURES = tuple(ContactFeature)


class ExpectedEdge(NamedTuple):
    """Where the target edge is expected in this frame, to within about 3 mm and 30 degrees."""

    y_mm: float
    rz_deg: float


class ContactPose(NamedTuple):
    """A contact's pose, or the standard deviation of each component.

    Attributes:
        y_mm: Distance from the axis to the edge, positive over the object.
        rz_deg: Direction of the object from the edge: 0 is down in the image and 90 is right.
        indentation_mm: Penetration of the target's top, or the deepest contact if there is no target.
        rx_deg: The sensor's tilt to the surface about the image's x axis, right-handed with x right and y down.
        ry_deg: The same about the image's y axis.
        shear_x_mm: The sensor's slide since contact, toward the image's right.
        shear_y_mm: The same, toward the image's bottom.
        shear_rz_deg: The sensor's twist since contact, from the image's right toward its bottom.
    """

    y_mm: float
    rz_deg: float
    indentation_mm: float
    rx_deg: float
    ry_deg: float
    shear_x_mm: float
    shear_y_mm: float
    shear_rz_deg: float


class MarkerPercept(NamedTuple):
    """The result for one frame. The pose is a best estimate whatever the feature. The next frame overwrites the maps.

    Attributes:
        confidence: The probability that the feature is an edge, and that Rz is within `MAX_RZ_ERROR_DEG`.
        matched_fraction: The fraction of markers that the tracker found.
    """

    feature: ContactFeature
    confidence: float
    pose: ContactPose
    std: ContactPose
    matched_fraction: float
    depth_mm: Float32Array
    saliency: Float32Array


class MarkerPerception:
    """Estimates contacts on any marker dome from its camera frames.

    Args:
        reference: A no-contact frame of the sensor, which fixes the frame size.
        networks: The three networks.
        tilted_edges: Whether an edge's top may be tilted. Assuming a level top gives a more accurate y.
    """

    def __init__(self, reference: Image, networks: MarkerNetworks, tilted_edges: bool = False) -> None:
        self.tracker = MarkerTracker(reference)
        self.encoder = FieldEncoder(self.tracker.rest_px)
        self._networks, self._tilted_edges = networks, tilted_edges

    def process_frame(self, frame: Image, expected: ExpectedEdge | None = None) -> MarkerPercept:
        """Return the contact in a grey or BGR frame. `expected` selects the target among several edges."""
        matched_fraction = self.tracker.track_frame(frame)
        field = self.encoder.encode_displacements(self.tracker.displacement_px)
        expectation = NO_EXPECTATION
        if expected is not None:
            rz_rad = math.radians(expected.rz_deg)
            expectation = (1.0, expected.y_mm, math.sin(rz_rad), math.cos(rz_rad))
        depth_mm, saliency, outputs = self._networks(field, expectation)
        feature, confidence, pose, std = decode_outputs(outputs.tolist(), self._tilted_edges)
        if matched_fraction < MIN_MATCHED_FRACTION:
            feature, confidence = ContactFeature.INVALID, 0.0
        return MarkerPercept(feature, confidence, pose, std, matched_fraction, depth_mm, saliency)


def decode_outputs(outputs: list[float], tilted_edges: bool) -> tuple[ContactFeature, float, ContactPose, ContactPose]:
    """Return the feature, the confidence, the pose and its standard deviations from PoseNet's outputs."""
    logits, values = outputs[: len(_FEATURES)], outputs[len(_FEATURES) :]
    max_logit = max(logits)
    confidence = math.exp(logits[ContactFeature.EDGE] - max_logit) / sum(
        [math.exp(logit - max_logit) for logit in logits]
    )
    edge, count = 2 * tilted_edges, len(REGRESSIONS)
    indentation_mm, normal_x, normal_y, shear_x_mm, shear_y_mm, shear_rz_rad = values[4:count]
    normal_z = math.sqrt(max(1 - normal_x**2 - normal_y**2, 0.0))
    pose = ContactPose(
        values[edge],
        math.degrees(math.atan2(values[edge + 1], values[count + tilted_edges])),
        max(indentation_mm, 0.0),
        math.degrees(math.atan2(normal_y, normal_z)),
        math.degrees(math.atan2(-normal_x, math.hypot(normal_y, normal_z))),
        shear_x_mm,
        shear_y_mm,
        math.degrees(shear_rz_rad),
    )
    stds = [_LAPLACE_STD * math.exp(min(log_scale, 5.0)) for log_scale in values[count + 2 :]]
    rz_std, rx_std, ry_std, shear_rz_std = map(math.degrees, (stds[edge + 1], stds[6], stds[5], stds[9]))
    std = ContactPose(stds[edge], rz_std, stds[4], rx_std, ry_std, stds[7], stds[8], shear_rz_std)
    confidence *= 1 - math.exp(-MAX_RZ_ERROR_DEG * _LAPLACE_STD / max(rz_std, 1e-6))
    return _FEATURES[logits.index(max_logit)], confidence, pose, std
