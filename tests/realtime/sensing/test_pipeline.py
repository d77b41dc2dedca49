"""Loading, selecting and running perception back ends."""

from pathlib import Path

import numpy as np
import pytest

from helpers.images import render_edge
from thigmo.models.pca import SHIPPED_PCA
from thigmo.models.pca.runtime_loader import load_runtime_model
from thigmo.models.sim.contour import score_contour
from thigmo.models.sim.course import lay_course
from thigmo.models.sim.lockstep import run_lap
from thigmo.models.sim.shapes import load_shape
from thigmo.realtime.config.following import Following
from thigmo.realtime.config.sensor_profiles import PROFILES
from thigmo.realtime.errors import CommandRejectedError, ThigmoError
from thigmo.realtime.sensing.backend import PerceptionBackend
from thigmo.realtime.sensing.network_backend import NetworkBackend
from thigmo.realtime.sensing.pca_backend import PcaBackend
from thigmo.realtime.sensing.pipeline import SensorMismatchError, SensorPipeline
from thigmo.realtime.types import ArmReading, Frame, Pose

EXAMPLE_BACKEND = "centroid_backend:CentroidBackend"


class BrokenBackend(PerceptionBackend):
    def __init__(self, resources):
        raise FileNotFoundError("weights.onnx")

    def process_frame(self, frame):
        return None


@pytest.fixture
def example_on_path(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")


@pytest.fixture(scope="module")
def pca_model():
    return load_runtime_model(SHIPPED_PCA)


def process_pixels(pipeline, pixels):
    seq = pipeline.frame.seq + 1 if pipeline.frame else 0
    return pipeline.process_frame(Frame(seq, seq / 30, pixels), use_saliency=True, track_pins=False)


def build_pipeline(sensor_name="tactip-331"):
    """Return a pipeline whose reference is a frame of `sensor_name` with no contact."""
    pipeline = SensorPipeline(PROFILES["tactip"].sensor)
    process_pixels(pipeline, render_edge(sensor_name, 0))
    return pipeline


@pytest.mark.parametrize(("name", "backend_class"), [("networks", NetworkBackend), ("pca", PcaBackend)])
def test_selected_backend_estimates_edge(networks, pca_model, name, backend_class):
    pipeline = build_pipeline()
    pipeline.set_networks(networks)
    pipeline.set_pca_model(pca_model)
    pipeline.select_backend(name)
    observation = process_pixels(pipeline, render_edge())
    assert type(pipeline.backend) is backend_class
    assert observation.touch.has_edge
    assert observation.touch.rz_deg == pytest.approx(30, abs=6)
    assert (observation.saliency is None) == (name == "pca")
    assert (pipeline.backend.edge_correction is None) == (name == "networks")


def test_backend_without_model_is_rejected_and_networks_stay_active(networks):
    pipeline = build_pipeline()
    pipeline.set_networks(networks)
    pipeline.select_backend("pca")
    assert type(pipeline.backend) is NetworkBackend
    with pytest.raises(CommandRejectedError, match="no PCA model is loaded"):
        pipeline.require_edge_range_deg("pca")


def test_depth_offset_applies_only_to_networks(networks, pca_model):
    for name, expected_mm in (("networks", 0.5), ("pca", 0.0)):
        pipeline = build_pipeline()
        pipeline.set_networks(networks)
        pipeline.set_pca_model(pca_model)
        pipeline.select_backend(name)
        pipeline.set_depth_offset(0.5)
        observation = process_pixels(pipeline, render_edge())
        assert observation.touch.deepest_mm - observation.raw.touch.deepest_mm == pytest.approx(expected_mm)


@pytest.mark.parametrize(
    ("options", "message"), [({"target": "surface"}, "not an edge"), ({"is_depth_assumed": True}, "touch_off first")]
)
def test_unsuitable_bundle_is_rejected_for_following_but_not_for_touch_off(networks, options, message):
    pipeline = build_pipeline()
    pipeline.set_networks(networks, **options)
    with pytest.raises(CommandRejectedError, match=message):
        pipeline.require_edge_range_deg("networks")
    pipeline.require_depth_backend("networks")


def test_load_error_is_reported_until_bundle_loads(networks):
    pipeline = build_pipeline()
    pipeline.set_bundle_load_error("the manifest is missing")
    with pytest.raises(CommandRejectedError, match="the manifest is missing"):
        pipeline.require_edge_range_deg("networks")
    pipeline.set_networks(networks, (-45.0, 45.0))
    assert pipeline.require_edge_range_deg("networks") == (-45, 45)


def test_models_of_another_sensor_are_rejected_without_change(networks, pca_model):
    pipeline = build_pipeline("tactip-127")
    with pytest.raises(SensorMismatchError):
        pipeline.set_networks(networks, require_compatible=True)
    with pytest.raises(SensorMismatchError):
        pipeline.set_pca_model(pca_model, require_compatible=True)
    assert pipeline.networks is None
    assert pipeline.pins.mismatch_reason is None


def test_pipeline_without_sensor_drops_touch_of_rejected_frame_and_continues(networks):
    pipeline = SensorPipeline(None)
    pipeline.set_networks(networks)
    assert process_pixels(pipeline, render_edge()).touch.has_edge

    assert process_pixels(pipeline, np.zeros((480, 640, 3), np.uint8)) is None
    assert pipeline.get_snapshot().touch is None
    assert "black" in pipeline.frame_error
    assert pipeline.get_mismatch_reason("networks") is None

    assert process_pixels(pipeline, render_edge("tactip-127")) is None
    assert "another sensor" in pipeline.get_mismatch_reason("networks")

    assert process_pixels(pipeline, render_edge()).touch.has_edge
    assert pipeline.get_mismatch_reason("networks") is None


def test_selecting_backend_never_imports_it(example_on_path):
    with pytest.raises(CommandRejectedError, match="the loaded back ends are networks, pca"):
        build_pipeline().select_backend(EXAMPLE_BACKEND)


def test_plugin_constructor_error_names_class_and_cause():
    with pytest.raises(ThigmoError, match=r"BrokenBackend.*weights\.onnx"):
        SensorPipeline(None).load_plugin_backend(f"{__name__}:BrokenBackend")


def test_incompatible_plugin_is_rejected_and_not_run(example_on_path):
    pipeline = build_pipeline("tactip-127")
    pipeline.load_plugin_backend(EXAMPLE_BACKEND)
    pipeline.select_backend(EXAMPLE_BACKEND)
    assert process_pixels(pipeline, render_edge("tactip-127")).touch is None
    with pytest.raises(CommandRejectedError, match="at least 200 pins"):
        pipeline.require_edge_range_deg(EXAMPLE_BACKEND)


@pytest.mark.slow
def test_example_backend_finishes_simulated_lap(example_on_path):
    # A disc of 20 mm radius, for a short lap.
    course = lay_course(0.4 * load_shape("disc"), seed=0, clutter="none")
    run = run_lap(course, None, seed=0, following=Following(indentation_mm=3.0, backend=EXAMPLE_BACKEND))
    assert run.ending == "lap"
    assert score_contour(course.outline_mm, run.trace).mean_error_mm < 0.5


def test_pin_displacements_are_measured_from_renewed_reference():
    pipeline = SensorPipeline(PROFILES["tactip"].sensor)
    indented, clear = render_edge("tactip-331", 2), render_edge("tactip-331", 0)
    # The first frame is in contact. The tip then rises, and a frame with no contact replaces the reference.
    for seq, (z_mm, pixels) in enumerate([(0.0, indented), (5.0, indented ^ 1), (5.0, clear)]):
        pipeline.pose_history.record(ArmReading(seq / 30, Pose(0.0, 0.0, z_mm, 0.0), False))
        pipeline.renew_reference(z_mm)
        pipeline.process_frame(Frame(seq, seq / 30, pixels), use_saliency=True, track_pins=True)
    assert np.abs(pipeline.pins.shift_px).max() < 0.5
