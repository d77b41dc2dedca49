"""Reads a recording's messages in the order in which they were written."""

import struct
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec
import zstandard
from mcap import records
from mcap.exceptions import EndOfFile, McapError
from mcap.stream_reader import StreamReader

from thigmo.daemon.protocol.codec import Message
from thigmo.daemon.recording.writer import FORMAT_VERSION
from thigmo.realtime.errors import ThigmoError

_MAX_RECORD_BYTES = 64 * 2**20


def read_messages(path: Path, topics: Collection[str]) -> Iterator[tuple[str, Message]]:
    """Yield the topic and the content of each message of `topics` in the recording at `path`.

    A file that was truncated, as by a power cut, is read up to its end. Damage elsewhere raises `ThigmoError`.
    """
    version = None
    topics_by_channel: dict[int, str] = {}
    with path.open("rb") as file:
        try:
            for record in StreamReader(file, validate_crcs=True, record_size_limit=_MAX_RECORD_BYTES).records:
                if isinstance(record, records.Metadata) and record.name == "thigmo":
                    version = record.metadata.get("format_version")
                elif isinstance(record, records.Channel):
                    topics_by_channel[record.id] = record.topic
                elif isinstance(record, records.Message):
                    if version != FORMAT_VERSION:
                        break
                    if (topic := topics_by_channel.get(record.channel_id, "")) in topics:
                        yield topic, msgspec.json.decode(record.data)
        except (McapError, ValueError, struct.error, zstandard.ZstdError, msgspec.DecodeError) as error:
            is_truncated = isinstance(error, EndOfFile) or not file.read(1)
            if version and not is_truncated:
                raise ThigmoError(f"{path} is damaged: {error}") from error
    if version is None:
        raise ThigmoError(f"{path} is not a recording from thigmo")
    if version != FORMAT_VERSION:
        raise ThigmoError(f"{path} has the format_version {version}, and this thigmo reads {FORMAT_VERSION}")
