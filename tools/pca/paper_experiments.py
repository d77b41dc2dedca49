"""The four experiments of Principal Components of Touch, simulated at the sizes of its Table I.

Each sensor's noise-free response is tabulated over identity, location and stroke. A tap interpolates that table down
and up the stroke, with errors in the robot's position and timing, and noise in every reading.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from thigmo.models.pca.taps import Taps, build_taps
from thigmo.realtime.array_types import Float64Array, IndexArray, TapArray
from thigmo.tools.pca import sensor_models

# The table extends this far beyond the first and last locations, to cover the position errors.
_TABLE_MARGIN_MM = 1.0
# A tap starts this fraction of the stroke before first contact.
_APPROACH_STROKE = 0.5


class TapNoise(NamedTuple):
    """Standard deviations. `reading` applies to each value, and the others to each tap."""

    location_mm: float
    # As fractions of their nominal values.
    stroke: float
    gain: float
    start_samples: float
    reading: float


class PublishedResults(NamedTuple):
    """The paper's Table II and section IV-B. The errors are in the identity's unit, at the fixation point."""

    component_count: int
    fixation_class: int
    fixation_mm: float
    histogram_error: float
    nearest_error: float
    identity_slope: float
    location_slope: float


class Experiment(NamedTuple):
    title: str
    # That of the identities.
    unit: str
    identities: Float64Array
    locations_mm: Float64Array
    sample_count: int
    build_sensor: Callable[[], sensor_models.ResponseFunction]
    table_step_mm: float
    noise: TapNoise
    published: PublishedResults
    has_integer_readings: bool = False


def _make_labels(first: float, step: float, count: int) -> Float64Array:
    return (first + step * np.arange(count, dtype=float)).round(9)


EXPERIMENTS = {
    "tactip-v2": Experiment(
        title="TacTip v2",
        unit="°",
        identities=_make_labels(first=0, step=12, count=31),
        locations_mm=_make_labels(first=-12, step=0.5, count=35),
        sample_count=46,
        build_sensor=sensor_models.build_tactip_v2,
        table_step_mm=0.5,
        noise=TapNoise(location_mm=0.1, stroke=0.025, gain=0.01, start_samples=0.7, reading=0.2),
        published=PublishedResults(
            component_count=5,
            fixation_class=12,
            fixation_mm=-6.5,
            histogram_error=2.47,
            nearest_error=0.98,
            identity_slope=1.0,
            location_slope=1.0,
        ),
    ),
    "tactip-v1": Experiment(
        title="TacTip v1",
        unit="mm",
        identities=_make_labels(first=30, step=10, count=6),
        locations_mm=_make_labels(first=0.04, step=0.04, count=1000),
        sample_count=47,
        build_sensor=sensor_models.build_tactip_v1,
        table_step_mm=0.5,
        noise=TapNoise(location_mm=0.02, stroke=0.01, gain=0.01, start_samples=0.7, reading=0.2),
        published=PublishedResults(
            component_count=5,
            fixation_class=493,
            fixation_mm=19.72,
            histogram_error=5.55,
            nearest_error=2.67,
            identity_slope=0.99,
            location_slope=0.94,
        ),
    ),
    "icub": Experiment(
        title="iCub fingertip",
        unit="mm",
        identities=_make_labels(first=4, step=2, count=5),
        locations_mm=_make_labels(first=0.01, step=0.01, count=3000),
        sample_count=51,
        build_sensor=sensor_models.build_icub,
        table_step_mm=0.1,
        noise=TapNoise(location_mm=0.02, stroke=0.01, gain=0.03, start_samples=0.7, reading=1.5),
        published=PublishedResults(
            component_count=4,
            fixation_class=1551,
            fixation_mm=15.51,
            histogram_error=2.56,
            nearest_error=2.35,
            identity_slope=0.89,
            location_slope=0.91,
        ),
        has_integer_readings=True,
    ),
    "whiskers": Experiment(
        title="Whiskers",
        unit="mm",
        identities=_make_labels(first=30, step=10, count=6),
        locations_mm=_make_labels(first=0.25, step=0.25, count=400),
        sample_count=1000,
        build_sensor=sensor_models.build_whiskers,
        table_step_mm=0.25,
        noise=TapNoise(location_mm=0.5, stroke=0.02, gain=0.03, start_samples=10, reading=0.01),
        published=PublishedResults(
            component_count=6,
            fixation_class=192,
            fixation_mm=48.0,
            histogram_error=7.95,
            nearest_error=7.44,
            identity_slope=0.96,
            location_slope=1.0,
        ),
    ),
}


def simulate(experiment: Experiment, seed: int) -> tuple[Taps, Taps]:
    """Return the training taps and the test taps of `experiment`, whose noise is sampled independently from `seed`."""
    locations_mm, step_mm = experiment.locations_mm, experiment.table_step_mm
    table_locations_mm = np.arange(locations_mm[0] - _TABLE_MARGIN_MM, locations_mm[-1] + _TABLE_MARGIN_MM, step_mm)
    positions = (locations_mm - table_locations_mm[0]) / step_mm
    compute_response = experiment.build_sensor()
    train_rows, test_rows = [], []
    for index, identity in enumerate(experiment.identities.tolist()):
        table = np.array([compute_response(identity, location) for location in table_locations_mm.tolist()], np.float32)
        train_rows.append(_sample_taps(experiment, table, positions, np.random.default_rng([seed, 0, index])))
        test_rows.append(_sample_taps(experiment, table, positions, np.random.default_rng([seed, 1, index])))
    period = 360.0 if experiment.unit == "°" else 0.0
    return (
        build_taps(np.array(train_rows), experiment.identities, locations_mm, period=period),
        build_taps(np.array(test_rows), experiment.identities, locations_mm, period=period),
    )


def _sample_taps(
    experiment: Experiment, table: TapArray, positions: Float64Array, rng: np.random.Generator
) -> Float64Array:
    """Return a noisy tap at each of `positions`, which are fractional indices into the first axis of `table`."""
    noise, sample_count = experiment.noise, experiment.sample_count
    location_count, stroke_count, dimension_count = table.shape
    deviations = np.reshape([noise.location_mm, noise.stroke, noise.gain, noise.start_samples], (4, 1, 1))
    location_error_mm, stroke_error, gain_error, start_error = rng.standard_normal((4, len(positions), 1)) * deviations
    phase = np.clip((np.arange(sample_count) + start_error) / (sample_count - 1), 0, 1)
    strokes = (1 + _APPROACH_STROKE + stroke_error) * np.sin(math.pi * phase) - _APPROACH_STROKE
    location_positions = positions[:, None] + location_error_mm / experiment.table_step_mm
    stroke_positions = strokes / sensor_models.STROKES[1]
    values = rng.standard_normal((*strokes.shape, dimension_count), np.float32) * np.float32(noise.reading)
    for location_index, location_weight in _compute_interpolation_weights(location_positions, location_count):
        for stroke_index, stroke_weight in _compute_interpolation_weights(stroke_positions, stroke_count):
            weight = (location_weight * stroke_weight * (1 + gain_error)).astype(np.float32)
            values += table[location_index, stroke_index] * weight[..., None]
    return np.asarray(values.round() if experiment.has_integer_readings else values)


def _compute_interpolation_weights(positions: Float64Array, count: int) -> list[tuple[IndexArray, Float64Array]]:
    """Return the indices below and above the fractional `positions` on an axis of `count`, each with its weights."""
    positions = np.clip(positions, 0, count - 1.000001)
    below, fraction = positions.astype(np.intp), positions % 1
    return [(below, 1 - fraction), (below + 1, fraction)]
