"""Driver for the ATI Net F/T and Ethernet Axia: settings over HTTP, and readings over UDP in ATI's RDT protocol."""

import http.client
import math
import re
import socket
import struct
import time
from contextlib import closing, suppress
from xml.etree import ElementTree

from thigmo.daemon.config.schema import ForceConfig
from thigmo.daemon.devices.drivers import DeviceError, ForceDriver
from thigmo.realtime.types import ForceReading, Wrench

SETTINGS_PATH = "/netftapi2.xml"
# Header, command and sample count (0 for no limit).
REQUEST = struct.Struct(">HHI")
# RDT sequence number, sample counter, status word, and the counts of the six axes.
RECORD = struct.Struct(">3I6i")
REQUEST_HEADER = 0x1234
STOP_COMMAND = 0
STREAM_COMMAND = 2

SATURATION_BIT = 1 << 17
# Set together with any other status bit.
SUMMARY_BIT = 1 << 31
# On overload a Net F/T sets bit 17, and an Ethernet Axia bit 30 or 27.
_OVERLOAD_BITS = SATURATION_BIT | 1 << 30 | 1 << 27
# Bit 16: a threshold configured on the device was exceeded. Bit 3: an Axia is busy. The reading is still valid.
_INFORMATIONAL_BITS = 1 << 16 | 1 << 3

_POUND_N = 4.4482216152605
_KILOGRAM_N = 9.80665
_INCH_M = 0.0254
_FORCE_UNITS_N = {
    "n": 1.0,
    "kn": 1e3,
    "lbf": _POUND_N,
    "klbf": 1e3 * _POUND_N,
    "kgf": _KILOGRAM_N,
    "gf": _KILOGRAM_N / 1e3,
}
_LENGTH_UNITS_M = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": _INCH_M, "ft": 12 * _INCH_M}
_TORQUE_UNITS_NM = {
    force_unit + length_unit: force_n * length_m
    for force_unit, force_n in _FORCE_UNITS_N.items()
    for length_unit, length_m in _LENGTH_UNITS_M.items()
}

_MAX_SETTINGS_BYTES = 2**16
_HTTP_TIMEOUT_S = 2.0
_REQUEST_INTERVAL_S = 0.1
# A longer silence causes a reconnection, which rereads the units in case the device was reconfigured.
_SILENCE_TIMEOUT_S = 1.0
# 0.5 s at the device's highest rate, which exceeds the socket's buffer. It only bounds the work during a flood.
_MAX_RECORDS_PER_READ = 4096
# A full socket drops the latest records, so those read after a longer interval than this may all be stale.
_MAX_READ_INTERVAL_S = 0.1


class NetFt(ForceDriver):
    device_name = "Net F/T"

    def __init__(self, config: ForceConfig) -> None:
        self._address = config.address
        self._scales = _compute_scales(_fetch_settings(config))
        self._last_sample_counter: int | None = None
        self._last_read_s = -math.inf
        self._last_received_s = time.monotonic()
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        try:
            self._socket.connect((config.address, config.rdt_port))
            self._socket.setblocking(False)
            self._send_command(STREAM_COMMAND)
        except BaseException:
            self._socket.close()
            raise

    def read(self, now_s: float) -> ForceReading | None:
        """Return the mean of the records received since the last call, or None if there are no fresh ones."""
        counts, statuses = self._drain_records()
        is_fresh = now_s - self._last_read_s <= _MAX_READ_INTERVAL_S
        self._last_read_s = now_s
        if not counts:
            return None
        self._last_received_s = now_s
        if error_statuses := [status for status in statuses if _is_error(status)]:
            if any(status & _OVERLOAD_BITS for status in error_statuses):
                return ForceReading(now_s, None, saturated=True)
            message = f"the Net F/T at {self._address} reports the status {max(error_statuses):#010x}"
            return ForceReading(now_s, None, problem=message)
        if not is_fresh:
            return None
        totals = map(sum, zip(*counts, strict=True))
        means = (total * scale / len(counts) for total, scale in zip(totals, self._scales, strict=True))
        return ForceReading(now_s, Wrench(*means))

    def poll(self) -> None:
        """Repeat the stream request while no records arrive, since RDT acknowledges no request."""
        time.sleep(_REQUEST_INTERVAL_S)
        silence_s = time.monotonic() - self._last_received_s
        if silence_s >= _SILENCE_TIMEOUT_S:
            raise DeviceError(
                f"it has sent no readings for {_SILENCE_TIMEOUT_S:g} s; "
                "check its cable, and that no other program has requested its stream"
            )
        if silence_s >= _REQUEST_INTERVAL_S:
            self._send_command(STREAM_COMMAND)

    def close(self) -> None:
        with self._socket, suppress(OSError):
            self._send_command(STOP_COMMAND)

    def _send_command(self, command: int) -> None:
        self._socket.send(REQUEST.pack(REQUEST_HEADER, command, 0))

    def _drain_records(self) -> tuple[list[list[int]], set[int]]:
        """Return the axis counts of each new record in the socket, and their distinct status words."""
        counts = []
        statuses = set()
        with suppress(OSError):
            for _ in range(_MAX_RECORDS_PER_READ):
                datagram = self._socket.recv(2 * RECORD.size)
                if len(datagram) != RECORD.size:
                    continue
                _, sample_counter, status, *axis_counts = RECORD.unpack(datagram)
                # A frozen sensor repeats one sample, so a record counts only once the counter has advanced.
                if self._last_sample_counter not in (None, sample_counter):
                    counts.append(axis_counts)
                    statuses.add(status)
                self._last_sample_counter = sample_counter
        return counts, statuses


def _is_error(status: int) -> bool:
    return status == SUMMARY_BIT or bool(status & ~(SUMMARY_BIT | _INFORMATIONAL_BITS))


def _fetch_settings(config: ForceConfig) -> dict[str, str]:
    """Return the text of each element of the device's settings page, by tag."""
    try:
        with closing(http.client.HTTPConnection(config.address, config.http_port, _HTTP_TIMEOUT_S)) as connection:
            connection.request("GET", SETTINGS_PATH)
            root = ElementTree.fromstring(connection.getresponse().read(_MAX_SETTINGS_BYTES))
    except (OSError, http.client.HTTPException, ElementTree.ParseError) as error:
        raise DeviceError(
            f"cannot read {SETTINGS_PATH} on port {config.http_port}: {error}; "
            "check force.address, force.http_port and the cable"
        ) from error
    return {element.tag: (element.text or "").strip() for element in root.iter()}


def _compute_scales(settings: dict[str, str]) -> Wrench:
    """Return the N or N·m per count of each axis."""
    if settings.get("comrdte", "Enabled").lower() != "enabled":
        raise DeviceError("RDT is off; enable it on the device's Communications page")
    force_n = _compute_scale(settings, "cfgcpf", "scfgfu", _FORCE_UNITS_N)
    torque_nm = _compute_scale(settings, "cfgcpt", "scfgtu", _TORQUE_UNITS_NM)
    return Wrench(x_n=force_n, y_n=force_n, z_n=force_n, x_nm=torque_nm, y_nm=torque_nm, z_nm=torque_nm)


def _compute_scale(settings: dict[str, str], counts_tag: str, unit_tag: str, si_per_unit: dict[str, float]) -> float:
    counts_per_unit = float(settings.get(counts_tag) or 0)
    if not 0 < counts_per_unit < math.inf:
        raise DeviceError(
            f"{SETTINGS_PATH} must give positive counts per unit, but {counts_tag} is {settings.get(counts_tag)!r}"
        )
    unit = re.sub("[^a-z]", "", settings.get(unit_tag, "").lower())
    if unit not in si_per_unit:
        raise DeviceError(f"its unit {settings.get(unit_tag)!r} is unknown; set N and Nm on its Configurations page")
    return si_per_unit[unit] / counts_per_unit
