"""The registry of episode data set formats, and `open_episode_dataset`, which dispatches on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pbrl.errors import InputError
from storage.formats.episodes import lerobot, minari, robomimic, video_directory
from storage.formats.episodes.records import EpisodeDataset
from storage.formats.label_file import prefix_errors, wrap_parse_errors
from storage.formats.stored_video import check_data_file


@dataclass(frozen=True)
class EpisodeFormat:
    """An episode data set format. To add one, write its module and add an entry to `FORMATS`."""

    description: str
    matches_path: Callable[[Path], bool]
    open_dataset: Callable[[Path, Sequence[str]], EpisodeDataset]


FORMATS = [  # The first match applies.
    EpisodeFormat("a LeRobot directory (with meta/info.json)", lerobot.matches_path, lerobot.open_dataset),
    EpisodeFormat("a Minari directory (with data/metadata.json)", minari.matches_path, minari.open_dataset),
    EpisodeFormat("a robomimic .hdf5 file", robomimic.matches_path, robomimic.open_dataset),
    EpisodeFormat("a directory of videos", video_directory.matches_path, video_directory.open_dataset),
]


def open_episode_dataset(path: Path, cameras: Sequence[str] = ()) -> EpisodeDataset:
    """Read a data set's metadata, and return it with a lazy iterator of episodes. Empty `cameras` selects all.

    Raises:
        InputError: If the format is unknown, the metadata is invalid, a camera is unknown or there is no episode.
    """
    with prefix_errors(path.name or str(path)), wrap_parse_errors("a valid episode data set"):
        if not path.is_dir():
            check_data_file(path)
        entry = next((entry for entry in FORMATS if entry.matches_path(path)), None)
        if entry is None:
            raise InputError(f"Unknown format; expected {', or '.join(entry.description for entry in FORMATS)}.")
        dataset = entry.open_dataset(path, cameras)
        if not dataset.episode_count:
            raise InputError(f"The {dataset.format} data set has 0 episodes; expected at least 1.")
        return dataset
