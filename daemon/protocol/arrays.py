"""NumPy arrays in messages. Importing this module does not import NumPy, so that clients start quickly."""

from typing import TYPE_CHECKING, Any

import msgspec

from thigmo.daemon.protocol.codec import Message

if TYPE_CHECKING:
    from numpy.typing import NDArray


class EncodedArray(msgspec.Struct, gc=False):
    """`dtype` is in NumPy's notation, such as `<f4`, and `data` is in row-major order."""

    shape: tuple[int, ...]
    dtype: str
    data: bytes


def encode_array(array: NDArray[Any] | None) -> EncodedArray | None:
    """Return a copy of `array` for a message, or None if `array` is None."""
    if array is None:
        return None
    return EncodedArray(array.shape, array.dtype.str, array.tobytes())


def decode_array(encoded: EncodedArray | Message) -> NDArray[Any]:
    """Return a writable array. `encoded` may be a map from the wire, or from a recording, where `data` is base64."""
    import numpy as np

    fields = msgspec.convert(encoded, EncodedArray)
    return np.frombuffer(fields.data, fields.dtype).reshape(fields.shape).copy()
