"""Load the control loop's models from files: a bundle, a PCA model and a regressor."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from thigmo.daemon.config.schema import MODEL_KINDS, Config
from thigmo.models.bundle import SHIPPED, read_bundle
from thigmo.models.contact.regressor import Regressor
from thigmo.models.io.files import compute_checksum
from thigmo.models.pca.runtime_loader import load_runtime_model
from thigmo.models.runner import load_perception
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.control_loop import ControlLoop
from thigmo.realtime.errors import CommandRejectedError, ThigmoError
from thigmo.realtime.perception import PerceptionNetworks
from thigmo.realtime.sensing.pipeline import SensorMismatchError
from thigmo.realtime.sensing.preprocessing import check_frame_size
from thigmo.realtime.sensing.registry import NETWORK_BACKEND
from thigmo.realtime.state_machine import State

ProblemCode = Literal["other_sensor", "unusable"]


class ModelRegistry:
    """Loads the models that `config` names into `loop`, and records their paths and checksums.

    With an arm, a model that fails to load at start-up is recorded in `failures`, so that the arm can still be
    retracted. With no arm, the constructor raises `ThigmoError`.
    """

    def __init__(self, loop: ControlLoop, config: Config) -> None:
        self._loop = loop
        self._sensors = loop.sensors
        self._has_started = False
        self._load_errors: dict[str, ThigmoError] = {}
        self._loaders: dict[str, Callable[[Path], Preprocessing]] = {
            "bundle": self._load_bundle,
            "pca": self._load_pca_model,
            "regressor": self._load_regressor,
        }
        self.checksums: dict[str, str | None] = {"bundle_sha256": None, "pca_sha256": None}
        # That of the model loaded last. It gives the frame size of a daemon with no arm.
        self.preprocessing = Preprocessing()
        self.paths: dict[str, str | None] = {kind: getattr(config, kind) for kind in MODEL_KINDS}
        has_arm = loop.limits is not None
        # With no arm, the other models may be for a sensor whose frames the shipped bundle would reject.
        if has_arm or not any(self.paths.values()):
            self.paths["bundle"] = config.bundle or str(SHIPPED)
        for kind, path in reversed(self.paths.items()):
            try:
                if path:
                    self._load_model(kind, path)
            except ThigmoError as error:
                if not has_arm:
                    raise
                self._record_load_error(kind, error)
        self._has_started = True

    @property
    def networks(self) -> PerceptionNetworks | None:
        return self._sensors.networks

    @property
    def failures(self) -> dict[str, str]:
        """The error message for each kind of model that failed to load at start-up, until one of that kind loads."""
        return {kind: str(error) for kind, error in self._load_errors.items()}

    @property
    def problems(self) -> dict[str, str | None]:
        """For each kind of model, why it failed to load or does not suit the sensor, or None."""
        return self._get_mismatch_reasons() | self.failures

    @property
    def problem_codes(self) -> dict[str, ProblemCode | None]:
        """The class of each message in `problems`, for programs to branch on."""
        codes: dict[str, ProblemCode | None] = {
            kind: "other_sensor" if reason else None for kind, reason in self._get_mismatch_reasons().items()
        }
        for kind, error in self._load_errors.items():
            codes[kind] = "other_sensor" if isinstance(error, SensorMismatchError) else "unusable"
        return codes

    def load(self, kind: str, path: str, is_permanent: bool = False) -> None:
        """Load the model of `kind` at `path`, or raise `CommandRejectedError` and change nothing.

        `is_permanent` means that the previous model will be deleted, so the new one must be checked against a frame.
        """
        if (state := self._loop.state) is not State.IDLE:
            raise CommandRejectedError(
                "busy", f"a {kind} loads only while idle, and the daemon's state is {state.label}"
            )
        skin = self._sensors.skin
        if is_permanent and skin and not skin.reference:
            raise CommandRejectedError("not_ready", f"the camera has given no usable frame to check the {kind} against")
        try:
            self._load_model(kind, path)
        except ThigmoError as error:
            raise CommandRejectedError("bad_bundle", str(error)) from None

    def _get_mismatch_reasons(self) -> dict[str, str | None]:
        return {
            "bundle": self._sensors.get_mismatch_reason(NETWORK_BACKEND),
            "pca": self._sensors.pins.mismatch_reason,
            "regressor": None,
        }

    def _record_load_error(self, kind: str, error: ThigmoError) -> None:
        self._load_errors[kind] = error
        if kind == "bundle":
            self._sensors.set_bundle_load_error(str(error))
        elif kind == "pca":
            self._sensors.set_pca_load_error(str(error))

    def _load_model(self, kind: str, path: str) -> None:
        self.preprocessing = self._loaders[kind](Path(path))
        self.paths[kind] = path
        self._load_errors.pop(kind, None)

    def _load_bundle(self, directory: Path) -> Preprocessing:
        bundle = read_bundle(directory)
        manifest = bundle.manifest
        self._require_frame_size(manifest.preprocessing)
        self._sensors.set_networks(
            load_perception(bundle),
            manifest.ranges.rz_deg,
            target=manifest.target,
            is_depth_assumed=manifest.convention.depth_assumed,
            # At start-up there is no working bundle to keep, and `problems` reports the mismatch.
            require_compatible=self._has_started,
        )
        self.checksums["bundle_sha256"] = bundle.checksum
        return manifest.preprocessing

    def _load_pca_model(self, path: Path) -> Preprocessing:
        model = load_runtime_model(path)
        self._require_frame_size(model.pins.preprocessing)
        self._sensors.set_pca_model(model, require_compatible=True)
        self.checksums["pca_sha256"] = compute_checksum(path)
        return model.pins.preprocessing

    def _load_regressor(self, path: Path) -> Preprocessing:
        regressor = Regressor(path)
        metadata, skin, frame = regressor.metadata, self._sensors.skin, self._sensors.frame
        if skin and metadata.architecture != "compact":
            raise ThigmoError("ResNet-18 is too slow for a loop that drives an arm; train with --network compact")
        size_px = None
        if skin:
            size_px = skin.sensor.preprocessing.frame_px
        elif frame:
            size_px = (frame.pixels.shape[1], frame.pixels.shape[0])
        if size_px not in (None, metadata.frame_px):
            raise SensorMismatchError(
                "the regressor was trained on another sensor, with frames of {}x{}".format(*metadata.frame_px)
            )
        try:
            preprocessing = Preprocessing(metadata.frame_px, metadata.crop_px)
        except ValueError as error:
            raise ThigmoError(f"the regressor's frames are too small for the daemon: {error}") from error
        self._sensors.set_regressor(regressor)
        return preprocessing

    def _require_frame_size(self, preprocessing: Preprocessing) -> None:
        if (frame := self._sensors.frame) and (error_message := check_frame_size(frame.pixels, preprocessing)):
            raise ThigmoError(error_message)
