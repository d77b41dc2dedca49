"""Convert taps to and from the named arrays of .npz and .mat files. docs/pca.md gives the layout."""

import json
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from thigmo.models.io.npz import encode_npz
from thigmo.models.io.outputs import write_atomic
from thigmo.models.io.schema_validation import validate
from thigmo.models.pca.taps import MAX_VALUES, Taps, build_taps
from thigmo.realtime.config.sensor import PinLayout
from thigmo.realtime.errors import ThigmoError

FORMAT_VERSION = 1
MAX_BYTES = 8 * MAX_VALUES + 2**27


def from_arrays(path: Path, arrays: dict[str, Any]) -> Taps:
    """Return the taps in `arrays`, whose names may have any letter case. Errors name `path`, their source."""
    named = {name.lower(): value for name, value in arrays.items() if not name.startswith("__")}
    try:
        if "taps" not in named:
            raise ThigmoError(f"it has no array named taps, only {', '.join(named)[:200] or 'nothing'}")
        if (version := np.ravel(named.get("format_version", FORMAT_VERSION)).tolist()) != [FORMAT_VERSION]:
            raise ThigmoError(f"its format_version is {version}, and this thigmo reads {FORMAT_VERSION}")
        pins = validate(json.loads(named["pins"].tobytes()), PinLayout) if "pins" in named else None
        period = abs(float(named["period"].item())) if "period" in named else None
        taps = build_taps(*map(named.get, ("taps", "what", "where", "lengths")), period=period, pins=pins)
        if pins and 2 * len(pins.rest) != taps.values.shape[2]:
            raise ThigmoError(f"its {len(pins.rest)} pins do not match the {taps.values.shape[2]} dimensions of taps")
    except (ThigmoError, ValueError, TypeError, RecursionError) as error:
        raise ThigmoError(f"{path}: {error}") from error
    return taps


def write_taps(taps: Taps, path: Path) -> None:
    write_atomic(path, encode_taps(taps))


def encode_taps(taps: Taps) -> bytes:
    """Return the content of the .npz file that stores `taps`."""
    pins = taps.pins and np.frombuffer(msgspec.json.encode(taps.pins), np.uint8)
    arrays = {"taps": taps.values, "what": taps.what, "where": taps.where, "period": taps.period, "pins": pins}
    present = {name: array for name, array in arrays.items() if array is not None}
    return encode_npz({"format_version": FORMAT_VERSION} | present)
