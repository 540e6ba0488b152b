"""The frame embeddings of stored segments. Each frame is embedded once, and cached in the workspace."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from app.episode_sets.embeddings import embed_episode_frames, get_frame_encoder
from app.episode_sets.videos import VideoWindow
from app.jobs.progress import show_progress
from app.rendering.service import get_renderer
from pbrl.arrays import Floats
from pbrl.episodes import Segment
from pbrl.files import atomic_write
from pbrl.video.encoder import ENCODER_ID, FRAMES_PER_SEGMENT, select_frame_indices
from storage.repositories.episodes import find_episodes
from storage.repositories.pair_sets import PairSet
from storage.repositories.pairs import list_queried_pairs
from storage.repositories.segments import get_segment_ids, load_segments
from storage.workspace import Workspace


class SegmentEmbedder:
    """Embeds the segments of the added pair sets. `on_segment` is called after each, and may raise to cancel."""

    def __init__(self, on_segment: Callable[[], object] = lambda: None) -> None:
        self._on_segment = on_segment
        self._sources: dict[str, tuple[Workspace, str | None, int]] = {}
        """The workspace, task and id of each segment, by `_compute_key`."""
        self._embeddings: dict[str, Floats] = {}

    def add_pair_set(self, workspace: Workspace, pair_set: PairSet) -> None:
        pair_set.check_has_video()
        digests = {digest for pair in workspace.db.read(list_queried_pairs, pair_set.id) for digest in pair.digests}
        segment_ids = workspace.db.read(get_segment_ids, digests).values()
        for segment_id, segment in workspace.db.read(load_segments, segment_ids).items():
            self._sources[_compute_key(segment)] = workspace, pair_set.task, segment_id

    def embed_segments(self, segments: Sequence[Segment]) -> Floats:
        """Return embeddings of shape (len(segments), FRAMES_PER_SEGMENT, EMBEDDING_DIM)."""
        keys = list(map(_compute_key, segments))
        if missing_keys := [key for key in dict.fromkeys(keys) if key not in self._embeddings]:
            with show_progress("Embedding segments", len(missing_keys)) as update_progress:
                for count, key in enumerate(missing_keys, 1):
                    self._embeddings[key] = _embed_segment(*self._sources[key])
                    update_progress(count)
                    self._on_segment()
        return np.stack([self._embeddings[key] for key in keys])


def _compute_key(segment: Segment) -> str:
    """Identify a segment that was loaded without its scene. Readers hide rewards that are not the reference."""
    return replace(segment, rewards=None).digest


def _embed_segment(workspace: Workspace, task: str | None, segment_id: int) -> Floats:
    segment = workspace.db.read(load_segments, [segment_id], with_snapshots=True)[segment_id]
    if task is None:
        window = VideoWindow.model_validate_json(segment.scene)
        [episode] = workspace.db.read(find_episodes, [str(segment.episode)]).values()
        frame_indices = [window.start + index for index in select_frame_indices(window.frame_count)]
        return embed_episode_frames(workspace, episode, frame_indices)
    path = workspace.ensure_directory("embeddings", ENCODER_ID) / f"{segment.digest}-{FRAMES_PER_SEGMENT}frames.npy"
    if not path.exists():
        snapshots = [segment.snapshots[index] for index in select_frame_indices(len(segment))]
        embeddings = get_frame_encoder().embed(get_renderer(task).render_frames(segment.scene, snapshots))
        with atomic_write(path) as temporary_path:
            np.save(temporary_path, embeddings)
    return np.load(path)
