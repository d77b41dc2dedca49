"""The manual part of calibration, in which the operator jogs the tip to five points."""

import operator
import re
from collections.abc import Callable
from functools import partial
from typing import Literal

from thigmo.daemon.client import DaemonError
from thigmo.realtime.config.constraints import StrictStruct
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.types import ZERO_VELOCITY, Pose
from thigmo.tools.commissioning.jog_client import JogClient

# The minimum separation of taught points.
MIN_LENGTH_MM = 25.0
_LENGTH_TOLERANCE_MM = 0.5
# In mm or degrees.
_MAX_STEP = 360.0
_STEP_PATTERN = re.compile(r"([xyzr])\s*=?\s*([-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+))[\s,;]*")
_USAGE = "Type steps in mm and degrees, such as: x 20 y -5 z 2 r -90. Type ok when the tip is there. Ctrl-C stops."
_FIXTURE_INSTRUCTIONS = (
    "Fix a flat-topped object with a straight edge in the workspace. It must be at least 5 mm tall, as tall as the "
    "parts that you will follow, and have 30 mm of free space outside that edge."
)


class TaughtPoints(StrictStruct, frozen=True):
    """Poses as the daemon reported them during teaching. The object lies to the left of the directed `edge`."""

    format_version: Literal[1]
    # Two opposite top corners of the workspace, at the wrist's two yaw limits.
    corners: tuple[Pose, Pose]
    edge: tuple[Pose, Pose]
    # Above the object's flat top surface.
    top: Pose


def prompt_for_points(
    jog_client: JogClient, read_line: Callable[[str], str], print_message: Callable[[str], None]
) -> TaughtPoints:
    """Guide the operator to the five points. `read_line(prompt)` returns a typed line."""

    def prompt_for_point(description: str, check_pose: Callable[[Pose], str | None] = lambda _: None) -> Pose:
        print_message(f"\nJog the tip to {description}.")
        while True:
            pose = jog_client.pose
            line = read_line(f"x {pose.x_mm:.1f} y {pose.y_mm:.1f} z {pose.z_mm:.1f} r {pose.r_deg:.1f} > ")
            try:
                jog_client.step(ZERO_VELOCITY)  # Another client may have moved the arm while the prompt waited.
                if line.strip().lower() != "ok":
                    jog_client.move_to(Pose(*map(operator.add, jog_client.setpoint, parse_steps(line), strict=True)))
                elif error_message := check_pose(jog_client.pose):
                    print_message(error_message)
                else:
                    return jog_client.pose
            except DaemonError:
                raise
            except ThigmoError as error:
                print_message(str(error))

    print_message(f"{_FIXTURE_INSTRUCTIONS}\n{_USAGE}")
    first_corner = prompt_for_point(
        "a top corner of the workspace, with the wrist as far clockwise as its cable allows"
    )
    second_corner = prompt_for_point(
        "the opposite top corner, with the wrist as far anticlockwise", partial(_check_opposite_corner, first_corner)
    )
    start = prompt_for_point("3 to 10 mm above the edge, 15 mm or more from its end")
    end = prompt_for_point(
        f"the same height, {MIN_LENGTH_MM:g} mm or more along that edge",
        lambda pose: _check_distance(abs(to_planar(pose) - to_planar(start))),
    )
    top = prompt_for_point(
        f"above the flat top, {MIN_LENGTH_MM:g} mm or more from that edge",
        lambda pose: _check_distance(abs(_compute_left_offset_mm(start, end, pose))),
    )
    edge = (start, end) if _compute_left_offset_mm(start, end, top) > 0 else (end, start)
    return TaughtPoints(1, (first_corner, second_corner), edge, top)


def parse_steps(line: str) -> Pose:
    """Return the displacement, in mm and degrees, of a `line` such as "x 20 r -90". Raise `ThigmoError` if invalid."""
    text = line.strip().lower()
    matches = _STEP_PATTERN.findall(text)
    steps = {axis: float(number.replace(",", ".")) for axis, number in matches}
    if _STEP_PATTERN.sub("", text) or len(steps) < len(matches):
        raise ThigmoError(_USAGE)
    if any(abs(step) > _MAX_STEP for step in steps.values()):
        raise ThigmoError(f"A step is at most {_MAX_STEP:g} mm or degrees.")
    return Pose(*(steps.get(axis, 0.0) for axis in "xyzr"))


def to_planar(pose: Pose) -> complex:
    """Return the horizontal position of `pose` as x + iy, in mm."""
    return complex(pose.x_mm, pose.y_mm)


def _compute_left_offset_mm(start: Pose, end: Pose, pose: Pose) -> float:
    """Return the signed distance of `pose` to the left of the line from `start` to `end`."""
    direction = to_planar(end) - to_planar(start)
    return ((to_planar(pose) - to_planar(start)) / direction).imag * abs(direction)


def _check_opposite_corner(first_corner: Pose, pose: Pose) -> str | None:
    for axis in ("x_mm", "y_mm", "r_deg"):
        if abs(getattr(pose, axis) - getattr(first_corner, axis)) < MIN_LENGTH_MM:
            return f"{axis} must differ from the first corner's by {MIN_LENGTH_MM:g} or more."
    return None


def _check_distance(distance_mm: float) -> str | None:
    if distance_mm < MIN_LENGTH_MM - _LENGTH_TOLERANCE_MM:
        return f"The distance is {distance_mm:.0f} mm, and the minimum is {MIN_LENGTH_MM:g} mm; go further."
    return None
