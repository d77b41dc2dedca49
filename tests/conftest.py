import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from helpers.dataset_writers import simulate_taps
from helpers.images import render_edges
from helpers.processes import DaemonProcess
from helpers.rig import ThreadedRig
from thigmo.models.bundle import read_bundle
from thigmo.models.runner import load_perception

settings.register_profile("quick", max_examples=100, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each file on one worker, so that its tests share fixtures, and start the slow files first."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(str(item.path.relative_to(item.config.rootpath))))
        if item.get_closest_marker("realtime") or "real_data" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
        # The compatibility tests are frozen, so they are marked here.
        if item.path.parent.name == "compatibility" and item.path.stem != "test_public_names":
            item.add_marker(pytest.mark.slow)
    slow_paths = {item.path for item in items if item.get_closest_marker("slow")}
    # The files with tests on real data take the longest.
    real_data_paths = {item.path for item in items if "real_data" in item.fixturenames}
    items.sort(key=lambda item: (item.path not in real_data_paths, item.path not in slow_paths))


@pytest.fixture(autouse=True)
def runtime_directory(monkeypatch):
    """A private directory with a short path for default endpoints, so that no test finds another's daemon."""
    directory = Path(tempfile.mkdtemp(prefix="tg-"))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(directory))
    monkeypatch.setenv("XDG_STATE_HOME", str(directory / "state"))
    for name in ("RUNTIME_DIRECTORY", "STATE_DIRECTORY", "NOTIFY_SOCKET", "THIGMO_KEY", "THIGMO_SERVER_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("THIGMO_SERVICE_FOLDER", str(directory / "service"))
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(scope="session")
def networks():
    return load_perception(read_bundle())


@pytest.fixture(scope="session")
def frames(tmp_path_factory):
    """A directory of simulated camera frames, and each one's true (y, Rz)."""
    directory = tmp_path_factory.mktemp("frames")
    return directory, render_edges(directory, 12)


@pytest.fixture(scope="session")
def taps():
    return simulate_taps(130)


@pytest.fixture
def rig():
    rig = ThreadedRig()
    yield rig
    rig.close()


@pytest.fixture
def start_daemon(runtime_directory):
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(DaemonProcess(runtime_directory, *arguments, **options))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("THIGMO_DATA"):
        pytest.skip("set THIGMO_DATA to the directory of unpacked real data sets")
    return Path(os.environ["THIGMO_DATA"])
