"""The child process that stores an uploaded bundle and runs it once, so that a crash or hang harms nothing else."""

import os
import sys
import time
from pathlib import Path

import msgspec
import numpy as np

from thigmo.daemon.supervisor.loop_process import HANG_TIMEOUT_S
from thigmo.models.bundle import read_bundle
from thigmo.models.io.outputs import write_atomic
from thigmo.models.runner import load_perception
from thigmo.realtime.config.sensor import TACTILE_PX
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.perception import run_networks

_MAX_INFERENCE_S = HANG_TIMEOUT_S / 2
_MAX_ERROR_LENGTH = 2000


def store_and_check(directory: Path, descriptors: dict[str, int]) -> None:
    """Write the files that `descriptors` holds by name to `directory`. Raise if they are not a usable bundle."""
    directory.mkdir(mode=0o750, parents=True)
    for name, descriptor in descriptors.items():
        write_atomic(directory / name, os.pread(descriptor, os.fstat(descriptor).st_size, 0))
    networks = load_perception(read_bundle(directory))
    binary_values = np.array([0, 255], np.uint8)
    noise_image = np.random.default_rng(0).choice(binary_values, (TACTILE_PX, TACTILE_PX), p=[0.8, 0.2])
    started_s = time.process_time()
    touch = run_networks(networks, noise_image, True).touch
    inference_s = time.process_time() - started_s
    if inference_s > _MAX_INFERENCE_S:
        raise ThigmoError(f"the bundle takes {inference_s:.2f} s for a frame; the maximum is {_MAX_INFERENCE_S:g} s")
    if not np.isfinite(touch).all():
        raise ThigmoError("the bundle's networks give values that are not finite")


def main(directory: str) -> int:
    """Read the descriptors as JSON from stdin. On failure, print the cause and return 1."""
    os.nice(10)
    try:
        store_and_check(Path(directory), msgspec.json.decode(sys.stdin.buffer.read(), type=dict[str, int]))
    except (ThigmoError, OSError) as error:
        # The directory is deleted after a failure, so its path would only confuse the user.
        print(str(error).replace(directory, "(uploaded)")[:_MAX_ERROR_LENGTH])
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
