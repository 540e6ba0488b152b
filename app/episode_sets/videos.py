"""The frames of imported episodes, and the clips that are cut from them."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from storage.formats.stored_video import VideoStream, write_playback_clip
from storage.repositories.episodes import Episode, StoredVideo
from storage.workspace import Workspace


class VideoWindow(BaseModel):
    """Consecutive frames of an episode. As JSON it is a segment's `scene`, so its fields are stored data."""

    videos: list[StoredVideo]
    frame_rate: float
    start: int
    frame_count: int

    @classmethod
    def from_episode(cls, episode: Episode, window: range | None = None) -> VideoWindow:
        window = window or range(episode.steps)
        return cls(videos=episode.videos, frame_rate=episode.frame_rate, start=window.start, frame_count=len(window))

    def write_clip(self, workspace: Workspace, path: Path) -> None:
        """Write a clip that plays in real time, with the cameras as tiles."""
        streams = locate_streams(workspace, self.videos)
        write_playback_clip(streams, self.frame_rate, self.start, self.frame_count, path)


def locate_streams(workspace: Workspace, videos: Sequence[StoredVideo]) -> list[VideoStream]:
    return [
        VideoStream(str(index), workspace.directory / video["path"], video["start_seconds"])
        for index, video in enumerate(videos)
    ]
