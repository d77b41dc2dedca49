"""Add a controller from outside the package: pure pursuit of a point ahead on the edge.

Run a simulated lap with it:

    python examples/pure_pursuit_controller.py

To use it in the daemon, put this directory on PYTHONPATH, and name the class in the config:

    [following]
    controller = "pure_pursuit_controller:PurePursuitController"
"""

import math

from thigmo.models.bundle import read_bundle
from thigmo.models.runner import load_perception
from thigmo.models.sim.contour import score_contour
from thigmo.models.sim.course import lay_course
from thigmo.models.sim.lockstep import run_lap
from thigmo.models.sim.shapes import load_shape
from thigmo.realtime.config.following import Following
from thigmo.realtime.context import ControlContext
from thigmo.realtime.controllers.controller import Controller, EdgeTarget
from thigmo.realtime.types import Velocity

LOOKAHEAD_MM = 1.0


class PurePursuitController(Controller[EdgeTarget]):
    """Head for the point `LOOKAHEAD_MM` along the edge's tangent, at the task's speed."""

    def compute_velocity(self, context: ControlContext, target: EdgeTarget) -> Velocity:
        edge, setpoint = target.edge, context.setpoint
        inward_x, inward_y = edge.inward
        lookahead_mm = target.direction_sign * LOOKAHEAD_MM
        x_mm = edge.x_mm + lookahead_mm * inward_y - setpoint.x_mm
        y_mm = edge.y_mm - lookahead_mm * inward_x - setpoint.y_mm
        rate_per_s = target.speed_mm_s / math.hypot(x_mm, y_mm)
        # The task has already computed the rates that hold the depth and turn the wrist.
        return Velocity(x_mm * rate_per_s, y_mm * rate_per_s, target.z_mm_s, target.r_deg_s)


if __name__ == "__main__":
    following = Following(indentation_mm=3.0, controller="pure_pursuit_controller:PurePursuitController")
    course = lay_course(load_shape("square"), seed=0)
    run = run_lap(course, load_perception(read_bundle()), seed=0, following=following)
    score = score_contour(course.outline_mm, run.trace)
    print(f"simulated: {run.ending}, mean error {score.mean_error_mm:.2f} mm")
