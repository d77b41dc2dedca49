"""The sense step of a tick: run the raw checks and the active perception back end on each new frame."""

import math
from collections.abc import Callable
from typing import NamedTuple

from thigmo.realtime.array_types import Float32Array, Image
from thigmo.realtime.config.constraints import Range
from thigmo.realtime.config.following import FULL_CIRCLE_DEG
from thigmo.realtime.config.sensor import Reference, Sensor
from thigmo.realtime.errors import CommandRejectedError, ThigmoError
from thigmo.realtime.estimation.pose_history import PoseHistory
from thigmo.realtime.perception import MIN_CONTACT_DEPTH_MM, PerceptionNetworks
from thigmo.realtime.safety.first_frame import FirstFrameCheck
from thigmo.realtime.safety.force_monitor import ForceMonitor
from thigmo.realtime.safety.side_contact import SideContactEstimator
from thigmo.realtime.safety.skin_monitor import CONTACT_MM, SkinMonitor
from thigmo.realtime.sensing.backend import BackendInput, BackendResources, BackendResult, LoadedBundle
from thigmo.realtime.sensing.backend_set import BackendSet
from thigmo.realtime.sensing.frame_check import Rejection, check_exposure
from thigmo.realtime.sensing.pca.runtime_model import PcaRuntimeModel
from thigmo.realtime.sensing.pin_reader import PinReader, PinSnapshot
from thigmo.realtime.sensing.preprocessing import FrameSizeError
from thigmo.realtime.sensing.registry import BACKENDS, NETWORK_BACKEND
from thigmo.realtime.types import Frame, FrameSummary, Pose, SideContact, Touch

# One sensor can confirm the absence of contact for the other only with a reading that is at most this old.
_MAX_READING_AGE_S = 0.5


class SensorMismatchError(ThigmoError):
    """A model was trained or fitted on another sensor."""


class Observation(NamedTuple):
    """What one usable frame contributes to the estimator and the running task."""

    captured_s: float
    # The tip's pose at the capture, or None with no arm.
    pose: Pose | None
    # With the touch-off's depth offset.
    touch: Touch | None
    saliency: Float32Array | None
    # The back end's output, without the depth offset.
    raw: BackendResult | None


class SensorSnapshot(NamedTuple):
    """The pipeline's state for telemetry. The next frame overwrites the arrays that it refers to."""

    frame: Frame | None
    frame_error: str | None
    touch: Touch | None
    # None in a daemon with no arm.
    raw_indentation_mm: float | None
    percept: BackendResult | None
    frame_summary: FrameSummary | None
    contact: dict[str, float] | None
    pins: PinSnapshot | None
    depth_offset_mm: float | None


class SensorPipeline:
    """Processes the frames of `sensor`, and holds the loaded models. Its attributes are read-only for other classes.

    `frame` is the latest frame, and `frame_error` is why it cannot be used, if so. The other results are those of the
    latest usable frame. With no `sensor` there is no reference frame: each model checks each frame against its own
    pins, and a rejected frame clears `touch`. `has_side_guard` is false only in a replay of guard version 1.
    """

    def __init__(self, sensor: Sensor | None, has_side_guard: bool = True) -> None:
        self.pose_history = PoseHistory()
        self.force = ForceMonitor()
        self.skin = SkinMonitor(sensor, is_consecutive=True) if sensor else None
        self.side = SideContactEstimator(self.skin) if self.skin and has_side_guard else None
        self.first_frame = FirstFrameCheck(is_verified=sensor is None or sensor.reference is not None)
        self.frame: Frame | None = None
        self.frame_error: str | None = None
        self.has_wrong_size = False
        self.pose: Pose | None = None
        self.arrived_s = -math.inf
        self.percept: BackendResult | None = None
        self.touch: Touch | None = None
        # The regressor's estimate of the contact's position and force.
        self.contact: dict[str, float] | None = None
        # Added to the networks' depths. None until a touch-off, if the bundle's depth origin is only assumed.
        self.depth_offset_mm: float | None = 0.0
        self._regressor: Callable[[Image], dict[str, float]] | None = None
        self._bundle_load_error: str | None = None
        self._checked_reference: Reference | None = None
        self._snapshot: SensorSnapshot | None = None
        self._active_name = NETWORK_BACKEND
        resources = BackendResources(sensor, bundle=None, pins=PinReader(self.skin, None))
        self._install_backends(BackendSet(tuple(BACKENDS.built_in_names), resources))

    @property
    def raw_indentation_mm(self) -> float:
        """The indentation according to the raw checks, which use no back end."""
        return self.skin.raw_indentation_mm if self.skin else 0.0

    @property
    def side_contact(self) -> SideContact | None:
        return self.side.contact if self.side else None

    @property
    def networks(self) -> PerceptionNetworks | None:
        bundle = self._backends.resources.bundle
        return bundle.networks if bundle else None

    def get_mismatch_reason(self, backend_name: str) -> str | None:
        """Return why the back end `backend_name` does not suit this sensor, or None if no mismatch is known."""
        return self._backends.mismatch_reasons.get(backend_name)

    def get_policy(self, backend_name: str) -> Callable[[Float32Array], Float32Array] | None:
        """Return the policy network of the back end `backend_name`, if it has one."""
        return self._backends.get_backend(backend_name).policy

    def get_snapshot(self) -> SensorSnapshot:
        """Return the current state, which is rebuilt only after a change."""
        if self._snapshot is None:
            skin = self.skin
            self._snapshot = SensorSnapshot(
                frame=self.frame,
                frame_error=self.frame_error,
                touch=self.touch,
                raw_indentation_mm=skin.raw_indentation_mm if skin else None,
                percept=self.percept,
                frame_summary=skin.frame_summary if skin else None,
                contact=self.contact,
                pins=self.pins.get_snapshot(),
                depth_offset_mm=self.depth_offset_mm,
            )
        return self._snapshot

    def set_networks(
        self,
        networks: PerceptionNetworks,
        rz_range_deg: Range = FULL_CIRCLE_DEG,
        *,
        target: str = "edge",
        is_depth_assumed: bool = False,
        require_compatible: bool = False,
    ) -> None:
        """Replace the bundle by `networks`, trained on a `target` at angles in `rz_range_deg`.

        `is_depth_assumed` requires a touch-off before a lap. With `require_compatible`, networks of another sensor
        raise `SensorMismatchError` and nothing changes.
        """
        resources = self._backends.resources._replace(bundle=LoadedBundle(networks, rz_range_deg, target))
        backends = self._build_backends(self._backends.names, resources)
        if require_compatible and (mismatch := self._find_bundle_mismatch(backends, networks)):
            raise SensorMismatchError(mismatch)
        self._install_backends(backends)
        self._bundle_load_error = None
        self.depth_offset_mm = None if is_depth_assumed else 0.0

    def set_bundle_load_error(self, message: str) -> None:
        """Record why the configured bundle could not be loaded. Commands that need it are rejected with `message`."""
        self._bundle_load_error = message

    def set_pca_model(self, model: PcaRuntimeModel | None, *, require_compatible: bool = False) -> None:
        """Replace the PCA model. `require_compatible` is as for `set_networks`."""
        pins = PinReader(self.skin, model)
        if require_compatible and pins.mismatch_reason:
            raise SensorMismatchError(pins.mismatch_reason)
        self._set_pin_reader(pins)

    def set_pca_load_error(self, message: str) -> None:
        """Record why the configured PCA model could not be loaded, as `set_bundle_load_error` does."""
        self._set_pin_reader(PinReader(self.skin, None, load_error=message))

    def set_regressor(self, regressor: Callable[[Image], dict[str, float]]) -> None:
        """Run `regressor` on each usable frame, and publish its result as `contact`."""
        self._regressor = regressor

    def load_plugin_backend(self, name: str) -> None:
        """Import and add the back end `name`, "package.module:Class". Never pass a name that a client has sent."""
        if name not in self._backends.names:
            self._install_backends(self._build_backends((*self._backends.names, name), self._backends.resources))

    def select_backend(self, name: str) -> None:
        """Make `name` the active back end, or the networks if it has no model loaded."""
        self._active_name = name if self._backends.get_backend(name).is_loaded else NETWORK_BACKEND
        self.backend = self._backends.get_backend(self._active_name)

    def set_depth_offset(self, offset_mm: float | None) -> None:
        """Set the offset that a touch-off measured. None means that a touch-off is required."""
        self.depth_offset_mm = offset_mm
        self._snapshot = None

    def require_edge_range_deg(self, backend_name: str) -> Range:
        """Return the edge angles that `backend_name` can follow, or raise `CommandRejectedError` if it is not ready."""
        backend = self._backends.get_backend(backend_name)
        error = (
            self._get_load_error(backend_name) or backend.check_edge_model() or self.get_mismatch_reason(backend_name)
        )
        if error:
            raise CommandRejectedError("not_ready", error)
        if backend.uses_depth_offset and self.depth_offset_mm is None:
            raise CommandRejectedError(
                "not_ready", "this bundle's depths rest on an assumed origin; send touch_off first"
            )
        return backend.rz_range_deg

    def require_depth_backend(self, backend_name: str) -> None:
        """Raise `CommandRejectedError` unless a touch-off can measure the depth offset of `backend_name`."""
        backend = self._backends.get_backend(backend_name)
        if not backend.uses_depth_offset:
            raise CommandRejectedError(
                "not_ready", f"touch_off measures the networks, which the {backend_name} back end does not run"
            )
        if error := self._get_load_error(backend_name) or self.get_mismatch_reason(backend_name):
            raise CommandRejectedError("not_ready", error)
        if not backend.is_loaded:
            raise CommandRejectedError("not_ready", "no bundle is loaded")

    def restart_reference_check(self, z_mm: float) -> None:
        """Treat the reference frame as unverified, and as captured with the tip at the height `z_mm`."""
        self.first_frame.restart(z_mm)

    def renew_reference(self, z_mm: float) -> None:
        """Replace an unverified reference by the next frame, if the tip is at rest at a greater height `z_mm`."""
        if self.skin and self.pose and self.first_frame.is_better_reference(min(z_mm, self.pose.z_mm)):
            self.skin.discard_reference()
            self.pins.discard_reference()
            self.first_frame.restart(z_mm)

    def process_frame(self, frame: Frame, use_saliency: bool, track_pins: bool) -> Observation | None:
        """Process a new `frame`, and return what it shows, or None if it cannot be used.

        `use_saliency` is passed to the back end. `track_pins` tracks the pins even with no PCA model, as a tap needs.
        """
        pose = self.pose_history.interpolate_pose(frame.captured_s)
        self.frame = frame
        self.contact = self._snapshot = None
        self.has_wrong_size = False
        try:
            if self.skin:
                result = self._process_with_reference(self.skin, frame, pose, use_saliency, track_pins)
            else:
                result = self._process_without_reference(frame.pixels, use_saliency)
        except FrameSizeError as error:
            self.frame_error = str(error)
            self.has_wrong_size = True
            return None
        if self.frame_error:
            return None
        self.pose = pose
        self.arrived_s = frame.captured_s + frame.delay_s
        if pose and self.side:
            self.side.update(pose)
            self.first_frame.update(pose.z_mm, self.raw_indentation_mm)
        self.percept = percept = result and self._add_depth_offset(result)
        self.touch = percept.touch if percept else None
        return Observation(frame.captured_s, pose, self.touch, percept.saliency if percept else None, result)

    def tare(self, now_s: float) -> str | None:
        """Tare the force sensor if the image shows no contact. Return an error message if not, otherwise None."""
        if self.skin and (self.frame_error or now_s - self.arrived_s > _MAX_READING_AGE_S):
            cause = self.frame_error or "there is no new frame"
            return f"the image must show that nothing touches the tip, but {cause}"
        if self.raw_indentation_mm >= CONTACT_MM:
            return f"the image shows an indentation of {self.raw_indentation_mm:.1f} mm; retract first"
        if (side := self.side_contact) and side.is_detected:
            return f"the image shows a contact of {side.latest_mm:.1f} mm on the tip's side; move away from it first"
        return self.force.tare(now_s)

    def reset_lighting(self, now_s: float) -> str | None:
        """Recalibrate the illumination if the force sensor shows no contact. Return an error message or None."""
        force = self.force
        if force.wrench is None or now_s - force.status.time_s > _MAX_READING_AGE_S or force.status.saturated:
            return "the force sensor must show that nothing touches the tip, but it is silent or not tared"
        if force.touching:
            return "the force sensor shows a contact; retract first"
        if self.skin is None or self.frame is None:
            return "there is no frame to measure the light in"
        self._snapshot = None
        return self.skin.reset_lighting()

    def _process_with_reference(
        self, skin: SkinMonitor, frame: Frame, pose: Pose | None, use_saliency: bool, track_pins: bool
    ) -> BackendResult | None:
        self.frame_error = skin.process_frame(frame.pixels, pose, frame.recorded)
        if self.frame_error:
            return None
        if skin.reference is not self._checked_reference:
            self._backends.check_compatibility(skin.rest_px)
            self._checked_reference = skin.reference
        if self.pins.model or track_pins:
            self.pins.process_frame(frame.pixels)
        if self._regressor:
            self.contact = self._regressor(frame.pixels)
        if self.get_mismatch_reason(self._active_name):
            return None
        tactile = skin.frame_summary.tactile if skin.frame_summary else None
        blobs = None if tactile is None else skin.blobs
        return self.backend.process_frame(
            BackendInput(frame.pixels, tactile, blobs, skin.raw_indentation_mm, use_saliency)
        )

    def _process_without_reference(self, pixels: Image, use_saliency: bool) -> BackendResult | None:
        """The loaded models may be for different sensors, so `frame_error` is set only if all of them reject it."""
        self.percept = self.touch = None
        rejections: list[Rejection | None] = []
        if self.pins.model:
            self.pins.process_frame(pixels)
            rejections.append(self.pins.rejection)
        result = self.backend.process_frame(BackendInput(pixels, None, None, 0.0, use_saliency))
        if result:
            rejection = result.rejection
            rejections.insert(0, rejection)
            mismatch = rejection.message if rejection and rejection.is_other_sensor else None
            self._backends.mismatch_reasons[self._active_name] = mismatch
        if self._regressor:
            rejection = check_exposure(pixels)
            rejections.append(rejection)
            self.contact = None if rejection else self._regressor(pixels)
        first_rejection = rejections[0] if rejections and all(rejections) else None
        self.frame_error = first_rejection.message if first_rejection else None
        return result

    def _add_depth_offset(self, result: BackendResult) -> BackendResult:
        """Return `result` with the touch-off's offset. A frame with no contact still shows none."""
        touch, offset_mm = result.touch, self.depth_offset_mm
        if not (offset_mm and touch and self.backend.uses_depth_offset) or touch.deepest_mm < MIN_CONTACT_DEPTH_MM:
            return result
        corrected_touch = touch._replace(
            indentation_mm=max(touch.indentation_mm + offset_mm, 0.0), deepest_mm=max(touch.deepest_mm + offset_mm, 0.0)
        )
        return result._replace(touch=corrected_touch)

    def _get_load_error(self, backend_name: str) -> str | None:
        return self._bundle_load_error if backend_name == NETWORK_BACKEND else None

    def _find_bundle_mismatch(self, backends: BackendSet, networks: PerceptionNetworks) -> str | None:
        if self.skin or self.frame is None:
            return backends.mismatch_reasons.get(NETWORK_BACKEND)
        pixels = self.frame.pixels
        rejection = networks.frame_check.check_frame(pixels, networks.preprocess(pixels))
        return rejection.message if rejection and rejection.is_other_sensor else None

    def _set_pin_reader(self, pins: PinReader) -> None:
        self._install_backends(self._build_backends(self._backends.names, self._backends.resources._replace(pins=pins)))

    def _build_backends(self, names: tuple[str, ...], resources: BackendResources) -> BackendSet:
        backends = BackendSet(names, resources)
        if self.skin and self.skin.reference:
            backends.check_compatibility(self.skin.rest_px)
        return backends

    def _install_backends(self, backends: BackendSet) -> None:
        self._backends = backends
        self._checked_reference = self.skin.reference if self.skin and backends.mismatch_reasons else None
        self._snapshot = None
        self.pins = backends.resources.pins
        self.select_backend(self._active_name)
