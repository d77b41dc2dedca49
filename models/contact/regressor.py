"""The regressor: a network that estimates a contact's position and force from a frame, stored as one ONNX file."""

import math
from pathlib import Path
from typing import Any, Literal

import cv2
import msgspec
import numpy as np

from thigmo.models.contact.channels import FIELDS, Channel
from thigmo.models.runner import OnnxSession
from thigmo.realtime.array_types import Image
from thigmo.realtime.config.constraints import StrictStruct
from thigmo.realtime.config.sensor import Box, Pixels
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.sensing.preprocessing import FrameSizeError

Architecture = Literal["resnet18", "compact"]
MAX_BYTES = 2**27
_SAMPLED_PX = 448
_METADATA_KEY = "thigmo"
_GAMMA_TABLE = (16 * np.sqrt(np.arange(256))).astype(np.uint8)


class RegressorMetadata(StrictStruct, frozen=True):
    """Stored as JSON in the ONNX file's metadata."""

    format_version: Literal[1]
    architecture: Architecture
    channels: list[Channel]
    frame_px: tuple[Pixels, Pixels]
    crop_px: Box
    # For the compact network: the grey image that optical flow is measured from.
    reference: bytes | None = None


class FlowAugmenter:
    """Appends two channels to an image: its optical flow from `reference`, in eighths of a pixel, offset by 128."""

    def __init__(self, reference: bytes) -> None:
        self._reference = np.frombuffer(reference, np.uint8).reshape(math.isqrt(len(reference)), -1)
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._flow.setFinestScale(1)
        self._flow.setPatchStride(3)
        self._flow.setVariationalRefinementIterations(3)

    @classmethod
    def select_reference(cls, images: Image) -> bytes:
        """Return the one of `images` that is nearest to their mean, so that all marker displacements are small."""
        greys = np.array([_apply_gamma(image) for image in images[:: 1 + len(images) // 2000]])
        squared_distances = ((greys - greys.mean(axis=0, dtype=np.float32)) ** 2).sum(axis=(1, 2))
        return bytes(greys[squared_distances.argmin()].tobytes())

    def __call__(self, image: Image) -> Image:
        flow: Any = self._flow.calc(self._reference, _apply_gamma(image), None)  # type: ignore[call-overload]
        return np.dstack([image, (8 * flow + 128.5).clip(0, 255).astype(np.uint8)])


def resize_frame(pixels: Image, size_px: int, crop_px: Box | None = None) -> Image:
    """Return the `crop_px` of the frame `pixels` as a BGR square of `size_px`.

    It is first sampled to a fixed size, so that the time does not depend on the frame's size.
    """
    if crop_px:
        left, top, right, bottom = crop_px
        pixels = pixels[top:bottom, left:right]
    if not (pixels.shape[0] == pixels.shape[1] and len(pixels) in (size_px, 2 * size_px)):
        pixels = np.asarray(cv2.resize(pixels, (_SAMPLED_PX, _SAMPLED_PX)))
    while len(pixels) > size_px:
        pixels = np.asarray(cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return pixels if pixels.ndim == 3 else np.asarray(cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR))


def _apply_gamma(image: Image) -> Image:
    """Return `image` in grey with a gamma of 0.5, which brightens dim markers relative to reflections."""
    return np.asarray(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), _GAMMA_TABLE))


def attach_metadata(network: bytes, metadata: RegressorMetadata) -> bytes:
    """Return the serialised ONNX model `network` with `metadata` attached."""
    import onnx  # It is slow to import, and the daemon does not need it.

    model = onnx.load_from_string(network)
    onnx.helper.set_model_props(model, {_METADATA_KEY: msgspec.json.encode(metadata).decode()})
    return bytes(model.SerializeToString())


class Regressor:
    """The warmed-up regressor at `path`: a function from a frame to its channels, keyed as in `FIELDS`."""

    def __init__(self, path: Path) -> None:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise ThigmoError(f"{path} must be a file of at most {MAX_BYTES >> 20} MB")
        try:
            self._network = OnnxSession(path.read_bytes())
            self.metadata = msgspec.json.decode(self._network.metadata.get(_METADATA_KEY, "{}"), type=RegressorMetadata)
            self._append_flow = FlowAugmenter(self.metadata.reference) if self.metadata.reference else None
            self._field_names = [FIELDS[channel] for channel in self.metadata.channels]
            self(np.zeros((*self.metadata.frame_px[::-1], 3), np.uint8))
        except Exception as error:  # onnxruntime's errors have no narrower base class.
            raise ThigmoError(f"{path} is not a regressor from `thigmo taceva report`: {error}") from error

    def __call__(self, pixels: Image) -> dict[str, float]:
        size_px, expected_px = (pixels.shape[1], pixels.shape[0]), self.metadata.frame_px
        if size_px != expected_px:
            raise FrameSizeError("the frames are {}x{}, and the regressor's are {}x{}".format(*size_px, *expected_px))
        image = resize_frame(pixels, self._network.input_shape[1], self.metadata.crop_px)
        outputs = self._network(self._append_flow(image) if self._append_flow else image)
        return dict(zip(self._field_names, outputs.reshape(-1).tolist(), strict=True))
