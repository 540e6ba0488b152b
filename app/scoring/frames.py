"""Applying a reward model to the frames of one episode."""

import math
from typing import TYPE_CHECKING

import numpy as np

from app.episode_sets.embeddings import embed_episode_frames
from app.reward_models.inputs import RewardInput
from pbrl.arrays import Floats
from pbrl.data.windows import sample_steps
from pbrl.errors import InputError
from storage.repositories.episodes import Episode, EpisodeSet, load_episode_arrays
from storage.workspace import Workspace

if TYPE_CHECKING:
    from pbrl.reward.fitted import FittedRewardModel

EMBEDDED_FRAMES_PER_SECOND = 5


def check_model_input(episode_set: EpisodeSet, input_kind: RewardInput, input_dim: int) -> None:
    """Raise `InputError` unless the episodes have a model's input. `input_dim` applies only to states."""
    if input_kind == "video" and not episode_set.cameras:
        raise InputError(f"The model's input is video, but the episodes of {episode_set.name} have no video.")
    if input_kind == "state" and input_dim != episode_set.input_dim:
        raise InputError(
            f"The model's input is {input_dim} state and action values per step, but the episodes of "
            f"{episode_set.name} have {episode_set.input_dim or 'only video'}. Fit a model to pairs of these episodes."
        )


def score_frames(
    workspace: Workspace, episode: Episode, model: FittedRewardModel, embeds_every_frame: bool = False
) -> Floats:
    """Return float32 scores of shape (episode.steps,).

    Unless `embeds_every_frame`, a video model rates `EMBEDDED_FRAMES_PER_SECOND` evenly spaced frames, including the
    first and the last, and the other scores are interpolated linearly.
    """
    if model.input_kind == "state":
        arrays = workspace.db.read(load_episode_arrays, episode.key)
        return model.predict(np.concatenate([arrays.observations, arrays.actions], axis=1))
    sample_count = math.ceil((episode.steps - 1) / episode.frame_rate * EMBEDDED_FRAMES_PER_SECOND) + 1
    frames = range(episode.steps)
    indices = sample_steps(frames, episode.steps if embeds_every_frame else min(sample_count, episode.steps))
    scores = model.predict(embed_episode_frames(workspace, episode, indices.tolist()))
    return np.interp(frames, indices, scores).astype(np.float32)
