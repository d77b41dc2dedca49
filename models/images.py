"""List, read and write image files."""

import importlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np

from thigmo.models.io.outputs import write_atomic
from thigmo.realtime.array_types import Image
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.sensing.preprocessing import check_stored_image

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
MAX_SIDE_PX = 8192
_READ_AHEAD_COUNT = 8
# Pillow's readers, which parse only the header. `PIL.Image.open` would warn of a large image, or hide its size.
_HEADER_READERS = ("Png", "Jpeg", "Bmp", "Tiff", "WebP")
_MAX_12_BIT_VALUE = 4095


def list_images(directory: Path) -> list[Path]:
    """Return the images in `directory` in natural sort order, or those of its subdirectories if it has none.

    Hidden files and directories, such as .ipynb_checkpoints, are skipped.
    """
    if not directory.is_dir():
        raise ThigmoError(f"{directory} is not a directory")
    paths: list[Path] = []
    for parent, subdirectory_names, file_names in os.walk(directory):
        subdirectory_names[:] = [name for name in subdirectory_names if not name.startswith(".")]
        visible_names = (name for name in file_names if not name.startswith("."))
        paths += [Path(parent, name) for name in visible_names if name.lower().endswith(SUFFIXES)]
        if paths and Path(parent) == directory:
            break
    if not paths:
        raise ThigmoError(f"{directory} holds no images ({', '.join(SUFFIXES)})")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(20), str(path)))


def read_image(path: Path | str, *, grey: bool = False) -> Image:
    """Return the image at `path` as 8-bit grey or BGR, as the file has it, or always as grey if `grey` is set.

    A side over `MAX_SIDE_PX` is rejected before anything is decoded. So are pixel values of an unknown scale.
    """
    with Path(path).open("rb") as file:
        size_px = _read_size_px(file)
        image = None
        if size_px and max(size_px) > MAX_SIDE_PX:
            raise ThigmoError(f"{path} is {size_px[0]}x{size_px[1]}; the limit is {MAX_SIDE_PX} px on each side")
        if size_px:
            file.seek(0)
            flags = cv2.IMREAD_ANYDEPTH | (cv2.IMREAD_GRAYSCALE if grey else cv2.IMREAD_ANYCOLOR)
            image = cv2.imdecode(np.frombuffer(file.read(), np.uint8), flags)
    if image is None:
        raise ThigmoError(f"{path} is not a readable image")
    if image.dtype == np.uint16:
        if 0 < (max_value := int(image.max())) <= _MAX_12_BIT_VALUE:
            raise ThigmoError(
                f"{path} is a 16-bit image whose values reach only {max_value}, as data of 12 bits or fewer do; "
                "scale them to 0 to 65535, or save the image with 8 bits"
            )
        return (image.astype(np.uint16, copy=False) >> 8).astype(np.uint8)
    if image.dtype != np.uint8:
        raise ThigmoError(f"{path} holds {image.dtype} pixels, whose scale is unknown; save it with 8 bits")
    return np.asarray(image, np.uint8)


def _read_size_px(file: BinaryIO) -> tuple[int, int] | None:
    """Return the width and height in the header of `file`, or None if it is in none of the supported formats."""
    for name in _HEADER_READERS:
        read_header = getattr(importlib.import_module(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")
        file.seek(0)
        with suppress(SyntaxError, OSError, ValueError):
            width, height = read_header(file).size
            return width, height
    return None


def read_frame(path: Path | str, preprocessing: Preprocessing) -> Image:
    """Return the image at `path`, which must be a camera frame or a binarised image of `preprocessing`."""
    frame = read_image(path)
    if error_message := check_stored_image(frame, preprocessing):
        raise ThigmoError(f"{path}: {error_message}")
    return frame


def read_ahead[T](read: Callable[[Path], T], paths: Iterable[Path]) -> Iterator[T]:
    """Yield `read` of each of `paths` in order, with several threads: decoding a PNG takes longer than inference."""
    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, _READ_AHEAD_COUNT)) as pool:
        yield from pool.map(read, paths, buffersize=_READ_AHEAD_COUNT)


def encode_image(path: Path, image: Image) -> bytes:
    """Return the content of a file that holds `image`, in the format that the suffix of `path` names."""
    if path.suffix.lower() not in SUFFIXES:
        raise ThigmoError(f"{path} must end in one of {', '.join(SUFFIXES)}")
    return cv2.imencode(path.suffix, image)[1].tobytes()


def write_image(path: Path, image: Image) -> None:
    """Replace `path` atomically with `image`. A command's output goes through `Outputs` and `encode_image`."""
    write_atomic(path, encode_image(path, image))
