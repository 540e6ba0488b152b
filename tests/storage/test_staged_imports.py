"""An import is written in many short transactions, and is visible either completely or not at all."""

from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from sqlalchemy import func, select

from pbrl.errors import InputError
from storage.db import schema
from storage.formats.registry import read_label_file
from storage.formats.validation import check_import
from storage.repositories.imports import staging, writer
from storage.repositories.imports.writer import store_import
from storage.repositories.labels.log import LabelSelector
from storage.repositories.labels.preferences import PreferenceReader
from storage.repositories.labels.table import read_label_table
from storage.repositories.pair_sets import list_pair_sets
from storage.repositories.pairs import count_pairs
from storage.repositories.teachers import list_labelling_teachers


@pytest.fixture
def import_pairs(workspace, tmp_path):
    def import_keys(keys, teacher="ada", **columns):
        path = tmp_path / "labels.csv"
        pd.DataFrame({"pair": keys, "teacher": teacher, "choice": "first", **columns}).to_csv(path, index=False)
        return store_import(workspace, "set", check_import(read_label_file(path)))

    return import_keys


def read_visible_state(workspace):
    with workspace.db.read_transaction() as connection:
        pair_sets = {
            pair_set.name: (
                count_pairs(connection, pair_set.id),
                list(list_labelling_teachers(connection, pair_set.id)),
            )
            for pair_set in list_pair_sets(connection)
        }
        return pair_sets, len(read_label_table(connection))


def count_rows(workspace):
    with workspace.db.read_transaction() as connection:
        names = ("pair_sets", "pairs", "labels", "pending_imports")
        return [connection.scalar(select(func.count()).select_from(getattr(schema, name))) for name in names]


def call_after_each_transaction(workspace, monkeypatch, callback):
    original = workspace.db.write_transaction

    @contextmanager
    def write_transaction():
        with original() as connection:
            yield connection
        callback()

    monkeypatch.setattr(workspace.db, "write_transaction", write_transaction)


@pytest.mark.parametrize("stored_count", [0, 10])
def test_other_connections_see_all_or_nothing(workspace, import_pairs, monkeypatch, stored_count):
    if stored_count:
        import_pairs(range(stored_count), "bob")
    initial_state, states, row_counts = read_visible_state(workspace), [], []
    monkeypatch.setattr(staging, "MAX_BATCH_SIZE", 200)
    call_after_each_transaction(
        workspace,
        monkeypatch,
        lambda: (states.append(read_visible_state(workspace)), row_counts.append(count_rows(workspace))),
    )
    import_pairs(range(1000))
    assert states[:-1] == [initial_state] * (len(states) - 1)
    assert states[-1][1] == 1000 + stored_count
    assert np.diff(row_counts, axis=0).max() <= 200


def test_reader_receives_labels_on_publication(workspace, import_pairs, monkeypatch):
    import_pairs(range(10), "bob")
    reader, label_counts = PreferenceReader(LabelSelector(1)), set()

    def refresh_reader():
        workspace.db.read(reader.refresh)
        label_counts.add(len(reader))

    call_after_each_transaction(workspace, monkeypatch, refresh_reader)
    import_pairs(range(500))
    assert label_counts == {10, 510}


@pytest.mark.parametrize("is_killed", [False, True])
def test_interrupted_import_leaves_nothing(workspace, import_pairs, monkeypatch, is_killed):
    def interrupt(*_):
        if is_killed:  # A killed process cannot clean up.
            patch.setattr(staging, "_delete_pending_imports", lambda _: None)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(writer, "publish_import", interrupt)
        with pytest.raises(KeyboardInterrupt):
            import_pairs(range(500))
    assert read_visible_state(workspace) == ({}, 0)
    assert count_rows(workspace) == ([1, 500, 500, 1] if is_killed else [0, 0, 0, 0])
    assert import_pairs(range(300)).labels == 300
    assert count_rows(workspace) == [1, 300, 300, 0]


def test_too_many_updated_pairs_are_rejected(workspace, import_pairs, monkeypatch):
    import_pairs(range(5))
    monkeypatch.setattr(writer, "MAX_UPDATED_PAIRS", 4)
    with pytest.raises(InputError, match="5 stored pairs"):
        import_pairs(range(5), "bob", distance=1.0)
    assert count_rows(workspace) == [1, 5, 5, 0]


def test_label_studio_task_with_stored_bare_id_is_rejected(import_pairs):
    import_pairs([1, 2])
    with pytest.raises(InputError, match="task id without its items"):
        import_pairs(["1:0123456789ab"])
