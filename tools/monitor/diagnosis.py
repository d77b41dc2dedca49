"""Describes the daemon's state for both monitors: its cause, and the operator's next step."""

from thigmo.daemon.protocol.codec import Message
from thigmo.realtime.faults import FaultCode

RESTING_STATES = ("idle", "fault")

_RESET = "run `thigmo ctl reset`."
_RESET_AND_RETRACT = "run `thigmo ctl reset`, then `thigmo ctl retract` if the tip is in contact."
_CHECK_CAMERA = f"Check the camera, its cable and its light, then {_RESET}"
_CHECK_FORCE_SENSOR = f"Check the force sensor and its cable, then {_RESET}"
_CHECK_LOAD = f"Stop other programs that load this computer, then {_RESET}"
_CHECK_CONTACT = f"Check the tip and what it touched, and {_RESET_AND_RETRACT}"
_CHECK_ARM_AT_REST = f"Check that the arm is at rest, and {_RESET_AND_RETRACT}"
_REPOSITION = "Run `thigmo ctl reset`, move the tip above the edge, and start again."
_NEXT_STEPS = {
    FaultCode.WORKSPACE: "Run `thigmo ctl reset`, and move the tip or the object further inside the workspace.",
    FaultCode.TOO_DEEP: _CHECK_CONTACT,
    FaultCode.TOO_HARD: _CHECK_CONTACT,
    FaultCode.FORCE_SENSOR: (
        f"{_CHECK_FORCE_SENSOR} If it is not tared, run `thigmo ctl tare` with the tip out of contact."
    ),
    FaultCode.STALE_FORCE: _CHECK_FORCE_SENSOR,
    FaultCode.STALE_FRAME: _CHECK_CAMERA,
    FaultCode.BAD_FRAME: _CHECK_CAMERA,
    FaultCode.STALE_FEEDBACK: f"Check the arm's power and cable, then {_RESET}",
    FaultCode.ARM: f"Correct the cause at the arm, then {_RESET}",
    FaultCode.ARM_LAGGING: (
        f"Check that nothing obstructs the arm and that its own speed cap is high enough, then {_RESET}"
    ),
    FaultCode.NO_HEARTBEAT: _CHECK_LOAD,
    FaultCode.OVERRUN: _CHECK_LOAD,
    FaultCode.CONTACT_LOST: _REPOSITION,
    FaultCode.NO_EDGE: _REPOSITION,
    FaultCode.EDGE_LOST: _REPOSITION,
    FaultCode.TOUCH_OFF: "Run `thigmo ctl reset`, and repeat the touch-off above a flat surface.",
    FaultCode.WRONG_BUNDLE: "Run `thigmo ctl reset`, and deploy a bundle that was trained on this sensor.",
    FaultCode.SENSOR_CHANGED: (
        f"Check the tip and the light, then {_RESET} A new tip needs `thigmo calibrate --new-tip`."
    ),
    FaultCode.YAW_LIMIT: (
        "Run `thigmo ctl reset`, and widen the wrist's range or deploy a bundle that covers more angles."
    ),
    FaultCode.LOOP_LOST: f"{_CHECK_ARM_AT_REST} The reset restarts the control loop.",
    FaultCode.DAEMON_LOST: _CHECK_ARM_AT_REST,
}
_DEFAULT_NEXT_STEP = f"Correct the cause, and {_RESET_AND_RETRACT} `thigmo doctor` checks the rig."


def diagnose_state(message: Message) -> Message:
    """Describe `message`, which is a tick or a status.

    Return its `state`, the `fault_code` or None, and the `cause` and `next_step` as text that may be empty.
    """
    state, outcome = message["state"], message["outcome"]
    if fault := message["fault"]:
        return {
            "state": state,
            "fault_code": fault["code"],
            "cause": f"{fault['code']}: {fault['message']}",
            "next_step": _NEXT_STEPS.get(fault["code"], _DEFAULT_NEXT_STEP),
        }
    if state not in RESTING_STATES:
        cause = message["phase"] or ""
    elif outcome == "fault":
        cause = "The fault has been reset."
    else:
        cause = f"Last motion: {outcome}" if outcome else ""
    return {"state": state, "fault_code": None, "cause": cause.replace("_", " "), "next_step": ""}
