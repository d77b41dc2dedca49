"""What a user gets from installing the wheel."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from helpers.processes import ROOT

pytestmark = pytest.mark.slow

PACKAGES = ("daemon", "models", "realtime", "tools", "training")
SOURCES = [path for package in PACKAGES for path in sorted((ROOT / package).rglob("*.py"))]


def test_onnxruntime_stores_no_machine_identifier(tmp_path):
    code = "from thigmo.models import bundle, runner; runner.OnnxSession(bundle.read_bundle().networks['posenet'])"
    subprocess.run([sys.executable, "-c", code], env={"HOME": str(tmp_path)}, check=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.realtime
def test_installed_wheel_is_complete_and_runs_demo_without_torch(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run(
        [*pip, "wheel", "--no-deps", "--no-index", "--no-build-isolation", "-w", tmp_path, source], check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    expected = [
        *SOURCES,
        *ROOT.glob("systemd/*.*"),
        *ROOT.glob("models/shipped/*"),
        *ROOT.glob("models/ablation/*"),
        *(
            path
            for kind in ("onnx", "npz", "css", "js", "html")
            for package in PACKAGES
            for path in ROOT.glob(f"{package}/**/*.{kind}")
        ),
        *(ROOT / package / "py.typed" for package in PACKAGES),
    ]
    with zipfile.ZipFile(wheel) as archive:
        assert {f"thigmo/{path.relative_to(ROOT)}" for path in expected} <= set(archive.namelist())
        archive.extractall(site)
    # Numba reuses a cached kernel if its source file has the same modification time.
    for path in SOURCES:
        shutil.copystat(path, installed := site / "thigmo" / path.relative_to(ROOT))
        (cache := installed.with_name("__pycache__")).mkdir(exist_ok=True)
        for compiled in path.parent.glob(f"__pycache__/{path.stem}.*.nb[ci]"):
            shutil.copy(compiled, cache)
    (site / "torch.py").write_text("raise ModuleNotFoundError('hidden', name='torch')")
    (tmp_path / "tile.csv").write_text("x_mm,y_mm\n100,10\n150,10\n150,50\n100,50\n")

    def run_installed_cli(*arguments):
        code = f"import thigmo.tools.cli as cli; assert cli.__file__.startswith({str(site)!r}); cli.main()"
        environment = {**os.environ, "PYTHONPATH": str(site)}
        command = [sys.executable, "-c", code, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    demo = run_installed_cli("demo", "--shape", "tile.csv", "--controller", "rl", "--json")
    assert demo.returncode == 0, demo.stderr
    assert json.loads(demo.stdout)["lap"]
    assert json.loads(demo.stdout)["mean_error_mm"] < 0.45
    assert '".[train]"' in run_installed_cli("train", "all", "--out", "bundle").stderr
