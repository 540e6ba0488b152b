import json

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pbrl.errors import InputError
from storage.formats import label_file
from storage.formats.label_file import MAX_TABLE_BYTES, ReadOptions
from storage.formats.registry import read_label_file
from storage.formats.tables.writers import TABLE_SUFFIXES, write_table

SAMPLE_CSV = """pair,teacher,choice,distance,created_at
007,NA,first,1.5,2026-03-13 14:30
8,Zoë,tie,,2026-04-01 09:00
"""


@pytest.fixture
def read_table(tmp_path):
    def read_content(content, name="labels.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_label_file(path, ReadOptions(**options)).table

    return read_content


@pytest.mark.parametrize(
    "text",
    [
        SAMPLE_CSV,
        "\ufeff" + SAMPLE_CSV.replace("\n", "\r\n"),
        SAMPLE_CSV.replace("\n", "\r"),
        SAMPLE_CSV.replace(",", "\t"),
        SAMPLE_CSV.replace(",", " , "),
        "sep=;\n" + SAMPLE_CSV.replace(",", ";").replace("1.5", "1,5"),
        'Study of 5" screens, March\n\n' + SAMPLE_CSV.replace("\n8", "\n\n,,,,\n8") + "\n  \n",
        SAMPLE_CSV.replace("pair,teacher,choice,", "Pair ID,Worker,WINNER,").replace("created_at", "Created At"),
        SAMPLE_CSV.replace("first", "Left").replace(",,", ",N/A,").replace("\n", ",\n"),
        SAMPLE_CSV.replace("2026-03-13", "13/03/2026").replace("2026-04-01", "01/04/2026"),
        SAMPLE_CSV.replace("2026-03-13", "3/13/2026").replace("2026-04-01", "4/1/2026"),
    ],
)
def test_csv_dialects_give_same_table(read_table, text):
    table = read_table(text)
    assert table[["pair", "teacher", "choice"]].to_numpy().tolist() == [
        ["007", "NA", "first"],
        ["8", "Zoë", "tie"],
    ]
    assert table["distance"].fillna(-1).tolist() == [1.5, -1]
    assert table["created_at"].tolist() == [
        pd.Timestamp("2026-03-13 14:30Z"),
        pd.Timestamp("2026-04-01 09:00Z"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("pair,choice\n", "no labels"),
        ("pair,verdict\n1,first\n", "Missing column 'choice'.*pair, verdict.*--column choice="),
        ("pair,choice,Choice\n1,first,second\n", "Duplicate column"),
        ("Title\n\npair,choice\n1,first\n\n2,0\n", "Row 6: choice is '0'.*--codes"),
        ("pair,choice\n1,\n", "Row 2: choice is empty"),
        (SAMPLE_CSV[:-20], "Row 3 has 3 values; expected 5"),
        ('pair,choice\n1,first\n2,"seco', "truncated"),
        ('pair,choice,distance\n1,first,"1,234"\n', "Row 2: distance is '1,234'"),
        ("pair;choice;distance\n1;first;1,5\n2;first;1.234\n", "Row 2: distance.*decimal separator"),
        ("pair,choice,created_at\n1,first,01/02/2026\n", "Row 2.*ambiguous"),
        ("pair,choice,created_at\n1,first,2026-03-01\n2,first,soon\n", "Row 3: created_at is 'soon'"),
        (SAMPLE_CSV.encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_or_ambiguous_csv_is_rejected(read_table, content, message):
    with pytest.raises(InputError, match=f"labels.csv: .*{message}"):
        read_table(content)


@pytest.mark.parametrize(
    ("codes", "choices"),
    [
        ("ipl", ["first", "second", "tie"]),
        ("imitation", ["second", "first", "tie"]),
        ("second=0,first=1.0,skip=.5", ["second", "first", "skip"]),
    ],
)
def test_codes_option_decodes_numeric_choices(read_table, codes, choices):
    columns = {"pair": "clip", "choice": "y", "feature_words": "length"}
    table = read_table("clip,y,length\na,0,3\nb,1,4\nc,0.5,5\n", codes=codes, columns=columns)
    assert table["choice"].tolist() == choices
    assert table["feature_words"].tolist() == [3, 4, 5]
    assert set(table["teacher"]) == {"labels"}


def test_left_is_decoded_with_first_shown_on(read_table):
    table = read_table("pair,choice,first_shown_on\n1,left,left\n2,left,right\n3,first,right\n")
    assert table["choice"].tolist() == ["first", "second", "first"]


def test_teacher_option_does_not_merge_teachers(read_table):
    with pytest.raises(InputError, match="2 teachers"):
        read_table(SAMPLE_CSV, teacher="all")
    assert set(read_table(SAMPLE_CSV, teacher="all", columns={"teacher": ""})["teacher"]) == {"all"}


def test_workbook_reader_selects_sheet_with_labels(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("data")
    for row in (["March"], [], ["pair", "choice", "margin"], [7.0, "second", 0.25], [], [8, "tie"]):
        sheet.append(row)
    workbook.save(tmp_path / "labels.xlsx")
    table = read_label_file(tmp_path / "labels.xlsx").table
    assert table["pair"].to_dict() == {4: "7", 6: "8"}
    assert table.loc[4, "margin"] == 0.25


def test_label_studio_export_gives_one_label_per_annotation(read_table):
    def make_annotation(selected, **overrides):
        result = [{"type": "pairwise", "value": {"selected": selected}}] if selected else []
        return {"completed_by": 4, "was_cancelled": False, "lead_time": 1.5, "result": result, **overrides}

    tasks = [
        {
            "id": 1,
            "data": {"distance": 2},
            "annotations": [make_annotation("left"), make_annotation("right", completed_by=5)],
        },
        {"id": 2, "data": {}, "annotations": [make_annotation("left", was_cancelled=True), make_annotation(None)]},
        {"id": 3, "data": {}, "annotations": []},
    ]
    table = read_table(json.dumps(tasks), "export.json")
    assert table[["pair", "teacher", "choice"]].to_numpy().tolist() == [
        ["1", "4", "first"],
        ["1", "5", "second"],
        ["2", "4", "skip"],
        ["2", "4", "skip"],
    ]
    assert table.loc[1, ["distance", "response_ms"]].tolist() == [2, 1500]
    del tasks[1]["annotations"][1]["result"]
    with pytest.raises(InputError, match="Task 2"):
        read_table(json.dumps(tasks), "export.json")


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet", ".xlsx"])
def test_truncated_file_is_rejected(read_table, tmp_path, suffix):
    write_table(read_table(SAMPLE_CSV), tmp_path / f"complete{suffix}")
    with pytest.raises(InputError, match="truncated"):
        read_table((tmp_path / f"complete{suffix}").read_bytes()[:-30], f"partial{suffix}")


def test_oversized_file_is_rejected(read_table, tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(2 * MAX_TABLE_BYTES)
    with pytest.raises(InputError, match="2,000 MB; the limit is 1,000 MB"):
        read_label_file(tmp_path / "huge.csv")
    monkeypatch.setattr(label_file, "MAX_LABELS", 1)
    with pytest.raises(InputError, match="more than 1 rows"):
        read_table(SAMPLE_CSV)


name_strategy = st.text("a0=+-@',;\"<\n é", min_size=1).filter(lambda name: name == name.strip())
row_strategy = st.tuples(
    name_strategy, name_strategy, st.sampled_from(["first", "skip"]), st.floats(allow_infinity=False)
)


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
@settings(max_examples=15, deadline=None, derandomize=True)
@given(rows=st.lists(row_strategy, min_size=1, max_size=8))
def test_table_round_trips(tmp_path_factory, suffix, rows):
    table = pd.DataFrame(rows, columns=["pair", "teacher", "choice", "feature_Any thing"])
    table["created_at"] = pd.Timestamp("2026-03-01 10:00:00.25Z")
    path = tmp_path_factory.mktemp("written") / f"labels{suffix}"
    write_table(table, path)
    pd.testing.assert_frame_equal(
        read_label_file(path).table.reset_index(drop=True), table, check_exact=True, check_like=True
    )
