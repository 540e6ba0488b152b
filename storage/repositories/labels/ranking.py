"""The labels and segments of a pair set, as a ranking reads them."""

from typing import NamedTuple

import pandas as pd
from sqlalchemy import Connection, func, null, select, union, union_all

from storage.db.conditions import IS_ACTIVE, IS_NOT_EXCLUDED, LABELLED_PAIRS, is_published
from storage.db.schema import episodes, labels, pairs, segments, teachers
from storage.repositories.labels.log import LabelSelector


class LabelVersion(NamedTuple):
    """It changes when a label is added, undone, excluded or erased."""

    row_count: int
    id_sum: int


def get_label_version(connection: Connection, pair_set_id: int) -> LabelVersion:
    statement = select(func.count(), func.coalesce(func.sum(labels.c.id), 0)).select_from(LABELLED_PAIRS)
    conditions = pairs.c.pair_set_id == pair_set_id, IS_NOT_EXCLUDED, is_published(labels)
    return LabelVersion(*connection.execute(statement.where(*conditions)).one())


def read_segment_labels(connection: Connection, pair_set_id: int) -> pd.DataFrame:
    """Return the active labels, oldest first, without excluded participants and off-goal simulated teachers.

    The columns `first` and `second` hold segment ids, or NaN for a pair without segments.
    """
    conditions = LabelSelector(pair_set_id, is_on_goal=True, omits_excluded=True).build_conditions()
    statement = (
        select(pairs.c.id.label("pair"), teachers.c.name.label("teacher"), teachers.c.kind.label("teacher_kind"))
        .add_columns(labels.c.choice, pairs.c.first_id.label("first"), pairs.c.second_id.label("second"))
        .select_from(LABELLED_PAIRS.join(teachers))
        .where(pairs.c.pair_set_id == pair_set_id, IS_ACTIVE, *conditions)
        .order_by(labels.c.id)
    )
    chunks = pd.read_sql_query(statement, connection, dtype={"first": float, "second": float}, chunksize=50_000)
    return pd.concat(chunks, ignore_index=True)


def read_segment_origins(connection: Connection, pair_set_id: int) -> pd.DataFrame:
    """Return `segment_id`, `digest`, `start`, `episode_key`, `episode` and `group` for each segment of a pair set.

    `episode` is the name of an imported episode. Each episode of the same episode set that has no segment in the
    pair set adds a row without `segment_id`.
    """
    ids = union(*(select(side).where(pairs.c.pair_set_id == pair_set_id) for side in pairs.c["first_id", "second_id"]))
    origins = (
        select(segments.c.id.label("segment_id"), segments.c.digest, segments.c.start)
        .add_columns(segments.c.episode.label("episode_key"), episodes.c.name.label("episode"))
        .add_columns(episodes.c.group_name.label("group"), episodes.c.episode_set_id)
        .outerjoin_from(segments, episodes, episodes.c.key == segments.c.episode)
        .where(segments.c.id.in_(ids))
        .cte()
    )
    unpaired = select(null(), null(), null(), *episodes.c["key", "name", "group_name", "episode_set_id"]).where(
        episodes.c.episode_set_id.in_(select(origins.c.episode_set_id)),
        episodes.c.key.not_in(select(origins.c.episode_key)),
    )
    text_types = dict.fromkeys(["digest", "episode_key", "episode", "group"], "str")
    types = text_types | {"segment_id": "Int64", "start": "Int64"}
    return pd.read_sql_query(union_all(select(origins), unpaired), connection, dtype=types)
