import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from thigmo.models.io.outputs import LEDGER_NAME, OutputError, Outputs, open_atomic, write_atomic


def list_names(directory):
    return sorted(path.name for path in directory.iterdir() if path.name != LEDGER_NAME)


@contextmanager
def limit_file_size(max_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("alias", ["same", "symlink", "hard_link", "directory", "link_in_directory"])
def test_an_input_is_never_replaced(tmp_path, alias):
    (directory := tmp_path / "set").mkdir()
    (source := tmp_path / "labels.csv").write_text("labels")
    output, inputs = tmp_path / "out.csv", [source, None]
    match alias:
        case "same":
            output = directory / ".." / "labels.csv"
        case "symlink":
            output.symlink_to(source)
        case "hard_link":
            output.hardlink_to(source)
        case "directory":
            output, inputs = source, [tmp_path]
        case "link_in_directory":
            (directory / "labels.csv").symlink_to(source)
            (directory / "cycle").symlink_to(directory)
            output, inputs = source, [directory]
    with pytest.raises(OutputError, match="an input"):
        Outputs("predict", force=True, inputs=inputs).write(output, "result")
    assert source.read_text() == output.read_text() == "labels"


@pytest.mark.parametrize(
    ("replace_own", "allowed"),
    [("never", set()), ("same_inputs", {"rerun"}), ("always", {"rerun", "other_inputs"})],
)
@pytest.mark.parametrize("case", ["rerun", "other_inputs", "other_command", "edited"])
def test_only_an_unmodified_output_of_the_same_command_is_replaced(tmp_path, replace_own, allowed, case):
    path = tmp_path / "figure.csv"
    Outputs("report", inputs=[tmp_path / "a"], replace_own=replace_own).write(path, "first")
    if case == "edited":
        path.write_text("first, with a note")
    command = "predict" if case == "other_command" else "report"
    options = {"inputs": [tmp_path / ("b" if case == "other_inputs" else "a")], "replace_own": replace_own}
    if case not in allowed:
        with pytest.raises(OutputError, match="--force"):
            Outputs(command, **options).write(path, "second")
        assert path.read_text().startswith("first")
    Outputs(command, force=case not in allowed, **options).write(path, "second")
    assert path.read_text() == "second"


def test_an_earlier_output_in_an_input_directory_is_not_an_input(tmp_path):
    for content in ("first", "second"):
        Outputs("track", force=True, inputs=[tmp_path]).write(tmp_path / "taps.npz", content)
    assert (tmp_path / "taps.npz").read_text() == "second"


@pytest.mark.parametrize("size", [2000, 200_000])
def test_a_full_disk_leaves_the_old_file_and_names_the_path(tmp_path, size):
    (path := tmp_path / "result.csv").write_text("old")
    with pytest.raises(OutputError) as caught, limit_file_size(1000):
        Outputs("predict", force=True).write(path, bytes(size))
    assert str(caught.value) == f"cannot write {path}: File too large"
    assert path.read_text() == "old"
    assert list_names(tmp_path) == ["result.csv"]


def test_concurrent_atomic_writes_do_not_mix(tmp_path):
    path = tmp_path / "state"

    def write_and_read(value):
        write_atomic(path, bytes([value]) * 100_000 * value)
        content = path.read_bytes()
        return content == content[:1] * 100_000 * content[0]

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_and_read, [1, 2, 3, 4] * 5))
    assert list_names(tmp_path) == ["state"]


def test_a_second_writer_is_rejected(tmp_path):
    path = tmp_path / "run.mcap"
    for open_first in (Outputs("record").open, Outputs("record", force=True).create_log):
        with open_first(path) as file:
            file.write(b"first")
            with pytest.raises(OutputError, match="another process"):
                Outputs("record", force=True).write(path, "second")
        assert path.read_text() == "first"


def test_a_file_that_appears_during_the_write_is_kept(tmp_path):
    path = tmp_path / "result.csv"
    with pytest.raises(OutputError, match="--force"), Outputs("predict").open(path):
        path.write_text("notes")
    assert path.read_text() == "notes"
    assert list_names(tmp_path) == ["result.csv"]


def test_a_killed_writer_leaves_the_old_file_and_does_not_block_the_next(tmp_path):
    (path := tmp_path / "state").write_text("old")
    code = (
        "import os, pathlib, sys; from thigmo.models.io.outputs import open_atomic; assert 'numpy' not in sys.modules\n"
        "with open_atomic(pathlib.Path(sys.argv[1])) as file: file.write(bytes(99999)); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == -signal.SIGKILL
    assert path.read_text() == "old"
    write_atomic(path, "new")
    assert path.read_text() == "new"
    assert list_names(tmp_path) == ["state"]


def test_links_permissions_and_pipes_are_preserved(tmp_path):
    write_atomic(target := tmp_path / "target", "old", mode=0o600)
    (link := tmp_path / "link").symlink_to(target)
    with open_atomic(link) as file:
        file.write(b"new")
        file.close()
    assert link.is_symlink()
    assert target.read_text() == "new"
    assert target.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        Outputs("predict").write(pipe, "rows")
        assert reader.read() == b"rows"


def test_check_names_the_cause_and_creates_nothing(tmp_path):
    outputs = Outputs("predict", force=True)
    (tmp_path / "file").touch()
    outputs.check(tmp_path / "new" / "result.csv", None)
    for paths, message in [
        ([tmp_path], "is a directory"),
        ([tmp_path / "file" / "result.csv"], "is not a directory"),
        ([tmp_path / "a", tmp_path / "a"], "two outputs"),
    ]:
        with pytest.raises(OutputError, match=message):
            outputs.check(*paths)
    assert list_names(tmp_path) == ["file"]
