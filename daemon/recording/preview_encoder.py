"""Encodes the images of a `preview` message as PNG, for display."""

import cv2
import numpy as np

from thigmo.daemon.protocol.arrays import decode_array
from thigmo.daemon.protocol.codec import Message

PREVIEWS = ("camera", "tactile", "depth_mm", "saliency")
# For each image that is colour-mapped, the value at the top of the colour scale.
_FULL_SCALE = {"depth_mm": 6.0, "saliency": 1.0}


def encode_preview_png(name: str, array: Message | None) -> bytes | None:
    """Return a PNG of `array`, the field `name` of a `preview` message, or None if that field is None."""
    if array is None:
        return None
    pixels = decode_array(array)
    if name in _FULL_SCALE:
        levels = (np.nan_to_num(pixels) / _FULL_SCALE[name] * 255).clip(0, 255).astype(np.uint8)
        pixels = cv2.applyColorMap(levels, cv2.COLORMAP_MAGMA)
    _, png = cv2.imencode(".png", pixels)
    return png.tobytes()
