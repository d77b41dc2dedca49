"""The paper's Table II and Figures 3 to 7 as one page."""

from collections.abc import Sequence
from typing import Any

from thigmo.tools.pca.manifold_plot import build_manifold_plot
from thigmo.tools.pca.plots import build_paper_plots
from thigmo.tools.pca.study import Study
from thigmo.tools.pca.summary import build_results_table
from thigmo.tools.reporting.html_report import HtmlReport

PLOT_NAMES = (
    "figure-3-components",
    "figure-4-classification",
    "figure-5-sensitivity-map",
    "figure-6-sensitivity",
    "figure-7-error",
)


def build_pca_report(studies: Sequence[Study], notice: str, metadata: dict[str, Any]) -> HtmlReport:
    """Return the page for `studies`, headed by `notice`. `metadata` is the provenance of its exported figures."""
    options = {study.title: study.evaluation.model.metadata.options for study in studies}
    page = HtmlReport("Principal Components of Touch", metadata | {"options": options})
    page.add_text(notice, notice=True)
    if not all(study.evaluation.has_locations for study in studies):
        page.add_text(
            "The taps have no location (where), so Figures 6 and 7 and the errors at a fixation point are left out."
        )
    page.add_heading("Table II. Summary")
    page.add_table(build_results_table(studies))
    page.add_text("If sensitivity predicts error, their rank correlation over locations is negative.")
    for plot in (build_manifold_plot(studies), *build_paper_plots(studies)):
        page.add_plot(plot)
    page.add_text("The method is that of Aquilina, Barton and Lepora, Principal Components of Touch, 2018.")
    return page
