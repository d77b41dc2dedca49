"""The control loop on the lock-step rig, where a test can read the ground truth and inject faults."""

from helpers.rig import SQUARE
from thigmo.models.sim.lockstep import iterate_ticks
from thigmo.models.sim.rigs.arm import STEP_S
from thigmo.models.sim.rigs.conditions import FOLLOWING, TABLE_MM, Conditions, build_rig_limits
from thigmo.models.sim.rigs.edge_following import EdgeFollowingRig
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.config.setup import Setup
from thigmo.realtime.control_loop import ControlLoop
from thigmo.realtime.state_machine import MOTION_STATES, State
from thigmo.realtime.tasks.edge_following import EdgeFollowingTask
from thigmo.realtime.tasks.motion import MoveTask

SIMULATED_TIMEOUT_S = 60


class LockstepHarness:
    """`path` holds the arm's true pose after each tick."""

    def __init__(
        self,
        networks,
        following=FOLLOWING,
        limits=None,
        course=SQUARE,
        mounting=None,
        rig=None,
        sensor=None,
        plugins=(),
    ):
        self.rig = rig or EdgeFollowingRig(course, Conditions(), 0)
        setup = Setup(limits or build_rig_limits(course), mounting or Mounting(), sensor or self.rig.calibrate_sensor())
        self.control_loop = ControlLoop(setup, following, plugins)
        if networks:
            self.control_loop.sensors.set_networks(networks)
        self.path = []
        self._ticks = iterate_ticks(self.rig, self.control_loop)
        self.run(0.1)

    @property
    def is_lifted(self):
        return self.rig.arm.pose.z_mm > TABLE_MM[2] + 5

    def run(self, duration_s):
        for _ in range(round(duration_s / STEP_S)):
            next(self._ticks)
            self.path.append(self.rig.arm.pose)

    def run_until(self, predicate):
        while not predicate():
            assert self.rig.time_s < SIMULATED_TIMEOUT_S, f"timed out in {self.control_loop.mode}"
            self.run(STEP_S)

    def run_while(self, states=MOTION_STATES):
        self.run_until(lambda: self.control_loop.state not in states)

    def run_task(self, task):
        """Run `task` to its end. Return the fault's code, or else the outcome."""
        self.control_loop.start_task(task)
        self.run_while()
        return self.control_loop.fault.code if self.control_loop.fault else self.control_loop.outcome

    def move(self, **axes):
        return self.run_task(MoveTask(axes, 20))

    def start_sliding(self):
        """Start a lap, and return its task after 0.5 s on the edge."""
        task = EdgeFollowingTask()
        self.control_loop.start_task(task)
        self.run_while({State.DESCENDING})
        self.run(0.5)
        assert self.control_loop.state is State.FOLLOWING
        return task
