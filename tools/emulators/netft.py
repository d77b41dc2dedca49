"""Emulates an ATI Net F/T on loopback, with injectable faults. It uses pounds and inches, to test unit conversion."""

import asyncio
from contextlib import suppress
from typing import Any

from thigmo.daemon.devices.force import netft
from thigmo.realtime.types import Wrench

_COUNTS_PER_LBF = 160_000
_COUNTS_PER_LBF_IN = 40_000
_COUNTS_PER_N = _COUNTS_PER_LBF / 4.4482216152605
_COUNTS_PER_NM = _COUNTS_PER_LBF_IN / 0.1129848290276167
_AXIS_SCALES = (_COUNTS_PER_N,) * 3 + (_COUNTS_PER_NM,) * 3
# The device samples internally at a higher rate than it sends records.
_SAMPLES_PER_RECORD = 7


class NetFtEmulator(asyncio.DatagramProtocol):
    def __init__(self) -> None:
        self.settings = {
            "cfgcpf": str(_COUNTS_PER_LBF),
            "cfgcpt": str(_COUNTS_PER_LBF_IN),
            "scfgfu": "lbf",
            "scfgtu": "lbf-in",
            "comrdte": "Enabled",
        }
        self.range_n = 50.0
        # If nonzero, the status word of every record.
        self.status = 0
        # The status word beyond `range_n`. An Ethernet Axia sends 0xC0000000 or 0x88000000.
        self.overload_status = netft.SUMMARY_BIT | netft.SATURATION_BIT
        self.silent = False
        self.frozen = False
        # The number of upcoming requests to drop, as a lossy network would.
        self.ignored_request_count = 0
        # The address that requested the stream, if any.
        self.subscriber: Any = None
        self._transport: Any = None
        self._sequence_number = 0
        self._sample_counter = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def datagram_received(self, data: bytes, addr: Any) -> None:
        if self.ignored_request_count:
            self.ignored_request_count -= 1
        elif len(data) == netft.REQUEST.size:
            header, command, _ = netft.REQUEST.unpack(data)
            if header == netft.REQUEST_HEADER:
                self.subscriber = addr if command == netft.STREAM_COMMAND else None
                self._sequence_number = 0

    def send(self, wrench: Wrench) -> None:
        """Send one record of `wrench`, in N and N·m, to the subscriber."""
        if not self.frozen:
            self._sample_counter = (self._sample_counter + _SAMPLES_PER_RECORD) % 2**32
        if not self.subscriber or self.silent:
            return
        self._sequence_number += 1
        is_overloaded = max(abs(wrench.x_n), abs(wrench.y_n), abs(wrench.z_n)) > self.range_n
        status = self.status or (self.overload_status if is_overloaded else 0)
        clipped = (min(max(value, -self.range_n), self.range_n) for value in wrench)
        counts = (round(value * scale) for value, scale in zip(clipped, _AXIS_SCALES, strict=True))
        record = netft.RECORD.pack(self._sequence_number, self._sample_counter, status, *counts)
        self._transport.sendto(record, self.subscriber)

    async def serve_settings(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Reply to one HTTP request for the settings page."""
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            request = await reader.readuntil(b"\r\n\r\n")
            if request.startswith(f"GET {netft.SETTINGS_PATH} ".encode()):
                elements = "".join(f"<{name}>{value}</{name}>\n" for name, value in self.settings.items())
                writer.write(f'HTTP/1.0 200 OK\r\n\r\n<?xml version="1.0"?>\n<netft>\n{elements}</netft>'.encode())
            else:
                writer.write(b"HTTP/1.0 404 Not Found\r\n\r\n")
            await writer.drain()
        writer.close()

    def close(self) -> None:
        if self._transport:
            self._transport.close()
