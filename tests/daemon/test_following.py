"""A whole lap in real time, steered by the example of an external controller."""

import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from helpers.polling import wait_until
from helpers.processes import ROOT
from helpers.rig import ThreadedRig
from thigmo.models.sim.contour import score_contour
from thigmo.models.sim.course import lay_course
from thigmo.models.sim.rigs.conditions import TABLE_MM
from thigmo.models.sim.shapes import load_shape

pytestmark = [pytest.mark.slow, pytest.mark.realtime]


def test_example_controller_finishes_lap(start_daemon, tmp_path):
    course = lay_course(load_shape("square") / 2, 0)
    with closing(ThreadedRig(course=course)) as rig:
        daemon = start_daemon("--config", rig.write_config(tmp_path / "rig.toml"))
        command = [sys.executable, ROOT / "examples/own_controller.py", daemon.endpoint]
        trace = []

        def record_pose_until_exit():
            pose = rig.rig.arm.pose
            trace.append((len(trace), pose.x_mm, pose.y_mm))
            return example.poll() is not None

        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as example:
            try:
                wait_until(record_pose_until_exit, 120)
            finally:
                example.kill()
            assert example.stdout.read() == "lap\n"
        assert example.returncode == 0
        score = score_contour(course.outline_mm, np.subtract(trace, (0, *TABLE_MM[:2])))
        assert score.lap
        assert score.mean_error_mm < 0.5
        assert daemon.wait_for_state("idle")["robot"]["z_mm"] > TABLE_MM[2] + 5
