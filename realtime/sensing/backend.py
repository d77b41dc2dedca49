"""The interface of a perception back end, which estimates the contact with an edge from one frame."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from thigmo.realtime.config.following import FULL_CIRCLE_DEG
from thigmo.realtime.geometry.tip import DEFAULT_TIP, TipGeometry

if TYPE_CHECKING:
    from thigmo.realtime.array_types import Float32Array, Float64Array, Image
    from thigmo.realtime.config.constraints import Range
    from thigmo.realtime.config.sensor import Sensor
    from thigmo.realtime.estimation.edge_estimator import EdgeCorrection
    from thigmo.realtime.perception import PerceptionNetworks
    from thigmo.realtime.sensing.frame_check import Rejection
    from thigmo.realtime.sensing.pin_reader import PinReader
    from thigmo.realtime.types import Touch


class LoadedBundle(NamedTuple):
    """A bundle's networks, with the range of edge angles and the kind of target that they were trained on."""

    networks: PerceptionNetworks
    rz_range_deg: Range
    target: str


class BackendResources(NamedTuple):
    """What a back end is constructed from. Every back end is constructed again when one of these is replaced."""

    # None in a daemon with no arm, which has no calibrated sensor.
    sensor: Sensor | None
    bundle: LoadedBundle | None
    pins: PinReader


class BackendInput(NamedTuple):
    """One frame, and what the raw checks measured in it. The next frame overwrites the arrays."""

    # The camera's frame, grey or BGR. In a replay it is the binarised image.
    pixels: Image
    # The binarised 128x128 image. None for a gel sensor, and in a daemon with no arm.
    tactile: Image | None
    # A row of column, row and area in pixels for each blob of `tactile`, or None if that is None.
    blobs: Float64Array | None
    raw_indentation_mm: float
    use_saliency: bool


class BackendResult(NamedTuple):
    """A back end's output for one frame. Only `touch` is needed to follow an edge."""

    touch: Touch | None
    # The binarised image that the back end read, for previews and recordings.
    tactile: Image | None = None
    # Square maps of `tip.map_px` cells. With a saliency map, the estimator also sees the edge ahead of the tip.
    depth_mm: Float32Array | None = None
    saliency: Float32Array | None = None
    # Why the frame does not suit this back end. Only a daemon with no arm, which has no raw checks, reads it.
    rejection: Rejection | None = None


class PerceptionBackend(ABC):
    """Base class of perception back ends. A subclass implements `process_frame`; the other members have defaults.

    Every method runs in the control loop's thread, so none may block. Allocate and compile in the constructor.
    """

    # The edge angles that the back end can estimate. The wrist keeps the edge within them.
    rz_range_deg: Range = FULL_CIRCLE_DEG
    # The dome that its depths and maps assume.
    tip: TipGeometry = DEFAULT_TIP
    # A correction of `Touch.y_mm` that depends on the path of the tip. The edge estimator applies and resets it.
    edge_correction: EdgeCorrection | None = None
    # The network of the `rl` controller, which reads this back end's saliency maps.
    policy: Callable[[Float32Array], Float32Array] | None = None
    # Whether a touch-off measures an offset for its depths. This requires `BackendResult.tactile`.
    uses_depth_offset: bool = False

    def __init__(self, resources: BackendResources) -> None:
        self.resources = resources

    @property
    def is_loaded(self) -> bool:
        """Whether the back end has a model to run. If not, the default back end runs in its place."""
        return True

    @abstractmethod
    def process_frame(self, frame: BackendInput) -> BackendResult | None:
        """Estimate the contact in `frame`. Return None if there is no model to run."""

    def check_compatibility(self, rest_pins: Float64Array) -> str | None:
        """Return why the back end cannot be used on this sensor, or None if it can.

        It is called once for each reference frame, before `process_frame`, and never in a daemon with no arm.
        `rest_pins` has a row of column, row and area in pixels for each pin in the binarised reference frame.
        """
        return None

    def check_edge_model(self) -> str | None:
        """Return why the back end's model cannot follow an edge, or None if it can."""
        return None
