"""The checks of `thigmo doctor`, which derive a rig's errors and its next commissioning step from a daemon's status."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from thigmo.daemon.config.calibration import ReferenceEdge
from thigmo.daemon.protocol.codec import Message
from thigmo.realtime.config.sensor_profiles import PROFILES

_MIN_FRAMES_PER_DEADLINE = 2.2
_MAX_ADVISED_FRAME_AGE_S = 0.6
# The measured frame rate, as a fraction of the one that the camera reports, below which there is a warning.
_MIN_FRAME_RATE_FRACTION = 0.85
_MAX_MISSED_TICK_FRACTION = 0.01
# V4L2's value of the control auto_exposure.
_MANUAL_EXPOSURE = 1
# Where `thigmo calibrate` writes by default.
_DEFAULT_CALIBRATION_OUTPUT = Path("calibration.json")
_RESTART_HINT = "restart the daemon, which reads its calibration only at start-up"
_FRAME_RATE_HINT = 'set camera.fourcc = "MJPG", shorten camera.exposure, or give the camera a USB port of its own'


class Finding(NamedTuple):
    """One line of the report. The field names are keys of `doctor --json`.

    The verdict `todo` is a commissioning step that remains to be done. A `warning` does not prevent a lap.
    """

    check: str
    verdict: Literal["ok", "warning", "todo", "failed"]
    detail: str
    remedy: str | None = None


def run_diagnostics(status: Message, reference_difference: str | None) -> list[Finding]:
    """Return the findings for a daemon's `status`, in the order in which to fix them.

    `reference_difference` is the `difference` field of a snapshot with no contact.
    """
    findings = [
        *_check_camera(status),
        *_check_arm(status),
        *_check_force_sensor(status),
        *_check_calibration(status, reference_difference),
        *(_check_markerless_models(status) if _is_markerless(status) else _check_following_setup(status)),
        *_check_realtime(status),
    ]
    return sorted(findings, key=lambda finding: finding.verdict != "failed")


def choose_next_step(status: Message, findings: list[Finding]) -> str:
    """Return the hint of the first of `findings` that needs action, or else how to use the rig of `status`."""
    for finding in findings:
        if finding.verdict in ("failed", "todo") and finding.remedy:
            return finding.remedy
    if _is_markerless(status):
        return "grade the sensor with `thigmo taceva run`, or drive it with `thigmo ctl move`"
    return "put the tip above an edge, and run `thigmo ctl follow --wait`"


def format_findings(result: Mapping[str, Any]) -> str:
    """Return the text form of `result`, the object that `doctor --json` prints."""
    lines = []
    for check in result["checks"]:
        lines.append(f"{check['verdict']:<8} {check['check']:<14} {check['detail']}")
        if check["remedy"]:
            lines.append(f"{'':<23} -> {check['remedy']}")
    return "\n".join([*lines, "", f"Next: {result['next']}."])


def _is_markerless(status: Message) -> bool:
    profile_name = status["sensor_profile"]
    return bool(profile_name) and PROFILES[profile_name].sensor.colour


def _check_camera(status: Message) -> Iterator[Finding]:
    camera, errors = status["camera"], status["problems"]
    # With no arm, a frame from another sensor is an error of both the camera and the bundle. List only the latter.
    if errors["camera"] and errors["camera"] != errors["bundle"]:
        hint = "fix the camera; the daemon reopens it automatically" if camera else "replay frames that are usable"
        yield Finding("camera", "failed", errors["camera"], hint)
        return
    if camera is None:
        yield Finding("camera", "ok", status["source"])
        return
    yield _check_frame_rate(status)
    if camera["settings"].get("auto_exposure", _MANUAL_EXPOSURE) != _MANUAL_EXPOSURE:
        yield Finding("exposure", "warning", "it is automatic, so it drifts", "set camera.exposure before calibrating")
    if camera["settings"].get("uvcvideo_nodrop"):
        yield Finding(
            "damaged frames",
            "warning",
            "uvcvideo has nodrop=1, so it delivers them; the daemon skips only those that look damaged",
            "put `options uvcvideo nodrop=0` in /etc/modprobe.d/uvcvideo.conf, and reboot",
        )


def _check_frame_rate(status: Message) -> Finding:
    camera = status["camera"]
    fps, settings = camera["fps"], camera["settings"]
    detail = ", ".join([f"{status['source']} at {fps:.1f} fps", *(f"{key} {value}" for key, value in settings.items())])
    required_age_s = _compute_required_frame_age_s(fps, camera["latency_s"])
    if status["limits"] and required_age_s > status["limits"]["max_frame_age_s"]:
        hint = _FRAME_RATE_HINT
        if required_age_s <= _MAX_ADVISED_FRAME_AGE_S:
            hint += (
                f"; if it is no faster, set limits.max_frame_age_s = {math.ceil(100 * required_age_s) / 100}"
                " and lower limits.max_press_mm_s in proportion"
            )
        return Finding("camera", "failed", f"{detail}: too slow for limits.max_frame_age_s", hint)
    if fps < _MIN_FRAME_RATE_FRACTION * settings.get("fps", 0):
        return Finding("camera", "warning", f"{detail}: slower than the rate that it reports", _FRAME_RATE_HINT)
    return Finding("camera", "ok", detail)


def _compute_required_frame_age_s(fps: float, latency_s: float) -> float:
    """Return the shortest limits.max_frame_age_s that survives one skipped frame at the measured rate and latency."""
    return max(_MIN_FRAMES_PER_DEADLINE / fps, 2 / fps + latency_s) if fps > 0 else math.inf


def _check_arm(status: Message) -> Iterator[Finding]:
    error_message = status["problems"]["arm"]
    if status["arm"] is None:
        yield Finding("arm", "todo", "none is configured, so only perception runs", "add [arm] to the config")
    elif error_message:
        yield Finding("arm", "failed", error_message, "fix the arm as described, and run `thigmo ctl reset`")
    else:
        yield Finding("arm", "ok", f"{status['arm']}, driven by {status['arm_method']}")
    if (fault := status["fault"]) and not error_message:
        detail = f"{fault['code']}: {fault['message']}"
        yield Finding("fault", "failed", detail, "remove its cause, and run `thigmo ctl reset`")


def _check_force_sensor(status: Message) -> Iterator[Finding]:
    errors = status["problems"]
    if errors["regressor"]:
        hint = "use one from `thigmo taceva report --network compact`"
        yield Finding("regressor", "failed", errors["regressor"], hint)
    if errors["force"]:
        yield Finding("force", "failed", errors["force"], "fix the force sensor; the daemon reconnects automatically")
    elif force := status["force"]:
        detail = f"{status['force_sensor']}, with a contact threshold of {force['threshold_n']:.3f} N"
        yield Finding("force", "ok", detail)
    elif status["force_sensor"]:
        yield Finding("force", "failed", "it is saturated or not tared", "lift the tip, and run `thigmo ctl tare`")


def _check_calibration(status: Message, reference_difference: str | None) -> Iterator[Finding]:
    if not status["arm"]:
        return
    if pending_finding := _find_pending_calibration(status):
        yield pending_finding
    elif status["reference_edge"] is None:
        yield Finding("calibration", "todo", "the rig has none", "run `thigmo calibrate`")
    else:
        yield Finding("calibration", "ok", "loaded")
        if reference_difference and not status["problems"]["camera"]:
            hint = "run `thigmo ctl retract`, and inspect the tip and its lights"
            yield Finding("tip", "failed", reference_difference, hint)


def _find_pending_calibration(status: Message) -> Finding | None:
    """Return the finding for a calibration file on this machine that the daemon has yet to load, if there is one."""
    configured_path = status["calibration_path"]
    loaded_edge = status["reference_edge"] and msgspec.convert(status["reference_edge"], ReferenceEdge)
    if configured_path and _read_reference_edge(Path(configured_path)) not in (None, loaded_edge):
        return Finding("calibration", "todo", f"{configured_path} is not loaded yet", _RESTART_HINT)
    if loaded_edge is None and _read_reference_edge(_DEFAULT_CALIBRATION_OUTPUT):
        install = f"copy it to {configured_path}" if configured_path else "name it in the config's key calibration"
        hint = f"{install}, and {_RESTART_HINT}; if it is out of date, run `thigmo calibrate --force`"
        return Finding("calibration", "todo", f"{_DEFAULT_CALIBRATION_OUTPUT.absolute()} is not loaded yet", hint)
    return None


def _read_reference_edge(calibration_path: Path) -> ReferenceEdge | None:
    """Return None if the file is missing or invalid. The edge identifies a calibration, since each remeasures it."""
    try:
        return msgspec.convert(json.loads(calibration_path.read_bytes())["edge"], ReferenceEdge)
    except OSError, ValueError, LookupError, TypeError, msgspec.ValidationError:
        return None


def _check_markerless_models(status: Message) -> Iterator[Finding]:
    if error_message := status["problems"]["pca"]:
        yield Finding("pca", "failed", error_message, "remove the key pca from the config: this sensor has no pins")
    yield Finding("bundle", "ok", "none is needed: this sensor has no pins, so it cannot follow an edge")


def _check_following_setup(status: Message) -> Iterator[Finding]:
    following = status["following"]
    backend_name = "pca" if following["controller"] == "pca" else following.get("backend", "networks")
    error_message = status["problems"]["pca"]
    if backend_name == "pca" and not status["pca"]:
        error_message = error_message or "the pca controller has no model"
    if error_message:
        hint = "run `thigmo collect --out contacts` and `thigmo pca fit contacts --out model.npz`, and set the key pca"
        yield Finding("pca", "failed", error_message, hint)
    elif status["pca"]:
        yield Finding("pca", "ok", status["pca"])
    if backend_name == "networks" and status["bundle"]:
        yield _check_bundle(status)
    else:
        yield Finding("bundle", "ok", "none is needed")
    if status["arm"] and following["indentation_mm"] is None:
        hint = "set following.indentation_mm in the config, or for now `thigmo ctl set indentation_mm=MM`"
        yield Finding("depth", "todo", "following.indentation_mm has no default", hint)


def _check_bundle(status: Message) -> Finding:
    if error_message := status["problems"]["bundle"]:
        if status["arm"]:
            hint = "run `thigmo collect --out contacts`, then `thigmo train condepnet contacts --out bundle --deploy`"
        else:
            hint = "name a bundle for this sensor with --bundle; `thigmo train condepnet DATA --out bundle` makes one"
        # Training a bundle for a new sensor is a normal step of commissioning.
        needs_training = status["problem_codes"]["bundle"] == "other_sensor"
        return Finding("bundle", "todo" if needs_training else "failed", error_message, hint)
    if status["depth_offset_mm"] is None and status["arm"]:
        return Finding("bundle", "todo", "its depth origin is only assumed", "run `thigmo ctl touch-off --wait`")
    return Finding("bundle", "ok", status["bundle"])


def _check_realtime(status: Message) -> Iterator[Finding]:
    inactive = {name: feature for name, feature in status["realtime_details"].items() if feature["code"] != "on"}
    for name, feature in inactive.items():
        hint = "`thigmo service install` runs the daemon with these permissions"
        yield Finding(name, "warning", feature["reason"], hint)
    missed_fraction = status["missed"] / (status["ticks"] + status["missed"])
    detail = f"{missed_fraction:.2%} of the ticks at {status['rate_hz']:g} Hz were missed"
    if missed_fraction > _MAX_MISSED_TICK_FRACTION:
        yield Finding("timing", "warning", detail, "keep other work off the loop's core, or lower loop.rate_hz")
    else:
        yield Finding("timing", "ok", detail if inactive else f"{detail}, with every real-time feature on")
