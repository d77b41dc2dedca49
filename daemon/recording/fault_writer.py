"""The child process that writes the flight recorder's messages to a recording, and deletes the oldest recordings."""

import os
import sys
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import msgpack

from thigmo.daemon.recording.writer import RecordingWriter

MAX_FILES = 20
MAX_BYTES = 100 * 2**20


def save(directory: Path, fault_code: str, messages: Iterable[tuple[float, str, bytes]]) -> Path:
    """Write `messages`, each a Unix time, a topic and a msgpack payload, to a new file in `directory`. Return its path.

    Older recordings are deleted, to keep the directory within `MAX_FILES` and `MAX_BYTES`.
    """
    directory.mkdir(mode=0o750, parents=True, exist_ok=True)
    now_s = time.time()
    timestamp = f"{time.strftime('%Y-%m-%dT%H%M%S', time.gmtime(now_s))}.{int(now_s % 1 * 1e3):03}Z"
    path = directory / f"{timestamp}-{fault_code}.mcap"
    with closing(RecordingWriter(path)) as recording:
        for time_s, topic, payload in messages:
            recording.add(topic, msgpack.unpackb(payload), time_s)
    _delete_old_recordings(path)
    return path


def _delete_old_recordings(latest_path: Path) -> None:
    older_paths = sorted(set(latest_path.parent.glob("*Z-*.mcap")) - {latest_path}, reverse=True)
    total_bytes = latest_path.stat().st_size
    for file_count, path in enumerate(older_paths, start=2):
        total_bytes += path.stat().st_size
        if file_count > MAX_FILES or total_bytes > MAX_BYTES:
            path.unlink()


if __name__ == "__main__":
    os.nice(10)
    try:
        print(save(Path(sys.argv[1]), sys.argv[2], list(msgpack.Unpacker(sys.stdin.buffer))))
    except OSError as error:
        print(error)
        sys.exit(1)
