"""The result types of all episode readers, and the rules that they share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pbrl.arrays import Floats, Frame
from pbrl.errors import InputError
from storage.formats.episodes.paths import UnsafePathError
from storage.formats.label_file import wrap_parse_errors
from storage.formats.stored_video import VideoStream

type ImageSource = Callable[[], Iterable[Frame]]
"""Yields an episode's `frame_count` frames, at any time and repeatedly. A corrupt image raises `InputError`."""


@dataclass(frozen=True)
class EpisodeRecord:
    index: int
    name: str
    frame_count: int
    fps: float
    group: str | None = None
    instruction: str | None = None
    observations: Floats | None = None
    """Finite float32 of shape (frame_count, D), as is `actions`."""
    actions: Floats | None = None
    rewards: Floats | None = None
    """Finite float32 of shape (frame_count,)."""
    first_frame_index: int | None = None
    """LeRobot's global `index` of frame 0."""
    videos: list[VideoStream] = field(default_factory=list)
    """Probed, and long enough for `frame_count` frames."""
    images: dict[str, ImageSource] = field(default_factory=dict)
    """The cameras that are stored as images."""


@dataclass(frozen=True)
class SkippedEpisode:
    episode: int | str
    reason: str


@dataclass(frozen=True)
class EpisodeDataset:
    format: str
    cameras: list[str]
    episode_count: int
    """The number of items in `episodes`, including skipped ones."""
    metadata: dict[str, Any]
    """JSON values. For LeRobot, the input of `write_lerobot_scores`."""
    episodes: Iterator[EpisodeRecord | SkippedEpisode]
    """Lazy, and in index order. It raises `InputError` on a path that leaves the data set."""


def select_cameras(available: Sequence[str], requested: Sequence[str]) -> list[str]:
    """Return the `requested` cameras without duplicates, or all `available` ones if none is requested."""
    for camera in requested:
        if camera not in available:
            raise InputError(
                f"Unknown camera {camera!r}; the data set's cameras are: {', '.join(available) or 'none'}."
            )
    return list(dict.fromkeys(requested or available))


def read_or_skip(episode: int | str, read_episode: Callable[[], EpisodeRecord]) -> EpisodeRecord | SkippedEpisode:
    """Return `read_episode()`, or the reason why it failed. Only an unsafe path aborts the whole data set."""
    try:
        with wrap_parse_errors("in the data set's format"):
            return read_episode()
    except UnsafePathError:
        raise
    except InputError as error:
        return SkippedEpisode(episode, str(error))
