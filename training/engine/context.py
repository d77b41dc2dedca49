"""State that the stages of one training command share: seed, device, progress display, checkpoints and loss curves."""

import hashlib
import io
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from rich.progress import Progress, TaskID
from torch import Tensor

from thigmo.models.io.outputs import write_atomic
from thigmo.realtime.errors import ThigmoError

# A step number, and the mean of each loss since the previous point. Checkpoints can hold only plain tuples.
type CurvePoint = tuple[int, dict[str, float]]


class KeyedOptions(Protocol):
    """Training options that are part of a checkpoint's key."""

    def format_checkpoint_key(self) -> str:
        """Return the options as text. The format is stored: changing it orphans users' checkpoints."""


type CheckpointInput = int | str | dict[str, bytes] | np.ndarray | KeyedOptions | None


@dataclass
class TrainingContext:
    """One training run. `checkpoints` is a directory, and `resumed` becomes true once a checkpoint is loaded."""

    seed: int
    device: str
    progress: Progress
    checkpoints: Path
    curves: dict[str, list[CurvePoint]] = field(default_factory=dict)
    resumed: bool = False
    _input_hash: hashlib._Hash = field(default_factory=hashlib.sha256)

    def __post_init__(self) -> None:
        if self.device == "cuda" and not torch.cuda.is_available():
            raise ThigmoError("--device cuda needs an NVIDIA GPU and a CUDA build of torch; this torch finds none")
        self.extend_checkpoint_key(self.seed)

    def extend_checkpoint_key(self, *inputs: CheckpointInput) -> None:
        """Hash `inputs` into the checkpoints' file names, so that only a run with the same inputs resumes them."""
        for value in inputs:
            if isinstance(value, np.ndarray):
                self._input_hash.update(value.tobytes())
            elif value is None or isinstance(value, int | str | dict):
                self._input_hash.update(repr(value).encode())
            else:
                self._input_hash.update(value.format_checkpoint_key().encode())

    def make_rng(self, stream_name: str, step: int = 0) -> np.random.Generator:
        """Return a generator for the named random stream at `step`, and reseed torch from it.

        Both depend only on the seed, `stream_name` and `step`, so a resumed run samples as an uninterrupted one does.
        """
        rng = np.random.default_rng([self.seed, zlib.crc32(stream_name.encode()), step])
        torch.manual_seed(int(rng.integers(2**63)))
        return rng

    def to_tensor(self, values: NDArray[Any]) -> Tensor:
        """Copy `values` to the device, as float32 unless they are bytes."""
        return torch.from_numpy(values).to(self.device, None if values.dtype == np.uint8 else torch.float32)

    def start_progress_bar(self, stage: str, step_count: int) -> tuple[int, TaskID]:
        """Return the number of steps that the curve of `stage` already covers, and a progress bar that starts there."""
        completed_count, _ = self.curves[stage][-1] if self.curves[stage] else (0, {})
        description = f"{stage}, resumed at step {completed_count}" if completed_count else stage
        return completed_count, self.progress.add_task(description, total=step_count, completed=completed_count)

    def save(self, stage: str, state: dict[str, Any]) -> None:
        """Write `state` as the checkpoint of `stage`, atomically."""
        # torch reports a failed file write as a RuntimeError that names neither the path nor the cause.
        content = io.BytesIO()
        torch.save(state, content)
        write_atomic(self._get_checkpoint_path(stage), content.getvalue())

    def load(self, stage: str) -> dict[str, Any] | None:
        """Return the state in the checkpoint of `stage`, or None if there is no checkpoint."""
        path = self._get_checkpoint_path(stage)
        if not path.is_file():
            return None
        try:
            state: dict[str, Any] = torch.load(path, self.device, weights_only=True)
        except Exception as error:  # torch's errors have no narrower base class
            raise ThigmoError(f"the checkpoint {path} is damaged; delete it to train that stage again") from error
        self.resumed = True
        return state

    def _get_checkpoint_path(self, stage: str) -> Path:
        return self.checkpoints / f"{stage}-{self._input_hash.hexdigest()[:16]}.pt"
