"""Which clients may move the arm: the epoch, the motion ID, and what an interruption does to each."""

from collections import deque

from thigmo.daemon.protocol.commands import Command
from thigmo.daemon.protocol.epoch import generate_epoch
from thigmo.daemon.protocol.replies import MotionIdentity
from thigmo.realtime.errors import CommandRejectedError

# Every `thigmo ctl` call is a new client, so the history is bounded.
_MAX_CLIENT_COUNT = 1024
_MAX_EPOCH_COUNT = 64


class MotionOwnership:
    """A stop, a fault, or a retract that follows another client's motion renews the epoch, which cancels every job.

    A retract cancels a job between two of its motions too. It never locks out the client that sent it.
    """

    def __init__(self) -> None:
        self.epoch = generate_epoch()
        self.motion_id = 0
        self.motion_command: str | None = None
        # The client that started the latest motion of this epoch.
        self._owner: bytes | None = None
        # Clients that have started any motion but a retract since the last stop or fault.
        self._job_clients: deque[bytes] = deque(maxlen=_MAX_CLIENT_COUNT)
        # Epochs that retracts have ended since the last stop or fault, and the sender of the latest such retract.
        self._retracted_epochs: deque[str] = deque(maxlen=_MAX_EPOCH_COUNT)
        self._interrupting_client: bytes | None = None

    def get_identity(self) -> MotionIdentity:
        """Return the epoch and the latest motion's ID and command name."""
        return MotionIdentity(self.epoch, self.motion_id, self.motion_command)

    def renew_epoch(self) -> None:
        """Invalidate every earlier epoch for every client, after a stop or a fault."""
        self.epoch = generate_epoch()
        self._owner = None
        self._interrupting_client = None
        self._job_clients.clear()
        self._retracted_epochs.clear()

    def authorize_motion(self, command: Command, client_id: bytes) -> None:
        """Raise `stale_epoch` unless the socket with the identity `client_id` may start the motion `command`."""
        if command.epoch in self._retracted_epochs:
            is_operator_retract = command.name == "retract" and client_id not in self._job_clients
            if client_id != self._interrupting_client and not is_operator_retract:
                raise CommandRejectedError("stale_epoch", "another client's retract cancelled this client's job")
        elif command.epoch != self.epoch:
            raise CommandRejectedError(
                "stale_epoch",
                "quote the epoch from status; a start, a stop, a fault or another client's retract renews it",
            )
        if command.after_motion not in (None, self.motion_id):
            raise CommandRejectedError(
                "stale_epoch",
                f"another client's {self.motion_command} cancelled this client's job: "
                f"after_motion is {command.after_motion}, and motion_id is {self.motion_id}",
            )

    def register_motion(self, name: str, client_id: bytes, is_renewal: bool) -> None:
        """Record that `client_id` started the motion `name`. A velocity that `is_renewal` of a jog keeps its ID."""
        if is_renewal:
            return
        self.motion_id += 1
        self.motion_command = name
        if name == "retract" and self._owner not in (None, client_id):
            self._retracted_epochs.append(self.epoch)
            self.epoch = generate_epoch()
            self._interrupting_client = client_id
        self._owner = client_id
        if name != "retract" and client_id not in self._job_clients:
            self._job_clients.append(client_id)
