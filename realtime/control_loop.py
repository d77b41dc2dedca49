"""The control loop: one tick, and the commands that change the next one. The daemon and the simulator both run it."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from thigmo.realtime.config.following import Following
from thigmo.realtime.config.limits import Limits
from thigmo.realtime.config.mounting import Mounting
from thigmo.realtime.config.setup import Setup
from thigmo.realtime.context import ControlContext, StartContext
from thigmo.realtime.errors import CommandRejectedError, ThigmoError
from thigmo.realtime.estimation.state_estimator import StateEstimate, StateEstimator
from thigmo.realtime.faults import REACTIONS, FaultCode, Reaction
from thigmo.realtime.plugins import Plugins
from thigmo.realtime.safety.gate import Gate
from thigmo.realtime.safety.guard import GUARD_VERSION, SIDE_GUARD_VERSION, Guard
from thigmo.realtime.sensing.pipeline import Observation, SensorPipeline
from thigmo.realtime.state_machine import MOTION_STATES, STARTING_MODES, STATE_BY_MODE, TRANSITIONS, Event, Mode, State
from thigmo.realtime.tasks.back_out import BackOutTask, PathHistory
from thigmo.realtime.tasks.primitives import Done
from thigmo.realtime.tasks.task import Task, TaskStatus
from thigmo.realtime.tick import LoopState, TickInputs, TickResult
from thigmo.realtime.types import ZERO_VELOCITY, ArmReading, Fault, Outcome, Pose, Velocity

# After a stall the setpoint resumes from where it was, and does not jump to catch up.
_MAX_STEP_S = 0.02
_ARM_REST_TIMEOUT_S = 2.0


class ControlLoop:
    """Turns sensor inputs into setpoints for the arm. It does no I/O and reads no clock, so a run can be replayed.

    With no `setup` there is no gate: the loop perceives, and nothing can move. `plugins` are the class paths of the
    controllers, back ends and tasks that the config names. Only a replay passes `guard_version`, its recording's.
    Callers read the public attributes, and change them only through methods.
    """

    def __init__(
        self,
        setup: Setup | None,
        following: Following,
        plugins: Collection[str] = (),
        guard_version: int = GUARD_VERSION,
    ) -> None:
        self.guard_version = guard_version
        self.mounting = setup.mounting if setup else Mounting()
        self.sensors = SensorPipeline(
            setup.sensor if setup else None, has_side_guard=guard_version >= SIDE_GUARD_VERSION
        )
        self._plugins = Plugins(plugins, following)
        for name in self._plugins.backend_names:
            self.sensors.load_plugin_backend(name)
        self._estimator = StateEstimator(self.mounting)
        self._gate = Gate(setup.limits) if setup else None
        self._guard = Guard(self._gate, self.sensors) if self._gate else None
        self._path = PathHistory()

        self.following = following
        # `following`, but with the controller and the back end that the running task started with.
        self._task_settings = following
        self.mode = Mode.IDLE
        self.state = State.IDLE
        self.task: Task | None = None
        self.outcome: Outcome | None = None
        self.fault: Fault | None = None
        self.pending_fault: Fault | None = None
        self.now_s = 0.0
        # The latest feedback, with the tip's pose.
        self.arm: ArmReading | None = None
        self._inputs = TickInputs(None, None, 0.0)
        self._state_estimate = StateEstimate()
        self._requested = ZERO_VELOCITY
        self._last_task_status = TaskStatus()
        self._starting_since_s = 0.0
        self._is_halt_pending = False

    @property
    def limits(self) -> Limits | None:
        return self._gate.limits if self._gate else None

    def step(self, now_s: float, inputs: TickInputs) -> TickResult:
        """Run one tick at the monotonic time `now_s`, and return the command for the arm and the loop's status."""
        dt_s = min(max(now_s - self.now_s, 0.0), _MAX_STEP_S)
        self.now_s = now_s
        self._inputs = inputs

        observation = self._sense(inputs)
        self._estimate(observation)
        if fault := self._find_fault():
            self._react_to(fault)
        elif (request := self._control(dt_s)) is not None:
            self._limit(request, dt_s)

        halt, self._is_halt_pending = self._is_halt_pending, False
        return self.get_result(halt)

    def get_result(self, halt: bool = False) -> TickResult:
        """Return the loop's current status. Only `step` passes `halt`."""
        gate = self._gate
        setpoint = gate.setpoint if gate else None
        return TickResult(
            now_s=self.now_s,
            halt=halt,
            wrist_setpoint=self.mounting.to_wrist_pose(setpoint) if setpoint else None,
            state=self.state,
            fault=self.fault,
            pending_fault=self.pending_fault,
            outcome=self.outcome,
            arm=self.arm,
            setpoint=setpoint,
            requested=self._requested,
            applied=gate.applied if gate else None,
            edge=self._state_estimate.edge,
            task=(self.task and self.task.get_status()) or self._last_task_status,
            sensors=self.sensors.get_snapshot(),
            force=self.sensors.force.get_measurement(self.now_s),
        )

    def create_task(self, name: str, options: Mapping[str, object]) -> Task:
        """Construct the registered or config-named task `name` from `options`, or raise `CommandRejectedError`."""
        try:
            return self._plugins.get_task_class(name).from_options(options)
        except ThigmoError as error:
            raise CommandRejectedError("out_of_range", str(error)) from None

    def start_task(self, task: Task) -> None:
        """Check the preconditions of `task` and start it, or raise `CommandRejectedError` and change nothing."""
        gate, guard, arm = self._require_arm()
        context = StartContext(
            now_s=self.now_s,
            arm=arm,
            following=self.following,
            limits=gate.limits,
            mounting=self.mounting,
            approach_axis=gate.approach_axis,
            sensors=self.sensors,
            estimator=self._estimator,
            running_task=self.task,
        )
        task.validate(context)
        is_retracting = self.check_transition(task.start_event) is State.RETRACTING
        if fault := guard.find_fault(self.now_s, arm, self._inputs.heartbeat_s, self._inputs.overrun_s, is_retracting):
            hint = "; retract first" if REACTIONS[fault.code] is Reaction.HALT_AND_BACK_OUT else ""
            raise CommandRejectedError("not_ready", fault.message + hint)
        task.prepare(context)
        if self.mode is Mode.IDLE:
            self._starting_since_s = self.now_s
            self._apply_settings()
        self.outcome = None
        self._transition(task.start_event)
        self._replace_task(task)

    def stop(self) -> None:
        """Halt the arm and end the task. During a back-out, the pending fault latches."""
        if self.state in MOTION_STATES:
            self.outcome = Outcome.STOPPED
        self._is_halt_pending = True
        self._transition(Event.STOP)

    def raise_fault(self, fault: Fault) -> None:
        """Halt the arm and latch `fault`, unless an earlier one is latched or pending."""
        if self.mode is not Mode.FAULT:
            self.pending_fault = self.pending_fault or fault
            self._transition(Event.FAULT)

    def reset(self) -> None:
        """Clear the latched fault, or raise `CommandRejectedError` during a motion. The arm does not move."""
        self.check_transition(Event.RESET)
        self.fault = None
        self._transition(Event.RESET)

    def check_transition(self, event: Event) -> State:
        """Return the state that `event` would lead to, or raise `CommandRejectedError` if it is not allowed now."""
        if (self.mode, event) in TRANSITIONS:
            return STATE_BY_MODE[TRANSITIONS[self.mode, event]]
        if self.fault:
            raise CommandRejectedError(
                "fault", f"{self.fault.code}: {self.fault.message}. Send reset once the cause is gone"
            )
        if self.pending_fault and event is Event.RETRACT:
            raise CommandRejectedError("busy", f"the tip is already backing out: {self.pending_fault.message}")
        raise CommandRejectedError("busy", f"cannot {event.name.lower()} while {self.state.label}; send stop first")

    def update_settings(self, following: Following) -> None:
        """Replace the settings, or raise `CommandRejectedError` if they name a class that the config does not.

        A new controller, back end or direction applies from the next task, and everything else from the next tick.
        """
        try:
            self._plugins.check_settings(following)
        except ThigmoError as error:
            raise CommandRejectedError("out_of_range", str(error)) from None
        self.following = following
        running = self._task_settings
        self._task_settings = replace(following, controller=running.controller, backend=running.backend)

    def save_state(self) -> LoopState:
        """Return what commands have set so far, for `restore_state`."""
        return LoopState(self.following, self.sensors.depth_offset_mm, self.sensors.force.offset)

    def restore_state(self, saved: LoopState) -> None:
        """Apply the settings, the touch-off's offset and the tare in `saved`."""
        self.update_settings(saved.following)
        self.sensors.set_depth_offset(saved.depth_offset_mm)
        self.sensors.force.restore_offset(saved.force_offset)

    def restore_setpoint(self, setpoint: Pose, applied: Velocity) -> None:
        """For a replay: continue the running task from the recorded `setpoint` and velocity `applied`."""
        if self._gate and self._gate.setpoint:
            self._gate.restore(setpoint, applied)

    def _sense(self, inputs: TickInputs) -> Observation | None:
        """Process the inputs. Return the frame's observation if the frame is new and usable."""
        sensors, frame, wrist = self.sensors, inputs.frame, inputs.arm
        is_moving = self.task is not None
        if not is_moving:
            self._apply_settings()
        arm = self.arm = wrist and self._convert_to_tip(wrist)
        if arm:
            sensors.pose_history.record(arm)
            is_moving = is_moving or arm.moving
            # A back-out consumes the path, and must not extend it.
            if self.mode is not Mode.ABORTING:
                self._path.record(arm.pose)
        observation = None
        if frame and (sensors.frame is None or frame.seq != sensors.frame.seq):
            if arm and not is_moving:
                sensors.renew_reference(arm.pose.z_mm)
            tracks_pins = self.task is not None and self.task.tracks_pins
            observation = sensors.process_frame(frame, self.following.saliency, tracks_pins)
            # With an arm, the gate judges unusable frames by their age instead.
            if sensors.frame_error and sensors.has_wrong_size and not self._gate:
                self.raise_fault(Fault(FaultCode.BAD_FRAME, sensors.frame_error))
        if inputs.force:
            sensors.force.update(inputs.force, arm and arm.pose, is_moving)
            if sensors.force.offset is None:
                sensors.tare(self.now_s)
        return observation

    def _convert_to_tip(self, wrist: ArmReading) -> ArmReading:
        tip_pose = self.mounting.to_tip_pose(wrist.pose)
        return wrist if tip_pose is wrist.pose else ArmReading(wrist.time_s, tip_pose, wrist.moving, wrist.problem)

    def _estimate(self, observation: Observation | None) -> None:
        if observation:
            self._estimator.update(observation)
            if self.task and observation.pose:
                self.task.on_frame(observation, observation.pose)
        if self.arm:
            setpoint = self._gate.setpoint if self._gate else None
            self._state_estimate = self._estimator.estimate_at(setpoint or self.arm.pose)

    def _find_fault(self) -> Fault | None:
        """Return the arm's own error in any state, and during a motion the first failure of the gate's checks."""
        if self.arm and self.arm.problem:
            return Fault(FaultCode.ARM, self.arm.problem)
        if self.task is None:
            return None
        _, guard, arm = self._require_arm()
        is_retracting = self.state is State.RETRACTING
        return guard.find_fault(self.now_s, arm, self._inputs.heartbeat_s, self._inputs.overrun_s, is_retracting)

    def _control(self, dt_s: float) -> Velocity | None:
        """Run the task. Return its velocity, or None if there is no task, or it is waiting, has ended or has failed."""
        if self.task is None:
            return None
        gate, _, arm = self._require_arm()
        # An arm that still coasts from a stop would be pulled back to a stale pose.
        if not arm.moving and self.mode in STARTING_MODES:
            gate.open(arm.pose)
            self._transition(Event.ARM_AT_REST)
        if gate.setpoint is None:
            if self.now_s - self._starting_since_s > _ARM_REST_TIMEOUT_S:
                message = f"the arm is still moving {_ARM_REST_TIMEOUT_S:g} s after its last command"
                self.raise_fault(Fault(FaultCode.ARM, message))
            return None
        context = ControlContext(
            now_s=self.now_s,
            dt_s=dt_s,
            setpoint=gate.setpoint,
            applied=gate.applied,
            arm=arm,
            touch=self.sensors.touch,
            raw_indentation_mm=self.sensors.raw_indentation_mm,
            estimate=self._state_estimate,
            following=self._task_settings,
            limits=gate.limits,
            approach_axis=gate.approach_axis,
        )
        request = self.task.update(context)
        if isinstance(request, Velocity):
            return request
        if isinstance(request, Done):
            self._transition(Event.DONE)
            if self.mode is Mode.IDLE:
                self.outcome = request.outcome
        elif isinstance(request, Fault):
            self._react_to(request)
        else:
            message = f"a task or controller returned {request!r}; it must return a Velocity, Done or Fault"
            self.raise_fault(Fault(FaultCode.TASK_FAILED, message))
        return None

    def _limit(self, request: Velocity, dt_s: float) -> None:
        """Advance the setpoint through the gate. If the gate rejects it, the arm halts and does not back out."""
        _, guard, arm = self._require_arm()
        self._requested = request
        if fault := guard.advance(request, dt_s, arm.pose, is_retracting=self.state is State.RETRACTING):
            self.raise_fault(fault)

    def _react_to(self, fault: Fault) -> None:
        reaction = REACTIONS.get(fault.code, Reaction.HALT)
        event = Event.OVERLOAD if reaction is Reaction.HALT_AND_BACK_OUT else Event.ABORT
        if reaction is Reaction.HALT or self._gate is None or (self.mode, event) not in TRANSITIONS:
            self.raise_fault(fault)
            return
        if reaction is Reaction.HALT_AND_BACK_OUT:
            self._is_halt_pending = True
            self._starting_since_s = self.now_s
            self._gate.close()
        self.pending_fault = fault
        self._transition(event)
        self._replace_task(BackOutTask(self._path, self.sensors))

    def _transition(self, event: Event) -> None:
        """Follow the table. Entering the fault state latches the pending fault, and leaving a motion ends the task."""
        self.mode = TRANSITIONS[self.mode, event]
        self.state = STATE_BY_MODE[self.mode]
        if self.mode is Mode.FAULT and self.pending_fault:
            self.fault, self.pending_fault = self.pending_fault, None
            self.outcome = Outcome.FAULT
            self._is_halt_pending = True
        if self.state not in MOTION_STATES:
            self._replace_task(None)
            self._requested = ZERO_VELOCITY
            if self._gate:
                self._gate.close()

    def _replace_task(self, task: Task | None) -> None:
        if self.task and (status := self.task.get_status()):
            self._last_task_status = status._replace(phase=None)
        self.task = task

    def _apply_settings(self) -> None:
        """Apply the settings that hold for the whole of a task."""
        self._task_settings = self.following
        self.sensors.select_backend(self.following.backend_name)
        self._estimator.apply_settings(self.following, self.sensors.backend)

    def _require_arm(self) -> tuple[Gate, Guard, ArmReading]:
        if self._gate is None or self._guard is None or self.arm is None:
            # If the arm was never reached, the latched fault gives the cause, and this raises it.
            self.check_transition(Event.RETRACT)
            raise CommandRejectedError("no_arm", "this daemon has no arm")
        return self._gate, self._guard, self.arm
