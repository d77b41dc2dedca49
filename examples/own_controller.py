"""Follow an edge for one lap with an external controller. It needs only ZeroMQ and msgpack, so it is easy to port.

    thigmo daemon --sim --commands ipc:///tmp/sim &
    until thigmo ctl status --commands ipc:///tmp/sim; do sleep 1; done
    python examples/own_controller.py ipc:///tmp/sim

Start with the tip above an edge. Each velocity expires after 100 ms, so the arm stops if this program does.
"""

import math
import sys

import msgpack
import zmq

SPEED_MM_S = 15.0
DESCENT_MM_S = 4.0
GAIN_PER_S = 6.0
TICKS_PER_COMMAND = 5
MAX_EDGE_AGE_S = 0.5
# The lap ends when the edge point, having been this far from the start, comes back this close to it.
MIN_EXCURSION_MM = 15.0
CLOSING_DISTANCE_MM = 1.5


def send_command(socket, cmd, **fields):
    socket.send(msgpack.packb({"cmd": cmd, **fields}))
    reply = msgpack.unpackb(socket.recv())
    if not reply["ok"]:
        sys.exit(f"{cmd}: {reply['error']['message']}")
    return reply["result"]


def receive_latest_ticks(socket):
    """Yield every fifth tick, or a later one if there is a backlog, since steering by old ticks adds delay."""
    while True:
        for _ in range(TICKS_PER_COMMAND):
            _, message = socket.recv_multipart()
        while socket.poll(0):
            _, message = socket.recv_multipart()
        yield msgpack.unpackb(message)


def compute_velocity(tick, depth_mm):
    """Move toward the edge and the indentation `depth_mm`, and once there, along it with the object on the left."""
    edge = tick["edge"]
    pose = tick["setpoint"] or tick["robot"]
    z_error_mm = edge["z_mm"] - depth_mm - pose["z_mm"]
    along_mm_s = SPEED_MM_S / math.hypot(1, edge["turn_deg"] / 20) if abs(z_error_mm) < 0.5 else 0.0
    inward_rad = math.radians(edge["inward_deg"])
    return {
        "x_mm_s": GAIN_PER_S * (edge["x_mm"] - pose["x_mm"]) + along_mm_s * math.sin(inward_rad),
        "y_mm_s": GAIN_PER_S * (edge["y_mm"] - pose["y_mm"]) - along_mm_s * math.cos(inward_rad),
        "z_mm_s": max(-DESCENT_MM_S, min(GAIN_PER_S * z_error_mm, DESCENT_MM_S)),
    }


def main(endpoint):
    context = zmq.Context()
    context.linger, context.rcvtimeo = 0, 10_000
    commands, telemetry = context.socket(zmq.REQ), context.socket(zmq.SUB)
    commands.connect(endpoint)
    status = send_command(commands, "status")
    telemetry.connect(status["endpoints"]["telemetry"])
    telemetry.subscribe(b"tick")
    # Quoting this one epoch throughout means that a stop, a fault or another client's retract ends the program.
    epoch = status["epoch"]
    depth_mm = status["following"]["indentation_mm"]
    if depth_mm is None or status["depth_offset_mm"] is None:
        sys.exit("set following.indentation_mm, and send touch_off if the bundle needs one")
    start = None
    farthest_mm = 0.0
    outcome = "lap"
    for tick in receive_latest_ticks(telemetry):
        edge = tick["edge"]
        if edge and edge["age_s"] < MAX_EDGE_AGE_S:
            position = edge["x_mm"], edge["y_mm"]
            start = start or position
            farthest_mm = max(farthest_mm, math.dist(position, start))
            if farthest_mm > MIN_EXCURSION_MM and math.dist(position, start) < CLOSING_DISTANCE_MM:
                break
            send_command(commands, "velocity", epoch=epoch, **compute_velocity(tick, depth_mm))
        elif start is None and (tick["deepest_mm"] or 0) < depth_mm:
            send_command(commands, "velocity", epoch=epoch, z_mm_s=-DESCENT_MM_S)
        else:
            outcome = "no edge"
            break
    send_command(commands, "retract", epoch=epoch)
    print(outcome)
    sys.exit(0 if outcome == "lap" else 1)


if __name__ == "__main__":
    main(sys.argv[1])
