"""Reports on a user's own tables and images."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from helpers.cli import run_cli_expect_error, run_cli_json
from thigmo.models.contact.regressor import Regressor
from thigmo.models.images import write_image
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.taceva.evaluation import MetricOptions, SensorEvaluator
from thigmo.tools.taceva.sample_table import read_samples
from thigmo.training.taceva.networks import ResNet18

CLEAN_TABLE = "p_z,f_z,f_z_pred\n1,2,2.5\n2,4,4\n3,6,5\n"


def evaluate_table(path, text):
    path.write_text(text)
    return SensorEvaluator(read_samples(path), MetricOptions()).evaluate()


@pytest.mark.parametrize(
    "text",
    [
        "Results\n\nDepth (mm);Fz (N);Predicted Fz (N);notes\n1;2;2,5;a\n;;;\n2;4;4;\n3;6;5;\n",
        '"pose_z", "FZ", "fz_hat"\r\n 1, 2, "2.5"\r\n2,4,4\r\n3,6,5',
        "p_z,f_z,f_z_pred,f_x,Test\n1,2,2.5,,Calibration\n2,4,4,NaN,calibration \n3,6,5,,CALIBRATION\n",
    ],
)
def test_differently_formatted_table_gives_same_metrics(tmp_path, text):
    assert (
        evaluate_table(tmp_path / "a.csv", text)["calibration"]
        == evaluate_table(tmp_path / "b.csv", CLEAN_TABLE)["calibration"]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fz,f_z,fz_pred\n1,1,1", "two columns for f_z"),
        ("fz,fz_pred\n1,1\n1,5,2,5\n", "line 3: 4 values under 2"),
        ("fz,fz_pred\n1,inf\n", "line 2: fz_pred must be a number"),
        ("fz,fz_pred\n", "no rows"),
        ("note,fz,fz_pred\na,1,1\nTotal,1,1\n", "last row is a total"),
        ("a,b\n1,2", "needs a header row"),
        ("fz,test\n1,squash", "test must be one of"),
    ],
)
def test_invalid_table_is_rejected_with_cause(tmp_path, text, message):
    with pytest.raises(ThigmoError, match=message):
        evaluate_table(tmp_path / "a.csv", text)


def test_rows_of_each_test_reach_their_metric(tmp_path):
    header = "test,point,step,branch,scene,intensity,p_z,f_z,f_z_pred,spacing,spacing_pred\n"
    rows = """lighting,,,,training,10,1,1,2,,
        lighting,,,,torch,15,1,1,4,,
        repeat,a,1,,,,1,,1,,
        repeat,a,1,,,,1,,3,,
        repeat,b,1,,,,1,,5,,
        repeat,b,1,,,,1,,9,,
        hysteresis,a,,load,,,0,0,,,
        hysteresis,a,,load,,,2,2,,,
        hysteresis,a,,unloading,,,2,2,,,
        hysteresis,a,,unload,,,1,0,,,
        hysteresis,a,,unload,,,0,0,,,
        grating,,,,,,,,,0.2,0.15
        grating,,,,,,,,,1,2"""
    result = evaluate_table(tmp_path / "a.csv", header + rows)
    assert result["lighting_robustness"]["mean"] == {"f_z": 0.2}
    assert result["repeatability"]["force_n"] == 1.5
    assert result["hysteresis"]["n_mm"] == 1
    assert result["resolution"]["sr"][:2] == [0, 0.5]


@pytest.mark.slow
def test_report_on_predictions_lists_omitted_metrics_and_escapes_name(tmp_path):
    (table := tmp_path / "<i>mine.csv").write_text(CLEAN_TABLE)
    (intrinsics := tmp_path / "sensor.toml").write_text("gel_thickness_mm = 4")
    command = "taceva", "report", table, "--intrinsics", intrinsics, "--out", tmp_path / "report"
    result = run_cli_json(*command)
    assert result["calibration"]["f_z"]["mae"] == 0.5
    assert result["sensitivity"]["mean_mm_per_n"] == 0.5
    assert result["intrinsics"]["gel_thickness_mm"] == 4
    assert result["sensitivity"]["uniformity"].startswith("undefined: ")
    assert {"p_x", "p_z", "f_y", "resolution", "hysteresis", "repeatability"} <= result["left_out"].keys()
    page = (tmp_path / "report/report.html").read_text()
    assert "<i>mine" not in page
    assert "Hysteresis: it needs" in page
    assert "--force" in run_cli_expect_error(*command)


@pytest.mark.slow
def test_resnet_trains_on_users_images_and_exports_matching_regressor(tmp_path):
    for number in range(10):
        write_image(tmp_path / f"pictures/{number}.png", np.full((130, 160), 20 * number, np.uint8))
    rows = (f"C:\\lab\\{number}.PNG,{number / 2},0" for number in range(10))
    (table := tmp_path / "labels.csv").write_text("\n".join(["image_name, fz, fx", *rows]))
    network = ResNet18(1)
    assert sum(value.numel() for name, value in network.named_parameters() if "head" not in name) == 11_176_512
    save_file({"conv1.weight": torch.zeros(64, 3, 7, 7)}, tmp_path / "part.safetensors")
    command = "taceva", "report", table, "--epochs", 1, "--out", tmp_path / "report", "--weights"
    assert "is not a ResNet-18" in run_cli_expect_error(*command, tmp_path / "part.safetensors")
    assert list(run_cli_json(*command, "none")["calibration"]) == ["f_z"]
    regressor = Regressor(tmp_path / "report/regressor.onnx")
    samples = read_samples(tmp_path / "report/predictions.csv")
    assert regressor(np.full((130, 160), 60, np.uint8)) == {"f_z_n": pytest.approx(samples["f_z_pred"][3], abs=1e-5)}


def test_compact_network_predicts_real_forces(real_data, tmp_path):
    result = run_cli_json("taceva", "report", real_data / "tacpad-force", "--network", "compact", "--out", tmp_path)
    assert min(result["calibration"][name]["r2"] for name in ("f_x", "f_y", "f_z")) >= 0.99
