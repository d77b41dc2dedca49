"""Run a bundle's three networks on one frame: ConDepNet, TacSalNet and PoseNet."""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from thigmo.realtime.array_types import Float32Array, Float64Array, Image
from thigmo.realtime.config.sensor import TACTILE_PX, Preprocessing
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.geometry.tip import TipGeometry
from thigmo.realtime.jit import compile_kernel
from thigmo.realtime.sensing.frame_check import FrameCheck, FrameWarning, Rejection, check_format
from thigmo.realtime.types import Touch

# A shallower depth map is not stretched to full scale, because its noise would then look like an edge.
MIN_CONTACT_DEPTH_MM = 0.3


class PerceptionNetworks(NamedTuple):
    """A loaded bundle's stages, in order. Each returns its own buffer, which its next call overwrites."""

    preprocess: Callable[[Image], Image]
    condepnet: Callable[[Image], Float32Array]
    tacsalnet: Callable[[Float32Array], Float32Array]
    posenet: Callable[[Float32Array], Float32Array]
    # The network of the `rl` controller, which runs it in each tick.
    policy: Callable[[Float32Array], Float32Array]
    # The preprocessing that ConDepNet was trained with, and its sensor's pins with no contact, in camera pixels.
    view: Preprocessing
    rest_pins_px: Float64Array
    frame_check: FrameCheck
    tip: TipGeometry


class PerceptionResult(NamedTuple):
    """Users unpack these four fields, so none can be added. `tactile` is None if the input was a depth map."""

    touch: Touch
    tactile: Image | None
    depth_mm: Float32Array
    saliency: Float32Array


def perceive(stages: PerceptionNetworks, frame: Image, use_saliency: bool) -> PerceptionResult:
    """Check `frame` and estimate the edge's pose in it with the networks `stages`, with TacSalNet if `use_saliency`.

    `frame` is a grey or BGR uint8 camera frame, or a binarised image; any other size raises `FrameSizeError`. If it
    does not show the pins that the bundle was trained on, a `FrameWarning` names the cause, and the result has no
    edge: its confidence and saliency are 0.
    """
    result, rejection = check_and_perceive(stages, frame, use_saliency)
    if rejection:
        warnings.warn(rejection.message, FrameWarning, stacklevel=2)
    return result


def check_and_perceive(
    networks: PerceptionNetworks, frame: Image, use_saliency: bool
) -> tuple[PerceptionResult, Rejection | None]:
    """As `perceive`, but return the rejection, or None, in place of a warning."""
    if rejection := check_format(frame):
        tactile: Image = np.zeros((TACTILE_PX, TACTILE_PX), np.uint8)
    else:
        tactile = networks.preprocess(frame)
        rejection = networks.frame_check.check_frame(frame, tactile)
    result = run_networks(networks, tactile, use_saliency)
    if rejection:
        # The depths are kept: an indentation far past the safe depth also hides pins, and must not read as no contact.
        result = result._replace(touch=result.touch._replace(confidence=0.0), saliency=np.zeros_like(result.saliency))
    return result, rejection


def run_networks(networks: PerceptionNetworks, tactile: Image, use_saliency: bool) -> PerceptionResult:
    """Run the three networks on the binarised image `tactile`. The caller must have checked the frame."""
    return perceive_depth(networks, networks.condepnet(tactile), use_saliency, tactile)


def perceive_depth(
    networks: PerceptionNetworks, depth_mm: Float32Array, use_saliency: bool, tactile: Image | None = None
) -> PerceptionResult:
    """Run TacSalNet, if `use_saliency`, and PoseNet on the map `depth_mm`. `tactile` is only copied to the result."""
    saliency = networks.tacsalnet(depth_mm) if use_saliency else normalize_depth(depth_mm)
    y_mm, sin, cos, indentation_mm, logit = networks.posenet(saliency).tolist()
    rz_deg = wrap_deg(math.degrees(math.atan2(sin, cos)))
    # This form of the logistic function cannot overflow.
    confidence = 0.5 + 0.5 * math.tanh(logit / 2)
    touch = Touch(y_mm, rz_deg, indentation_mm, confidence, _find_max_depth_mm(depth_mm))
    return PerceptionResult(touch, tactile, depth_mm, saliency)


def normalize_depth(depth_mm: Float32Array) -> Float32Array:
    """Scale each map in `depth_mm` to 0 to 1, as the paper does. Some cell is always out of contact, so at 0."""
    max_depth_mm: Float32Array = np.maximum(depth_mm.max(axis=(-2, -1), keepdims=True), MIN_CONTACT_DEPTH_MM)
    return depth_mm / max_depth_mm


@compile_kernel
def _find_max_depth_mm(depth_mm: Float32Array) -> float:
    """Return the maximum, or NaN if any cell is NaN. With cold caches, NumPy's reduction costs more."""
    return float(depth_mm.max())
