"""Contact collection on the lock-step rig."""

import numpy as np
import pytest
from rich.progress import Progress

from helpers.images import read_rows
from thigmo.models.datasets.collector_metadata import get_known_convention
from thigmo.models.datasets.image_loader import find_preprocessing
from thigmo.models.datasets.layouts import read_splits
from thigmo.models.images import read_frame
from thigmo.realtime.config.sensor import Preprocessing
from thigmo.realtime.errors import ThigmoError
from thigmo.realtime.geometry.angles import wrap_deg
from thigmo.realtime.perception import perceive
from thigmo.tools.commissioning import reference_fixture
from thigmo.tools.commissioning.contact_collector import collect_contacts
from thigmo.tools.commissioning.reference_fixture import ReferenceFixture
from thigmo.tools.emulators.lockstep_client import LockstepClient

pytestmark = pytest.mark.slow


@pytest.fixture
def collect(calibrated_rig):
    client = LockstepClient(*calibrated_rig)
    fixture = ReferenceFixture.from_status(client.status())
    return lambda directory, count, seed=0: collect_contacts(
        client, fixture, directory, count, seed, Progress(disable=True)
    )


def test_resumed_collection_is_a_data_set_with_true_labels(collect, networks, tmp_path):
    table_path = tmp_path / "targets.csv"
    collect(tmp_path, 2)
    text_before = table_path.read_text()
    table_path.write_text(text_before + "image_99.png,0.1")
    assert collect(tmp_path, 7)["already_there"] == 2
    assert table_path.read_text().startswith(text_before)

    split = read_splits(tmp_path)["train"]
    assert [path.name for path in split.images] == [f"image_{number}.png" for number in range(1, 8)]
    assert find_preprocessing(split, Preprocessing(threshold_c=0)) == Preprocessing()
    assert get_known_convention(split)["z_offset_mm"] == 0
    for row, path in zip(read_rows(table_path), split.images, strict=True):
        touch, *_ = perceive(networks, read_frame(path, networks.view), True)
        assert float(row["pose_y"]) == pytest.approx(float(row["robot_y_mm"]) + 40, abs=0.01)
        assert float(row["pose_z"]) == pytest.approx(-40 - float(row["robot_z_mm"]), abs=0.01)
        assert touch.y_mm == pytest.approx(float(row["pose_y"]), abs=1.5)
        assert wrap_deg(touch.rz_deg - float(row["pose_Rz"])) == pytest.approx(0, abs=15)


def test_incompatible_output_directory_is_rejected(collect, tmp_path):
    directory = tmp_path / "data"
    collect(directory, 0)
    with pytest.raises(ThigmoError, match="--seed 0"):
        collect(directory, 1, seed=1)
    with pytest.raises(ThigmoError, match="something other"):
        collect(tmp_path, 1)
    with (directory / "targets.csv").open("a") as table:
        table.write("renamed.png,0\n")
    with pytest.raises(ThigmoError, match="has been edited"):
        collect(directory, 2)


def test_changed_lighting_ends_the_collection(collect, calibrated_rig, tmp_path, monkeypatch):
    _, rig = calibrated_rig
    pop_frame = rig.pop_frame

    def pop_dimmed_frame():
        frame = pop_frame()
        return frame and frame._replace(pixels=(frame.pixels * 0.75).astype(np.uint8))

    monkeypatch.setattr(rig, "pop_frame", pop_dimmed_frame)
    monkeypatch.setattr(reference_fixture, "_RECOVERY_TIMEOUT_S", 0.0)
    with pytest.raises(ThigmoError, match="as bright as the reference"):
        collect(tmp_path, 1)
