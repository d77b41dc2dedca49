"""Read taps from .npz, .mat and CSV files, and from image data sets. docs/pca.md gives each layout."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import Progress

from thigmo.models.io.npz import read_npz
from thigmo.models.pca.tap_io import MAX_BYTES, from_arrays
from thigmo.models.pca.tap_table import read_tap_table
from thigmo.models.pca.taps import MAX_VALUES, Taps
from thigmo.realtime.config.sensor import PinLayout
from thigmo.realtime.errors import ThigmoError


def read_taps(
    path: str | Path,
    role: str = "train",
    pins: PinLayout | None = None,
    progress: Progress | None = None,
    *,
    columns: Sequence[str] = (),
    channels: Sequence[str] | None = None,
) -> Taps:
    """Return the taps in `path`, a file or an image data set's directory.

    `columns` are `ROLE=HEADING` options for a table, and `role` is a data set's split. `pins` (for images) and
    `channels` (for a CSV file) are those of the model that will classify the taps.
    """
    path = Path(path)
    if path.is_dir():
        from thigmo.training.analysis.image_taps import read_image_taps

        return read_image_taps(path, role, pins, progress or Progress(disable=True), columns)
    if not path.is_file():
        raise ThigmoError(f"there is no file or directory {path}")
    if columns and path.suffix.lower() in (".npz", ".mat"):
        raise ThigmoError(f"--column applies to a CSV file or a data set, and {path} holds arrays")
    match path.suffix.lower():
        case ".npz":
            return from_arrays(path, read_npz(path, MAX_BYTES))
        case ".mat":
            return from_arrays(path, _read_mat(path))
        case ".csv" | ".tsv" | ".txt":
            return read_tap_table(path, columns, channels)
    raise ThigmoError(f"{path} must be an .npz, .mat or CSV file, or the directory of an image data set")


def _read_mat(path: Path) -> dict[str, Any]:
    """Return the file's arrays by lower-case name. Cell arrays become lists, with a grid flattened by row."""
    from scipy.io import loadmat

    try:
        if path.stat().st_size > MAX_BYTES or _count_largest_array_values(path) > MAX_VALUES:
            raise ThigmoError(f"{path} is larger than the limit of {MAX_VALUES} values")
        arrays = {name.lower(): value for name, value in loadmat(path).items()}
    except NotImplementedError as error:
        raise ThigmoError(f"{path} is in MATLAB's HDF5 format; save it with -v7") from error
    except ThigmoError:
        raise
    except Exception as error:  # SciPy's errors have no narrower base class
        raise ThigmoError(f"{path} is not a readable MATLAB file: {error}") from error
    for name in arrays.keys() & {"what", "where"}:
        labels = arrays[name]
        if labels.dtype == object:
            labels = np.array([cell.item() if cell.size == 1 else "" for cell in labels.flat])
        # MATLAB pads the rows of a matrix of characters.
        arrays[name] = np.char.strip(labels) if labels.dtype.kind == "U" else labels
    if (cells := arrays.get("taps")) is not None and cells.dtype == object:
        what, where = (np.ravel(arrays.get(name, [])) for name in ("what", "where"))
        if cells.shape == (len(what), len(where)):
            arrays |= {"what": what.repeat(len(where)), "where": np.tile(where, len(what))}
        elif cells.size > max(cells.shape):
            raise ThigmoError(f"{path}: a grid of cells needs a what for each row, and a where for each column")
        arrays["taps"] = list(cells.flat)
    return arrays


def _count_largest_array_values(path: Path) -> float:
    from scipy.io import whosmat

    return max((float(np.prod(shape, dtype=float)) for _, shape, _ in whosmat(path)), default=0.0)
