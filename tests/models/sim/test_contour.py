import numpy as np
import pytest

from thigmo.models.sim.contour import score_contour
from thigmo.models.sim.shapes import SHAPES


def make_circular_trace(radius_mm, degrees):
    angles = np.radians(degrees)
    return np.column_stack([np.linspace(0, 10, len(angles)), radius_mm * np.cos(angles), radius_mm * np.sin(angles)])


def test_contour_error_is_averaged_over_arc_length_and_not_time():
    outline = make_circular_trace(50, np.arange(0, 360, 0.5))[:, 1:]
    trace = make_circular_trace(51, np.arange(361))
    dwelling = np.vstack([trace[:1].repeat(5000, axis=0), trace])
    for score in (score_contour(outline, trace), score_contour(outline, dwelling)):
        assert score.lap
        assert score.mean_error_mm == pytest.approx(1, abs=0.01)
        assert score.speed_mm_s == pytest.approx(31.416, abs=0.01)
    line = np.array([[0, 0, -40], *([1, 0, -42],) * 99, [2, 30, -42]], float)
    assert score_contour(SHAPES["square"], line).mean_error_mm == pytest.approx((2 * 1 + 30 * 2) / 32)


def test_a_lap_must_come_within_3_mm_of_every_point():
    outline = make_circular_trace(50, np.arange(360))[:, 1:]
    assert not score_contour(outline, make_circular_trace(50, np.arange(352))).lap
    assert not score_contour(outline, make_circular_trace(53.1, np.arange(361))).lap
    assert not score_contour(outline, np.empty((0, 3))).lap
