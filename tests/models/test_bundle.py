import json
import os
import shutil

import pytest
from msgspec.structs import replace

from thigmo.models.bundle import SHIPPED, Bundle, read_bundle, write_bundle
from thigmo.models.datasets.pose_convention import Convention
from thigmo.models.runner import load_perception
from thigmo.realtime.errors import ThigmoError


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(SHIPPED, tmp_path / "bundle")


def test_shipped_bundle_was_trained_only_on_simulation():
    provenance = read_bundle().manifest.provenance
    assert len(provenance) == 5
    assert all(record["data"].startswith("simulated") for record in provenance.values())


def test_bundle_is_read_from_string_path(directory):
    assert read_bundle(str(directory)) == read_bundle()


def test_bundle_is_replaced_only_with_force(directory):
    changed = Bundle(read_bundle().manifest, {**read_bundle().networks, "posenet": b"other"})
    with pytest.raises(ThigmoError, match="--force"):
        write_bundle(changed, directory, force=False)
    assert read_bundle(directory) == read_bundle()
    write_bundle(changed, directory, force=True)
    assert read_bundle(directory).networks == changed.networks
    assert list(directory.parent.iterdir()) == [directory]
    with pytest.raises(ThigmoError, match="do not run"):
        load_perception(changed)


def test_force_never_deletes_other_files(directory):
    (directory / "notes.txt").write_text("mine")
    for target in (directory, directory.parent, directory / "notes.txt"):
        with pytest.raises(ThigmoError, match=r"would delete notes\.txt|is not a bundle"):
            write_bundle(read_bundle(), target, force=True)
    assert (directory / "notes.txt").read_text() == "mine"


def test_failed_write_preserves_previous_bundle(directory, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=f"cannot write {directory}: No space"):
        write_bundle(read_bundle(), directory, force=True)
    assert read_bundle(directory) == read_bundle()
    assert list(directory.parent.iterdir()) == [directory]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("posenet.onnx", b"torn", "posenet.onnx does not match its checksum"),
        ("manifest.json", b"{", "cannot use the bundle"),
        ("manifest.json", json.dumps({"format_version": 2}).encode(), "format_version is 2"),
        ("manifest.json", json.dumps({"format_version": 1}).encode(), "preprocessing is missing"),
    ],
)
def test_corrupt_bundle_error_names_cause(directory, name, content, message):
    (directory / name).write_bytes(content)
    with pytest.raises(ThigmoError, match=message):
        read_bundle(directory)


def test_tip_radius_is_read_from_manifest():
    assert load_with_geometry(tip_radius_mm=15).tip.radius_mm == 15


@pytest.mark.parametrize("changes", [{"tip_radius_mm": 0}, {"tip_radius_mm": 51}, {"map_px": 20}, {"window_px": 64}])
def test_unsupported_geometry_is_rejected(changes):
    with pytest.raises(ThigmoError, match="requires window_px=80, map_px=40 and a tip_radius_mm from 5 to 50"):
        load_with_geometry(**changes)


def load_with_geometry(**changes):
    bundle = read_bundle()
    manifest = replace(bundle.manifest, geometry=replace(bundle.manifest.geometry, **changes))
    return load_perception(Bundle(manifest, bundle.networks))


def test_convention_applies_signs_and_offsets_and_wraps_angle():
    assert Convention("y", -1, 0.5, -1, -20).apply(2, 170) == (-1.5, 170)
