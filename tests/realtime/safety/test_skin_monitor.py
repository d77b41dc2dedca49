"""The raw checks, which use no perception back end."""

import itertools
import statistics

import numpy as np
import pytest

from thigmo.models.datasets.layouts import read_splits
from thigmo.models.images import list_images, read_image
from thigmo.models.sim.tactip.specs import SENSORS
from thigmo.realtime.config.sensor_profiles import PROFILES
from thigmo.realtime.geometry.tip import DEFAULT_TIP
from thigmo.realtime.safety.skin_monitor import SkinMonitor
from thigmo.realtime.sensing.blob_detector import BlobDetector
from thigmo.realtime.sensing.marker_density import MarkerDensityEstimator
from thigmo.realtime.sensing.pin_tracker import select_pins
from thigmo.tools.evaluation.indentation_overshoot import OBSTACLES, measure_overshoot_mm


@pytest.mark.slow
def test_fastest_descent_overshoots_safe_depth_by_under_half_a_millimetre():
    cases = itertools.product(OBSTACLES, SENSORS)
    overshoots_mm = {case: measure_overshoot_mm(*case, seed) for seed, case in enumerate(cases)}
    assert max(overshoots_mm.values()) < 0.5, overshoots_mm
    # A negative overshoot is an early stop.
    assert min(overshoots_mm.values()) > -1.1, overshoots_mm
    assert statistics.mean(overshoots_mm.values()) > -0.4, overshoots_mm


@pytest.mark.parametrize("name", ["digit", pytest.param("gelsight-mini", marks=pytest.mark.slow)])
def test_gel_indentation_is_measured_from_intensity(name):
    profile = PROFILES[name]
    width, height = profile.sensor.preprocessing.frame_px
    noise = np.random.default_rng(0).integers(100, 104, (height + 6, width, 3), np.uint8)
    monitor = SkinMonitor(profile.sensor)
    readings_mm = []
    for index, added_level in enumerate((0, 0, 20, 20, 20, 50)):
        frame = noise[index : index + height].copy()
        frame[height // 3 : height // 2, width // 3 : 2 * width // 3, 2] += added_level
        assert monitor.process_frame(frame) is None
        if added_level == 0:
            assert monitor.compare_with_reference() is None
        readings_mm.append(monitor.raw_indentation_mm)
    assert "differs from its reference" in monitor.compare_with_reference()
    assert readings_mm[1] < 0.1 < readings_mm[2] < readings_mm[-1]
    assert readings_mm[-1] > profile.max_indentation_mm
    assert "repeats" in monitor.process_frame(frame)
    assert "bright" in monitor.process_frame(frame // 4)
    assert f"this sensor's are {width}x{height}" in monitor.process_frame(frame[1:])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["edge-shear", "edge-tap"])
def test_real_marker_density_correlates_with_depth(real_data, name):
    split = read_splits(real_data / name)["train"]
    detector = BlobDetector()
    depths_mm = split.poses.z_mm - 2.2 - [DEFAULT_TIP.compute_rise_mm(min(y_mm, 0)) for y_mm in split.poses.y_mm]
    rest_blobs = detector.detect(read_image(split.images[depths_mm.argmin()], grey=True)).copy()
    estimator = MarkerDensityEstimator(rest_blobs, np.median(select_pins(rest_blobs)[:, 2]))
    deformations, pin_fractions = np.transpose(
        [estimator.measure(detector.detect(read_image(path, grey=True))) for path in split.images[::5]]
    )
    assert np.corrcoef(deformations, depths_mm[::5])[0, 1] > 0.8
    assert np.percentile(pin_fractions, 1) > 0.95


@pytest.mark.parametrize("name", ["edge-shear", "edge-tap"])
def test_real_frames_are_not_rejected_as_torn(real_data, name):
    monitor = SkinMonitor(PROFILES["tactip"].sensor)
    errors = [monitor.process_frame(read_image(path)) for path in list_images(real_data / "raw-frames" / name)]
    assert errors == [None] * 4
