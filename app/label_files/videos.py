"""Importing the videos that a label table names as its items, such as in the columns `video_a` and `video_b`."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from app.episode_sets.segments import SegmentPool
from storage.formats.episodes import EpisodeDataset, EpisodeRecord, SkippedEpisode
from storage.formats.episodes.paths import DatasetRoot, UnsafePathError
from storage.formats.episodes.records import read_or_skip
from storage.formats.episodes.video_directory import CAMERA, VIDEO_SUFFIXES
from storage.formats.label_file import LabelFile
from storage.formats.stored_video import VideoStream, probe_video


def open_listed_videos(file: LabelFile, directory: Path) -> tuple[EpisodeDataset, list[SkippedEpisode]]:
    """Return the readable videos that `file` names relative to `directory`, and the others with their reasons."""
    root, names = (
        DatasetRoot(directory),
        pd.Series(file.items.to_numpy().ravel(), dtype="str").dropna().drop_duplicates(),
    )
    names = names[names.str.lower().str.endswith(VIDEO_SUFFIXES) & ~names.str.contains("://")]

    def read_episode(index: int, name: str) -> EpisodeRecord:
        video = VideoStream(CAMERA, root.locate(name.replace("\\", "/")))
        info = probe_video(video.path)
        return EpisodeRecord(index, name, info.frame_count, info.fps, videos=[video])

    records, skipped = [], []
    for index, name in enumerate(names):
        try:
            record = read_or_skip(name, partial(read_episode, index, name))
        except UnsafePathError as error:  # The file is not read, but its labels are still valid.
            record = SkippedEpisode(name, str(error))
        if isinstance(record, SkippedEpisode):
            skipped.append(record)
        else:
            records.append(record)
    return EpisodeDataset("videos", [CAMERA], len(records), {}, iter(records)), skipped


def add_video_segments(file: LabelFile, pool: SegmentPool) -> LabelFile:
    """Return `file` with segments for the rows whose two videos are in `pool`, and with the features that it lacks."""
    names = pd.Index([episode.name for episode, _ in pool.windows])
    index_pairs = np.stack([names.get_indexer(column) for _, column in file.items.items()], axis=1)
    if not (has_videos := (index_pairs >= 0).all(axis=1)).any():
        return file
    pairs = pool.build_pairs(index_pairs[has_videos])
    keys = {"segment_first": pairs.first, "segment_second": pairs.second}
    columns = {name: [segment.digest for segment in segments] for name, segments in keys.items()}
    columns |= {name: values.tolist() for name, values in pairs.features.items() if name not in file.table}
    table = file.table.assign(**pd.DataFrame(columns, file.table.index[has_videos]))
    return replace(file, table=table, segments={segment.digest: segment for segment in (*pairs.first, *pairs.second)})
