import sys

import pandas as pd
import pytest

from storage.formats import registry
from storage.formats.label_file import ReadOptions
from storage.formats.registry import FORMATS, LabelFormat, load_entry_point, read_label_file
from storage.formats.tables.columns import to_label_file


def read_toy(path, options):
    cells = pd.DataFrame([line.split(" -> ") for line in path.read_text().splitlines()], columns=["pair", "choice"])
    return to_label_file(cells, options, default_teacher=path.stem)


@pytest.mark.parametrize(("file_name", "format_name"), [("ada.toy", None), ("ada.txt", "toy")])
def test_registered_format_is_read(tmp_path, monkeypatch, file_name, format_name):
    monkeypatch.setitem(sys.modules, "storage.formats.toy", sys.modules[__name__])
    monkeypatch.setattr(registry, "FORMATS", [*FORMATS, LabelFormat("toy", "toy:read_toy", (".toy",))])
    (path := tmp_path / file_name).write_text("p -> first\nq -> tie\n")
    table = read_label_file(path, ReadOptions(format=format_name)).table
    assert table.to_numpy().tolist() == [["p", "ada", "first"], ["q", "ada", "tie"]]


@pytest.mark.parametrize("entry", FORMATS, ids=lambda entry: entry.name)
def test_entry_points_are_callable(entry):
    for entry_point in filter(None, (entry.reader, entry.table_writer, entry.segment_writer)):
        assert callable(load_entry_point(entry_point))
