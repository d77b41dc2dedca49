"""Bolts are what make a lap fail without saliency."""

from itertools import islice

import pytest
from msgspec.structs import replace

from helpers.rig import SQUARE
from thigmo.models.sim.contour import score_contour
from thigmo.models.sim.course import lay_course
from thigmo.models.sim.lockstep import run_lap
from thigmo.models.sim.rigs.conditions import FOLLOWING

SEEDS = range(6)
# A small square has the same density of bolts as the default one, and its lap is half as long.
OUTLINE_MM = SQUARE.outline_mm / 2


def is_lap_without_saliency(networks, seed, clutter):
    run = run_lap(lay_course(OUTLINE_MM, seed, clutter), networks, seed, replace(FOLLOWING, saliency=False))
    return score_contour(OUTLINE_MM, run.trace).lap


@pytest.mark.slow
def test_bolts_fail_at_least_a_third_of_laps_without_saliency(networks):
    required_count = len(SEEDS) // 3
    failures = (seed for seed in SEEDS if not is_lap_without_saliency(networks, seed, "bolts"))
    failed_seeds = list(islice(failures, required_count))
    assert len(failed_seeds) == required_count
    # The same sensor unit completes the lap with no bolts.
    assert is_lap_without_saliency(networks, failed_seeds[0], "none")
