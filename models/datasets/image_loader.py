"""Read and preprocess the images of a split, and report the ones that cannot be used."""

import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import cv2
import numpy as np
from rich.progress import Progress

from thigmo.models.datasets.collector_metadata import read_collector_preprocessing
from thigmo.models.datasets.layouts import Split
from thigmo.models.depth_images import read_depth_image
from thigmo.models.images import read_ahead, read_image
from thigmo.realtime.array_types import Image
from thigmo.realtime.config.sensor import MIN_PIN_COUNT, TACTILE_PX, Preprocessing
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.sensing.blob_detector import BlobDetector
from thigmo.realtime.sensing.frame_check import explain_missing_pins
from thigmo.realtime.sensing.pin_tracker import select_pins
from thigmo.realtime.sensing.preprocessing import Preprocessor, check_frame_size, check_stored_image

DefectKind = Literal["missing", "corrupt", "wrong_size", "blank", "wrong_kind"]

# An image with fewer transitions than this between dark and bright, along its rows, shows no pins.
_MIN_TRANSITION_COUNT = 100
# A depth image is exactly 0 outside a few regions: the contacts, and the sensor's body.
_MIN_DEPTH_ZERO_FRACTION = 0.1
_MAX_DEPTH_REGION_COUNT = 10
# About this many images are read to determine the preprocessing.
_PROBED_IMAGE_COUNT = 20


@dataclass(frozen=True)
class ImageDefect:
    """Stands in for an image that cannot be used. `cause` adds detail where `kind` is not enough."""

    kind: DefectKind
    cause: str | None = None

    def describe(self) -> str:
        """Return a clause that says why the image cannot be used."""
        return self.cause or f"it is {self.kind.replace('_', ' ')}"


type _ImageReader = Callable[[Path], Image | ImageDefect]


@dataclass(frozen=True)
class LoadedSplit:
    """The usable rows of a split, with their tactile images and any paired depth images.

    `defective_paths` lists the files that made the other rows unusable, by kind. `causes` has details, by path.
    """

    split: Split
    tactile: Image
    depth: Image | None
    defective_paths: dict[DefectKind, list[str]]
    causes: dict[str, str]

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, rows: np.ndarray) -> LoadedSplit:
        depth = None if self.depth is None else self.depth[rows]
        return LoadedSplit(self.split[rows], self.tactile[rows], depth, self.defective_paths, self.causes)

    def describe_file(self, path: str) -> str:
        """Return `path`, one of `defective_paths`, with its cause if that is known."""
        return f"{path} ({self.causes[path]})" if path in self.causes else path


def find_preprocessing(split: Split, base: Preprocessing) -> Preprocessing:
    """Return the preprocessing for the images of `split`. `base` supplies what the collector did not record.

    An image of the most common size is taken as typical, so that one stray file has no effect.
    Raises `ThigmoError` if the images are unreadable, are depth images, or show dark markers.
    """
    results = [_try_read(read_image, path) for path in split.images[:: 1 + len(split) // _PROBED_IMAGE_COUNT]]
    images = [result for result in results if not isinstance(result, ImageDefect) and np.ptp(result)]
    if not images:
        detail = next((f": {item.cause}" for item in results if isinstance(item, ImageDefect) and item.cause), "")
        raise ThigmoError(f"the images named in {split.table} are blank or unreadable{detail}")
    if 2 * sum(map(_is_depth_image, images)) > len(images):
        raise ThigmoError(
            f"the images named in {split.table} are depth images, which show no pins; "
            "name the directory that holds the camera's images, with the depth images under sim/"
        )
    common_shape = statistics.mode(image.shape[:2] for image in images)
    images = [image for image in images if image.shape[:2] == common_shape]
    preprocessing = read_collector_preprocessing(split, images[0], base)
    if cause := _explain_missing_pins(images, preprocessing):
        raise ThigmoError(f"the images named in {split.table} cannot be used: {cause}")
    return preprocessing


def load_split(split: Split, preprocessing: Preprocessing, progress: Progress) -> LoadedSplit:
    """Read all images of `split`, apply `preprocessing`, and drop the rows that have a defective image."""
    defective_paths: dict[DefectKind, list[str]] = {kind: [] for kind in get_args(DefectKind)}
    causes: dict[str, str] = {}
    is_usable = np.full(len(split), True)

    def stack_images(paths: list[Path], results: Iterable[Image | ImageDefect]) -> Image:
        images = np.zeros((len(paths), TACTILE_PX, TACTILE_PX), np.uint8)
        for row, result in enumerate(results):
            if isinstance(result, ImageDefect):
                defective_paths[result.kind].append(str(paths[row]))
                if result.cause:
                    causes[str(paths[row])] = result.cause
                is_usable[row] = False
            else:
                images[row] = result
        return images

    tactile = stack_images(split.images, read_tactile_images(split.images, preprocessing, progress))
    depth = None
    if split.depth_images:
        depth = stack_images(split.depth_images, _read_all(_read_paired_image, split.depth_images, progress))
    return LoadedSplit(split, tactile, depth, defective_paths, causes)[np.flatnonzero(is_usable)]


def read_tactile_images(
    paths: list[Path], preprocessing: Preprocessing, progress: Progress
) -> Iterator[Image | ImageDefect]:
    """Yield the preprocessed image for each of `paths`, or the reason that it cannot be used."""
    preprocessor = Preprocessor(preprocessing)
    for result in _read_all(read_image, paths, progress):
        yield result if isinstance(result, ImageDefect) else _preprocess_image(preprocessor, preprocessing, result)


def _read_all(read: _ImageReader, paths: list[Path], progress: Progress) -> Iterable[Image | ImageDefect]:
    return progress.track(read_ahead(partial(_try_read, read), paths), len(paths), description="reading images")


def _try_read(read: _ImageReader, path: Path) -> Image | ImageDefect:
    try:
        return read(path)
    except FileNotFoundError:
        return ImageDefect("missing")
    except (ThigmoError, OSError) as error:
        return ImageDefect("corrupt", _describe_error(error, path))


def _describe_error(error: Exception, path: Path) -> str:
    return str(error).replace(f"{path}: ", "").replace(str(path), "it")


def _read_paired_image(path: Path) -> Image | ImageDefect:
    try:
        return read_depth_image(path)
    except ThigmoError as error:
        has_depth_size = read_image(path).shape[:2] == (TACTILE_PX, TACTILE_PX)
        return ImageDefect("wrong_kind" if has_depth_size else "wrong_size", _describe_error(error, path))


def _is_depth_image(image: Image) -> bool:
    grey = image if image.ndim == 2 else image.max(axis=2)
    if np.count_nonzero(grey) > (1 - _MIN_DEPTH_ZERO_FRACTION) * grey.size or not ((grey > 0) & (grey < 255)).any():
        return False
    if cv2.connectedComponents(grey)[0] - 1 > _MAX_DEPTH_REGION_COUNT:
        return False
    # A masked camera frame is also one region, but it has many bright spots.
    small = cv2.resize(grey, (TACTILE_PX, TACTILE_PX), interpolation=cv2.INTER_AREA)
    spots = cv2.adaptiveThreshold(small, 255, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY, 11, -3)
    return bool(cv2.connectedComponents(spots)[0] - 1 < MIN_PIN_COUNT)


def _explain_missing_pins(images: list[Image], preprocessing: Preprocessing) -> str | None:
    """Return the evident cause, if none of `images` shows enough pins."""
    preprocessor = Preprocessor(preprocessing)
    detector = BlobDetector()
    images = [image for image in images if not check_frame_size(image, preprocessing)]
    if not images or any(len(select_pins(detector.detect(preprocessor(image)))) >= MIN_PIN_COUNT for image in images):
        return None
    return explain_missing_pins(images[0], preprocessing)


def _preprocess_image(preprocessor: Preprocessor, preprocessing: Preprocessing, image: Image) -> Image | ImageDefect:
    if not np.ptp(image):
        return ImageDefect("blank")
    if cause := check_stored_image(image, preprocessing):
        defect = ImageDefect("wrong_size", cause)
    else:
        tactile = preprocessor(image)
        if np.count_nonzero(np.diff(tactile > 127)) >= _MIN_TRANSITION_COUNT:
            return tactile.copy()
        defect = ImageDefect("blank")
    return ImageDefect("wrong_kind", "it is a depth image, not a camera image") if _is_depth_image(image) else defect
