"""Principal Components of Touch as a scikit-learn estimator."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.exceptions import NotFittedError

from thigmo.models.pca.evaluation import compute_metrics, evaluate_model
from thigmo.models.pca.fitting import fit
from thigmo.models.pca.model import PcaModel
from thigmo.models.pca.model_io import read_model, write_model
from thigmo.models.pca.options import Options
from thigmo.models.pca.taps import Taps, build_taps
from thigmo.realtime.array_types import Float64Array


@dataclass(eq=False, repr=False, kw_only=True)
class TouchPCA(ClassifierMixin, TransformerMixin, BaseEstimator, Options):  # type: ignore[misc]
    """A classifier and transformer, whose parameters are the fields of `Options`.

    In every method, `taps` is an array indexed by tap, time and dimension, an array of single frames, a list of
    time x dimension arrays, or the result of `read_taps`.
    """

    def fit(self, taps: Any, y: Any = None, where: Any = None) -> Self:
        """Fit to `taps`, with each one's identity `y` (a number or a name) and optional location `where`."""
        taps = _to_taps(taps, y, where)
        return self._set_model(fit(taps, self), None if taps.what is None else taps.what.dtype)

    def transform(self, taps: Any) -> Float64Array:
        """Return a row of the `n_components_` principal components for each of `taps`."""
        return self._get_model().predict(_to_taps(taps), "nearest").components

    def predict(self, taps: Any) -> NDArray[Any]:
        """Return the identity of each of `taps`."""
        identity, _ = self.classify(taps)
        return identity

    def classify(self, taps: Any) -> tuple[NDArray[Any], Float64Array]:
        """Return the identity ("what") and the location ("where") of each of `taps`."""
        model = self._get_model()
        predictions = model.predict(_to_taps(taps))
        identity = model.labels.decode(predictions.identity)
        if self._integer_dtype and not np.isnan(identity).any():
            identity = identity.astype(self._integer_dtype)
        return identity, predictions.location

    def predict_proba(self, taps: Any) -> Float64Array:
        """Return each tap's probability of each of `classes_`, from the histograms whichever classifier is set."""
        points = self.transform(taps)
        probabilities, _ = self._get_model().histograms.compute_probabilities(np.nan_to_num(points))
        return np.where(np.isnan(points[:, :1]), np.nan, probabilities)

    def score(self, taps: Any, y: Any = None) -> float:
        """Return the accuracy on the identities `y`, or for continuous ones, the negated mean absolute error."""
        model = self._get_model()
        classifier = model.metadata.classifier
        metrics = compute_metrics(evaluate_model(model, _to_taps(taps, y), [classifier]), classifier)
        return float(metrics.get("accuracy", -metrics["what"]["mae"]))

    def save(self, path: str | Path) -> None:
        """Write the fitted model to the .npz file `path`, in the format of `thigmo pca fit`."""
        write_model(self._get_model(), Path(path))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Return a fitted estimator from the .npz file `path`."""
        model = read_model(Path(path))
        return cls(**asdict(model.metadata.options))._set_model(model, None)

    def _set_model(self, model: PcaModel, label_dtype: np.dtype[Any] | None) -> Self:
        labels, metadata = model.labels, model.metadata
        has_integer_labels = label_dtype is not None and label_dtype.kind in "biu"
        self._integer_dtype = label_dtype if has_integer_labels and not labels.grid.identity.is_binned else None
        self.model_ = model
        self.n_components_ = metadata.component_count
        self.fixation_ = model.fixation
        self.classes_ = labels.decode(labels.grid.identity.values)
        self.locations_ = labels.grid.location.values
        self.explained_variance_ratio_ = np.array(metadata.variance_fractions[: metadata.component_count])
        self.sensitivity_ = model.sensitivity_map
        self.normalised_sensitivity_ = model.normalized_sensitivity_map
        return self

    def _get_model(self) -> PcaModel:
        if not hasattr(self, "model_"):
            raise NotFittedError("call fit or load first")
        return self.model_


def _to_taps(taps: Any, what: Any = None, where: Any = None) -> Taps:
    return taps if isinstance(taps, Taps) else build_taps(taps, what, where)
