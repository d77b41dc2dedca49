"""The load generator of `thigmo evaluate load`. Run as a process, it prints how many messages it sent and received."""

import itertools
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

import msgpack
import numpy as np
import zmq

COMMANDS_PER_S = 10_000
MALFORMED_COUNT = 100_000
# With this many clients none exceeds its rate limit, so the whole load reaches the supervisor.
_CLIENT_COUNT = 10
_VALID_COMMANDS = [
    {"cmd": "status"},
    {"cmd": "set", "kd": 0},
    {"cmd": "status"},
    {"cmd": "reset"},
    {"cmd": "follow", "epoch": "old"},
]


def generate_malformed_messages(rng: np.random.Generator) -> Iterator[list[bytes]]:
    """Return an endless iterator of multipart messages that the daemon must reject."""
    move = msgpack.packb({"cmd": "move", "x_mm": 1.5, "epoch": "old"})
    generators = (
        lambda: [rng.bytes(int(rng.integers(1, 200)))],
        lambda: [move[: rng.integers(len(move))]],
        lambda: [msgpack.packb({"cmd": "move", "x_mm": "far"})],
        lambda: [b"\x81\xa2id" + b"\x91" * int(rng.integers(9, 900)) + b"\x00"],
        lambda: [move] * int(rng.integers(2, 12)),
        lambda: [bytes(20_000)],
    )
    return itertools.cycle([generators[index % len(generators)]() for index in range(1000)])


def main(endpoint: str, seconds: float) -> None:
    """Send the load to the daemon at `endpoint`, spread evenly over `seconds`."""
    context = zmq.Context()
    context.linger = 0
    sockets = [context.socket(zmq.DEALER) for _ in range(_CLIENT_COUNT + 1)]
    for socket in sockets:
        socket.connect(endpoint)
    valid_messages = itertools.cycle(map(msgpack.packb, _VALID_COMMANDS))
    malformed_messages = generate_malformed_messages(np.random.default_rng(0))
    command_count = malformed_count = reply_count = 0
    start_s = time.monotonic()
    while (elapsed_s := time.monotonic() - start_s) < seconds + 0.05:
        with suppress(zmq.Again):
            while command_count < min(elapsed_s, seconds) * COMMANDS_PER_S:
                sockets[command_count // len(_VALID_COMMANDS) % _CLIENT_COUNT].send(next(valid_messages), zmq.NOBLOCK)
                command_count += 1
        with suppress(zmq.Again):
            while malformed_count < min(elapsed_s / seconds, 1) * MALFORMED_COUNT:
                sockets[-1].send_multipart(next(malformed_messages), zmq.NOBLOCK)
                malformed_count += 1
        for socket in sockets:
            with suppress(zmq.Again):
                while socket.recv(zmq.NOBLOCK):
                    reply_count += 1
        time.sleep(0.001)
    print(command_count, malformed_count, reply_count)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
