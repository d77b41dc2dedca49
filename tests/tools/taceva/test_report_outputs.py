"""What the `taceva` commands rank, explain and write."""

import csv
import html
import json
import resource
import signal
import subprocess

import numpy as np
import pytest

from helpers.cli import run_cli_expect_error
from helpers.processes import THIGMO
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.commands import taceva as taceva_commands
from thigmo.tools.taceva.evaluation import MetricOptions, SensorEvaluator
from thigmo.tools.taceva.run_storage import is_run_unfinished, open_run_journal
from thigmo.tools.taceva.sample_table import read_samples

pytestmark = pytest.mark.slow

MINIMAL_TABLE = "p_z,f_z,f_z_pred\n1,2,2.5\n2,4,4\n3,6,5\n"


def write_predictions(path, predicted_axes):
    """Write calibration and repeat rows, with predictions of position and force along `predicted_axes`."""
    rng = np.random.default_rng(0)
    depth_mm = rng.uniform(0.2, 1.5, 120)
    columns = dict(zip(("p_x", "p_y", "f_x", "f_y"), rng.uniform(-5, 5, (4, 120)), strict=True))
    columns |= {"p_z": depth_mm, "f_z": 2 * depth_mm}
    columns |= {f"{name}_pred": rng.normal(columns[name], 0.01) for name in columns if name[-1] in predicted_axes}
    columns |= {"test": ["calibration"] * 100 + ["repeat"] * 20, "point": ["a"] * 120, "step": [1] * 120}
    with path.open("w") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


@pytest.fixture(scope="module")
def comparison_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("comparison")
    for axes in ("z", "xyz"):
        taceva_commands.write_report(write_predictions(directory / f"{axes}.csv", axes), out=directory / axes)
    taceva_commands.compare_reports(
        directory / "z", directory / "xyz", out=directory / "both.html", export=directory / "plots"
    )
    return directory


def test_single_axis_metrics_are_marked_and_not_ranked(comparison_directory):
    with (comparison_directory / "plots/radar.csv").open() as file:
        radar = {row["sensor"]: row for row in csv.DictReader(file)}
    for key in ("within_bins_p", "within_bins_f", "repeatability_p", "repeatability_f"):
        assert radar["z"][key] == ""
        assert float(radar["xyz"][key]) > 0
    assert radar["z"]["f_z_mae"]
    assert "(Pz only)" in (comparison_directory / "both.html").read_text()
    not_ranked = json.loads((comparison_directory / "both.json").read_text())["not_ranked"]
    assert not_ranked["z"]["repeatability_f"] == ["f_z"]
    assert not_ranked["xyz"] == {}


def test_comparison_explains_missing_and_published_values(comparison_directory):
    page = html.unescape((comparison_directory / "both.html").read_text())
    assert "\N{EN DASH}" not in page
    assert "it needs predictions, as p_x_pred, beside the values of p_x" in page
    assert "marks those that it read from plots" in page
    assert "there is no surface map: z, xyz" in page


@pytest.mark.parametrize(
    ("text", "key", "reason"),
    [
        ("split,p_z,f_z,f_z_pred\ntrain,1,2,2\n", "calibration", "rows whose split is test"),
        (MINIMAL_TABLE, "p_z", "it needs predictions, as p_z_pred"),
        (MINIMAL_TABLE, "spatial_robustness", "values of p_x, p_y in the calibration rows"),
        ("test,p_z,f_z_pred\nrepeat,1,2\nrepeat,1,3\n", "repeatability", "a point, or p_x and p_y"),
    ],
)
def test_left_out_metric_has_true_reason(tmp_path, text, key, reason):
    (path := tmp_path / "table.csv").write_text(text)
    assert reason in SensorEvaluator(read_samples(path), MetricOptions()).evaluate()["left_out"][key]


@pytest.mark.parametrize("force", [False, True])
def test_export_never_replaces_input_table(tmp_path, force):
    (table := tmp_path / "calibration.csv").write_text(MINIMAL_TABLE)
    with pytest.raises(ThigmoError, match=r"calibration\.csv is an input"):
        taceva_commands.write_report(
            table, out=tmp_path / "out", force=force, grading=taceva_commands.GradingOptions(export=tmp_path)
        )
    assert [*tmp_path.iterdir()] == [table]
    assert table.read_text() == MINIMAL_TABLE


def test_export_does_not_replace_other_file_without_force(tmp_path):
    (table := tmp_path / "table.csv").write_text(MINIMAL_TABLE)
    (calibration := tmp_path / "calibration.json").write_text("{}")
    with pytest.raises(ThigmoError, match=r"calibration\.json exists; pass --force"):
        taceva_commands.write_report(
            table, out=tmp_path / "out", grading=taceva_commands.GradingOptions(export=tmp_path)
        )
    assert calibration.read_text() == "{}"


def test_run_checks_exports_before_moving(tmp_path):
    (tmp_path / "calibration.json").write_text("{}")
    settings, grading = ("tests=[surface]", "surface_points=9"), taceva_commands.GradingOptions(export=tmp_path)
    with pytest.raises(ThigmoError, match=r"calibration\.json exists; pass --force"):
        taceva_commands.run_protocols(*settings, out=tmp_path / "run", sim="gel", lock_step=True, grading=grading)
    assert not (tmp_path / "run").exists()


def test_compare_never_replaces_input_report(comparison_directory):
    report_directory = comparison_directory / "z"
    contents = {path: path.read_bytes() for path in report_directory.iterdir()}
    with pytest.raises(ThigmoError, match="is an input"):
        taceva_commands.compare_reports(
            report_directory / "report.json", out=report_directory / "report.html", force=True
        )
    assert {path: path.read_bytes() for path in report_directory.iterdir()} == contents


def limit_file_size(max_bytes):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes))


def test_failed_write_keeps_earlier_report(comparison_directory):
    report_directory = comparison_directory / "xyz"
    contents = {path: path.read_bytes() for path in report_directory.iterdir()}
    command = [THIGMO, "taceva", "report", comparison_directory / "z.csv", "--out", report_directory, "--force"]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=lambda: limit_file_size(20_000))
    assert {path: path.read_bytes() for path in report_directory.iterdir()} == contents
    assert result.returncode == 1
    assert f"cannot write {report_directory}/report.html" in result.stderr


def test_unfinished_run_is_recognised_and_incomplete_measurement_rejected(tmp_path):
    with open_run_journal(tmp_path) as journal:
        journal.append([{"test": "calibration", "p_z": 1.0, "f_z": 2.0}])
        assert is_run_unfinished(tmp_path)
        journal.finish()
        assert not is_run_unfinished(tmp_path)
        journal.append([{"test": "calibration", "p_z": 1.5, "f_z": 3.0}])
        with (tmp_path / "samples.csv").open("a") as table:
            table.write("calibration,2,")
        with pytest.raises(ThigmoError, match="ends in an incomplete measurement"):
            is_run_unfinished(tmp_path)


def test_column_flag_reaches_reader(tmp_path):
    (table := tmp_path / "table.csv").write_text(MINIMAL_TABLE)
    options = "--column", "p_x=east", "--column", "ignore=p_z"
    assert "p_x=east matches no column" in run_cli_expect_error("taceva", "report", table, *options, "--out", tmp_path)
