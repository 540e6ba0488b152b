import numpy as np
import pandas as pd
import pytest

from app.label_files.service import import_labels
from pbrl.errors import InputError
from storage.formats.exports import LABEL_SUFFIXES, write_labels
from storage.repositories.imports.writer import ImportCounts
from storage.repositories.labels.segments import add_segment_keys, stream_segments
from storage.repositories.labels.table import read_label_table
from storage.repositories.pair_sets import create_pair_set, find_pair_set
from tests.support.synthetic_labels import make_ipl_arrays

HEADER = "pair,teacher,choice,distance,feature_blur,created_at,teacher_kind\n"


def import_path(workspace, path, name="set"):
    """Return the counts `(pairs, labels, new_pairs, already_stored)`."""
    result = import_labels(workspace, path, name)
    return ImportCounts._make(getattr(result, field) for field in ImportCounts._fields)


def import_rows(workspace, *rows):
    path = workspace.directory / "labels.csv"
    path.write_text(HEADER + "".join(row + "," * (6 - row.count(",")) + "\n" for row in rows))
    return import_path(workspace, path)


def read_stored_labels(workspace, name="set"):
    with workspace.db.read_transaction() as connection:
        return add_segment_keys(connection, read_label_table(connection, find_pair_set(connection, name).id))


def test_import_is_idempotent_and_keeps_repeated_labels(workspace):
    rows = ["1,ada,first", "1,ada,first", "2,ada,tie"]
    assert import_rows(workspace, *rows) == (2, 3, 2, 0)
    assert import_rows(workspace, *reversed(rows)) == (2, 0, 0, 3)
    assert import_rows(workspace, *rows, "1,ada,first", "3,bob,skip") == (3, 2, 1, 3)
    assert read_stored_labels(workspace)["created_at"].isna().all()


def test_same_choice_with_another_timestamp_is_a_new_label(workspace):
    assert import_rows(workspace, "1,ada,first,,,2026-03-01 10:00:07").labels == 1
    assert import_rows(workspace, "1,ada,first,,,2026-03-01 10:00").labels == 0
    assert import_rows(workspace, "1,ada,first,,,2026-03-02 10:00").labels == 1


def test_second_import_fills_missing_pair_features(workspace):
    import_rows(workspace, "1,ada,first,2.5", "2,ada,first,,0.1")
    assert import_rows(workspace, "2,bob,second,4", "1,bob,first,,0.7").new_pairs == 0
    assert read_stored_labels(workspace)[["distance", "feature_blur"]].to_numpy().tolist() == [
        [2.5, 0.7],
        [4, 0.1],
        [4, 0.1],
        [2.5, 0.7],
    ]


@pytest.mark.parametrize(
    ("last_row", "message"),
    [
        ("1,bob,first,9", "Row 3: distance is '9.0'. set has another value"),
        ("5,bob,first,9", "Row 3: distance is '9.0'. An earlier row"),
        ("6,ada,first,,,,vlm", "belongs to a human teacher"),
    ],
)
def test_failed_import_changes_nothing(workspace, last_row, message):
    import_rows(workspace, "1,ada,first,2.5,,,human")
    before = read_stored_labels(workspace)
    with pytest.raises(InputError, match=message):
        import_rows(workspace, "5,bob,first,1", last_row)
    pd.testing.assert_frame_equal(read_stored_labels(workspace), before)
    assert import_rows(workspace, "5,bob,first,1").new_pairs == 1


def test_generated_pair_set_rejects_new_pairs(workspace):
    workspace.db.write(create_pair_set, "set", "cartpole", None)
    with pytest.raises(InputError, match=r"Row 2: pair is '1'\. set has no such pair"):
        import_rows(workspace, "1,ada,first")


@pytest.mark.parametrize("suffix", LABEL_SUFFIXES)
def test_export_round_trips(workspace, tmp_path, suffix):
    np.savez(tmp_path / "=ada.npz", **make_ipl_arrays())
    import_path(workspace, tmp_path / "=ada.npz")
    pair = read_stored_labels(workspace).loc[0, "pair"]
    (tmp_path / "more.csv").write_text(
        "pair,teacher,choice,feature_blur,first_shown_on,response_ms,created_at,teacher_kind\n"
        f"{pair},<b>bob</b>,tie,0.1,right,812.5,2026-03-01T10:00:00.250Z,human\n"
    )
    import_path(workspace, tmp_path / "more.csv")
    original = read_stored_labels(workspace)
    assert set(original["margin_model"]) == {"out-of-fold"}

    path = tmp_path / f"export{suffix}"
    assert write_labels(original, stream_segments(workspace.db, original), path) == 61
    import_path(workspace, path, "copy")
    ignored_columns = ["label_id", "pair_set"] + ["segment_first", "segment_second"] * (suffix != ".npz")
    pd.testing.assert_frame_equal(
        read_stored_labels(workspace, "copy").drop(columns=ignored_columns),
        original.drop(columns=ignored_columns),
        check_exact=True,
    )
    assert import_path(workspace, path).labels == 0
