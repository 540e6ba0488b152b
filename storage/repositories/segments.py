"""Storing and loading segments."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, select
from sqlalchemy.dialects.sqlite import insert

from pbrl.arrays import Floats
from pbrl.episodes import Segment
from storage.db.schema import segments
from storage.db.statements import select_in_batches, split_into_batches


def pack_snapshots(snapshots: Sequence[bytes]) -> bytes:
    return b"".join([np.array([len(snapshot) for snapshot in snapshots], "<u4").tobytes(), *snapshots])


def unpack_snapshots(packed: bytes, step_count: int) -> list[bytes]:
    lengths = np.frombuffer(packed, "<u4", count=step_count).tolist() if packed else []
    return [packed[start:stop] for start, stop in pairwise(accumulate(lengths, initial=4 * step_count))]


def add_segments(connection: Connection, new_segments: Sequence[Segment]) -> list[int]:
    """Insert the segments whose digest is not stored yet, and return the id of each of `new_segments`."""
    segments_by_digest = {segment.digest: segment for segment in new_segments}
    for batch in split_into_batches(segments_by_digest.values()):
        connection.execute(insert(segments).on_conflict_do_nothing(), list(map(_encode_segment, batch)))
    ids = get_segment_ids(connection, segments_by_digest)
    return [ids[segment.digest] for segment in new_segments]


def get_segment_ids(connection: Connection, digests: Iterable[str]) -> dict[str, int]:
    """Return the id for each of `digests` that is stored."""
    rows = select_in_batches(connection, select(segments.c.digest, segments.c.id), segments.c.digest, digests)
    return {row.digest: row.id for row in rows}


def load_segments(connection: Connection, ids: Iterable[int], with_snapshots: bool = False) -> dict[int, Segment]:
    """Return segments by id. Scenes and snapshots are large, so they are loaded only if `with_snapshots`."""
    columns = [column for column in segments.c if with_snapshots or column.name not in ("scene", "snapshots")]
    return {
        row.id: Segment(
            *decode_arrays(row),
            row.scene if with_snapshots else b"",
            unpack_snapshots(row.snapshots, row.steps) if with_snapshots else (),
            row.episode,
            row.start,
        )
        for row in select_in_batches(connection, select(*columns), segments.c.id, sorted(set(ids)))
    }


def collect_segment_shapes(batch: Iterable[Segment]) -> set[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Return the distinct `(observation shape, action shape)` tuples in `batch`."""
    return {(segment.observations.shape, segment.actions.shape) for segment in batch}


def _encode_segment(segment: Segment) -> dict[str, Any]:
    return {
        "digest": segment.digest,
        "episode": segment.episode,
        "start": segment.start,
        **encode_arrays(segment),
        "scene": segment.scene,
        "snapshots": pack_snapshots(segment.snapshots),
    }


def encode_arrays(segment: Segment) -> dict[str, Any]:
    """Return the columns that `segments` and `episodes` share."""
    return {
        "steps": len(segment),
        "observations": segment.observations.astype("<f4").tobytes(),
        "actions": segment.actions.astype("<f4").tobytes(),
        "rewards": None if segment.rewards is None else segment.rewards.astype("<f4").tobytes(),
    }


def decode_arrays(row: Row[Any]) -> tuple[Floats, Floats, Floats | None]:
    """Return the observations, actions and rewards of a row of `segments` or `episodes`."""
    observations, actions = (
        np.frombuffer(data, "<f4").reshape(row.steps, -1) for data in (row.observations, row.actions)
    )
    return observations, actions, None if row.rewards is None else np.frombuffer(row.rewards, "<f4")


def get_segment_digests(connection: Connection, ids: Sequence[int]) -> dict[int, str]:
    return dict(connection.execute(select(segments.c.id, segments.c.digest).where(segments.c.id.in_(ids))).all())
