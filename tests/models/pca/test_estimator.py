"""Compare the estimator with scikit-learn, with the NumPy reference, and with analytical results."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import rankdata, spearmanr
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

from thigmo.models.pca.decomposition import count_retained_components
from thigmo.models.pca.estimator import TouchPCA
from thigmo.models.pca.evaluation import compute_metrics, compute_rank_correlation, cross_validate, evaluate_model
from thigmo.models.pca.fitting import fit
from thigmo.models.pca.labels import TapLabels
from thigmo.models.pca.options import PAPER, Options
from thigmo.models.pca.sensitivity import (
    compute_sensitivity,
    compute_sensitivity_map,
    filter_median,
    find_fixation_class,
    rank_values,
)
from thigmo.models.pca.taps import build_taps
from thigmo.models.sim.geometry.edge_features import make_straight_edge
from thigmo.models.sim.tactip.skin_model import Drag, Skin
from thigmo.models.sim.tactip.specs import SENSORS
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.sensing.pca.nearest_neighbor import NearestNeighborIndex
from thigmo.tools.pca.reference_implementation import compute_reference_components, compute_reference_sensitivity

ANGLES = np.arange(0, 361, 12.0)
LOCATIONS = np.arange(-12, 5.1, 0.5)
WHAT = ANGLES.repeat(len(LOCATIONS))
WHERE = np.tile(LOCATIONS, len(ANGLES))
RADIUS = np.exp(-((WHERE + 6.5) ** 2) / 18)
RING = np.column_stack([0.3 * WHERE, RADIUS * np.cos(np.radians(WHAT)), RADIUS * np.sin(np.radians(WHAT))])


def make_ring_taps(seed, samples=20, noise=0.003):
    time, mixing = np.linspace(0, math.pi, samples)[:, None], np.random.default_rng(0).normal(size=(2, 3, 6))
    taps = (RING @ mixing[0])[:, None] * np.sin(time) + 0.6 * (RING @ mixing[1])[:, None] * np.sin(2 * time)
    return taps + np.random.default_rng(seed).normal(0, noise, taps.shape)


def compute_tap_sensitivity(points, what, period=0.0, where=None, **options):
    labels = TapLabels(np.asarray(what, float), np.full(len(what), np.nan) if where is None else where, [], period)
    return compute_sensitivity(np.asarray(points, float), labels, Options(**options)).per_unit, labels


def test_projection_matches_scikit_learn_and_the_reference():
    train, test = (taps - taps.mean(axis=1, keepdims=True) for taps in (make_ring_taps(1), make_ring_taps(2)))

    def apply_pca(rows, others, gap):
        pca = PCA(svd_solver="full").fit(rows)
        count = np.flatnonzero(-np.diff(pca.explained_variance_ratio_, append=0) > gap).max() + 1
        return pca.transform(rows)[:, :count], pca.transform(others)[:, :count]

    temporal_scores = [apply_pca(train[:, :, dimension], test[:, :, dimension], 0.05) for dimension in range(6)]
    assert len({scores.shape[1] for scores, _ in temporal_scores}) > 1
    _, expected = apply_pca(*map(np.hstack, zip(*temporal_scores, strict=True)), 0.005)
    estimator = TouchPCA(centring="mean").fit(make_ring_taps(1), WHAT, WHERE)
    assert np.abs(estimator.transform(make_ring_taps(2)) - expected).max() < 1e-6
    assert np.abs(estimator.transform(make_ring_taps(1)) - compute_reference_components(make_ring_taps(1))).max() < 1e-6


def test_gap_rule_retains_a_pair_of_equal_eigenvalues():
    fractions = np.array([0.5, 0.22, 0.218, 0.04, 0.012, 0.01])
    assert [count_retained_components(fractions, 0.05, rule) for rule in ("last", "count", "first")] == [3, 2, 1]
    assert count_retained_components(np.full(40, 0.025), 0.05) == 1


def test_sensitivity_is_the_slope_of_a_line_and_the_chord_of_a_circle():
    assert compute_tap_sensitivity([(2 * what, 0) for what in range(10)], range(10), sections=1)[0] == pytest.approx(2)
    circle = np.column_stack([np.cos(np.radians(ANGLES)), np.sin(np.radians(ANGLES))])
    assert compute_tap_sensitivity(circle[:-1], ANGLES[:-1], 360, sections=1)[0] == pytest.approx(0.017421, abs=1e-6)
    # With both 0 and 360, a tap two steps from them may have three in its cone, and so a chord of 24 degrees.
    assert np.delete(compute_tap_sensitivity(circle, ANGLES, 360, sections=1)[0], [2, 28]) == pytest.approx(
        0.017421, abs=1e-6
    )
    assert compute_tap_sensitivity(circle, ANGLES, sections=1)[0][[0, -1]] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("sections", [1, 10])
def test_fixation_point_is_at_the_maximum_ring_radius(sections):
    values, labels = compute_tap_sensitivity(RING, WHAT, 360, WHERE, sections=sections)
    assert LOCATIONS[find_fixation_class(compute_sensitivity_map(values, labels))] == -6.5


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(12, 400), st.integers(1, 5), st.integers(1, 10), st.sampled_from([0, 8]))
def test_neighbor_searches_match_the_numpy_reference(seed, count, width, sections, period):
    rng = np.random.default_rng(seed)
    points, what = rng.normal(size=(count, width)) * 0.3 ** np.arange(width), np.arange(count) % 9.0
    points[:3] = points[3]
    expected = compute_reference_sensitivity(points, what, period, sections)
    np.testing.assert_allclose(compute_tap_sensitivity(points, what, period, sections=sections)[0], expected, rtol=1e-9)
    queries = rng.normal(size=(20, width))
    rows, _ = NearestNeighborIndex(points).query(queries)
    assert rows.tolist() == np.linalg.norm(queries[:, None] - points, axis=2).argmin(axis=1).tolist()


def test_moving_median_ignores_nan():
    assert filter_median(np.array([[1, 9, 2, np.nan, 4, 5]]), 0.05).tolist() == [[5, 2, 5.5, 3, 4.5, 4.5]]


def test_fit_infers_the_period_and_both_classifiers_predict_labels():
    model = fit(build_taps(make_ring_taps(1), WHAT, WHERE), PAPER)
    assert model.labels.period == 360
    assert model.fixation == pytest.approx(-6.5, abs=1.5)
    held_out = evaluate_model(model, build_taps(make_ring_taps(2), WHAT % 360, WHERE))
    for evaluation in (held_out, cross_validate(model)):
        for metrics in (compute_metrics(evaluation, classifier) for classifier in ("nearest", "histogram")):
            assert metrics["what_at_fixation"]["mae"] < metrics["what"]["mae"]
            assert metrics["where"]["mae"] < 0.5
    assert compute_metrics(held_out, "nearest")["what_at_fixation"]["rms"] == 0


@pytest.mark.slow
def test_edge_angle_errors_are_bounded_on_dragged_contacts():
    sensor, rng = SENSORS["tactip-127"], np.random.default_rng(0)
    skin = Skin(sensor.layout, sensor.mechanics)
    training_count, test_count = 200, 500
    poses = rng.uniform((-6, -180, 2), (6, 180, 3.6), (training_count + test_count, 3))
    contacts = [skin.simulate_contact([make_straight_edge(*pose)], Drag(*rng.uniform(-0.5, 0.5, 2))) for pose in poses]
    frames = np.array([(pins_px - skin.rest_px).ravel() for pins_px, _ in contacts])
    y_mm, rz_deg, _ = poses.T
    training, test = (
        build_taps(frames[rows], rz_deg[rows], y_mm[rows], period=360.0)
        for rows in (slice(training_count), slice(training_count, None))
    )
    evaluation = evaluate_model(fit(training), test, ["nearest", "kernel"])
    assert compute_metrics(evaluation, "nearest")["what"]["mae"] < 30
    assert compute_metrics(evaluation, "kernel")["what"]["mae"] < 8


def test_histogram_classifier_averages_likelihoods_over_locations():
    # Each identity has two distant locations, which only a mean of likelihoods, not of their logarithms, separates.
    what, where = np.repeat([0, 0, 1, 1], 30), np.repeat([0, 1, 0, 1], 30)
    frames = np.repeat([0, 10, 4, 6], 30) + np.random.default_rng(0).normal(0, 0.1, 120)
    estimator = TouchPCA(classifier="histogram").fit(frames[:, None], what, where)
    predicted_what, predicted_where = estimator.classify([[0], [4], [6], [10]])
    assert predicted_what.tolist() == [0, 1, 1, 0]
    assert predicted_where.tolist() == [0, 0, 1, 1]
    assert estimator.predict_proba([[10]]) == pytest.approx(np.array([[1, 0]]), abs=0.01)


def test_fit_drops_missing_taps_and_those_of_abnormal_length():
    taps = list(make_ring_taps(1))
    taps[3], taps[5], taps[7], taps[9] = taps[3][:9], taps[5][:0], taps[7][:19], np.vstack([taps[9]] * 2)
    model = fit(build_taps(taps, WHAT, WHERE))
    assert model.metadata.dropped_taps == [4, 6, 10]
    assert model.sample_count == 19
    assert np.argwhere(np.isnan(model.sensitivity_map)).tolist() == [[0, 3], [0, 5], [0, 9]]
    predictions = model.predict(build_taps([taps[60], taps[5]]))
    assert predictions.identity[0] == WHAT[60]
    assert predictions.location[0] == WHERE[60]
    assert np.isnan(predictions.identity[1])


def test_auto_centring_preserves_a_constant_indentation():
    rng, names = np.random.default_rng(0), ["cup", "=ball", "box"] * 20
    grasps = [np.eye(3)[row % 3] + rng.normal(0, 0.1, (rng.integers(4, 20), 3)) for row in range(60)]
    assert cross_val_score(TouchPCA(), grasps, names, cv=3).min() == 1
    search = GridSearchCV(TouchPCA(classifier="nearest"), {"centring": ["mean", "none"]}, cv=3).fit(grasps, names)
    assert search.best_params_ == {"centring": "none"}
    assert search.best_estimator_.fixation_ is None


def test_saved_estimator_loads_with_the_same_predictions(tmp_path):
    estimator = TouchPCA(classifier="kernel", sections=4).fit(RING, WHAT, WHERE)
    estimator.save(tmp_path / "model.npz")
    loaded = TouchPCA.load(tmp_path / "model.npz")
    assert loaded.get_params() == estimator.get_params()
    assert loaded.fixation_ == estimator.fixation_
    np.testing.assert_array_equal(loaded.classify(RING), estimator.classify(RING))
    with pytest.raises(NotFittedError):
        clone(estimator).predict(RING)


@pytest.mark.parametrize(
    ("taps", "what", "options", "message"),
    [
        (np.ones((4, 5, 2)), [0, 1, 0, 1], {}, "all the taps are the same"),
        (RING[:4], [1, 1, 1, 1], {}, "at least two identities"),
        (RING[:4], [0, 1, 2], {}, "4 taps, but 3 values"),
        ([[1, np.inf], [2, 3]], [0, 1], {}, "tap 1 has a missing or infinite value"),
        ([np.ones((3, 2)), np.ones((4, 3))], [0, 1], {}, "tap 2 has the shape"),
        (RING[:4], [0, 1, np.nan, 1], {}, "what is missing"),
        (RING, WHAT, {"sections": 0}, "sections must be an integer"),
    ],
)
def test_fit_rejects_invalid_input(taps, what, options, message):
    with pytest.raises(ThigmoError, match=message):
        TouchPCA(**options).fit(taps, what)


def test_ranks_and_rank_correlation_match_scipy():
    first, second = np.random.default_rng(0).integers(0, 6, (2, 50)).astype(float)
    assert rank_values(first).tolist() == rankdata(first).tolist()
    assert compute_rank_correlation(first, second) == pytest.approx(spearmanr(first, second).statistic)
    assert compute_rank_correlation(first, np.zeros(50)) is None
