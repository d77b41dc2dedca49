"""Read and write a bundle: a directory with a manifest and five ONNX networks."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from thigmo.models.datasets.pose_convention import Convention
from thigmo.models.io.outputs import OutputError, check_writable, write_directory_atomic
from thigmo.models.io.schema_validation import encode_readable_json, validate
from thigmo.realtime.config.constraints import Coordinate, StrictStruct
from thigmo.realtime.config.sensor import MIN_PIN_COUNT, Preprocessing
from thigmo.realtime.errors import ThigmoError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
# The networks that the control loop runs, and all of a bundle's. TacNGen is used only in training.
NETWORK_NAMES = ("condepnet", "tacsalnet", "posenet", "policy")
NETWORKS = (*NETWORK_NAMES, "tacngen")
# Optional training reports for the user, stored with the networks. No code reads them.
RECORDS = ("curves.csv", "curves.png", "samples.png")
FILES = (MANIFEST, *(f"{name}.onnx" for name in NETWORKS))
SHIPPED = Path(__file__).parent / "shipped"
ABLATION = Path(__file__).parent / "ablation"
MAX_FILE_BYTES = 256 * 2**20


class Geometry(StrictStruct, frozen=True):
    """The dome that the depth images assume, and the central window of such an image that the networks' maps cover."""

    tip_radius_mm: float
    window_px: int
    map_px: int


class Ranges(StrictStruct, frozen=True):
    """The poses that ConDepNet was trained on. `rz_deg` runs anticlockwise, and may end past 180."""

    y_mm: tuple[float, float]
    rz_deg: tuple[float, float]
    indentation_mm: tuple[float, float]


class Manifest(StrictStruct, frozen=True):
    """The content of manifest.json. Adding or reordering a field changes every bundle's checksum."""

    format_version: int
    preprocessing: Preprocessing
    geometry: Geometry
    ranges: Ranges
    convention: Convention
    provenance: dict[str, dict[str, Any]]
    scores: dict[str, dict[str, float]]
    # The rest positions, in camera pixels, of the pins of the sensor that ConDepNet was trained on.
    rest_pins_px: Annotated[
        list[tuple[Coordinate, Coordinate]], msgspec.Meta(min_length=MIN_PIN_COUNT, max_length=4096)
    ]
    target: Literal["edge", "surface"] = "edge"
    sha256: dict[str, str] = msgspec.field(default_factory=dict)


@dataclass(frozen=True)
class Bundle:
    """`networks` maps each name in `NETWORKS` to its serialised ONNX model."""

    manifest: Manifest
    networks: dict[str, bytes]

    @property
    def simulated_sensor(self) -> str | None:
        """The name of the simulated sensor that ConDepNet was trained on, or None if it was trained on real data."""
        kind, _, name = str(self.manifest.provenance.get("condepnet", {}).get("data")).partition(" ")
        return name if kind == "simulated" and not self.manifest.convention.evidence else None

    def require_edge_target(self, purpose: str) -> None:
        """Raise `ThigmoError` unless the target is an edge. `purpose` names the command in the message."""
        if self.manifest.target != "edge":
            raise ThigmoError(
                f"{purpose} needs a bundle whose target is an edge, and this one's is a {self.manifest.target}"
            )

    @property
    def checksum(self) -> str:
        """The SHA-256 of the re-serialised manifest, which holds the checksums of the networks."""
        return hashlib.sha256(self.serialize_files()[MANIFEST]).hexdigest()

    def serialize_files(self) -> dict[str, bytes]:
        """Return the content of each of `FILES` by name, with the networks' checksums updated in the manifest."""
        manifest = msgspec.structs.replace(self.manifest, sha256=_compute_checksums(self.networks))
        networks = {f"{name}.onnx": network for name, network in self.networks.items()}
        return {MANIFEST: encode_readable_json(manifest), **networks}


def read_bundle(directory: Path | str | None = None) -> Bundle:
    """Read and verify the bundle in `directory`, by default the shipped one. Raise `ThigmoError` if it is invalid."""
    directory = SHIPPED if directory is None else Path(directory)
    try:
        data = json.loads(_read_file(directory / MANIFEST))
        version = data.get("format_version") if isinstance(data, dict) else None
        if version != FORMAT_VERSION:
            raise ThigmoError(f"its format_version is {version!r}, and this thigmo reads {FORMAT_VERSION}")
        manifest = validate(data, Manifest)
        networks = {name: _read_file(directory / f"{name}.onnx") for name in NETWORKS}
        for name, checksum in _compute_checksums(networks).items():
            if manifest.sha256.get(name) != checksum:
                raise ThigmoError(f"{name} does not match its checksum")
    except (ThigmoError, OSError, ValueError, RecursionError) as error:
        raise ThigmoError(f"cannot use the bundle {directory}: {error}") from error
    return Bundle(manifest, networks)


def check_destination(directory: Path, force: bool, base: Path | None = None) -> None:
    """Raise `ThigmoError` unless a bundle may be written to `directory`.

    It may replace another bundle with `force`, but never other files, nor the `base` bundle that it is made from.
    Call this before training too, so that a rejection costs no time.
    """
    if base and base.exists() and directory.exists() and directory.samefile(base):
        raise OutputError(f"{directory} is the bundle that training reads; choose another output path")
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        if not (directory / MANIFEST).is_file():
            raise ThigmoError(f"{directory} exists and is not a bundle; choose another --out")
        if not force:
            raise ThigmoError(f"{directory} already holds a bundle; pass --force to replace it")
        if other_names := sorted(path.name for path in directory.iterdir() if path.name not in (*FILES, *RECORDS)):
            raise ThigmoError(f"replacing {directory} would delete {other_names[0]}; move it or choose another --out")
    check_writable(directory)


def write_bundle(bundle: Bundle, directory: Path, force: bool, records: Mapping[str, bytes] | None = None) -> None:
    """Write `bundle` and its training `records` to `directory`, atomically. `force` replaces a bundle."""
    check_destination(directory, force)
    write_directory_atomic(directory, {**bundle.serialize_files(), **(records or {})}, replace=force)


def _read_file(path: Path) -> bytes:
    if not path.is_file():
        raise ThigmoError(f"it has no file {path.name}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ThigmoError(f"{path.name} is larger than the limit of {MAX_FILE_BYTES >> 20} MB")
    return path.read_bytes()


def _compute_checksums(networks: dict[str, bytes]) -> dict[str, str]:
    return {f"{name}.onnx": hashlib.sha256(network).hexdigest() for name, network in networks.items()}
