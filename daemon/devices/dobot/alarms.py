"""The alarm numbers of the MG400 and the Magician, each with its cause and its fix."""

from collections.abc import Collection, Sequence

# Pairs of alarm numbers and their description.
AlarmTable = Sequence[tuple[Collection[int], str]]

_WORKSPACE_HINT = "keep the workspace within the arm's reach"
_MANUAL_MOVE_HINT = "unlock the arm and move it back by hand"
_LOOKUP_HINT = "look it up in DobotStudio"
_COMMON_ALARMS: AlarmTable = (
    ((16, 17, 18), f"a target was singular, out of reach or past a joint limit: {_WORKSPACE_HINT}"),
    ((32, 33, 34), f"a move became singular or left the arm's reach: {_WORKSPACE_HINT}"),
    (range(48, 52), "a joint exceeded its speed limit: lower limits.max_speed_mm_s or max_yaw_speed_deg_s"),
    *(
        ((64 + 2 * joint_index + offset,), f"J{joint_index + 1} is at its {side} limit: {_MANUAL_MOVE_HINT}")
        for joint_index in range(4)
        for offset, side in enumerate(("upper", "lower"))
    ),
    ((72, 73), f"the arm is folded or stretched too far: {_MANUAL_MOVE_HINT}"),
)
MG400_ALARMS: AlarmTable = (
    *_COMMON_ALARMS,
    ((-3, -2, 112, 12294), "it detected a collision: remove the obstacle, and check arm.payload_kg"),
    ((23,), f"a linear move left the arm's reach: {_WORKSPACE_HINT}"),
    ((27,), "it could not blend two moves: lower arm.move_rate_hz"),
    ((85, 86, 12288, 12289), "its emergency stop is pressed: twist the button to release it"),
)
MAGICIAN_ALARMS: AlarmTable = (
    *_COMMON_ALARMS,
    ((0,), "it has just been switched on or restarted: home it in DobotStudio if you have not"),
    (range(80, 84), "a motor lost steps, so its pose is wrong: home it in DobotStudio"),
)


def describe_alarms(table: AlarmTable, controller_alarms: Sequence[int], servo_alarms: Sequence[int] = ()) -> str:
    """Return the operator's message for the active alarm numbers. `table` describes only `controller_alarms`."""
    causes = [f"{number}, {_describe_alarm(table, number)}" for number in controller_alarms]
    causes += [f"{number} of a servo motor, {_LOOKUP_HINT}" for number in servo_alarms]
    if not causes:
        return (
            f"the arm has raised an alarm with no number: check its emergency stop, or {_LOOKUP_HINT}. Then send reset"
        )
    return f"the arm has raised alarm {'; and '.join(causes)}. Then send reset"


def _describe_alarm(table: AlarmTable, number: int) -> str:
    return next((description for numbers, description in table if number in numbers), _LOOKUP_HINT)
