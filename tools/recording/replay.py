"""Run a recording's inputs and commands through the control loop again, and compare the commands to the arm."""

import math
from collections import OrderedDict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from thigmo.daemon.config.calibration import ReferenceEdge
from thigmo.daemon.config.schema import Config, ForceConfig
from thigmo.daemon.loop.command_dispatcher import CommandDispatcher
from thigmo.daemon.protocol.arrays import decode_array
from thigmo.daemon.protocol.codec import Message
from thigmo.daemon.protocol.commands import COMMANDS, Command
from thigmo.daemon.protocol.states import is_at_rest
from thigmo.daemon.recording.reader import read_messages
from thigmo.models.bundle import SHIPPED, read_bundle
from thigmo.models.io.files import compute_checksum
from thigmo.models.io.schema_validation import validate
from thigmo.models.pca import SHIPPED_PCA
from thigmo.realtime.array_types import Float64Array
from thigmo.realtime.config.following import Following
from thigmo.realtime.config.sensor import TACTILE_PX
from thigmo.realtime.config.setup import Setup
from thigmo.realtime.control_loop import ControlLoop
from thigmo.realtime.errors import CommandRejectedError, ThigmoError
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.safety.guard import GUARD_VERSION
from thigmo.realtime.state_machine import MOTION_STATES, State
from thigmo.realtime.tick import LoopState, TickInputs, TickResult
from thigmo.realtime.types import ZERO_VELOCITY, ArmReading, ForceReading, Frame, FrameSummary, Pose, Velocity, Wrench

# In mm/s or degrees per second. The networks' outputs differ in their last digits on another processor.
VELOCITY_TOLERANCE = 0.01
# The keys of the `setup` message that change while the loop runs. The replay reproduces those changes itself.
_VARIABLE_SETUP_KEYS = ("following", "depth_offset_mm", "unverified_reference_z_mm")
_MAX_UNPAIRED_COUNT = 5000
_MAX_LISTED_COUNT = 20
COLUMNS = (
    "seq",
    "time",
    "moving",
    *(f"{source}_{axis}" for source in ("recorded", "replayed") for axis in Velocity._fields),
    "applied_difference",
    "y_difference_mm",
    "rz_difference_deg",
)


class TickComparison(NamedTuple):
    """One tick, as recorded and as replayed. The pose differences are NaN unless both show an edge."""

    seq: int
    time: float
    is_moving: bool
    recorded_request: Velocity
    replayed_request: Velocity
    applied_difference: float
    y_difference_mm: float
    rz_difference_deg: float

    @property
    def velocity_difference(self) -> float:
        """The greater of the differences before and after the gate."""
        return float(np.maximum(math.dist(self.recorded_request, self.replayed_request), self.applied_difference))

    def to_row(self) -> tuple[float, ...]:
        """Return the values of `COLUMNS`."""
        requests = (*self.recorded_request, *self.replayed_request)
        differences = (self.applied_difference, self.y_difference_mm, self.rz_difference_deg)
        return self.seq, self.time, self.is_moving, *requests, *differences


class ReplayVerifier:
    """Replays ticks on a loop built from the `setup` message. The other parameters are those of `replay`.

    The recorded arm cannot respond to a different command, so after each tick the setpoint is restored to the recorded
    one. After a gap or a divergence, the comparison resumes when the recording is next at rest.
    """

    # `_restart` sets these.
    _setup: Message
    _control_loop: ControlLoop
    _dispatcher: CommandDispatcher
    _is_synchronized: bool

    def __init__(self, setup: Message, bundle: Path | None, overrides: Message, plugins: Collection[str]) -> None:
        self.comparisons: list[TickComparison] = []
        self.gaps: list[Message] = []
        self.divergences: list[Message] = []
        self.tick_count = 0
        self.uncompared_count = 0
        self._bundle = bundle
        self._overrides = overrides
        self._plugins = {*plugins, *(name for name in overrides.values() if isinstance(name, str) and ":" in name)}
        self._previous_seq: int | None = None
        self._frame: Frame | None = None
        self._restart(setup)

    def on_setup(self, setup: Message) -> None:
        """Restart the loop if `setup` differs from the previous one in anything that no command can change."""
        if any(value != self._setup[key] for key, value in setup.items() if key not in _VARIABLE_SETUP_KEYS):
            self._restart(setup)

    def replay_tick(self, recorded_input: Message, recorded_tick: Message) -> None:
        """Execute the commands and the step in `recorded_input`, and compare the result with `recorded_tick`."""
        control_loop, seq = self._control_loop, recorded_input["seq"]
        if self._previous_seq is not None and seq != self._previous_seq + 1:
            self.gaps.append({"after_tick": self._previous_seq, "before_tick": seq, "time": recorded_tick["time"]})
            self._is_synchronized = False
        self._previous_seq = seq
        self.tick_count += 1
        was_moving = control_loop.state in MOTION_STATES
        rejection = self._execute_commands(recorded_input) if self._is_synchronized else None
        result = control_loop.step(recorded_input["now_s"], self._decode_inputs(recorded_input))

        recorded_state = recorded_tick["state"]
        is_recorded_at_rest = is_at_rest(recorded_state)
        involves_motion = was_moving or rejection or not is_recorded_at_rest
        if self._is_synchronized and involves_motion and result.state.label != recorded_state:
            cause = rejection or (result.fault.message if result.fault else None)
            self.divergences.append(
                {"tick": seq, "recorded": recorded_state, "replayed": result.state.label, "cause": cause}
            )
            self._is_synchronized = False
        if self._is_synchronized:
            self._compare(result, recorded_tick)
        elif not is_recorded_at_rest:
            self.uncompared_count += 1
        if is_recorded_at_rest or not self._is_synchronized:
            if result.state is not State.IDLE:
                control_loop.stop()
                control_loop.reset()
            self._is_synchronized = is_recorded_at_rest and self._frame is not None

    def _restart(self, setup: Message) -> None:
        self._setup = setup
        self._frame = None
        self._is_synchronized = False
        guard_version = setup.get("guard_version", 1)
        if guard_version > GUARD_VERSION:
            raise ThigmoError(
                f"the recording has guard_version {guard_version}; this thigmo knows 1 to {GUARD_VERSION}"
            )
        loop_setup = validate(setup["setup"], Setup) if setup["setup"] else None
        following = self._decode_following(setup["following"])
        control_loop = self._control_loop = ControlLoop(loop_setup, following, self._plugins, guard_version)
        if (reference_z_mm := setup.get("unverified_reference_z_mm")) is not None:
            control_loop.sensors.restart_reference_check(reference_z_mm)
        pca_path = _find_pca_model(setup)
        config = Config(bundle=self._find_bundle(setup), pca=pca_path, force=ForceConfig("recorded"))
        reference_edge = validate(setup["reference_edge"], ReferenceEdge) if setup["reference_edge"] else None
        self._dispatcher = CommandDispatcher(control_loop, config, reference_edge)
        models = self._dispatcher.models
        if setup["bundle_sha256"] and (failure := models.failures.get("bundle")):
            raise ThigmoError(failure)
        if pca_path and (failure := models.problems["pca"]):
            raise ThigmoError(failure)
        control_loop.sensors.set_depth_offset(setup["depth_offset_mm"])

    def _compare(self, result: TickResult, recorded_tick: Message) -> None:
        recorded_applied = Velocity(**recorded_tick["applied"] or {})
        y_difference_mm = rz_difference_deg = math.nan
        if (touch := result.sensors.touch) and touch.has_edge and recorded_tick["y_mm"] is not None:
            y_difference_mm = touch.y_mm - recorded_tick["y_mm"]
            rz_difference_deg = wrap_deg(touch.rz_deg - recorded_tick["rz_deg"])
        comparison = TickComparison(
            seq=recorded_tick["seq"],
            time=recorded_tick["time"],
            is_moving=recorded_tick["setpoint"] is not None,
            recorded_request=Velocity(**recorded_tick["requested"]),
            replayed_request=result.requested,
            applied_difference=math.dist(result.applied or ZERO_VELOCITY, recorded_applied),
            y_difference_mm=y_difference_mm,
            rz_difference_deg=rz_difference_deg,
        )
        self.comparisons.append(comparison)
        if comparison.is_moving:
            self._control_loop.restore_setpoint(Pose(**recorded_tick["setpoint"]), recorded_applied)

    def _execute_commands(self, recorded_input: Message) -> str | None:
        """Return the error message if the replay rejects a command that the daemon executed, and otherwise None."""
        control_loop, dispatcher = self._control_loop, self._dispatcher
        if (saved := recorded_input["before"]) and control_loop.state is State.IDLE:
            # A touch-off's offset belongs to the recorded bundle, and not to one that replaces it.
            depth_offset_mm = control_loop.sensors.depth_offset_mm if self._bundle else saved["depth_offset_mm"]
            force_offset = saved["tare"] and Wrench(*saved["tare"])
            control_loop.restore_state(
                LoopState(self._decode_following(saved["following"]), depth_offset_mm, force_offset)
            )
        for command in recorded_input["commands"]:
            if command["name"] not in COMMANDS or not COMMANDS[command["name"]].is_replayed:
                continue
            try:
                dispatcher.dispatch(
                    Command(command["name"], command["fields"], dispatcher.epoch), command["client"].encode()
                )
                control_loop.update_settings(replace(control_loop.following, **self._overrides))
            except CommandRejectedError as error:
                return str(error)
        return None

    def _decode_inputs(self, recorded_input: Message) -> TickInputs:
        if recorded_input["new_frame"]:
            self._frame = _decode_frame(recorded_input)
        arm, force = recorded_input["arm"], recorded_input["force"]
        return TickInputs(
            frame=self._frame,
            arm=_decode_arm_reading(arm) if arm else None,
            heartbeat_s=recorded_input["heartbeat_s"],
            overrun_s=recorded_input["overrun_s"],
            force=_decode_force_reading(force) if force else None,
        )

    def _decode_following(self, recorded: Message) -> Following:
        following = validate(recorded | self._overrides, Following)
        for name in (following.controller, following.backend):
            # An import executes code, so a file must not be able to cause one.
            if ":" in name and name not in self._plugins:
                raise ThigmoError(f"the recording uses the class {name}; if you trust it, pass --plugin {name}")
        return following

    def _find_bundle(self, setup: Message) -> str | None:
        if self._bundle:
            preprocessing = read_bundle(self._bundle).manifest.preprocessing
            if setup["view"] not in (None, msgspec.json.decode(msgspec.json.encode(preprocessing))):
                raise ThigmoError(
                    f"{self._bundle} crops or thresholds differently from the recording's bundle, "
                    "and a recording stores no raw frames"
                )
            return str(self._bundle)
        if setup["bundle_sha256"] is None:
            return None
        for directory in (SHIPPED, Path(setup["bundle"])):
            if (directory / "manifest.json").is_file() and read_bundle(directory).checksum == setup["bundle_sha256"]:
                return str(directory)
        raise ThigmoError(f"the recording's bundle is no longer at {setup['bundle']}; name it with --bundle")


def replay(
    recording: Path, bundle: Path | None, overrides: Message, plugins: Collection[str] = ()
) -> tuple[Message, Float64Array]:
    """Replay the MCAP file `recording`. Return a summary, and a row of `COLUMNS` for each tick that was compared.

    `bundle` replaces the recording's, and `overrides` replaces fields of its `Following`. `plugins` are the class paths
    of the controllers, back ends and tasks that may be imported, in addition to any in `overrides`.
    """
    setup = next((message for _, message in read_messages(recording, {"/setup"})), None)
    if setup is None:
        raise ThigmoError(f"{recording} is too short to replay; the daemon publishes its set-up once a second")
    try:
        verifier = ReplayVerifier(setup, bundle, overrides, plugins)
        for recorded_input, recorded_tick in _pair_messages(recording, verifier):
            verifier.replay_tick(recorded_input, recorded_tick)
    except (KeyError, TypeError, ValueError) as error:
        raise ThigmoError(f"{recording} is damaged: {error!r}") from error
    rows = np.array([comparison.to_row() for comparison in verifier.comparisons], float)
    return _summarize(verifier), rows.reshape(-1, len(COLUMNS))


def _summarize(verifier: ReplayVerifier) -> Message:
    moving = [tick for tick in verifier.comparisons if tick.is_moving]
    differences = [tick.velocity_difference for tick in moving]
    different_seqs = [
        tick.seq for tick, difference in zip(moving, differences, strict=True) if difference > VELOCITY_TOLERANCE
    ]
    velocity_difference = {"mean": float(np.mean(differences)), "worst": float(np.max(differences))} if moving else None
    pose_difference = None
    if with_edge := [tick for tick in verifier.comparisons if not math.isnan(tick.rz_difference_deg)]:
        pose_difference = {
            "y_mm": float(np.mean([abs(tick.y_difference_mm) for tick in with_edge])),
            "rz_deg": float(np.mean([abs(tick.rz_difference_deg) for tick in with_edge])),
        }
    has_evidence = moving or verifier.divergences
    return {
        "same": not (different_seqs or verifier.divergences) if has_evidence else None,
        "ticks": verifier.tick_count,
        "commands_compared": len(moving),
        "commands_different": len(different_seqs),
        "commands_not_compared": verifier.uncompared_count,
        "first_different_tick": different_seqs[0] if different_seqs else None,
        "velocity_difference": velocity_difference,
        "mean_pose_difference": pose_difference,
        "gaps": verifier.gaps[:_MAX_LISTED_COUNT],
        "gap_count": len(verifier.gaps),
        "divergences": verifier.divergences[:_MAX_LISTED_COUNT],
    }


def _pair_messages(recording: Path, verifier: ReplayVerifier) -> Iterator[tuple[Message, Message]]:
    """Yield each tick's `input` and `tick` messages. They come by different sockets, so either may be late or lost."""
    unpaired: dict[str, OrderedDict[int, Message]] = {"/input": OrderedDict(), "/tick": OrderedDict()}
    for topic, message in read_messages(recording, {"/setup", *unpaired}):
        if topic == "/setup":
            verifier.on_setup(message)
            continue
        seq = message["seq"]
        unpaired[topic][seq] = message
        if all(seq in messages for messages in unpaired.values()):
            yield unpaired["/input"].pop(seq), unpaired["/tick"].pop(seq)
        elif len(unpaired[topic]) > _MAX_UNPAIRED_COUNT:
            unpaired[topic].popitem(last=False)


def _find_pca_model(setup: Message) -> str | None:
    path: str | None = str(SHIPPED_PCA) if setup["pca_sha256"] == compute_checksum(SHIPPED_PCA) else setup["pca"]
    if path and not (Path(path).is_file() and compute_checksum(Path(path)) == setup["pca_sha256"]):
        raise ThigmoError(f"the recording's PCA model is no longer at {path}")
    return path


def _decode_frame(recorded_input: Message) -> Frame:
    """Return a frame whose pixels are the binarised image, which the networks read as they would the raw one."""
    pixels = _decode_optional_array(recorded_input["tactile"])
    summary = None
    if recorded := recorded_input["glance"]:
        # The raw-image checks have an image of their own only if their preprocessing differs from the networks'.
        tactile = pixels if recorded["tactile"] is None else decode_array(recorded["tactile"])
        summary = FrameSummary(
            tuple(recorded["size_px"]), recorded["fingerprint"], decode_array(recorded["shades"]), tactile
        )
        pixels = tactile if pixels is None else pixels
    if pixels is None:
        pixels = np.zeros((TACTILE_PX, TACTILE_PX), np.uint8)
    seq, captured_s = recorded_input["frame"], recorded_input["captured_s"]
    return Frame(seq, captured_s, pixels, delay_s=recorded_input["delay_s"], recorded=summary)


def _decode_optional_array(encoded: Message | None) -> Any:
    return None if encoded is None else decode_array(encoded)


def _decode_arm_reading(arm: Message) -> ArmReading:
    # JSON has no NaN or infinity, and stores null for them.
    pose = Pose(**{axis: math.nan if value is None else value for axis, value in arm["pose"].items()})
    return ArmReading(arm["time_s"], pose, arm["moving"], arm["problem"])


def _decode_force_reading(force: Message) -> ForceReading:
    wrench = Wrench(*force["wrench"]) if force["wrench"] else None
    return ForceReading(force["time_s"] or -math.inf, wrench, force["saturated"], force["problem"])
