"""Reading image files, and loading networks."""

import struct
import zlib

import cv2
import numpy as np
import onnx
import pytest

from thigmo.models.bundle import read_bundle
from thigmo.models.images import SUFFIXES, list_images, read_image
from thigmo.models.runner import OnnxSession
from thigmo.realtime.errors import ThigmoError

GRADIENT = np.tile(np.arange(256, dtype=np.uint8), (16, 1))


def encode_png_header(width, height):
    """Return a PNG with no pixels, which only a reader of its header can describe."""
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT", b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


@pytest.mark.parametrize("side_px", [8193, 24_000, 100_000])
def test_oversized_png_is_rejected_from_its_header(tmp_path, side_px):
    (path := tmp_path / "large.png").write_bytes(encode_png_header(side_px, side_px))
    with pytest.raises(ThigmoError, match=f"large.png is {side_px}x{side_px}; the limit is 8192 px"):
        read_image(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_is_read_up_to_the_size_limit(tmp_path, suffix):
    path = tmp_path / f"image{suffix}"
    cv2.imwrite(path, np.zeros((2, 8192, 3), np.uint8))
    assert read_image(path).shape == (2, 8192, 3)
    cv2.imwrite(path, np.zeros((8193, 2, 3), np.uint8))
    with pytest.raises(ThigmoError, match="the limit is 8192 px"):
        read_image(path)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF data")
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_truncated_header_is_reported_as_unreadable(tmp_path, suffix):
    encoded = cv2.imencode(suffix, GRADIENT)[1].tobytes()
    for length in (0, 3, 10, 20, 30):
        (path := tmp_path / f"image{suffix}").write_bytes(encoded[:length])
        with pytest.raises(ThigmoError, match="not a readable image"):
            read_image(path)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_16_bit_image_is_read_only_at_full_scale(tmp_path, suffix):
    path = tmp_path / f"image{suffix}"
    cv2.imwrite(path, GRADIENT.astype(np.uint16) * 257)
    assert (read_image(path) == GRADIENT).all()
    cv2.imwrite(path, GRADIENT.astype(np.uint16) * 16)
    with pytest.raises(ThigmoError, match="12 bits"):
        read_image(path)


def test_float_image_is_rejected(tmp_path):
    cv2.imwrite(path := tmp_path / "image.tif", GRADIENT.astype(np.float32) / 255)
    with pytest.raises(ThigmoError, match="float32"):
        read_image(path)


def test_list_images_skips_hidden_directories(tmp_path):
    root = tmp_path / ".cache"
    for name in ("a/10.png", "a/9.png", "a/.ipynb_checkpoints/9-checkpoint.png", ".ipynb_checkpoints/1.png"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    assert list_images(root) == [root / "a/9.png", root / "a/10.png"]


def test_network_accepts_a_dynamic_batch_axis_and_rejects_other_dynamic_axes():
    original = read_bundle().networks["posenet"]
    model = onnx.load_from_string(original)
    input_axes, output_axes = (
        tensors[0].type.tensor_type.shape.dim for tensors in (model.graph.input, model.graph.output)
    )
    input_axes[0].dim_param = output_axes[0].dim_param = "batch"
    saliency = np.random.default_rng(0).random((40, 40), np.float32)
    assert OnnxSession(model.SerializeToString())(saliency) == pytest.approx(OnnxSession(original)(saliency), abs=1e-4)
    input_axes[2].dim_param = "height"
    with pytest.raises(ThigmoError, match=r"axis 2 .* is dynamic"):
        OnnxSession(model.SerializeToString())
