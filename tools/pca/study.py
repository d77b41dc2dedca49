"""One column of a report: a model's evaluation, with its title and units."""

from typing import NamedTuple

from thigmo.models.pca.evaluation import PcaEvaluation
from thigmo.models.pca.labels import TapLabels
from thigmo.tools.pca.paper_experiments import PublishedResults

CLASSIFIER_NAMES = {"histogram": "histograms", "nearest": "nearest neighbour", "kernel": "kernel"}


class Study(NamedTuple):
    title: str
    evaluation: PcaEvaluation
    identity_unit: str = ""
    location_unit: str = ""
    # The paper's results, if the study is one of its experiments.
    published: PublishedResults | None = None

    @property
    def labels(self) -> TapLabels:
        return self.evaluation.model.labels

    @property
    def identity_label(self) -> str:
        return f"what ({self.identity_unit})" if self.identity_unit else "what"

    @property
    def location_label(self) -> str:
        return f"where ({self.location_unit})" if self.location_unit else "where"
