"""Embeddings of the frames of imported episodes. Each frame is embedded once, and cached in the workspace."""

from collections.abc import Sequence
from functools import cache
from itertools import batched, chain

import numpy as np

from app.episode_sets.videos import locate_streams
from pbrl.arrays import Floats
from pbrl.files import atomic_write
from pbrl.video.encoder import EMBEDDING_DIM, ENCODER_ID, INPUT_SIZE, FrameEncoder
from storage.formats.stored_video import read_frames
from storage.repositories.episodes import Episode
from storage.workspace import Workspace

_DECODE_BATCH_SIZE = 256


@cache
def get_frame_encoder() -> FrameEncoder:
    return FrameEncoder()


def embed_episode_frames(workspace: Workspace, episode: Episode, frame_indices: Sequence[int]) -> Floats:
    """Return the embeddings of frames of the episode's first camera, shape (len(frame_indices), EMBEDDING_DIM)."""
    path = workspace.ensure_directory("embeddings", ENCODER_ID) / f"{episode.file_stem}.npz"
    indices, embeddings = np.empty(0, np.int64), np.empty((0, EMBEDDING_DIM), np.float16)
    if path.exists():
        with np.load(path) as cached:
            indices, embeddings = cached["indices"], cached["embeddings"]
    if missing_indices := np.setdiff1d(frame_indices, indices).tolist():
        stream = locate_streams(workspace, episode.videos)[0]
        frames = chain.from_iterable(
            read_frames(stream, episode.frame_rate, batch, 2 * INPUT_SIZE)
            for batch in batched(missing_indices, _DECODE_BATCH_SIZE, strict=False)
        )
        indices = np.concatenate([indices, missing_indices])
        embeddings = np.concatenate([embeddings, get_frame_encoder().embed(frames)])
        with atomic_write(path) as temporary_path:
            np.savez(temporary_path, indices=indices, embeddings=embeddings)
    order = np.argsort(indices)
    return embeddings[order[np.searchsorted(indices, frame_indices, sorter=order)]]
