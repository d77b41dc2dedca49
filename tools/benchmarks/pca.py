"""Benchmark pin tracking, one prediction and a complete fit, each against a library or plain NumPy baseline."""

import time
import tracemalloc
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np
from rich.progress import Progress
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from thigmo.models.pca.fitting import fit
from thigmo.models.pca.options import PAPER
from thigmo.models.pca.taps import Taps, build_taps
from thigmo.models.sim.geometry.edge_features import make_straight_edge
from thigmo.models.sim.tactip.renderer import PinCamera
from thigmo.models.sim.tactip.skin_model import Drag, Skin
from thigmo.models.sim.tactip.specs import SENSORS
from thigmo.realtime.array_types import Float64Array, Image
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.sensing.blob_detector import BlobDetector
from thigmo.realtime.sensing.pin_tracker import PinTracker, select_pins
from thigmo.realtime.sensing.preprocessing import Preprocessor
from thigmo.tools.pca.paper_experiments import EXPERIMENTS, simulate
from thigmo.tools.pca.reference_implementation import compute_reference_components, compute_reference_sensitivity

_FRAME_COUNT = 60
_PREDICTION_COUNT = 200
_ROUND_COUNT = 3


def simulate_frames(sensor_name: str) -> tuple[list[Image], Preprocessing]:
    """Return a camera frame with no contact followed by frames of random edges, and the sensor's preprocessing."""
    rng = np.random.default_rng(0)
    sensor = SENSORS[sensor_name]
    skin, camera = Skin(sensor.layout, sensor.mechanics), PinCamera(sensor, rng)
    poses = rng.uniform((-5, -180, 1), (5, 180, 4), (_FRAME_COUNT, 3))
    contacts = [skin.simulate_contact([make_straight_edge(*pose)], Drag.sample(rng)) for pose in poses]
    return [camera.render(skin.rest_px), *(camera.render(pins_px) for pins_px, _ in contacts)], sensor.preprocessing


def time_tracking(frames: list[Image], preprocessing: Preprocessing) -> dict[str, Any]:
    """Time the tracker on camera `frames`, the first of which has no contact, against `cv2.SimpleBlobDetector`.

    The baseline does less: it receives only the crop, and detects blobs without identifying them.
    """
    reference_frame, *contact_frames = frames
    preprocess, detector = Preprocessor(preprocessing), BlobDetector()
    tracker = PinTracker(select_pins(detector.detect(preprocess(reference_frame))))
    parameters: Any = cv2.SimpleBlobDetector.Params()
    parameters.blobColor = 255
    parameters.minArea = 4
    parameters.minDistBetweenBlobs = 3
    parameters.filterByConvexity = parameters.filterByInertia = False
    baseline_detector = cv2.SimpleBlobDetector.create(parameters)
    left, top, right, bottom = preprocessing.crop_px

    def detect_with_opencv(frame: Image) -> int:
        is_uncropped = frame.shape[1::-1] == preprocessing.frame_px
        return len(baseline_detector.detect(frame[top:bottom, left:right] if is_uncropped else frame))

    def track(frame: Image) -> int:
        return tracker.track(detector.detect(preprocess(frame)))

    return {
        "pins": float(np.median([track(frame) for frame in contact_frames[:5]])),
        "baseline_blobs": float(np.median([detect_with_opencv(frame) for frame in contact_frames[:5]])),
        **_compare_durations(track, detect_with_opencv, contact_frames),
    }


def time_one_sample(progress: Progress) -> dict[str, Any]:
    """Time the prediction of one frame, and of one tap, at the size of the paper's first experiment."""
    results = {}
    train, test = simulate(EXPERIMENTS["tactip-v2"], 0)
    peak_index = train.values.shape[1] // 2
    time_slices = {"frame": slice(peak_index, peak_index + 1), "tap": slice(None)}
    for name, times in progress.track(time_slices.items(), description="timing one sample"):
        values = train.values[:, times].astype(float)
        model = fit(build_taps(values, train.what, train.where), PAPER)
        # For a tap, the baseline applies one PCA where the paper has 255, which favours the baseline.
        rows = values.reshape(len(values), -1)
        pca = PCA(model.metadata.component_count, svd_solver="randomized", random_state=0).fit(rows)
        search = NearestNeighbors(n_neighbors=1).fit(pca.transform(rows))
        samples = [tap[None, times].astype(float) for tap in test.values[:: len(test) // _PREDICTION_COUNT]]
        baseline = partial(_predict_with_sklearn, pca, search)
        results[name] = _compare_durations(model.get_predictor().__call__, baseline, samples)
    return results


def time_fit(progress: Progress) -> dict[str, Any]:
    """Time a fit, and measure its memory, on the iCub experiment's 15,000 taps and on ten times as many."""
    experiment = EXPERIMENTS["icub"]
    task = progress.add_task("timing fits", total=2)
    taps, _ = simulate(experiment, 0)
    nominal = {"taps": len(taps), **_compare_durations(_fit_fixation, _fit_reference, [taps]), **_measure_memory(taps)}
    progress.advance(task)
    locations_mm = np.linspace(0.001, 30, 10 * len(experiment.locations_mm))
    taps, _ = simulate(experiment._replace(locations_mm=locations_mm), 0)
    large = {"taps": len(taps), "ms": _measure_duration_ms(_fit_fixation, taps), **_measure_memory(taps)}
    progress.advance(task)
    return {"usual": nominal, "ten_times": large}


def _predict_with_sklearn(pca: PCA, search: NearestNeighbors, tap: Float64Array) -> object:
    return search.kneighbors(pca.transform(tap.reshape(1, -1)))


def _fit_fixation(taps: Taps) -> float | None:
    return fit(taps, PAPER).fixation


def _fit_reference(taps: Taps) -> Float64Array:
    return compute_reference_sensitivity(compute_reference_components(taps.values), np.asarray(taps.what, float))


def _measure_memory(taps: Taps) -> dict[str, float]:
    tracemalloc.start()
    try:
        _fit_fixation(taps)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return {"taps_mb": taps.values.nbytes / 1e6, "further_peak_mb": peak_bytes / 1e6}


def _compare_durations[T](
    function: Callable[[T], object], baseline: Callable[[T], object], inputs: Sequence[T]
) -> dict[str, Any]:
    """Return the median durations over `inputs`. The rounds alternate, so that both have the same background load."""
    function(inputs[0])
    durations_ms: list[float] = []
    baseline_durations_ms: list[float] = []
    for _ in range(_ROUND_COUNT):
        durations_ms.extend(_measure_duration_ms(function, item) for item in inputs)
        baseline_durations_ms.extend(_measure_duration_ms(baseline, item) for item in inputs)
    median_ms, baseline_ms = float(np.median(durations_ms)), float(np.median(baseline_durations_ms))
    return {"ms": median_ms, "baseline_ms": baseline_ms, "times_faster": baseline_ms / median_ms}


def _measure_duration_ms[T](function: Callable[[T], object], item: T) -> float:
    start_s = time.perf_counter()
    function(item)
    return (time.perf_counter() - start_s) * 1e3
