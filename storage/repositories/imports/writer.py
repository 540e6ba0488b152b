"""Stores a validated import atomically, without blocking other writers for long."""

import json
import math
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import pandas as pd
from sqlalchemy import Connection, Insert, Update, bindparam, insert, select, update

from pbrl.data.label_table import FEATURE_PREFIX, OUT_OF_FOLD, raise_for_rows
from pbrl.data.labels import TeacherKind
from pbrl.data.sources import EpisodeSource, PairSources
from pbrl.errors import InputError
from storage.db.conditions import LABELLED_PAIRS
from storage.db.schema import FEATURE_COLUMNS, labels, pair_sets, pairs
from storage.formats.tables.label_studio import strip_item_digests
from storage.formats.validation import CheckedImport, find_mismatches
from storage.repositories.imports.staging import publish_import, stage_import, write_in_batches
from storage.repositories.labels.table import FEATURES_JSON, expand_features
from storage.repositories.pair_sets import PairSet, check_name_is_available, list_pair_sets
from storage.repositories.pairs import allocate_pair_ids
from storage.repositories.segments import add_segments, collect_segment_shapes, load_segments
from storage.repositories.teachers import get_or_create_teacher_id
from storage.workspace import Workspace

MAX_UPDATED_PAIRS = 50_000
"""Updates to stored pairs cannot be hidden, so they share the one transaction that publishes the import."""

_PAIR_COLUMNS = ["first_id", "second_id", "return_first", "return_second", *FEATURE_COLUMNS, "margin_model"]
_LABEL_COLUMNS = ["pair_id", "teacher_id", "choice", "first_shown_on", "response_ms", "created_at"]
_READ_BATCH_SIZE = 20_000


class ImportCounts(NamedTuple):
    pairs: int
    """The number of pairs in the file."""
    labels: int
    """The number of labels added."""
    new_pairs: int
    already_stored: int


def store_import(
    workspace: Workspace, name: str, checked: CheckedImport, sources: PairSources | None = None
) -> ImportCounts:
    """Add the pairs and labels that the pair set `name` lacks, creating it with `sources` if it does not exist."""
    db = workspace.db  # A lazy workspace is created here, before its lock directory.
    with workspace.get_lock("import"), stage_import(workspace) as import_id:
        with db.read_transaction() as connection:
            existing = next((pair_set for pair_set in list_pair_sets(connection) if pair_set.name == name), None)
            if existing is None:
                check_name_is_available(connection, name)
        # Simulated teachers add features to stored pairs under this lock.
        with workspace.get_lock(f"pair-set-{existing.id}") if existing else nullcontext():
            return _stage_and_publish(workspace, import_id, name, existing, checked, sources)


def _stage_and_publish(
    workspace: Workspace,
    import_id: int,
    name: str,
    existing: PairSet | None,
    checked: CheckedImport,
    sources: PairSources | None,
) -> ImportCounts:
    if existing:
        pair_set_id = existing.id
    else:
        with workspace.db.write_transaction() as connection:  # A valid name cannot start with a space.
            statement = insert(pair_sets).values(name=f" import {import_id}", import_id=import_id)
            pair_set_id = connection.execute(statement.returning(pair_sets.c.id)).scalar_one()
    merged, is_updated = _merge_pairs(workspace, pair_set_id, existing, checked)
    teacher_ids = _add_teachers(workspace, checked.table)

    is_new = merged["id"].isna()
    new_pairs = merged[is_new].assign(pair_set_id=pair_set_id, import_id=import_id)
    merged.loc[is_new, "id"] = _insert_pairs(workspace, new_pairs)
    pair_ids = merged["id"].astype(int)

    table = checked.table.reindex(columns=_LABEL_COLUMNS)
    table = table.assign(
        pair_id=checked.table["pair"].map(pair_ids.set_axis(merged["key"])),
        teacher_id=checked.table["teacher"].map(teacher_ids),
        created_at=_format_times(table["created_at"]),
    )
    new_labels = table[~workspace.db.read(_find_stored_labels, pair_set_id, table)].assign(import_id=import_id)
    write_in_batches(
        workspace,
        len(new_labels),
        lambda connection, rows: _execute_many(connection, insert(labels), new_labels.iloc[rows]),
    )

    updates = merged[is_updated].drop(columns=["id", "key"]).assign(pair_id=pair_ids[is_updated])
    with workspace.db.write_transaction() as connection:
        _execute_many(connection, update(pairs).where(pairs.c.id == bindparam("pair_id")), updates)
        if not existing:
            check_name_is_available(connection, name)
            values = sources._asdict() if sources else {}
            connection.execute(update(pair_sets).where(pair_sets.c.id == pair_set_id).values(name=name, **values))
        publish_import(connection, import_id)
    return ImportCounts(len(merged), len(new_labels), len(new_pairs), len(table) - len(new_labels))


def _add_teachers(workspace: Workspace, table: pd.DataFrame) -> dict[str, int]:
    """Return the id of each teacher in `table`, by name."""
    kinds = table.reindex(columns=["teacher", "teacher_kind"]).groupby("teacher", sort=False)["teacher_kind"].first()
    teacher_ids: dict[str, int] = {}

    def add_batch(connection: Connection, rows: slice) -> None:
        for name, kind in kinds.iloc[rows].items():
            teacher_ids[name] = get_or_create_teacher_id(
                connection, name, TeacherKind.UNKNOWN if pd.isna(kind) else TeacherKind(kind)
            )

    write_in_batches(workspace, len(kinds), add_batch)
    return teacher_ids


def _insert_pairs(workspace: Workspace, new_pairs: pd.DataFrame) -> list[int]:
    """Insert `new_pairs`, and return their ids."""
    ids: list[int] = []

    def insert_batch(connection: Connection, rows: slice) -> None:
        batch = new_pairs.iloc[rows]
        batch_ids = allocate_pair_ids(connection, len(batch))
        _execute_many(connection, insert(pairs), batch.assign(id=batch_ids))
        ids.extend(batch_ids)

    write_in_batches(workspace, len(new_pairs), insert_batch)
    return ids


def _format_times(times: pd.Series) -> pd.Series:
    """Format `times` as ISO 8601 in UTC, with millisecond precision."""
    utc_times = pd.to_datetime(times, utc=True).dt.tz_localize(None).to_numpy()
    return pd.Series(np.datetime_as_string(utc_times, "ms"), times.index, "str").where(times.notna()) + "+00:00"


def _merge_pairs(
    workspace: Workspace, pair_set_id: int, existing: PairSet | None, checked: CheckedImport
) -> tuple[pd.DataFrame, pd.Series]:
    """Return the file's pairs as rows of `pairs`, with NaN as a new pair's id, and which stored rows gain values."""
    keys = checked.pairs["pair"]
    stored = workspace.db.read(_read_stored_pairs, pair_set_id)
    if len(stored):
        is_ambiguous = ~keys.isin(stored.index) & strip_item_digests(keys).isin(stored.index)
        message = "The set has this task id without its items, so it may be another pair. Import under a new name."
        raise_for_rows(is_ambiguous, keys, message)
    stored = stored.reindex(keys).set_axis(keys.index)
    ids = stored["id"]
    extra_features = sorted({name for name in (*checked.pairs, *stored) if name.startswith(FEATURE_PREFIX)})
    incoming, stored = (
        frame.reindex(columns=_PAIR_COLUMNS + extra_features).astype({"margin_model": "str"})
        for frame in (checked.pairs, stored)
    )
    if existing:
        if existing.episode_source != EpisodeSource.LABEL_FILE:
            raise_for_rows(ids.isna(), keys, f"{existing.name} has no such pair. Import under another name.")
        # An out-of-fold margin changes with the labels that it was fitted to, so the stored value is kept.
        is_refitted = incoming["margin_model"].isin([OUT_OF_FOLD]) | stored["margin_model"].isin([OUT_OF_FOLD])
        for name in ("return_first", "return_second", *FEATURE_COLUMNS, *extra_features):
            is_mismatch = find_mismatches(incoming[name], stored[name]) & ~(is_refitted & (name == "margin"))
            message = f"{existing.name} has another value for this pair. If these are other pairs, use another name."
            raise_for_rows(is_mismatch, incoming[name], message)
    if checked.segments and not (existing and existing.has_video):  # Keep segments that have simulator states.
        incoming = incoming.assign(**_add_segments(workspace, existing, checked))

    merged = stored.fillna(incoming.assign(margin_model=incoming["margin_model"].where(stored["margin"].isna())))
    is_updated = ids.notna() & (merged.notna() & stored.isna()).any(axis=1)
    if is_updated.sum() > MAX_UPDATED_PAIRS:
        raise InputError(
            f"The file adds missing values to {is_updated.sum():,} stored pairs, and the maximum is "
            f"{MAX_UPDATED_PAIRS:,}. Import it under a new name."
        )
    return merged.assign(id=ids, key=keys), is_updated


def _add_segments(workspace: Workspace, existing: PairSet | None, checked: CheckedImport) -> dict[str, pd.Series]:
    """Return the columns `first_id` and `second_id`. A segment is invisible until a pair refers to it."""
    incoming = list(checked.segments.values())
    if existing:
        select_ids = select(pairs.c.first_id).where(pairs.c.pair_set_id == existing.id, pairs.c.first_id.is_not(None))
        with workspace.db.read_transaction() as connection:
            sample = load_segments(connection, connection.scalars(select_ids.limit(1))).values()
        if len(shapes := collect_segment_shapes([*sample, incoming[0]])) > 1:
            raise InputError(
                f"The file's segments differ in length or size from those of {existing.name}: the (observation, "
                f"action) shapes are {sorted(shapes)}. Import it under a new name."
            )
    ids: list[int] = []
    write_in_batches(
        workspace, len(incoming), lambda connection, rows: ids.extend(add_segments(connection, incoming[rows]))
    )
    ids_by_key = dict(zip(checked.segments, ids, strict=True))
    return {f"{side}_id": checked.pairs[f"segment_{side}"].map(ids_by_key) for side in ("first", "second")}


def _read_stored_pairs(connection: Connection, pair_set_id: int) -> pd.DataFrame:
    statement = select(*pairs.c["id", "key", *_PAIR_COLUMNS], FEATURES_JSON).where(pairs.c.pair_set_id == pair_set_id)
    dtypes = dict.fromkeys(["id", *_PAIR_COLUMNS[:-1]], float)
    chunks = pd.read_sql_query(statement, connection, dtype=dtypes, chunksize=_READ_BATCH_SIZE)
    return pd.concat(map(expand_features, chunks)).set_index("key")


def _find_stored_labels(connection: Connection, pair_set_id: int, table: pd.DataFrame) -> pd.Series:
    """Return a mask of the rows of `table` that are already stored.

    The nth of several identical labels counts as stored if n are stored, so repeated labels are kept.
    """
    key_columns = ["pair_id", "teacher_id", "choice", "created_at"]
    statement = select(*labels.c[*key_columns]).select_from(LABELLED_PAIRS).where(pairs.c.pair_set_id == pair_set_id)
    stored_labels = pd.concat(pd.read_sql_query(statement, connection, chunksize=_READ_BATCH_SIZE))
    stored_labels = stored_labels[stored_labels["teacher_id"].isin(table["teacher_id"])]
    if stored_labels.empty:
        return pd.Series(False, table.index)
    has_timestamps = stored_labels["created_at"].notna().all() and table["created_at"].notna().all()

    def build_index(rows: pd.DataFrame) -> pd.MultiIndex:
        # Compare to the minute, the precision that a spreadsheet keeps when it saves a CSV file again.
        rows = rows[key_columns].assign(created_at=rows["created_at"].str[:16] if has_timestamps else "")
        return pd.MultiIndex.from_frame(rows.assign(occurrence=rows.groupby(key_columns).cumcount()))

    return pd.Series(build_index(table).isin(build_index(stored_labels)), table.index)


def _execute_many(connection: Connection, statement: Insert | Update, rows: pd.DataFrame) -> None:
    """Run `statement` for each row, with null for NaN and any `feature_*` columns packed into `features`.

    The rows go directly to the driver, since SQLAlchemy's per-row processing would double the time of an import.
    """
    if rows.empty:
        return
    if extra_features := [name for name in rows if name.startswith(FEATURE_PREFIX)]:
        rows = rows.drop(columns=extra_features).assign(features=_pack_features(rows[extra_features]))
    compiled = statement.compile(connection, column_keys=list(rows))
    columns = (rows[name].to_numpy(object, na_value=None) for name in compiled.positiontup or ())
    connection.exec_driver_sql(str(compiled), list(zip(*columns, strict=True)))


def _pack_features(features: pd.DataFrame) -> list[str | None]:
    """Return each row's non-missing features as a JSON object, or None if it has none."""
    names = [name.removeprefix(FEATURE_PREFIX) for name in features]
    feature_rows = (
        {name: value for name, value in zip(names, row, strict=True) if not math.isnan(value)}
        for row in features.to_numpy(float).tolist()
    )
    return [json.dumps(values) if values else None for values in feature_rows]
