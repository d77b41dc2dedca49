"""The table of commands, from which parsing, rate limiting, routing, dispatch, replay and the client take their rules.

A new command needs a row in `COMMANDS`, and the handler method that the row names.
"""

from enum import Enum, auto
from typing import NamedTuple

import msgspec

from thigmo.daemon.protocol.codec import Message
from thigmo.daemon.protocol.command_fields import (
    LoadFields,
    MoveFields,
    NoFields,
    RetractFields,
    SnapshotFields,
    TapFields,
    TaskFields,
    UploadFields,
    VelocityFields,
)
from thigmo.models.io.schema_validation import validate
from thigmo.realtime.config.constraints import StrictStruct
from thigmo.realtime.config.following import Following
from thigmo.realtime.errors import CommandRejectedError, ThigmoError

# The maximum number of requests that await a reply from the loop process, not counting stops.
MAX_PENDING_COMMANDS = 16
_ENVELOPE_KEYS = ("cmd", "id", "epoch")


class MergePolicy(Enum):
    """When a request shares the reply to an identical pending request, instead of going to the loop process itself."""

    NEVER = auto()
    # Only if no other command was forwarded in between, which preserves the order of effects.
    IF_CONSECUTIVE = auto()
    # For commands that have no effect.
    ALWAYS = auto()


class CommandSpec(msgspec.Struct, frozen=True, kw_only=True):
    """The definition of one command. Handlers are given by name, so that a client does not import them."""

    fields: type[StrictStruct] = NoFields
    # The method of `Supervisor` that handles the command. Without one, the command goes to the loop process.
    supervisor_handler: str | None = None
    # The method of `CommandDispatcher` that handles the command in the loop process.
    loop_handler: str | None = None
    # A motion must quote the epoch, and its reply has a motion ID.
    moves_arm: bool = False
    # The reply comes when the motion ends, instead of when it starts.
    replies_when_done: bool = False
    # The command is accepted whatever other fields it has, and however many commands are pending.
    is_never_rejected: bool = False
    # Fields that a request omits keep their current values, instead of taking their defaults.
    is_partial_update: bool = False
    # The result is a `LoopSettings`, which `status` reports from then on.
    changes_settings: bool = False
    # The handler reads files, so the loop process may miss ticks. Only one such command may be pending.
    loads_model: bool = False
    # After this command, `Client` fetches the epoch again before its next motion.
    clears_client_epoch: bool = False
    # `thigmo replay` executes the recorded command again.
    is_replayed: bool = False
    is_logged: bool = True
    merge_policy: MergePolicy = MergePolicy.NEVER
    # The weight in the per-client rate limit, relative to an ordinary command.
    cost: float = 1.0
    # How much longer than its own `timeout_s` a `Client` waits for the reply.
    extra_timeout_s: float = 0.0


COMMANDS: dict[str, CommandSpec] = {
    "status": CommandSpec(supervisor_handler="get_status", cost=0.05),
    "follow": CommandSpec(loop_handler="start_follow", moves_arm=True, is_replayed=True),
    "touch_off": CommandSpec(loop_handler="start_touch_off", moves_arm=True, is_replayed=True),
    "tap": CommandSpec(
        fields=TapFields,
        loop_handler="start_tap",
        moves_arm=True,
        replies_when_done=True,
        is_replayed=True,
        extra_timeout_s=180.0,
    ),
    "move": CommandSpec(fields=MoveFields, loop_handler="start_move", moves_arm=True, is_replayed=True),
    "velocity": CommandSpec(
        fields=VelocityFields, loop_handler="set_velocity", moves_arm=True, is_replayed=True, is_logged=False
    ),
    "retract": CommandSpec(fields=RetractFields, loop_handler="start_retract", moves_arm=True, is_replayed=True),
    "stop": CommandSpec(
        supervisor_handler="stop_arm",
        loop_handler="stop_arm",
        is_never_rejected=True,
        clears_client_epoch=True,
        is_replayed=True,
        merge_policy=MergePolicy.IF_CONSECUTIVE,
        cost=0.0,
    ),
    "reset": CommandSpec(
        supervisor_handler="reset_fault", loop_handler="reset_fault", clears_client_epoch=True, extra_timeout_s=30.0
    ),
    "set": CommandSpec(
        fields=Following, loop_handler="set_following", is_partial_update=True, changes_settings=True, is_replayed=True
    ),
    "load": CommandSpec(
        fields=LoadFields, loop_handler="load_model", changes_settings=True, loads_model=True, extra_timeout_s=30.0
    ),
    "upload": CommandSpec(fields=UploadFields, supervisor_handler="receive_upload", cost=0.05),
    "deploy": CommandSpec(
        supervisor_handler="start_deployment",
        loop_handler="load_deployed_bundle",
        changes_settings=True,
        loads_model=True,
        extra_timeout_s=150.0,
    ),
    "tare": CommandSpec(loop_handler="tare_force_sensor"),
    "relight": CommandSpec(loop_handler="reset_lighting", is_replayed=True),
    "snapshot": CommandSpec(
        fields=SnapshotFields,
        loop_handler="capture_snapshot",
        is_logged=False,
        merge_policy=MergePolicy.ALWAYS,
        cost=4.0,
    ),
    "contour": CommandSpec(supervisor_handler="get_contour", cost=20.0),
    "task": CommandSpec(fields=TaskFields, loop_handler="start_named_task", moves_arm=True, is_replayed=True),
}


class Command(NamedTuple):
    """A request whose `fields` have been validated against its spec."""

    name: str
    fields: Message
    epoch: str | None = None
    # A motion is rejected unless this is None or the ID of the latest motion.
    after_motion: int | None = None

    @property
    def spec(self) -> CommandSpec:
        return COMMANDS[self.name]


def parse_command(message: Message) -> Command:
    """Validate a decoded request. Raise `CommandRejectedError` (`unknown_command` or `bad_argument`) if invalid."""
    name = message.get("cmd")
    if not isinstance(name, str) or name not in COMMANDS:
        raise CommandRejectedError("unknown_command", f"cmd must be one of {', '.join(COMMANDS)}")
    spec = COMMANDS[name]
    if spec.is_never_rejected:
        return Command(name, {})

    provided = {key: value for key, value in message.items() if key not in _ENVELOPE_KEYS}
    after_motion = provided.pop("after_motion", None) if spec.moves_arm else None
    if after_motion is not None and type(after_motion) is not int:
        raise CommandRejectedError("bad_argument", f"{name}: after_motion must be an integer, the motion_id of a reply")
    try:
        fields = msgspec.structs.asdict(validate(provided, spec.fields))
    except ThigmoError as error:
        raise CommandRejectedError("bad_argument", f"{name}: {error}") from None
    if spec.is_partial_update:
        fields = {key: fields[key] for key in provided}
    epoch = message.get("epoch")
    return Command(name, fields, epoch if isinstance(epoch, str) else None, after_motion)
