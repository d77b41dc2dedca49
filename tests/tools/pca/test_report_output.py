"""A PCA report identifies every class and unit."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.text import Text

from thigmo.models.pca.evaluation import cross_validate
from thigmo.models.pca.fitting import fit
from thigmo.models.pca.options import Options
from thigmo.models.pca.taps import build_taps
from thigmo.tools.pca.manifold_plot import build_manifold_plot
from thigmo.tools.pca.plots import build_paper_plots
from thigmo.tools.pca.study import Study
from thigmo.tools.pca.summary import build_results_table


def make_taps(classes):
    index, where = np.divmod(np.arange(6 * len(classes)) // 2, 3)
    values = np.column_stack([index, where, np.sin(index)]) + np.random.default_rng(0).normal(0, 0.3, (len(index), 3))
    return build_taps(values, np.array(classes)[index], where)


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [3, 40])
def test_figures_and_their_rows_name_every_class(class_count):
    names = [f"power grasp of the large plastic bottle, kind {index:02}" for index in range(class_count)]
    studies = [Study("grasps", cross_validate(fit(make_taps(names), Options())))]
    manifold, confusion, sensitivity_map = build_manifold_plot(studies), *build_paper_plots(studies)[:2]
    for plot in (manifold, confusion, sensitivity_map):
        texts = {text.get_text().replace("\n", " ") for text in plot.draw().findobj(Text)}
        assert {f"{number}. {name}" for number, name in enumerate(names, 1)} <= texts, plot.name
    assert all(name in manifold.interactive_html for name in names)
    header, *rows = confusion.get_rows()
    rows = [dict(zip(header, row, strict=True)) for row in rows]
    assert [sum(row["share"] for row in rows if row["true"] == name) for name in names] == pytest.approx(
        [1] * class_count
    )


def test_table_two_gives_each_value_its_own_unit():
    model = fit(replace(make_taps([0, 10, 20, 30]), period=360.0), Options())
    table = dict(build_results_table([Study("edge", cross_validate(model), "°", "mm")]))
    assert table[""] == "edge"
    assert table["Fixation point"].endswith(" mm")
    assert table["Nearest neighbour: RMS error in where"].endswith(" mm")
    assert table["Nearest neighbour: RMS error in what, over all locations"].endswith("°")
