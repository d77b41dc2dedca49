"""Read and write a model as one .npz file, in the format that docs/formats.md describes."""

import json
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from thigmo.models.io.npz import Arrays, encode_npz, read_npz
from thigmo.models.io.outputs import write_atomic
from thigmo.models.io.schema_validation import validate
from thigmo.models.pca.labels import MAX_NAME_COUNT, TapLabels
from thigmo.models.pca.model import FitMetadata, PcaModel
from thigmo.models.pca.sensitivity import Sensitivity
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.config.constraints import StrictStruct
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.sensing.pca.projection import PrincipalAxes
from thigmo.realtime.sensing.pca.rbf_regressor import RbfRegressor

FORMAT_VERSION = 1
MAX_BYTES = 2**29
_HEADER_ARRAY = "about"
_FRAME_MODEL_PREFIX = "still_"
_ARRAYS_WITH_NAN = ("where", "sensitivity")


class _ModelHeader(StrictStruct, frozen=True):
    format_version: int
    metadata: FitMetadata = msgspec.field(name="facts")
    names: Annotated[list[str], msgspec.Meta(max_length=MAX_NAME_COUNT)]
    period: Annotated[float, msgspec.Meta(ge=0, le=1e12)]


def write_model(model: PcaModel, path: Path) -> None:
    write_atomic(path, encode_model(model))


def encode_model(model: PcaModel) -> bytes:
    """Return the content of the .npz file that stores `model`."""
    arrays = _to_arrays(model)
    if model.frame_model:
        arrays |= {_FRAME_MODEL_PREFIX + name: array for name, array in _to_arrays(model.frame_model).items()}
    return encode_npz(arrays)


def read_model(path: Path) -> PcaModel:
    """Return the model in the file `path`. Raise `ThigmoError` if it is unreadable or inconsistent."""
    arrays = read_npz(path, MAX_BYTES)
    try:
        if _HEADER_ARRAY not in arrays:
            raise ThigmoError("it is not one that `thigmo pca fit` wrote")
        frame_arrays = {
            name.removeprefix(_FRAME_MODEL_PREFIX): array
            for name, array in arrays.items()
            if name.startswith(_FRAME_MODEL_PREFIX)
        }
        return _decode_model(arrays, _decode_model(frame_arrays, None) if frame_arrays else None)
    except (ThigmoError, KeyError, ValueError, TypeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ThigmoError(f"cannot use the model {path}: {cause}") from error


def _to_arrays(model: PcaModel) -> dict[str, Any]:
    labels = model.labels
    header = msgspec.json.encode(_ModelHeader(FORMAT_VERSION, model.metadata, labels.names, labels.period))
    arrays = {
        _HEADER_ARRAY: np.frombuffer(header, np.uint8),
        "temporal": model.axes.temporal,
        "spatial": model.axes.spatial,
        "origin": model.axes.origin,
        "points": model.points,
        "what": labels.identity,
        "where": labels.location,
        "sensitivity": model.sensitivity.per_unit,
        "neighbours": model.sensitivity.neighbor_counts.astype(np.uint8),
    }
    if model.regressor:
        arrays |= dict(zip(("scale", "centres", "weights", "mean"), model.regressor, strict=True))
    return arrays


def _decode_model(arrays: Arrays, frame_model: PcaModel | None) -> PcaModel:
    """Validate every shape, because the compiled kernels do not check bounds."""
    sizes: dict[str, int] = {}

    def read_array(name: str, *axis_names: str) -> Float64Array:
        """The first array to have an axis defines its size in `sizes`, and later arrays must match."""
        array = np.ascontiguousarray(arrays[name], float)
        expected = tuple(map(sizes.setdefault, axis_names, array.shape, strict=False))
        if array.shape != expected or array.ndim != len(axis_names) or not array.size:
            raise ThigmoError(f"{name} has the wrong shape, {array.shape}; its axes must be {' x '.join(axis_names)}")
        if not (np.isfinite(array) | (np.isnan(array) & (name in _ARRAYS_WITH_NAN))).all():
            raise ThigmoError(f"{name} is not finite")
        return array

    data = json.loads(arrays[_HEADER_ARRAY].tobytes())
    if (version := data["format_version"]) != FORMAT_VERSION:
        raise ThigmoError(f"its format_version is {version!r}, and this thigmo reads {FORMAT_VERSION}")
    header = validate(data, _ModelHeader)
    temporal = read_array("temporal", "axis", "time", "dimension")
    sizes["score"] = sizes["axis"] * sizes["dimension"]
    axes = PrincipalAxes(temporal, read_array("spatial", "component", "score"), read_array("origin", "component"))
    labels = TapLabels(read_array("what", "tap"), read_array("where", "tap"), header.names, header.period)
    points = read_array("points", "tap", "stored component")
    regressor = None
    if "centres" in arrays or header.metadata.classifier == "kernel":
        regressor = RbfRegressor(
            read_array("scale", "kernel component"),
            read_array("centres", "centre", "kernel component"),
            read_array("weights", "centre", "output"),
            read_array("mean", "output"),
        )
    sensitivity = Sensitivity(read_array("sensitivity", "tap"), read_array("neighbours", "tap").astype(np.intp))
    model = PcaModel(header.metadata, axes, points, labels, sensitivity, regressor, frame_model)
    _validate_components(model)
    _validate_labels(model)
    _validate_pins(model)
    return model


def _validate_components(model: PcaModel) -> None:
    retained_count = model.metadata.component_count
    stored_count = model.points.shape[1]
    axis_count = len(model.axes.spatial)
    if not retained_count <= stored_count <= axis_count:
        raise ThigmoError(
            f"points has {stored_count} components; it must have from kept={retained_count} to the {axis_count} "
            "rows of spatial"
        )
    if model.regressor and len(model.regressor.scale) > axis_count:
        raise ThigmoError(f"scale has {len(model.regressor.scale)} components, but spatial has only {axis_count} rows")


def _validate_labels(model: PcaModel) -> None:
    labels = model.labels
    if np.ptp(labels.identity) == 0:
        raise ThigmoError("what has a single identity; at least two are required")
    if labels.names and not np.isin(labels.identity, np.arange(len(labels.names))).all():
        raise ThigmoError(f"what must hold indices into the {len(labels.names)} names")
    if model.regressor:
        # The identity is followed by the location, and for a model of edges by the depth.
        output_count, width = len(model.regressor.mean), labels.encoding.width
        if output_count not in (width + 1, width + 2):
            raise ThigmoError(f"weights has {output_count} outputs; the labels require {width + 1} or {width + 2}")


def _validate_pins(model: PcaModel) -> None:
    pins, frame_model = model.metadata.pins, model.frame_model
    if pins and 2 * len(pins.rest) != model.dimension_count:
        raise ThigmoError(f"its {len(pins.rest)} pins do not match the {model.dimension_count} dimensions of temporal")
    if pins and (frame_model is not None) != (model.sample_count > 1):
        raise ThigmoError(
            f"temporal has {model.sample_count} samples; a model of pins must have {_FRAME_MODEL_PREFIX}* arrays if "
            "and only if it has more than one"
        )
    if frame_model and (frame_model.sample_count, frame_model.dimension_count) != (1, model.dimension_count):
        raise ThigmoError(
            f"{_FRAME_MODEL_PREFIX}temporal has the shape {frame_model.axes.temporal.shape}; it must have 1 sample of "
            f"{model.dimension_count} dimensions"
        )
