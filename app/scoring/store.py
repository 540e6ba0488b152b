"""The latest scores of an episode set: one Parquet file in its directory, with one row per episode."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from pbrl.arrays import Floats
from pbrl.errors import InputError
from pbrl.files import atomic_write
from storage.repositories.episodes import Episode, EpisodeSet
from storage.workspace import Workspace

_ROW_GROUP_SIZE = 256
"""Reading one episode's frames decodes only its row group."""


def get_scores_path(workspace: Workspace, episode_set: EpisodeSet) -> Path:
    return workspace.get_episode_set_directory(episode_set.uid) / "scores.parquet"


def save_scores(
    workspace: Workspace, episode_set: EpisodeSet, episodes: Sequence[Episode], frame_scores: Sequence[Floats]
) -> None:
    """Replace the stored scores atomically. `frame_scores` has one array of shape (steps,) for each episode."""
    table = pd.DataFrame(
        {
            "key": [episode.key for episode in episodes],
            "episode": [episode.name for episode in episodes],
            "episode_index": [episode.source_index for episode in episodes],
            "first_index": pd.array([episode.source_frame_index for episode in episodes], "Int64"),
            "group": pd.array([episode.group_name for episode in episodes], "str"),
            "frames": [len(scores) for scores in frame_scores],
            "score": [scores.mean(dtype=np.float64) for scores in frame_scores],
            "frame_scores": [scores.astype(np.float32, copy=False) for scores in frame_scores],
        }
    )
    workspace.ensure_directory("episodes", episode_set.uid)
    with atomic_write(get_scores_path(workspace, episode_set)) as temporary_path:
        table.to_parquet(temporary_path, index=False, row_group_size=_ROW_GROUP_SIZE)


def load_scores(
    workspace: Workspace, episode_set: EpisodeSet, columns: Sequence[str], key: str | None = None
) -> pd.DataFrame:
    """Return `columns` of all episodes in the order of their source, or of the episode `key`."""
    if not (path := get_scores_path(workspace, episode_set)).exists():
        raise InputError(f"The episodes of {episode_set.name} have no scores. Score them with a reward model first.")
    with path.open("rb") as file:  # One descriptor, because a job may replace the file during the read.
        return pd.read_parquet(file, columns=list(columns), filters=None if key is None else [("key", "==", key)])
