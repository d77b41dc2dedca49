import errno
import os
from unittest.mock import Mock

import pytest

from thigmo.models.io.outputs import OutputError
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.csv_journal import open_csv_journal


def test_rows_are_appended_after_truncation_and_reopening(tmp_path):
    path = tmp_path / "new/table.csv"
    with open_csv_journal(path, "collect") as journal:
        journal.append(b"a,b\n1,")
    with open_csv_journal(path, "collect") as journal:
        journal.truncate(journal.size_bytes - 2)
        journal.append(b"3,4\n")
    assert path.read_bytes() == b"a,b\n3,4\n"


def test_failed_append_leaves_no_partial_row(tmp_path, monkeypatch):
    with open_csv_journal(tmp_path / "table.csv", "collect") as journal:
        journal.append(b"a,b\n")
        monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
        with pytest.raises(OutputError, match=r"table\.csv"):
            journal.append(b"1,2\n")
    assert journal.path.read_bytes() == b"a,b\n"


def test_second_writer_is_rejected(tmp_path):
    path = tmp_path / "table.csv"
    with (
        open_csv_journal(path, "collect"),
        pytest.raises(ThigmoError, match="another `thigmo collect`"),
        open_csv_journal(path, "collect"),
    ):
        pass
