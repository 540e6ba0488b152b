"""Making clips from stored simulator states or videos. The web process must call it in a worker."""

import logging
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from app.episode_sets.videos import VideoWindow
from pbrl.errors import InputError
from pbrl.tasks import find_task
from pbrl.tasks.interface import Renderer
from storage.formats.video import is_clip_complete, write_clip
from storage.repositories.episodes import Episode
from storage.repositories.pair_sets import PairSet
from storage.repositories.segments import load_segments
from storage.workspace import Workspace

logger = logging.getLogger(__name__)


@cache
def get_renderer(task: str) -> Renderer:
    return find_task(task).make_renderer()


def ensure_clip(workspace: Workspace, task: str | None, segment_id: int, digest: str) -> Path:
    """Return the path of a segment's clip, and make it unless a complete one is cached.

    `task` is None for a segment of an imported episode.
    """
    path = workspace.get_clip_path(digest)
    if not is_clip_complete(path):
        segment = workspace.db.read(load_segments, [segment_id], with_snapshots=True)[segment_id]
        workspace.ensure_directory("clips")
        if task is None:
            VideoWindow.model_validate_json(segment.scene).write_clip(workspace, path)
        else:
            write_clip(get_renderer(task).render_frames(segment.scene, segment.snapshots), path)
    return path


def get_episode_clip_path(workspace: Workspace, episode: Episode) -> Path:
    return workspace.get_clip_path(f"episode-{episode.file_stem}")


def ensure_episode_clip(workspace: Workspace, episode: Episode) -> Path:
    """Return the path of a whole episode's clip, and make it unless a complete one is cached."""
    if not is_clip_complete(path := get_episode_clip_path(workspace, episode)):
        workspace.ensure_directory("clips")
        VideoWindow.from_episode(episode).write_clip(workspace, path)
    return path


def render_report_clips(workspace: Workspace, pair_set: PairSet, digests: Mapping[int, str]) -> dict[int, Path]:
    """Return clips by segment id. It is empty if `pair_set` has no video or this machine cannot render."""
    if not pair_set.has_video:
        return {}
    try:
        return {key: ensure_clip(workspace, pair_set.task, key, digest) for key, digest in digests.items()}
    except InputError as error:
        logger.warning("The report has no clips. %s", error)
        return {}
