"""Every file is written by `thigmo.models.io.outputs`, which makes the write atomic and protects inputs."""

import ast
import re

import pytest

from helpers.processes import ROOT

EXEMPT = {
    "models/io/outputs.py": "the routine itself",
    "tools/csv_journal.py": "appends rows to a table that it has locked",
    "daemon/launcher.py": "a child process's log, in a temporary directory",
    "tools/fault_injection/harness.py": "scratch files in a temporary directory",
    "tools/benchmarks/interfaces.py": "scratch files in a temporary directory",
}
PATH_WRITER = re.compile(r".*\.(write_text|write_bytes|imwrite|tofile|rename)|shutil\.(copy\w*|move)|os\.replace")
# These take either a path or a file object, as the argument at this index.
STREAM_WRITERS = {r".*\.(savefig|savetxt|savez\w*)|np\.save": 0, r"(torch|onnx)\.save": 1}
FILE_OBJECT = re.compile(r"file|content|buffer|png|.*BytesIO\(\)\)?")


def is_direct_write(call):
    name, arguments = ast.unparse(call.func), [ast.unparse(argument) for argument in call.args]
    if name == "open" or name.endswith(".open"):
        values = [*arguments, *(ast.unparse(keyword.value) for keyword in call.keywords)]
        return any(re.fullmatch(r"'([wax][bt+]*|rb?\+b?)'", value) for value in values)
    for pattern, index in STREAM_WRITERS.items():
        if re.fullmatch(pattern, name):
            return not FILE_OBJECT.fullmatch(arguments[index])
    return bool(PATH_WRITER.fullmatch(name))


def find_direct_writes(source):
    return [node.lineno for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call) and is_direct_write(node)]


@pytest.mark.parametrize(
    "source", ["p.write_text(t)", "p.open('wb')", "open(p, mode='a')", "figure.savefig(path)", "torch.save(s, path)"]
)
def test_direct_write_is_detected(source):
    assert find_direct_writes(source) == [1]


def test_only_the_output_routine_writes_files():
    direct_writes = {
        str(path.relative_to(ROOT)): lines
        for package in ("daemon", "models", "realtime", "tools", "training")
        for path in (ROOT / package).rglob("*.py")
        if (lines := find_direct_writes(path.read_text()))
    }
    assert {name: lines for name, lines in direct_writes.items() if name not in EXEMPT} == {}
