"""Snapshots that may grow but not change, and the CLI and daemon as a user starts them."""

import csv
import json
import os
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from compatibility.adapter import EXECUTABLE, run_cli
from thigmo.daemon.client import Client, DaemonError

ROOT = Path(__file__).parents[2]
GOLDEN = Path(__file__).with_name("golden")
SNAPSHOTS = Path(__file__).with_name("snapshots")
# Long enough that a busy machine causes no fault.
LONG_TIMEOUTS = {"max_frame_age_s": 2, "max_feedback_age_s": 2, "max_heartbeat_age_s": 2, "max_overrun_s": 2}


def assert_contains(actual, expected, path="", tolerance=1e-6):
    """Assert that `actual` equals `expected` within `tolerance`, except that any mapping may have gained keys."""
    if isinstance(expected, dict):
        assert isinstance(actual, dict), f"{path} is {actual!r}, and was a mapping"
        for key, value in expected.items():
            assert key in actual, f"{path}/{key} is missing"
            assert_contains(actual[key], value, f"{path}/{key}", tolerance)
    elif isinstance(expected, list):
        assert len(actual) == len(expected), f"{path} has {len(actual)} items, and had {len(expected)}"
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_contains(*pair, f"{path}/{index}", tolerance)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=tolerance, abs=tolerance, nan_ok=True), path
    else:
        assert actual == expected, path


def assert_values_match_snapshot(name, actual, tolerance=1e-6):
    actual = json.loads(json.dumps(actual))
    assert_contains(actual, _read_snapshot(name, actual), name, tolerance)


def assert_keys_match_snapshot(name, *messages):
    """Assert that each nested key in the snapshot occurs in at least one of `messages`."""
    actual = set().union(*map(list_keys, messages))
    missing = set(_read_snapshot(name, sorted(actual))) - actual
    assert not missing, f"{name} no longer has {sorted(missing)}"


def list_keys(value, prefix=""):
    """Return the set of dotted paths of all keys in nested mappings and lists."""
    if isinstance(value, list):
        return set().union(*(list_keys(item, prefix) for item in value if isinstance(item, dict | list)))
    if not isinstance(value, dict):
        return set()
    return {path for key, item in value.items() for path in (prefix + key, *list_keys(item, f"{prefix}{key}."))}


def run_cli_json(*arguments):
    process = run_cli(*arguments, "--json")
    assert process.returncode == 0, process.stdout + process.stderr
    return json.loads(process.stdout)


def run_and_compare_keys(command, *arguments):
    """Run `command` with --json, compare the keys of its output with their snapshot, and return the output."""
    result = run_cli_json(*command.split(), *arguments)
    assert_keys_match_snapshot(f"json/{command.replace(' ', '-')}", result)
    return result


def read_json(path):
    return json.loads(Path(path).read_text())


def read_csv(path):
    """Return a mapping of each heading to its column, with numbers as floats."""

    def parse_cell(text):
        with suppress(ValueError):
            return float(text)
        return text

    with Path(path).open(newline="") as file:
        header, *rows = csv.reader(file)
    return {heading: [parse_cell(row[index]) for row in rows] for index, heading in enumerate(header)}


def wait_until(predicate, timeout_s=120):
    deadline_s = time.monotonic() + timeout_s
    while not (result := predicate()):
        assert time.monotonic() < deadline_s, f"{predicate} was still false after timeout_s={timeout_s}"
        time.sleep(0.02)
    return result


def format_toml_tables(tables):
    return "".join(
        f"[{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items() if value is not None)
        for name, table in tables.items()
    )


@contextmanager
def run_daemon(config_path, endpoint, environment=(), **client_options):
    """Start `thigmo daemon`, and yield a client of `endpoint` once the daemon answers there."""
    log_path = config_path.with_suffix(".log")
    with (
        log_path.open("w") as log,
        subprocess.Popen(
            [EXECUTABLE, "daemon", "--config", config_path], stderr=log, env=os.environ | dict(environment)
        ) as process,
    ):

        def is_ready():
            assert process.poll() is None, log_path.read_text()
            with suppress(DaemonError), Client(endpoint, timeout_s=0.2, **client_options) as client:
                return client.status()["frame"] is not None

        try:
            wait_until(is_ready, 300)
            with Client(endpoint, timeout_s=30, **client_options) as client:
                yield client
        finally:
            process.terminate()


def _read_snapshot(name, content_if_new):
    """With THIGMO_NEW_SNAPSHOTS set, create a missing snapshot. An existing one is never replaced."""
    path = SNAPSHOTS / f"{name}.json"
    if not path.exists():
        assert os.environ.get("THIGMO_NEW_SNAPSHOTS"), f"{path} is missing; set THIGMO_NEW_SNAPSHOTS=1 to create it"
        path.parent.mkdir(parents=True, exist_ok=True)
        items = (
            [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content_if_new.items()]
            if isinstance(content_if_new, dict)
            else [*map(json.dumps, content_if_new)]
        )
        opening, closing = "{}" if isinstance(content_if_new, dict) else "[]"
        path.write_text(f"{opening}\n" + ",\n".join(items) + f"\n{closing}\n")
    return read_json(path)
