"""Writes the daemon's messages to an MCAP file that is valid after every flush."""

import os
import struct
import time
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
from mcap.opcode import Opcode
from mcap.writer import MCAP0_MAGIC, Writer

from thigmo.daemon.protocol.codec import Message
from thigmo.daemon.protocol.messages import Topic
from thigmo.daemon.recording.preview_encoder import PREVIEWS, encode_preview_png
from thigmo.daemon.recording.schemas import SCHEMAS, CompressedImage, SequenceGap, Timestamp
from thigmo.models.io.outputs import Outputs, report_write_errors

FORMAT_VERSION = "1"
_FLUSH_PERIOD_S = 0.25
# A DataEnd record, a Footer record that points to no summary, and the closing magic bytes.
_PROVISIONAL_TRAILER = struct.pack("<BQIBQQQI", Opcode.DATA_END, 4, 0, Opcode.FOOTER, 20, 0, 0, 0) + MCAP0_MAGIC


class _TrailerStream:
    """A buffered stream whose every flush appends a trailer to the file, which the next flush overwrites."""

    def __init__(self, descriptor: int, path: Path) -> None:
        self._descriptor = descriptor
        self._path = path
        self._flushed_bytes = 0
        self._buffer = bytearray()

    def write(self, data: bytes) -> None:
        self._buffer += data

    def tell(self) -> int:
        return self._flushed_bytes + len(self._buffer)

    def flush(self, trailer: bytes = _PROVISIONAL_TRAILER) -> None:
        content = self._buffer + trailer
        written_bytes = 0
        with report_write_errors(self._path):
            try:
                while written_bytes < len(content):
                    offset = self._flushed_bytes + written_bytes
                    written_bytes += os.pwrite(self._descriptor, content[written_bytes:], offset)
            except OSError:
                # Restore the previous valid file. Even on a full disk, its trailer's space is still allocated.
                trailer_bytes = os.pwrite(self._descriptor, _PROVISIONAL_TRAILER, self._flushed_bytes)
                os.ftruncate(self._descriptor, self._flushed_bytes + trailer_bytes)
                raise
        self._flushed_bytes = self.tell()
        self._buffer = bytearray()


class RecordingWriter:
    """`written_counts` and `dropped_counts` count messages by topic. A drop is detected as a gap in `seq`."""

    def __init__(self, path: Path, outputs: Outputs | None = None) -> None:
        """Create the file at `path`. An existing one is replaced only if `outputs` allows it."""
        self._file = (outputs or Outputs("record")).create_log(path)
        self._stream = _TrailerStream(self._file.fileno(), path)
        self._writer: Any = Writer(self._stream)  # type: ignore[arg-type]
        self._writer.start(library="thigmo")
        self._writer.add_metadata("thigmo", {"format_version": FORMAT_VERSION})
        self._channel_ids: dict[str, int] = {}
        self.written_counts: Counter[str] = Counter()
        # Only these topics have a message for every sequence number.
        self.dropped_counts: Counter[str] = Counter({Topic.TICK.value: 0, Topic.INPUT.value: 0})
        self._last_seqs: dict[str, int] = {}
        self._last_setup: Message | None = None
        self._last_flush_s = 0.0
        self.flush()

    def add(self, topic: str, message: Message, time_s: float) -> None:
        """Append `message` of the wire's `topic` at the Unix time `time_s`. An unchanged `setup` is skipped."""
        if topic == Topic.PREVIEW:
            self._write_previews(message, time_s)
        elif topic == Topic.SETUP and message != self._last_setup:
            self._last_setup = message
            self._write_message(topic, message, time_s)
        elif topic in self.dropped_counts:
            self._write_gap(topic, message["seq"], time_s)
            self._write_message(topic, message, time_s)

    def count_dropped(self, topic: str) -> None:
        """Count a message of `topic` that was received too late to be written."""
        if topic in self.dropped_counts:
            self.dropped_counts[topic] += 1

    def flush(self) -> None:
        """Write to disk, unless that was done in the last 0.25 s. A SIGKILL loses the messages added since."""
        if time.monotonic() > self._last_flush_s + _FLUSH_PERIOD_S:
            self._last_flush_s = time.monotonic()
            self._writer.flush()

    def close(self) -> None:
        """Write the drop counts and MCAP's summary, and close the file."""
        with self._file:
            self._writer.add_metadata("dropped", {topic: str(count) for topic, count in self.dropped_counts.items()})
            self._writer.finish()
            self._stream.flush(trailer=b"")
            self._file.truncate(self._stream.tell())

    def _write_previews(self, preview: Message, time_s: float) -> None:
        timestamp = Timestamp(int(time_s), int(time_s % 1 * 1e9))
        for name in PREVIEWS:
            if png := encode_preview_png(name, preview[name]):
                self._write_message(name, CompressedImage(timestamp, "sensor", png, "png"), time_s)

    def _write_gap(self, topic: str, seq: int, time_s: float) -> None:
        """Record the messages of `topic` that are missing before `seq`, if any."""
        expected_seq = self._last_seqs.get(topic, seq - 1) + 1
        if seq < expected_seq:
            expected_seq = 0  # The loop process has restarted.
        if seq > expected_seq:
            self.dropped_counts[topic] += seq - expected_seq
            self._write_message("gap", SequenceGap(first=expected_seq, last=seq - 1, topic=f"/{topic}"), time_s)
        self._last_seqs[topic] = seq

    def _write_message(self, name: str, message: Message | msgspec.Struct, time_s: float) -> None:
        if name not in self._channel_ids:
            schema_name, schema = SCHEMAS[f"/{name}"]
            schema_id = self._writer.register_schema(schema_name, "jsonschema", msgspec.json.encode(schema))
            self._channel_ids[name] = self._writer.register_channel(f"/{name}", "json", schema_id)
        time_ns = int(time_s * 1e9)
        self._writer.add_message(
            channel_id=self._channel_ids[name],
            log_time=time_ns,
            data=msgspec.json.encode(message),
            publish_time=time_ns,
            sequence=self.written_counts[name],
        )
        self.written_counts[name] += 1
