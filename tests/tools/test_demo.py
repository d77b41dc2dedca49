import json
import signal
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely
from msgspec.structs import replace

from helpers.cli import run_cli, run_cli_expect_error, run_cli_json
from helpers.polling import wait_until
from helpers.processes import THIGMO, is_running, list_child_pids, restore_sigint_handler
from helpers.rig import SQUARE
from thigmo.models.bundle import Bundle, read_bundle, write_bundle
from thigmo.models.images import read_image
from thigmo.models.sim.contour import compute_errors_mm, score_contour
from thigmo.models.sim.course import lay_course
from thigmo.models.sim.lockstep import run_lap
from thigmo.models.sim.rigs.conditions import FOLLOWING
from thigmo.models.sim.shapes import load_shape, make_regular_polygon
from thigmo.tools.emulators.defaults import DEMO_SEED

pytestmark = pytest.mark.slow


def assert_agrees_with_lock_step(result, trace, networks):
    following = replace(FOLLOWING, controller=result["controller"])
    run = run_lap(lay_course(SQUARE.outline_mm, DEMO_SEED), networks, DEMO_SEED, following)
    score = score_contour(SQUARE.outline_mm, run.trace)
    assert result["mean_error_mm"] == pytest.approx(score.mean_error_mm, abs=0.1)
    assert result["speed_mm_s"] == pytest.approx(score.speed_mm_s, rel=0.2)
    assert compute_errors_mm(run.trace[:, 1:], np.column_stack([trace["x_mm"], trace["y_mm"]])).mean() < 0.3


@pytest.mark.realtime
def test_demo_completes_a_lap_without_contacting_another_daemon(start_daemon, rig, networks, tmp_path):
    other = start_daemon("--config", rig.write_config(tmp_path / "rig.toml"), default_endpoint=True)
    epoch, requests = other.client.status()["epoch"], rig.get_requests()
    result = run_cli_json("demo", "--out", tmp_path)
    assert result["lap"]
    assert result["distractors"] >= 4
    trace = np.genfromtxt(tmp_path / "trace.csv", delimiter=",", names=True)
    path = shapely.LineString(np.column_stack([trace["x_mm"], trace["y_mm"]]))
    contour = shapely.LinearRing(SQUARE.outline_mm)
    error_mm = contour.distance(path.interpolate(np.linspace(0, 1, 2000), normalized=True)).mean()
    assert abs(error_mm - result["mean_error_mm"]) < 0.01
    assert error_mm <= 0.35
    assert path.buffer(3).contains(contour)
    assert (np.diff(trace["t_s"]) > 0).all()
    assert_agrees_with_lock_step(result, trace, networks)
    measured_mm = load_shape(result["contour"])
    assert contour.hausdorff_distance(shapely.LinearRing(measured_mm)) < 2.5
    assert ElementTree.parse(tmp_path / "contour.svg").getroot()[0].tag.endswith("polygon")
    assert read_image(tmp_path / "path.png").std() > 10
    assert other.client.status()["epoch"] == epoch
    assert rig.get_requests() == requests


@pytest.mark.realtime
def test_demo_unwinds_a_45_degree_bundle_around_a_shape_from_a_file(tmp_path):
    shipped = read_bundle()
    manifest = replace(shipped.manifest, ranges=replace(shipped.manifest.ranges, rz_deg=(-45.0, 45.0)))
    write_bundle(Bundle(manifest, shipped.networks), tmp_path / "narrow", force=False)
    np.savetxt(tmp_path / "coin.csv", make_regular_polygon(60, 20), delimiter=",", header="x_mm,y_mm", comments="")
    options = "--direction", "clockwise", "--clutter", "none", "--out", tmp_path
    result = run_cli_json("demo", "--shape", tmp_path / "coin.csv", "--bundle", tmp_path / "narrow", *options)
    assert result["lap"]
    # Unwinding shows as many samples at one position.
    trace = np.loadtxt(result["trace"], delimiter=",", skiprows=1)
    assert np.unique(trace[:, 1:].round(1), axis=0, return_counts=True)[1].max() > len(trace) / 5


@pytest.mark.realtime
def test_failed_lap_exits_with_status_1_and_writes_the_figure(tmp_path):
    """The default scene fails without saliency. tests/models/sim/test_clutter.py checks the rate over seeds."""
    process = run_cli("demo", "--no-saliency", "--out", tmp_path, "--json")
    result = json.loads(process.stdout)
    assert process.returncode == 1
    assert not result["lap"]
    assert result["ending"] in ("derailed", "edge_lost")
    assert "following the edge" in process.stderr
    assert (tmp_path / "path.png").exists()


@pytest.mark.realtime
def test_ctrl_c_leaves_no_process(tmp_path):
    with subprocess.Popen(
        [THIGMO, "demo", "--out", tmp_path], stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint_handler
    ) as demo:
        next(line for line in demo.stderr if "following" in line)
        processes = [pid for child in list_child_pids(demo.pid) for pid in (child, *list_child_pids(child))]
        demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 130
        assert "Traceback" not in demo.stderr.read()
    assert len(processes) == 3
    wait_until(lambda: not any(map(is_running, processes)))


def test_demo_rejects_invalid_options(tmp_path):
    assert "square, foil" in run_cli_expect_error("demo", "--shape", "blob")
    assert "max_speed_mm_s" in run_cli_expect_error("demo", "--speed", "500")
    assert "speed_mm_s must be a number" in run_cli_expect_error("demo", "--speed", "nan")
    assert "manifest.json" in run_cli_expect_error("demo", "--bundle", tmp_path, "--out", tmp_path)
