"""Track the pins in each frame and apply the loaded PCA model, for taps, telemetry and the PCA back end."""

import math
from typing import NamedTuple

import numpy as np

from thigmo.realtime.array_types import Float64Array, Image
from thigmo.realtime.config.sensor import PinLayout
from thigmo.realtime.errors import CommandRejectedError
from thigmo.realtime.safety.skin_monitor import SkinMonitor
from thigmo.realtime.sensing.frame_check import FrameCheck, Rejection
from thigmo.realtime.sensing.pca.predictor import Predictions
from thigmo.realtime.sensing.pca.runtime_model import PcaRuntimeModel
from thigmo.realtime.sensing.pin_tracker import compute_camera_scale
from thigmo.realtime.sensing.preprocessing import Preprocessor, to_camera_px, to_tactile_px

# The tolerance between two tips of one design with no contact. It exceeds a bundle's, because displacements are
# measured from the sensor's own rest positions.
_MAX_OFFSET_PITCHES = 0.5
_MODEL_NAME = "the PCA model"
# Contact is detected in this many leading components.
_CONTACT_COMPONENT_COUNT = 3


class PinSnapshot(NamedTuple):
    """The PCA model's reading of one frame. `identity` and `location` are None with no contact."""

    matched_count: int
    components: list[float] | None = None
    identity: float | str | None = None
    location: float | None = None
    novelty: float | None = None


class PinReader:
    """Measures the pins' displacements from the model's rest positions, or from the sensor's if there is no model.

    `shift_px` (each pin's column and row in turn, in camera pixels) and `predictions` are those of the latest frame.
    Both are None if it has a `rejection`. `load_error` is why the configured model could not be loaded, if so.
    """

    def __init__(self, skin: SkinMonitor | None, model: PcaRuntimeModel | None, load_error: str | None = None) -> None:
        self.model = model
        # Why no model is run on this sensor, although one was configured.
        self.mismatch_reason = load_error
        self.pins: PinLayout | None = None
        self.matched_count = 0
        self.is_touching = False
        self.shift_px: Float64Array | None = None
        self.predictions: Predictions | None = None
        self.rejection: Rejection | None = None
        self._skin = skin
        self._frame_check: FrameCheck | None = None
        self._baseline_px = np.zeros((0, 2))
        self._camera_scale = np.ones(2)
        if model and not skin:
            self._preprocess = Preprocessor(model.pins.preprocessing)
            self._set_layout(model.pins)
        if model:
            self.prepare()
        # Compile the kernels before the first tick.
        FrameCheck(np.random.default_rng(0).uniform(1, 99, (4, 3)), _MODEL_NAME)

    def prepare(self) -> bool:
        """Build the tracker if the reference frame is known, and return whether there is one.

        Building takes a few milliseconds, once. A model that does not match the sensor is dropped.
        """
        skin = self._skin
        if self._frame_check is None and skin and skin.reference and self.model and not self.mismatch_reason:
            self.mismatch_reason = self._align_with_sensor(skin, self.model.pins)
            if self.mismatch_reason:
                self.model = None
        if self._frame_check is None and skin and len(skin.rest_px):
            self._set_layout(PinLayout.from_rest_positions(skin.sensor.preprocessing, skin.rest_px, untouched=True))
        return self._frame_check is not None

    def discard_reference(self) -> None:
        """Take the rest positions again from the skin monitor's next reference frame."""
        self._frame_check = None

    def describe_missing_model(self) -> str:
        """Return the error message for a command that needs `model` while it is None."""
        return self.mismatch_reason or "no PCA model is loaded; name one in the config's key pca, or send load"

    def validate_tap(self, active: bool) -> None:
        """Raise `CommandRejectedError` unless a tap can be read, and with `active`, steered to the fixation point."""
        if not self.prepare():
            raise CommandRejectedError("not_ready", "a tap tracks pins, and this sensor shows none")
        if not active:
            return
        if self.model is None:
            raise CommandRejectedError("not_ready", self.describe_missing_model())
        if self.model.fixation is None or not self.model.pins.own_axes:
            raise CommandRejectedError("not_ready", "active perception needs a model of taps from `thigmo collect`")

    def process_frame(self, pixels: Image) -> None:
        """Track the pins in the frame `pixels`. If there is a skin monitor, it must have processed the frame first."""
        if not (self.prepare() and (check := self._frame_check)):
            return
        if self._skin:
            self.rejection = check.track_pins(self._skin.blobs)
        else:
            self.rejection = check.check_frame(pixels, self._preprocess(pixels))
        self.matched_count = check.matched_count
        self.shift_px = self.predictions = None
        if self.rejection:
            return
        self.shift_px = shift_px = ((check.tracker.shift_px - self._baseline_px) * self._camera_scale).ravel()
        if model := self.model:
            self.predictions = model.frame(shift_px[None, None])
            leading = slice(_CONTACT_COMPONENT_COUNT)
            deflection = self.predictions.components[0, leading] + model.frame.axes.origin[leading]
            self.is_touching = bool(deflection @ deflection >= model.min_contact_distance**2)

    def get_snapshot(self) -> PinSnapshot | None:
        """Return the model's reading of the latest frame, or None if there is no model."""
        model, predictions = self.model, self.predictions
        if model is None:
            return None
        if predictions is None:
            return PinSnapshot(self.matched_count)
        components = predictions.components[0, : model.component_count].tolist()
        novelty = float(predictions.novelty[0])
        if not self.is_touching:
            return PinSnapshot(self.matched_count, components, novelty=novelty)
        identity, location = model.decode_identity(predictions.identity[0]), float(predictions.location[0])
        return PinSnapshot(
            self.matched_count, components, identity, None if math.isnan(location) else location, novelty
        )

    def _set_layout(self, layout: PinLayout) -> None:
        rest_pins = np.array(layout.rest)
        self.pins = layout
        self._frame_check = FrameCheck(rest_pins, _MODEL_NAME)
        self._baseline_px = np.zeros((len(rest_pins), 2))
        self._camera_scale = compute_camera_scale(layout.preprocessing)

    def _align_with_sensor(self, skin: SkinMonitor, model_layout: PinLayout) -> str | None:
        """Find the model's pins in the sensor's reference frame. Return why they do not match, or None if they do."""
        preprocessing, model_preprocessing = skin.sensor.preprocessing, model_layout.preprocessing
        if preprocessing.frame_px != model_preprocessing.frame_px:
            return _describe_mismatch("its frames were {}x{}".format(*model_preprocessing.frame_px))
        camera_scale = compute_camera_scale(preprocessing)
        rest_pins = np.array(model_layout.rest)
        positions_px, areas_px = rest_pins[:, :2], rest_pins[:, 2]
        positions_px[:] = to_tactile_px(to_camera_px(positions_px, model_preprocessing), preprocessing)
        areas_px *= np.prod(compute_camera_scale(model_preprocessing) / camera_scale)
        check = FrameCheck(rest_pins, _MODEL_NAME)
        # Rest positions that were taken from a frame with contact can be any distance from the sensor's.
        if mismatch := check.match_reference(skin.rest_px, _MAX_OFFSET_PITCHES if model_layout.untouched else math.inf):
            return _describe_mismatch(mismatch)
        baseline_px = check.tracker.shift_px.copy() if model_layout.untouched else np.zeros_like(positions_px)
        positions_px += baseline_px
        self.pins = PinLayout.from_rest_positions(preprocessing, rest_pins, model_layout.untouched)
        self._frame_check = check
        self._baseline_px = baseline_px
        self._camera_scale = camera_scale
        return None


def _describe_mismatch(mismatch: str) -> str:
    return f"the PCA model was fitted on another sensor: {mismatch}. Collect and fit again"
