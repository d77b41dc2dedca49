"""Records a running daemon, and exports a recording's ticks as CSV."""

import csv
import io
import time
from collections.abc import Callable
from contextlib import closing
from functools import reduce
from pathlib import Path
from typing import Any

import msgpack
import zmq

from thigmo.daemon.client import Client
from thigmo.daemon.protocol.codec import Message
from thigmo.daemon.recording.reader import read_messages
from thigmo.daemon.recording.schemas import TICK, list_leaf_paths
from thigmo.daemon.recording.writer import RecordingWriter
from thigmo.models.io.csv_table import format_csv_cell
from thigmo.models.io.outputs import Outputs
from thigmo.realtime.errors import ThigmoError

# Waking for each message would cost more than writing it.
_BATCH_PERIOD_S = 0.02
# The longest time spent on one socket before the deadline is checked, for when messages arrive faster than they are
# written. Ticks get more time than images.
_TICK_SLICE_S = 0.1
_IMAGE_SLICE_S = 0.02
# The list `pins.components` is exported as this many columns.
_COMPONENT_COUNT = 8


def record(
    client: Client, output_path: Path, outputs: Outputs, duration_s: float, should_continue: Callable[[], bool]
) -> Message:
    """Record to `output_path` for `duration_s`, or until `should_continue` returns False, and return a summary.

    Recording continues through a restart of the daemon at the same endpoint.
    """
    with (
        client.subscribe("telemetry") as ticks,
        client.subscribe("images") as images,
        closing(RecordingWriter(output_path, outputs)) as recording,
    ):

        def add_message(topic: str, payload: bytes) -> None:
            message = msgpack.unpackb(payload)
            recording.add(topic, message, message.get("time") or time.time())

        started_s = time.monotonic()
        is_drained = True
        while should_continue() and time.monotonic() - started_s < duration_s:
            if is_drained:
                time.sleep(_BATCH_PERIOD_S)
            _drain_socket(images, _IMAGE_SLICE_S, add_message)
            is_drained = _drain_socket(ticks, _TICK_SLICE_S, add_message)
            recording.flush()
        if not is_drained:
            _drain_socket(ticks, _TICK_SLICE_S, lambda topic, _: recording.count_dropped(topic))
    return {
        "recording": str(output_path),
        "seconds": time.monotonic() - started_s,
        "ticks": recording.written_counts["tick"],
        "dropped": dict(recording.dropped_counts),
        "mb": output_path.stat().st_size / 1e6,
    }


def _drain_socket(socket: zmq.Socket[bytes], timeout_s: float, handle: Callable[[str, bytes], None]) -> bool:
    """Pass each queued message's topic and payload to `handle`. Return whether the queue emptied within `timeout_s`."""
    deadline_s = time.monotonic() + timeout_s
    while socket.poll(0):
        if time.monotonic() > deadline_s:
            return False
        topic, payload = socket.recv_multipart(zmq.NOBLOCK)
        handle(topic.decode(), payload)
    return True


def _get_field(node: Any, key: str) -> Any:
    return node.get(key) if node else None


def export_ticks(recording: Path, output_path: Path, outputs: Outputs) -> int:
    """Write a CSV row for each tick of `recording`, with columns such as `robot.x_mm`. Return the row count."""
    paths = [path for path in list_leaf_paths(TICK) if path != ("pins", "components")]
    if not recording.is_file():
        raise ThigmoError(f"{recording} is not a file")
    row_count = 0
    with outputs.open(output_path) as file, io.TextIOWrapper(file, "utf-8", newline="") as text:
        table = csv.writer(text, lineterminator="\n")
        table.writerow([*map(".".join, paths), *(f"pins.pc{index + 1}" for index in range(_COMPONENT_COUNT))])
        for _, tick in read_messages(recording, {"/tick"}):
            values = (reduce(_get_field, path, tick) for path in paths)
            cells = [format_csv_cell(value) if isinstance(value, str) else value for value in values]
            components = (_get_field(tick.get("pins"), "components") or [])[:_COMPONENT_COUNT]
            padding = [None] * (_COMPONENT_COUNT - len(components))
            table.writerow([*cells, *components, *padding])
            row_count += 1
    return row_count
