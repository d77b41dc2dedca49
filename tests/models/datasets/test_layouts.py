import shutil

import numpy as np
import pytest

from helpers.dataset_writers import TEST_ROWS, write_gym, write_pbts, write_servo_control
from helpers.training import NO_PROGRESS
from thigmo.models.datasets.image_loader import find_preprocessing, load_split
from thigmo.models.datasets.layouts import read_splits, sample_stratified_rows
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.errors import ThigmoError


def load_training_split(directory):
    split = read_splits(directory)["train"]
    return load_split(split, find_preprocessing(split, Preprocessing()), NO_PROGRESS)


@pytest.mark.slow
def test_three_layouts_give_the_same_images(taps, tmp_path):
    gym = load_training_split(write_gym(tmp_path / "gym", taps))
    pbts = load_training_split(write_pbts(tmp_path / "pbts", taps))
    servo = load_training_split(write_servo_control(tmp_path / "servo", taps))
    assert [loaded.split.layout for loaded in (gym, pbts, servo)] == ["tactile-gym", "pbts", "servo-control"]
    assert len(gym) == len(taps.pose) - TEST_ROWS
    assert np.abs(pbts.tactile.astype(int) - servo.tactile).mean() < 0.1
    assert ((pbts.tactile > 127) == (gym.tactile > 127)).all()
    assert gym.depth.any()
    assert pbts.depth is None


def test_table_saved_by_a_spreadsheet_gives_the_same_split(taps, tmp_path):
    expected = read_splits(write_servo_control(tmp_path, taps))["train"]
    table_path = tmp_path / "train_data/targets.csv"
    header, *rows = table_path.read_text().replace(",", ";").split("\n")
    rows = [f"{name};{numbers.replace('.', ',')}" for name, numbers in (row.split(";", 1) for row in rows)]
    table_path.write_text("\r\n".join(["My taps", header.upper(), "", *rows, ";;;"]), encoding="utf-8-sig")

    actual = read_splits(tmp_path)["train"]

    assert actual.images == expected.images
    np.testing.assert_array_equal(actual.poses.position_mm, expected.poses.position_mm)
    np.testing.assert_array_equal(actual.poses.rz_deg, expected.poses.rz_deg)
    table_path.write_text("\n".join([header, *rows, "Total;0;1;2;3;4;5"]))
    with pytest.raises(ThigmoError, match="line 102: sensor_image must name an image file, not 'Total'"):
        read_splits(tmp_path)


def test_training_split_excludes_test_rows(taps, tmp_path):
    write_pbts(tmp_path, taps)
    train_table = tmp_path / "train/targets.csv"
    _, _, test_rows = (tmp_path / "test/targets.csv").read_text().partition("\n")
    (tmp_path / "targets.csv").write_text(f"{train_table.read_text()}\n{test_rows}")
    train_table.unlink()
    splits = read_splits(tmp_path)
    assert len(splits["train"]) == len(taps.pose) - TEST_ROWS
    assert not set(splits["train"].images) & set(splits["test"].images)


def test_directory_with_no_data_set_or_several_is_rejected(taps, tmp_path):
    with pytest.raises(ThigmoError, match="top directory"):
        read_splits(tmp_path)
    shutil.copytree(write_pbts(tmp_path / "one", taps), tmp_path / "two")
    with pytest.raises(ThigmoError, match="several data sets"):
        read_splits(tmp_path)


def test_invalid_collector_setting_is_named(taps, tmp_path):
    (write_pbts(tmp_path, taps) / "meta.json").write_text('{"crop": [1, 2]}')
    with pytest.raises(ThigmoError, match=r"meta\.json: crop must be a list of 4"):
        load_training_split(tmp_path)


def test_training_variant_is_paired_with_its_own_test_split(taps, tmp_path):
    write_servo_control(tmp_path, taps)
    for role in ("train", "val"):
        shutil.copytree(tmp_path / f"{role}_data", tmp_path / f"{role}_tap")
    with pytest.raises(ThigmoError, match=r"name one, such as .*train_data, whose test split is then its sibling"):
        read_splits(tmp_path)
    splits = read_splits(tmp_path / "train_tap")
    assert [split.table.parent.name for split in splits.values()] == ["train_tap", "val_tap"]
    shutil.rmtree(tmp_path / "train_data")
    assert read_splits(tmp_path)["test"].table.parent.name == "val_tap"


def test_stratified_sample_is_seeded_and_covers_all_angles(taps, tmp_path):
    split = read_splits(write_pbts(tmp_path, taps))["train"]
    rows = sample_stratified_rows(split, 20, seed=1).tolist()
    assert rows == sample_stratified_rows(split, 20, seed=1).tolist()
    assert rows != sample_stratified_rows(split, 20, seed=2).tolist()
    assert len(set(rows)) == 20
    counts_per_quadrant, _ = np.histogram(split.poses.rz_deg[rows], 4)
    assert counts_per_quadrant.min() >= 3
