"""Uploading, checking and keeping a bundle."""

import shutil
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
from msgspec.structs import replace

from helpers.cli import run_cli_json
from thigmo.daemon.client import Client, DaemonError
from thigmo.daemon.config.loader import read_config
from thigmo.daemon.config.schema import Config, ReplayConfig
from thigmo.daemon.protocol.command_fields import UPLOAD_CHUNK_BYTES
from thigmo.daemon.protocol.replies import Reply
from thigmo.daemon.supervisor.bundle_deployment import BundleDeployer
from thigmo.models.bundle import MANIFEST, Bundle, read_bundle, write_bundle


def write_bundle_with_scores(directory, scores):
    shipped = read_bundle()
    write_bundle(Bundle(replace(shipped.manifest, scores=scores), shipped.networks), directory, force=True)
    return directory


def upload_files(client, files):
    for name, content in files.items():
        for offset in range(0, len(content), UPLOAD_CHUNK_BYTES):
            client.request("upload", file=name, offset=offset, data=content[offset : offset + UPLOAD_CHUNK_BYTES])


@pytest.mark.slow
def test_deployed_bundle_survives_restart_until_config_names_another(start_daemon, frames, tmp_path):
    state_directory = tmp_path / "state"
    (config_path := tmp_path / "thigmo.toml").write_text(f"state_dir = '{state_directory}'")
    arguments = ("--replay", frames[0], "--config", config_path)
    source = tmp_path / "source"

    daemon = start_daemon(*arguments)
    first_directory = Path(daemon.client.deploy(write_bundle_with_scores(source, {"first": {}}))["bundle"])
    run_cli_json("ctl", "deploy", write_bundle_with_scores(source, {"second": {}}), "--commands", daemon.endpoint)
    shutil.rmtree(source)
    assert not first_directory.exists()
    daemon.process.terminate()
    daemon.process.wait(30)
    deployed_directory = start_daemon(*arguments).client.status()["bundle"]
    assert read_bundle(Path(deployed_directory)).manifest.scores == {"second": {}}

    config = replace(read_config(config_path), replay=ReplayConfig(str(frames[0])))
    with ExitStack() as cleanup:
        assert BundleDeployer(config, cleanup).get_current_bundle() == deployed_directory
        config = replace(config, bundle=str(write_bundle_with_scores(tmp_path / "newer", {})))
        assert BundleDeployer(config, cleanup).get_current_bundle() is None


@pytest.mark.slow
def test_invalid_uploads_leave_previous_bundle_and_no_files(start_daemon, frames, runtime_directory):
    daemon = start_daemon("--replay", frames[0])
    client, shipped = daemon.client, read_bundle()
    initial_status = client.status()
    other_camera = replace(shipped.manifest, preprocessing=replace(shipped.manifest.preprocessing, frame_px=(800, 600)))
    for files, message in [
        ({**shipped.serialize_files(), "posenet.onnx": b"truncated"}, "checksum"),
        (Bundle(shipped.manifest, {**shipped.networks, "posenet": b"junk"}).serialize_files(), "do not run"),
        (Bundle(other_camera, shipped.networks).serialize_files(), "800x600"),
    ]:
        upload_files(client, files)
        with pytest.raises(DaemonError, match=f"bad_bundle.*{message}"):
            client.request("deploy")
    with pytest.raises(DaemonError, match="not_ready"):
        client.request("deploy")
    upload_files(client, {MANIFEST: b"{"})
    for fields in ({"file": "../escape"}, {"offset": 7}, {"data": "text"}):
        with pytest.raises(DaemonError, match="bad_argument"):
            client.request("upload", **{"file": MANIFEST, "offset": 1, "data": b"}", **fields})
    with Client(daemon.endpoint, 20) as other, pytest.raises(DaemonError, match="busy"):
        upload_files(other, {MANIFEST: b"{"})
    for key in ("bundle", "state", "loop_pid"):
        assert client.status()[key] == initial_status[key], key
    assert [path for path in (runtime_directory / "state").rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("is_accepted", [False, True])
def test_deployment_deletes_directories_off_calling_thread(tmp_path, monkeypatch, is_accepted):
    deleting_threads = []
    remove_tree = shutil.rmtree

    def record_and_remove(path, **options):
        deleting_threads.append(threading.current_thread())
        remove_tree(path, **options)

    monkeypatch.setattr(shutil, "rmtree", record_and_remove)
    previous_directory, candidate_directory = (tmp_path / "camera" / f"bundle-{digit * 12}" for digit in "01")
    for directory in (previous_directory, candidate_directory):
        directory.mkdir(parents=True)
    with ExitStack() as cleanup:
        deployer = BundleDeployer(Config(state_dir=str(tmp_path)), cleanup)
        deployer.receive_chunk(b"client", MANIFEST, 0, b"{}")
        deployer._candidate_directory = candidate_directory
        deployer.finish(Reply(ok=is_accepted))
    assert candidate_directory.exists() == is_accepted
    assert previous_directory.exists() != is_accepted
    assert len(deleting_threads) == 1
    assert threading.current_thread() not in deleting_threads
