"""Pairs, winners and teachers in tables from other tools."""

import json

import pandas as pd
import pytest

from pbrl.errors import InputError
from storage.formats.label_file import ReadOptions
from storage.formats.registry import read_label_file


@pytest.fixture
def read_table(tmp_path):
    def read_text(text, name="labels.csv", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_label_file(tmp_path / name, ReadOptions(**options)).table

    return read_text


def test_swapped_segments_are_aligned(read_table):
    table = read_table(
        "pair,segment_first,segment_second,return_first,return_second,choice\np,x,y,1,2,first\np,y,x,2,1,second\n"
    )
    assert table[["segment_first", "return_first", "choice"]].values.tolist() == [["x", 1, "first"]] * 2


def test_pair_with_different_segments_is_rejected(read_table):
    with pytest.raises(InputError, match=r"Row 3.*different segment_first"):
        read_table("pair,segment_first,segment_second,choice\np,x,y,first\np,x,z,first\n")


def test_arena_pair_is_a_question_and_two_models(read_table):
    table = read_table(
        "question_id,model_a,model_b,winner,tstamp\n"
        "7,x,y,model_a,1600000000\n7,x,z,tie (bothbad),1600000001\n7,y,x,model_b,1600000002.5\n"
    )
    assert table["pair"].tolist() == ["7:x:y", "7:x:z", "7:x:y"]
    assert table["choice"].tolist() == ["first", "tie", "first"]
    assert table["created_at"].iloc[0] == pd.Timestamp("2020-09-13 12:26:40Z")


@pytest.mark.parametrize("heading", ["worker_id", "WorkerId", "Annotator ID", "participant_id"])
def test_teacher_id_heading_is_recognized(read_table, heading):
    assert read_table(f"pair,{heading},choice\np,u,first\np,v,first\n")["teacher"].tolist() == ["u", "v"]


def test_winner_name_selects_item_unless_codes_define_it(read_table):
    text = "id,left,right,winner\n1,A,B,B\n2,B,A,B\n"
    assert read_table(text)["choice"].tolist() == ["second", "first"]
    assert read_table(text, codes="first=a,second=b")["choice"].tolist() == ["second", "second"]


def test_mixed_names_and_positions_are_rejected(read_table):
    with pytest.raises(InputError, match="--codes"):
        read_table("id,left,right,winner\n1,B,A,A\n2,C,D,A\n")


def test_no_break_space_does_not_split_teacher(read_table):
    table = read_table("pair,teacher,choice\np,Ada L,first\nq,Ada\N{NO-BREAK SPACE}L,first\n")
    assert table["teacher"].tolist() == ["Ada L"] * 2


def test_label_studio_pair_name_depends_on_videos(read_table):
    def read_pair_name(video):
        annotation = {"completed_by": 3, "result": [{"type": "pairwise", "value": {"selected": "left"}}]}
        task = {"id": 5, "data": {"video1": video, "video2": "b.mp4"}, "annotations": [annotation]}
        table = read_table(json.dumps([task]), "export.json")
        assert table["teacher_kind"].tolist() == ["human"]
        return table["pair"].item()

    assert read_pair_name("a.mp4") == read_pair_name("a.mp4") != read_pair_name("c.mp4")


@pytest.mark.parametrize("name", ["export.csv", "export.json"])
def test_flat_label_studio_choice_comes_from_annotation(read_table, name):
    row = {"id": 5, "winner": "left", "vote": [{"selected": "right"}], "annotator": 3, "annotation_id": 8}
    csv_text = pd.DataFrame([row | {"vote": json.dumps(row["vote"])}]).to_csv(index=False)
    table = read_table(csv_text if name == "export.csv" else json.dumps([row]), name)
    assert table[["teacher", "choice", "teacher_kind"]].values.tolist() == [["3", "second", "human"]]


@pytest.mark.parametrize("name", ["labels.json", "labels.jsonl"])
@pytest.mark.parametrize("depth", [2_000, 30_000, 500_000])
def test_deeply_nested_json_raises_input_error(read_table, name, depth):
    record = '{"pair": 1, "choice": ' + "[" * depth + "]" * depth + "}"
    with pytest.raises(InputError, match=name):
        read_table(f"[{record}]" if name == "labels.json" else record, name)
