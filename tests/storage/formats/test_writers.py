import csv
import json

import openpyxl
import pandas as pd
import pytest

from pbrl.errors import InputError
from storage.formats.tables.writers import write_table

FORMULA = '=HYPERLINK("x")'


@pytest.fixture
def table():
    return pd.DataFrame(
        {
            "teacher": [FORMULA, "Zoë"],
            "return_first": [-0.1 - 0.2, None],
            "response_ms": pd.array([900, None], dtype="Int64"),
            "created_at": pd.to_datetime(["2026-03-01T10:00:00.25Z", None]),
        }
    )


@pytest.mark.parametrize(("suffix", "delimiter"), [(".csv", ","), (".TSV", "\t")])
def test_csv_escapes_formulas_but_not_negative_numbers(table, tmp_path, suffix, delimiter):
    path = tmp_path / f"labels{suffix}"
    write_table(table, path)
    assert list(csv.reader(path.read_text("utf-8").splitlines(), delimiter=delimiter))[1:] == [
        ["'" + FORMULA, "-0.30000000000000004", "900", "2026-03-01T10:00:00.250000+00:00"],
        ["Zoë", "", "", ""],
    ]


def test_workbook_stores_values_verbatim(table, tmp_path):
    write_table(table, tmp_path / "labels.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "labels.xlsx").active
    assert (sheet["A2"].value, sheet["A2"].data_type) == (FORMULA, "s")
    assert sheet["B2"].value == -0.1 - 0.2


def test_json_lines_have_null_for_missing_values(table, tmp_path):
    write_table(table, tmp_path / "labels.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "labels.jsonl").read_text("utf-8").splitlines()]
    assert rows[0]["return_first"] == -0.1 - 0.2
    assert rows[1] == {"teacher": "Zoë", "return_first": None, "response_ms": None, "created_at": None}


@pytest.mark.parametrize(("name", "message"), [("labels.doc", "format"), ("missing/labels.csv", "Cannot write")])
def test_invalid_destination_is_rejected(table, tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        write_table(table, tmp_path / name)


def test_failed_write_leaves_directory_unchanged(tmp_path):
    path = tmp_path / "labels.xlsx"
    path.write_text("old")
    with pytest.raises(InputError, match="control characters"):
        write_table(pd.DataFrame({"teacher": ["bell\a"]}), path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"
