"""A direct implementation of the paper in NumPy, which is the tests' reference and the benchmark's baseline."""

import math

import numpy as np

from thigmo.realtime.array_types import Float64Array, TapArray


def compute_reference_components(taps: TapArray) -> Float64Array:
    """Return the retained components of `taps` (tap x time x dimension), with the paper's centring and gaps."""
    centered = taps - taps.mean(axis=1, keepdims=True, dtype=float)
    temporal_scores = [_apply_pca(centered[:, :, dimension], gap=0.05) for dimension in range(taps.shape[2])]
    return _apply_pca(np.hstack(temporal_scores), gap=0.005)


def compute_reference_sensitivity(
    points: Float64Array, identity: Float64Array, period: float = 0.0, section_count: int = 10
) -> Float64Array:
    """Return each tap's sensitivity by algorithm 1, with up to five neighbours in a cone of 10 degrees."""
    count = len(points)
    order = np.argsort(points[:, 0], kind="stable")
    distances, result = np.full(count, np.inf), np.full(count, np.nan)
    for section in range(section_count):
        start = section * count // (section_count + 1)
        stop = math.ceil((section + 2) * count / (section_count + 1))
        taps = np.sort(order[start:stop])
        section_points, labels = points[taps], identity[taps]
        for tap in taps:
            gaps = np.abs(labels - identity[tap])
            gaps = np.minimum(gaps % period, -gaps % period) if period else gaps
            vectors, gaps = section_points[gaps > 0] - points[tap], gaps[gaps > 0]
            if not len(vectors):
                continue
            lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
            nearest = lengths.argmin()
            neighbors = np.array([nearest])
            if lengths[nearest] > 0:
                is_in_cone = vectors @ vectors[nearest] > math.cos(math.pi / 18) * lengths * lengths[nearest]
                neighbors = np.flatnonzero(is_in_cone)
                neighbors = neighbors[np.argsort(lengths[neighbors], kind="stable")[:5]]
            median = neighbors[(len(neighbors) - 1) // 2]
            if lengths[median] < distances[tap]:
                distances[tap], result[tap] = lengths[median], lengths[median] / gaps[median]
    return result


def _apply_pca(rows: Float64Array, gap: float) -> Float64Array:
    centered = rows - rows.mean(axis=0)
    values, vectors = np.linalg.eigh(centered.T @ centered)
    values, vectors = values[::-1], vectors[:, ::-1]
    sufficient_gaps = np.flatnonzero((values - np.append(values[1:], 0)) / values.sum() > gap)
    axes = vectors[:, : sufficient_gaps.max(initial=0) + 1]
    largest_loadings = axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])]
    return np.asarray(centered @ (axes * np.sign(largest_loadings)))
