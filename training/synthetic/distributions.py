"""Mixtures of uniform distributions, and the limit that the scene and clutter generators share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MAX_INDENTATION_MM = 8.5


class WeightedRange(NamedTuple):
    """One uniform component of a mixture."""

    probability: float
    low: float
    high: float


def sample_mixture(ranges: Sequence[WeightedRange], rng: np.random.Generator) -> float:
    """Return a value from one of `ranges`, whose probabilities sum to 1."""
    boundaries = np.cumsum([component.probability for component in ranges[:-1]])
    component = ranges[int(np.searchsorted(boundaries, rng.random()))]
    return rng.uniform(component.low, component.high)
