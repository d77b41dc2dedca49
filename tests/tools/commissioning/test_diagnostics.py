"""The advice of `thigmo doctor`, and the camera defaults of each sensor."""

import json

import pytest

from thigmo.daemon.config.loader import read_config
from thigmo.tools.commissioning.diagnostics import choose_next_step, run_diagnostics

EDGE = {"start_mm": [0.0, 0.0], "end_mm": [40.0, 0.0], "top_mm": -40.0, "slope": [0.0, 0.0]}
NO_ERRORS = dict.fromkeys(["camera", "arm", "force", "bundle", "pca", "regressor"])


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_status(**changes):
    status = {
        **dict.fromkeys(["fault", "force", "force_sensor", "pca", "calibration_path"]),
        "sensor_profile": "tactip",
        "source": "camera 0",
        "camera": {"fps": 30.0, "latency_s": 0.03, "settings": {}},
        "arm": "mg400",
        "arm_method": "MovL",
        "limits": {"max_frame_age_s": 0.15},
        "problems": NO_ERRORS,
        "problem_codes": NO_ERRORS,
        "reference_edge": EDGE,
        "following": {"controller": "pid", "indentation_mm": 3.0},
        "bundle": "shipped",
        "depth_offset_mm": 0.0,
        "realtime_details": {},
        "ticks": 100,
        "missed": 0,
        "rate_hz": 250.0,
    }
    return status | changes


def run_doctor(**changes):
    """Return the findings by check, and the next step."""
    status = build_status(**changes)
    findings = run_diagnostics(status, None)
    return {finding.check: finding for finding in findings}, choose_next_step(status, findings)


def write_calibration(path, edge):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"edge": edge}))


def test_doctor_advises_the_remaining_step_after_calibrate(tmp_path):
    path = tmp_path / "etc/calibration.json"

    def get_advice(loaded_edge):
        _, next_step = run_doctor(calibration_path=str(path), reference_edge=loaded_edge)
        return next_step

    assert get_advice(None) == "run `thigmo calibrate`"
    write_calibration(tmp_path / "calibration.json", EDGE)
    assert get_advice(None).startswith(f"copy it to {path}, and restart")
    write_calibration(path, EDGE)
    assert get_advice(None).startswith("restart")
    assert get_advice(EDGE | {"top_mm": -41.0}).startswith("restart")
    assert "ctl follow" in get_advice(EDGE)


def test_doctor_advises_a_gel_neither_to_train_nor_to_follow():
    findings, next_step = run_doctor(
        sensor_profile="digit",
        problems=NO_ERRORS | {"bundle": "the bundle was trained on another sensor, with frames of 640x480"},
        following={"controller": "pid", "indentation_mm": None},
    )
    assert {finding.verdict for finding in findings.values()} == {"ok"}
    assert "thigmo taceva run" in next_step


@pytest.mark.parametrize("nodrop", [0, 1])
def test_doctor_warns_if_the_driver_delivers_damaged_frames(nodrop):
    findings, _ = run_doctor(camera={"fps": 30.0, "latency_s": 0.03, "settings": {"uvcvideo_nodrop": nodrop}})
    assert any("nodrop=0" in (finding.remedy or "") for finding in findings.values()) == bool(nodrop)


def test_doctor_derives_the_frame_deadline_from_the_measured_rate_and_latency():
    findings, next_step = run_doctor(camera={"fps": 15.0, "latency_s": 0.154, "settings": {}})
    assert findings["camera"].verdict == "failed"
    assert "limits.max_frame_age_s = 0.29" in next_step


@pytest.mark.parametrize(("code", "expected_verdict"), [("other_sensor", "todo"), ("unusable", "failed")])
def test_bundle_verdict_depends_on_the_error_code_and_not_the_message(code, expected_verdict):
    findings, _ = run_doctor(
        problems=NO_ERRORS | {"bundle": "/data/another sensor/bundle"}, problem_codes=NO_ERRORS | {"bundle": code}
    )
    assert findings["bundle"].verdict == expected_verdict


def test_doctor_warns_of_each_inactive_realtime_feature():
    features = {"fifo": {"code": "not_permitted", "reason": "no permission"}, "pinned": {"code": "on", "reason": None}}
    findings, _ = run_doctor(realtime_details=features)
    assert findings["fifo"].detail == "no permission"
    assert "pinned" not in findings


def read_sensor_config(tmp_path, sensor, camera_table="source = 0"):
    (path := tmp_path / "rig.toml").write_text(f"sensor = '{sensor}'\n[camera]\n{camera_table}\n")
    return read_config(path)


def test_gelsight_deadline_covers_its_slowest_rate_with_no_longer_descent(tmp_path):
    config = read_sensor_config(tmp_path, "gelsight-mini")
    assert config.camera.fourcc == "MJPG"
    assert config.limits.max_frame_age_s >= 3 / 15 + 0.087
    assert config.limits.max_frame_age_s * config.limits.max_press_mm_s <= 0.3


@pytest.mark.parametrize(
    ("camera_table", "expected_fps", "expected_zoom"),
    [
        ("source = 0", 60, 4095),
        ("source = 0\nfps = 30", 30, 4095),
        ("source = 'http://127.0.0.1:9/stream'", None, None),
        ("source = 0\ndriver = 'my.drivers:Camera'", None, None),
    ],
)
def test_digit_profile_sets_rate_and_lights_of_a_v4l2_camera(tmp_path, camera_table, expected_fps, expected_zoom):
    camera = read_sensor_config(tmp_path, "digit", camera_table).camera
    assert camera.fps == expected_fps
    assert camera.zoom == expected_zoom
