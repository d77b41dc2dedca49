"""Runs the `thigmo` command as a real process, forked from a server that has already done the slow imports."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_TIMEOUT_S = 900
_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(
    [
        "thigmo.tools.cli",
        "thigmo.tools.demo",
        "thigmo.tools.pca.report",
        "thigmo.tools.taceva.comparison",
        "thigmo.training.saliency.finetuning_pipeline",
        "torch._dynamo",
        "onnxscript",
    ]
)


def run_cli(*arguments, input=""):  # noqa: A002 (the name that `subprocess.run` uses)
    """Run `thigmo` with `arguments` and the text `input` on standard input, and return a `CompletedProcess`."""
    with tempfile.TemporaryDirectory() as directory:
        stream_paths = [Path(directory, name) for name in ("stdin", "stdout", "stderr")]
        stdin_path, stdout_path, stderr_path = stream_paths
        stdin_path.write_text(input)
        process = _FORK_SERVER.Process(target=_run_main, args=([*map(str, arguments)], dict(os.environ), stream_paths))
        process.start()
        process.join(_TIMEOUT_S)
        process.kill()
        return subprocess.CompletedProcess(
            arguments, process.exitcode, stdout_path.read_text(), stderr_path.read_text()
        )


def run_cli_json(*arguments):
    """Run a command that must succeed, with --json, and return its parsed output."""
    result = run_cli(*arguments, "--json")
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


def run_cli_expect_error(*arguments, **options):
    """Run a command that must fail without a traceback, and return its standard error."""
    result = run_cli(*arguments, **options)
    assert result.returncode != 0, result.stdout
    assert "Traceback" not in result.stderr, result.stderr
    return result.stderr


def _run_main(arguments, environment, stream_paths):
    """In the child process, apply the caller's `environment`, redirect descriptors 0 to 2, and run the command."""
    from thigmo.tools.cli import main

    os.environ.clear()
    os.environ.update(environment)
    sys.path += filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    for descriptor, path in enumerate(stream_paths):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), descriptor)
    sys.argv = ["thigmo", *arguments]
    sys.stdin = stream_paths[0].open()
    main()
