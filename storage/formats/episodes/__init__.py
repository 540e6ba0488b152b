"""Readers of episode data sets: LeRobot, Minari, robomimic and directories of videos."""

from storage.formats.episodes.archives import extract_archive
from storage.formats.episodes.lerobot_scores import write_lerobot_scores
from storage.formats.episodes.records import EpisodeDataset, EpisodeRecord, SkippedEpisode
from storage.formats.episodes.registry import open_episode_dataset

__all__ = [
    "EpisodeDataset",
    "EpisodeRecord",
    "SkippedEpisode",
    "extract_archive",
    "open_episode_dataset",
    "write_lerobot_scores",
]
