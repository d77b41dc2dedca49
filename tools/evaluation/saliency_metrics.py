"""The four metrics of the saliency paper's Table I, as Bylinskii et al. (2019) define them."""

import numpy as np

from thigmo.realtime.array_types import Image

METRIC_NAMES = ("auc_judd", "sim", "cc", "nss")


def compute_saliency_metrics(predicted: Image, true: Image) -> tuple[float, float, float, float]:
    """Return AUC-Judd, SIM, CC and NSS of the `predicted` saliency image.

    The fixations are the non-zero pixels of `true`. A constant prediction gets the scores of chance.
    """
    predicted_values = predicted.ravel().astype(float)
    true_values = true.ravel().astype(float)
    is_fixation = true_values > 0
    if not predicted_values.std():
        return 0.5, 0.0, 0.0, 0.0
    standardized = (predicted_values - predicted_values.mean()) / predicted_values.std()
    similarity = np.minimum(predicted_values / predicted_values.sum(), true_values / true_values.sum()).sum()
    return (
        _compute_auc_judd(predicted.ravel(), is_fixation),
        float(similarity),
        compute_correlation(predicted_values, true_values),
        float(standardized[is_fixation].mean()),
    )


def compute_correlation(predicted: np.ndarray, true: np.ndarray) -> float:
    """Return Pearson's correlation of two images, or 0 if `predicted` is constant."""
    return float(np.corrcoef(predicted.ravel(), true.ravel())[0, 1]) if np.ptp(predicted) else 0.0


def _compute_auc_judd(grey_levels: Image, is_fixation: np.ndarray) -> float:
    """The ROC curve has one threshold for each grey level that occurs at a fixation."""
    positive_counts = np.bincount(grey_levels[is_fixation], minlength=256)[::-1]
    negative_counts = np.bincount(grey_levels[~is_fixation], minlength=256)[::-1]

    def compute_rates(counts: np.ndarray) -> np.ndarray:
        return np.concatenate([[0], (counts.cumsum() / counts.sum())[positive_counts > 0], [1]])

    return float(np.trapezoid(compute_rates(positive_counts), compute_rates(negative_counts)))
