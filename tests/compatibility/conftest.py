import shutil
import tarfile

import pytest

from compatibility.harness import GOLDEN


@pytest.fixture(scope="session")
def unpacked_golden_directory(tmp_path_factory):
    directory = shutil.copytree(GOLDEN, tmp_path_factory.mktemp("compatibility") / "golden")
    for path in GOLDEN.glob("*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(directory)
    for path in directory.glob("keys/*.key_secret"):
        path.chmod(0o600)
    return directory


@pytest.fixture
def golden(unpacked_golden_directory, tmp_path, monkeypatch):
    """A private copy of the golden files, which is also the working directory."""
    directory = shutil.copytree(unpacked_golden_directory, tmp_path / "golden")
    monkeypatch.chdir(directory)
    return directory
