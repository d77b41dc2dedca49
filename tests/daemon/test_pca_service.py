"""The PCA back end inside a real daemon."""

import itertools
import subprocess
import threading
from contextlib import closing

import numpy as np
import pytest

from helpers.cli import run_cli_expect_error, run_cli_json
from helpers.polling import wait_until
from helpers.processes import THIGMO
from helpers.rig import ThreadedRig
from thigmo.daemon.client import Client, DaemonError
from thigmo.models.pca import SHIPPED_PCA
from thigmo.models.sim.course import lay_course
from thigmo.models.sim.shapes import SHAPES
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.training.tap_files import read_taps

pytestmark = pytest.mark.slow


@pytest.fixture
def uncluttered_rig():
    with closing(ThreadedRig(course=lay_course(SHAPES["square"], 0, "none"))) as rig:
        yield rig


def test_every_frame_is_processed_without_arm_or_bundle(start_daemon, frames, tmp_path):
    client = start_daemon("--replay", frames[0], "--pca", SHIPPED_PCA).client
    true_poses = frames[1]
    ticks = {tick["image"]: tick for tick in itertools.islice(client.ticks(every_tick=True), 2 * len(true_poses))}
    for name, (y_mm, rz_deg, _) in true_poses.items():
        pins = ticks[name]["pins"]
        assert pins["where"] == pytest.approx(y_mm, abs=1)
        assert wrap_deg(pins["what"] - rz_deg) == pytest.approx(0, abs=10)
        assert pins["found"] > 320
        assert len(pins["components"]) == 8
        assert ticks[name]["y_mm"] is None
    with pytest.raises(DaemonError, match="bad_bundle"):
        client.load(pca=tmp_path / "gone.npz")
    assert client.status()["pca"] == str(SHIPPED_PCA)
    assert client.status()["bundle"] is None


@pytest.mark.realtime
def test_tap_grid_resumes_after_kill_and_its_model_fixates(start_daemon, uncluttered_rig, tmp_path):
    daemon = start_daemon("--config", uncluttered_rig.write_config(tmp_path / "a.toml", z_mm=(-45, -36)))
    client = daemon.client
    target = ("--commands", daemon.endpoint)
    taps_path = tmp_path / "taps.npz"
    for fields, message in (({"active": True}, "no PCA model"), ({"top_mm": -43}, "outside the workspace")):
        with pytest.raises(DaemonError, match=message):
            client.tap(**fields)
    grid = "--grid", "--what", 50, 180, 65, "--where", -3, 1, 4, "--depth-mm", 2
    command = "collect", "--out", taps_path, *grid, *target
    with subprocess.Popen([THIGMO, *map(str, command)], stderr=subprocess.DEVNULL) as first:
        wait_until(lambda: list(tmp_path.glob(".taps.npz.taps/[0-9]*.npz")))
        first.kill()
    client.wait(60)
    assert run_cli_json(*command).items() >= {"taps": 4, "already_there": 2, "out_of_reach_deg": [50]}.items()
    assert read_taps(taps_path).lengths.tolist() == [0, 0, 12, 12, 12, 12]
    assert "other than this grid" in run_cli_expect_error(
        "collect", "--out", taps_path, "--grid", "--where", 0, 1, 1, *target
    )

    fixation = run_cli_json("pca", "fit", taps_path, "--out", tmp_path / "model.npz", "--sections", 1)["fixation"]
    run_cli_json("ctl", "load", tmp_path / "model.npz", *target)
    start_location = -3 if fixation == 1 else 1
    client.move(y_mm=-40 + start_location, r_deg=0, speed_mm_s=40)
    client.wait(60)
    result = run_cli_json("ctl", "tap", "--active", *target)
    predictions = [(tap["what"], tap["where"]) for tap in (*result["earlier"], result)]
    assert predictions == [(180, start_location), (180, fixation)]
    assert result["fixated"] is True
    assert result["depth_mm"] == 2
    assert uncluttered_rig.rig.arm.pose.y_mm == pytest.approx(-40 + fixation, abs=0.1)
    assert uncluttered_rig.rig.penetration_mm == 0

    def stop_once_moving():
        with Client(daemon.endpoint) as other:
            wait_until(lambda: other.status()["state"] == "moving")
            other.stop()

    threading.Thread(target=stop_once_moving).start()
    with pytest.raises(DaemonError, match="the tap was stopped"):
        client.tap()


@pytest.mark.realtime
def test_pca_follows_edge_when_bundle_is_missing(start_daemon, uncluttered_rig, tmp_path):
    config = uncluttered_rig.write_config(tmp_path / "a.toml", extra="bundle = 'gone'")
    client = start_daemon("--config", config, "--controller", "pca").client
    with pytest.raises(DaemonError, match="no PCA model"):
        client.follow()
    client.load(pca=SHIPPED_PCA)
    client.set(max_distance_mm=15)
    client.follow()
    assert client.wait(60)["outcome"] == "distance_limit"
    assert np.array(client.contour()["points_mm"])[:, 1] == pytest.approx(-40, abs=1)
