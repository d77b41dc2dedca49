"""A frame source that plays a directory of images or a video file in order, in an endless loop."""

import itertools
import queue
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from thigmo.daemon.config.schema import ReplayConfig
from thigmo.models.images import list_images, read_ahead, read_image
from thigmo.realtime.array_types import Image
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.types import Frame

PRELOAD_BYTES = 128 * 2**20


class _DecodedImage(NamedTuple):
    # The path relative to the directory, or None for a video frame.
    name: str | None
    pixels: Image


class PlaybackCamera:
    """Up to `PRELOAD_BYTES` of frames are decoded once.

    A larger source is decoded by a worker thread as it plays. A tick may then get no new frame, but none is skipped.
    `validate_image(name, pixels)` is called on each decoded image, and raises `ThigmoError` to reject it.
    """

    def __init__(self, config: ReplayConfig, validate_image: Callable[[str, Image], None]) -> None:
        self._path = Path(config.images)
        self._validate_image = validate_image
        self._period_s = 1 / config.fps if config.fps else 0.0
        self._next_frame_due_s = 0.0
        self._latest_frame: Frame | None = None
        self._closing = threading.Event()
        self._pop_image: Callable[[], _DecodedImage | ThigmoError]
        images = self._decode_source()
        preloaded = []
        size_bytes = 0
        for image in images:
            preloaded.append(image)
            size_bytes += image.pixels.nbytes
            if size_bytes > PRELOAD_BYTES:
                self._pop_image = self._start_decoder(preloaded, images).get_nowait
                self.description = f"replay of {self._path}, decoded as it plays"
                return
        if not preloaded:
            raise ThigmoError(f"{self._path} is neither a directory of images nor a readable video")
        self._pop_image = itertools.cycle(preloaded).__next__
        self.description = f"replay of {len(preloaded)} frames from {self._path}"

    def get_latest_frame(self, now_s: float) -> Frame | None:
        """Return the frame for the time `now_s`. Raise `ThigmoError` if it could not be decoded or is invalid."""
        if now_s >= self._next_frame_due_s:
            try:
                image = self._pop_image()
            except queue.Empty:
                return self._latest_frame
            if isinstance(image, ThigmoError):
                raise image
            seq = self._latest_frame.seq + 1 if self._latest_frame else 0
            self._latest_frame = Frame(seq, now_s, image.pixels, image.name)
            self._next_frame_due_s = max(self._next_frame_due_s + self._period_s, now_s + self._period_s / 2)
        return self._latest_frame

    def close(self) -> None:
        """Stop the worker thread from starting another pass over the source."""
        self._closing.set()

    def _decode_source(self) -> Iterator[_DecodedImage]:
        if not self._path.exists():
            raise ThigmoError(f"{self._path} does not exist")
        for image in self._decode_directory() if self._path.is_dir() else self._decode_video():
            self._validate_image(image.name or self._path.name, image.pixels)
            yield image

    def _decode_directory(self) -> Iterator[_DecodedImage]:
        paths = list_images(self._path)
        for path, pixels in zip(paths, read_ahead(read_image, paths), strict=True):
            yield _DecodedImage(str(path.relative_to(self._path)), pixels)

    def _decode_video(self) -> Iterator[_DecodedImage]:
        capture = cv2.VideoCapture(str(self._path), cv2.CAP_FFMPEG)
        while True:
            has_frame, pixels = capture.read()
            if not has_frame:
                break
            yield _DecodedImage(None, np.asarray(pixels, np.uint8))
        capture.release()

    def _start_decoder(
        self, preloaded: list[_DecodedImage], remainder: Iterator[_DecodedImage]
    ) -> queue.Queue[_DecodedImage | ThigmoError]:
        """Return a bounded queue that holds `preloaded`, and that a worker thread keeps full."""
        decoded: queue.Queue[_DecodedImage | ThigmoError] = queue.Queue(len(preloaded))
        for image in preloaded:
            decoded.put(image)

        def fill_queue(images: Iterator[_DecodedImage]) -> None:
            try:
                while not self._closing.is_set():
                    for image in images:
                        decoded.put(image)
                    images = self._decode_source()
            except (ThigmoError, OSError) as error:
                decoded.put(ThigmoError(str(error)))

        threading.Thread(target=fill_queue, args=(remainder,), daemon=True).start()
        return decoded
